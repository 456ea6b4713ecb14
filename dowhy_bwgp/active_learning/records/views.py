"""What a campaign hands out of its own, in forms on which an edit cannot pass for having worked."""

from collections.abc import Callable
from typing import Any, NoReturn

import pandas as pd


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TypeError(message)

    return refuse


class ListedCandidates(list[Any]):
    """A list that refuses to be changed. Its copies and slices are plain lists."""

    append = extend = insert = remove = pop = clear = sort = reverse = __setitem__ = __delitem__ = _refusal(
        "The candidates cannot be changed in place. Assign a new list to `campaign.candidates`."
    )

    def __iadd__(self, others: Any) -> list[Any]:  # type: ignore[misc, override]
        return [*self, *others]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[Any, Any]):
    """A dict that refuses to be changed. Its copies are plain dicts."""

    update = pop = popitem = clear = setdefault = __setitem__ = __delitem__ = _refusal(
        "This cannot be changed in place. Assign to `campaign.candidates` or `campaign.tolerance`."
    )

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class LentFrame:
    """A plain frame whose cells are read-only. Nothing keeps pandas from replacing a column, so `check` looks."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._table, columns = table, {}
        for position, (_, column) in enumerate(table.items()):
            columns[position] = column.copy()
            if column.dtype.kind in "biufO":
                columns[position] = column.to_numpy(copy=True)
                columns[position].flags.writeable = False
        self.frame = pd.DataFrame(columns, copy=False)
        self.frame.columns = table.columns

    def check(self) -> None:
        """Raise if the frame's own rows or columns have been edited. Added columns and sorting do no harm."""
        table, frame = self._table.astype(object), self.frame.astype(object)
        has_same_labels = (
            len(frame) == len(table) and table.index.isin(frame.index).all() and table.columns.isin(frame.columns).all()
        )
        if not has_same_labels or not frame.sort_index()[list(table.columns)].equals(table):
            raise RuntimeError(
                "The frame from `campaign.data` was edited, which does not reach the campaign. Use `campaign.correct` "
                "or `campaign.remove` for that, and `campaign.data.copy()` for a frame of your own."
            )
