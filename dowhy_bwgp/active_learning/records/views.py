"""What a campaign hands out of its own, in forms on which an edit cannot pass for having worked."""

from typing import Any, NoReturn

import pandas as pd


class ListedCandidates(list[Any]):
    """A list that refuses to be changed. Its copies and slices are plain lists."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("The candidates cannot be changed in place. Assign a new list to `campaign.candidates`.")

    append = extend = insert = remove = pop = clear = sort = reverse = __setitem__ = __delitem__ = _refuse

    def __iadd__(self, others: Any) -> list[Any]:  # type: ignore[misc, override]
        return [*self, *others]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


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
        """Raise if the frame's own rows or columns have been edited. Added columns do no harm."""
        if not self.frame.iloc[:, : self._table.shape[1]].astype(object).equals(self._table.astype(object)):
            raise RuntimeError(
                "The frame from `campaign.data` was edited, which does not reach the campaign. Use `campaign.correct` "
                "or `campaign.remove` for that, and `campaign.data.copy()` for a frame of your own."
            )
