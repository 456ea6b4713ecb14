"""Calling a user's function of frames, and matching what it returns to the rows that it was given."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dowhy_bwgp.recourse.action_space import Floats

_FIRST_NUMBER = 2**50  # Far from any label, so that a rule that looks up labels cannot mistake a number for one.
_ROWS_TO_VERIFY = 64


def ask_rows(function: Callable[..., Any], frames: Sequence[pd.DataFrame], source: str, verify: bool = False) -> Floats:
    """The function's number for each row of ``frames``, in their order, however it rearranges them.

    With ``verify``, some rows are asked again in another order, to refuse answers that cannot be traced to their rows.
    """
    numbers = _in_row_order(function, frames, source)
    if verify and len(numbers) > 1:
        some = np.linspace(len(numbers) - 1, 0, min(len(numbers), _ROWS_TO_VERIFY)).astype(np.intp)
        fewer = [frame.iloc[some] for frame in frames]
        again = _in_row_order(function, fewer, source)
        # A rule that decides at random differs in any order.
        repeats = (
            _agree(_in_row_order(function, rows, source), first)
            for rows, first in [(frames, numbers), (fewer, again)] * 5
        )
        if not _agree(again, numbers[some]) and all(repeats):
            raise ValueError(
                f"{source} gave a row different answers in different company. It must judge each row alone, and if it "
                "reorders the rows, return a Series that keeps their index. `merge` drops the index; `join` keeps it."
            )
    return numbers


def one_number_per_row(answer: Any, num_rows: int, source: str) -> Floats:
    """Read what a user's function returned for a frame of ``num_rows``."""
    try:
        numbers = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{source} must return numbers or booleans, but {error}.") from error
    if numbers.shape not in {(num_rows,), (num_rows, 1)}:
        raise ValueError(
            f"{source} gets a frame and must return one value for each of its rows, but for {num_rows} rows it "
            f"returned shape {numbers.shape}."
        )
    if np.isnan(numbers).any():
        raise ValueError(f"{source} returned a missing value. Check observed_data for gaps in the columns it reads.")
    return numbers.reshape(num_rows)


def _in_row_order(function: Callable[..., Any], frames: Sequence[pd.DataFrame], source: str) -> Floats:
    """Rules may look up a row's label, but labels repeat. So one that reorders is also asked with numbered rows."""
    labels = frames[0].index
    try:
        numbers, returned = _call(function, frames, labels, source)
    except (ValueError, pd.errors.InvalidIndexError):
        # pandas refuses to align on repeated labels. Numbers can stand in if the rule does not read the labels.
        firsts = np.flatnonzero(~labels.duplicated())
        numbered = _by_number(function, frames, source) if len(firsts) < len(labels) else None
        if numbered is None:
            raise
        if not _agree(_in_row_order(function, [frame.iloc[firsts] for frame in frames], source), numbered[firsts]):
            raise
        return numbered
    if returned is None or returned.is_(labels):
        return numbers

    distinct = labels.unique()
    owners, returned_owners = distinct.get_indexer(labels), distinct.get_indexer(returned)
    if not np.array_equal(np.sort(owners), np.sort(returned_owners)):
        return numbers  # The index is a new one, as after a merge.
    numbered = _by_number(function, frames, source)
    if numbered is not None and _agree(_sorted_by(owners, numbered), _sorted_by(returned_owners, numbers)):
        return numbered
    if numbered is None and isinstance(returned, pd.RangeIndex):
        return numbers  # A new index that happens to hold the same labels.
    matched = np.empty_like(numbers)
    matched[np.argsort(owners, kind="stable")] = numbers[np.argsort(returned_owners, kind="stable")]
    return matched


def _by_number(function: Callable[..., Any], frames: Sequence[pd.DataFrame], source: str) -> Floats | None:
    """The answers under an index without repeats, or None if the function fails on it or replaces it."""
    index = pd.RangeIndex(_FIRST_NUMBER, _FIRST_NUMBER + len(frames[0]))
    try:
        numbers, returned = _call(function, frames, index, source)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    if returned is None:
        return numbers
    positions = index.get_indexer(returned)
    return numbers[np.argsort(positions)] if np.array_equal(np.sort(positions), np.arange(len(index))) else None


def _call(
    function: Callable[..., Any], frames: Sequence[pd.DataFrame], index: pd.Index, source: str
) -> tuple[Floats, pd.Index | None]:
    """The answers for the frames under ``index``, and the index that they came back with."""
    given = [frame.copy(deep=False) for frame in frames]
    for frame in given:
        frame.index = index
    answer = function(*given)
    if isinstance(answer, pd.DataFrame) and answer.shape == (1, len(index)) != (1, 1):
        answer = answer.iloc[0]  # groupby.apply lays a lone group's Series on its side.
    numbers = one_number_per_row(answer, len(index), source)
    if not isinstance(answer, pd.Series | pd.DataFrame):
        return numbers, None
    group_keys = list(range(answer.index.nlevels - index.nlevels))
    return numbers, answer.index.droplevel(group_keys) if group_keys else answer.index


def _sorted_by(owners: NDArray[np.intp], numbers: Floats) -> Floats:
    return numbers[np.lexsort((numbers, owners))]


def _agree(first: Floats, second: Floats) -> bool:
    return np.allclose(first, second, rtol=1e-4, atol=1e-5)  # A float32 model's answers vary with the batch.
