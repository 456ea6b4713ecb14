"""Finding out, by trying it, what a user's rule does with a column."""

from collections.abc import Callable, Hashable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats

Rule = Callable[[pd.DataFrame], Any]

_COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]


def reads(rule: Rule, rows: pd.DataFrame, column: Hashable) -> bool:
    """Whether the rule computes with the column's cells, or its answer or its error changes with their values."""
    cell = _Untouchable()
    _outcome(rule, _with(rows, column, np.full(len(rows), cell)))
    # One gap can hide another, as in `(a > 0) & (b > 0)`.
    return cell.was_used or any(
        _outcome(rule, _with(frame, column, _stand_ins(len(rows), seed=0))) != _outcome(rule, frame)
        for frame in (rows, _only_gap(rows, column))
    )


def compares_gap(rule: Rule, rows: pd.DataFrame, column: Hashable) -> bool:
    """Whether pandas compares the column's missing values, which quietly says no, and the rule never tests for them."""
    return _uses_of_gap(rule, rows, column) & {"compared", "tested"} == {"compared"}


def takes_gap(rule: Rule, rows: pd.DataFrame, column: Hashable, least_scores: int) -> bool:
    """Whether the rule shows that it means its answer where the column is missing.

    Answers alone cannot show it, since `~(z < 0)` and `z.fillna(0) >= 0` agree on every row.
    """
    answer = _outcome(rule, rows)
    if isinstance(answer, str) or np.isnan(np.frombuffer(answer)).any():
        return False
    if uses := _uses_of_gap(rule, rows, column):
        return "tested" in uses or "compared" not in uses
    # Arithmetic would have passed the gap on, and a comparison in NumPy gives a yes or a no. A model gives scores.
    scores = np.unique(np.frombuffer(answer))
    if ((scores > 0) & (scores < 1)).sum() >= least_scores:
        return True
    # What refuses infinity, as an imputer does, has checked its input and let the gap in on purpose.
    return "infinity" in str(_outcome(rule, _with(rows, column, np.inf)))


def _uses_of_gap(rule: Rule, rows: pd.DataFrame, column: Hashable) -> set[str]:
    """Whether the rule has pandas compare, fill or test the column's missing values, or any computed from them."""
    rows, uses = _only_gap(rows, column), set()
    other_gaps = [name for name in rows.columns[rows.isna().any()] if name != column]

    def holds_gap(value: Any) -> bool:
        if isinstance(value, pd.Series):
            return value.name not in other_gaps and bool(pd.isna(value.to_numpy()).any())
        return isinstance(value, pd.DataFrame) and any(holds_gap(cells) for _, cells in value.items())

    def noting(method: Callable[..., Any], use: str) -> Callable[..., Any]:
        def noted(*arguments: Any, **options: Any) -> Any:
            answer = method(*arguments, **options)
            if any(map(holds_gap, arguments)) and not (use == "filled" and holds_gap(answer)):
                uses.add(use)
            return answer

        return noted

    class Series(pd.Series):  # type: ignore[misc]
        _constructor = property(lambda _: Series)
        _constructor_expanddim = property(lambda _: Frame)

    class Frame(pd.DataFrame):  # type: ignore[misc]
        _constructor = property(lambda _: Frame)
        _constructor_sliced = property(lambda _: Series)

    methods = {
        "compared": ["isin", *_COMPARISONS, *(f"__{name}__" for name in _COMPARISONS)],
        "filled": ["fillna"],
        "tested": ["isna", "isnull", "notna", "notnull"],
    }
    for kind in (Series, Frame):
        for use, names in methods.items():
            for name in names:
                setattr(kind, name, noting(getattr(kind, name), use))
    _outcome(rule, Frame(rows))
    return uses


class _Untouchable:
    """A cell that fails on any use. Leaving the column out would also fail a rule that only drops it."""

    was_used = False  # pandas swallows the errors of a lookup.

    def _refuse(self, *_: object) -> NoReturn:
        self.was_used = True
        raise RuntimeError("This cell has no value.")


for _name in ["hash", "bool", "str", "abs", "neg", *_COMPARISONS, *_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)]:
    setattr(_Untouchable, f"__{_name}__", _Untouchable._refuse)


def _stand_ins(count: int, seed: int) -> Floats:
    """Numbers of either sign and any size, and small codes, since nothing need be known of the column."""
    rng = np.random.default_rng(seed)
    numbers = rng.choice([-1, 1], count) * 10 ** rng.uniform(-3, 12, count)
    return np.where(rng.random(count) < 0.5, numbers, rng.integers(-1, 6, count))


def _only_gap(rows: pd.DataFrame, column: Hashable) -> pd.DataFrame:
    """The rows with stand-ins for the numbers that other columns lack."""
    for seed, (name, cells) in enumerate(rows.items(), start=1):
        if name != column and cells.dtype.kind == "f" and cells.hasnans:
            rows = _with(rows, name, np.where(cells.isna(), _stand_ins(len(rows), seed), cells))
    return rows


def _with(rows: pd.DataFrame, column: Hashable, values: Any) -> pd.DataFrame:
    changed = rows.copy()
    changed[column] = values
    return changed


def _outcome(rule: Rule, rows: pd.DataFrame) -> bytes | str:
    try:
        with np.errstate(all="ignore"):
            return np.asarray(rule(rows.copy()), dtype=np.float64).round(9).tobytes()
    except Exception as error:  # Each library has errors of its own.
        return repr(error)
