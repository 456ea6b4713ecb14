"""Calling a user's function of frames, and matching what it returns to the rows that it was given."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats, Indices

_FIRST_NUMBER = 2**50  # Far from any label, so that a rule that looks up labels cannot mistake a number for one.
_ROWS_TO_VERIFY, _ROWS_TO_SPOT_CHECK = 32, 4


def ask_rows(function: Callable[..., Any], frames: Sequence[pd.DataFrame], source: str, verify: bool = False) -> Floats:
    """The function's number for each row of ``frames``, in their order, however it rearranges them.

    Every call is checked: answers that were mixed up once mislead a search, even if those of its last call all agree.
    A bare array is only spot-checked without ``verify``, since one catch in a search's many calls refuses it.
    """
    answers = []

    def noted(*given: pd.DataFrame) -> Any:
        answers.append(function(*given))
        return answers[-1]

    numbers = _in_row_order(noted, frames, source)
    count = _ROWS_TO_VERIFY if verify or isinstance(answers[0], pd.Series | pd.DataFrame) else _ROWS_TO_SPOT_CHECK
    if not _is_mixed_up(_in_row_order, function, frames, source, numbers, count):
        return numbers
    # A new index can look like labels, but not like repeated ones.
    twice = [pd.concat([frame, frame]) for frame in frames]
    labels = twice[0].index
    returned = _call(function, twice, labels, source)[1]
    if returned is not None and not returned.is_(labels) and _same_labels(labels, returned):
        numbers = _in_rounds(function, frames, source)
        if not _is_mixed_up(_in_rounds, function, frames, source, numbers, count):
            return numbers
    raise ValueError(
        f"{source} gave a row different answers in different company. It must judge each row alone, and if it "
        "reorders the rows, return a Series that keeps their index. `merge` drops the index; `join` keeps it."
    )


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


def _is_mixed_up(
    ask: Callable[..., Floats],
    function: Callable[..., Any],
    frames: Sequence[pd.DataFrame],
    source: str,
    numbers: Floats,
    count: int,
) -> bool:
    """Whether some rows get other answers when they are asked again in another order."""
    if (numbers == numbers[:1]).all():
        return False
    # Rows from all over the frame, and with every kind of answer, however rare.
    spread = np.linspace(0, len(numbers) - 1, count).astype(np.intp)
    some = np.roll(np.union1d(spread, np.argsort(numbers)[spread])[::-1], 1 if len(numbers) > 2 else 0)
    fewer = [frame.iloc[some] for frame in frames]
    again = ask(function, fewer, source)
    # A rule that decides at random differs in any order.
    repeats = (_agree(ask(function, rows, source), first) for rows, first in [(fewer, again), (frames, numbers)] * 5)
    return not _agree(again, numbers[some]) and all(repeats)


def _in_rounds(function: Callable[..., Any], frames: Sequence[pd.DataFrame], source: str) -> Floats:
    """Ask about one row of each label at a time. It is slow, but the labels then identify the rows."""
    labels = frames[0].index
    owners = pd.Series(labels.unique().get_indexer(labels))
    numbers = np.empty(len(labels))
    for rows in owners.groupby(owners.groupby(owners).cumcount()).indices.values():
        answers, returned = _call(function, [frame.iloc[rows] for frame in frames], labels[rows], source)
        numbers[rows if returned is None else rows[labels[rows].get_indexer(returned)]] = answers
    return numbers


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
        if not _agree(_in_row_order(function, [frame.iloc[firsts] for frame in frames], source), numbered[0][firsts]):
            raise
        return numbered[0]
    if returned is None or returned.is_(labels):
        return numbers

    if not _same_labels(labels, returned):
        return numbers  # The index is a new one, as after a merge.
    distinct = labels.unique()
    owners, returned_owners = distinct.get_indexer(labels), distinct.get_indexer(returned)
    numbered = _by_number(function, frames, source)
    if numbered is None and isinstance(returned, pd.RangeIndex):
        return numbers  # A new index that happens to hold the same labels.
    # The numbered rows show the order within each label. Their answers would be wrong if the rule looks labels up.
    order = np.arange(len(labels)) if numbered is None else numbered[1]
    matched = np.empty_like(numbers)
    matched[order[np.argsort(owners[order], kind="stable")]] = numbers[np.argsort(returned_owners, kind="stable")]
    if numbered is not None and _agree(_sorted_by(owners, numbered[0]), _sorted_by(owners, matched)):
        return numbered[0]
    return matched


def _same_labels(labels: pd.Index, returned: pd.Index) -> bool:
    distinct = labels.unique()
    return np.array_equal(np.sort(distinct.get_indexer(labels)), np.sort(distinct.get_indexer(returned)))


def _by_number(
    function: Callable[..., Any], frames: Sequence[pd.DataFrame], source: str
) -> tuple[Floats, Indices] | None:
    """The answers under an index without repeats, and the order they came in; None if it fails or is replaced."""
    index = pd.RangeIndex(_FIRST_NUMBER, _FIRST_NUMBER + len(frames[0]))
    try:
        numbers, returned = _call(function, frames, index, source)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    positions = index.get_indexer(index if returned is None else returned)
    is_kept = np.array_equal(np.sort(positions), np.arange(len(index)))
    return (numbers[np.argsort(positions)], positions) if is_kept else None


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


def _sorted_by(owners: Indices, numbers: Floats) -> Floats:
    return numbers[np.lexsort((numbers, owners))]


def _agree(first: Floats, second: Floats) -> bool:
    return np.allclose(first, second, rtol=1e-4, atol=1e-5)  # A float32 model's answers vary with the batch.
