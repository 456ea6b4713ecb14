"""Telling rows that a join or a bootstrap copied from rows that agree by chance.

Copies would narrow every interval and tilt the fit. Chance repeats are data, and dropping them would distort a point
mass or a rare outcome. The two differ in their near misses: independent rows that agree in all columns but one are
about as common as rows that agree in all, whereas copies never miss.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dowhy_bwgp.arrays import Flags, Floats, Indices
from dowhy_bwgp.hashing import mix

_FINE_VALUES, _FEWEST_FINE_VALUES = 20, 8
# Values this close, in units of the column's spread, may be one value with rounding error.
_MOST_JITTER = 1e-3
_NEGLIGIBLE = 0.005
_FEWEST_MISSES = 5


def find_copies(table: Floats, *, any_may_be_derived: bool = False) -> Flags:
    """Tell which rows of a table (n, c) are copies of earlier ones.

    Args:
        table: Numbers, or codes for labels.
        any_may_be_derived: Whether the finest column may be a formula of the others. It then reveals nothing.
    """
    no_copies = np.zeros(len(table), dtype=bool)
    if len(table) < _FEWEST_FINE_VALUES:
        return no_copies
    codes = np.column_stack([_value_codes(column, 0.3 / len(table)) for column in table.T])
    if len(fine := _fine_columns(codes)) == 1:
        # Rows are often close in one column by chance, though seldom in two.
        codes[:, fine[0]] = _value_codes(table[:, fine[0]], 0.003 / codes[:, fine[0]].max())
    _, first, inverse, counts = np.unique(_keys(codes), return_index=True, return_inverse=True, return_counts=True)
    if len(first) > (1 - _NEGLIGIBLE) * len(table):
        return no_copies
    codes = codes[first]
    finest = int(codes.max(axis=0).argmax())
    rest = np.delete(codes, finest, axis=1)
    is_round = _is_round(table[first])
    is_told_apart = _is_told_apart(codes, is_round) & ~_is_point_mass(codes, is_round, rest, counts)
    misses, pairs_that_miss = _near_misses(codes, is_told_apart, counts).max(axis=0)
    is_derived = any_may_be_derived and len(np.unique(_keys(rest))) == len(rest)
    if is_derived:
        misses, pairs_that_miss = _near_misses(rest, is_told_apart, counts).max(axis=0).clip((misses, pairs_that_miss))
    # Where the other columns hardly vary, as with a rare event, chance repeats would agree too.
    order = np.lexsort((first, codes[:, finest]))
    order = order[np.diff(codes[order, finest], prepend=-1) > 0]
    differs = (rest[order] != np.roll(rest[order], 1, axis=0)).any(axis=1)
    expected_misses = np.sum(np.minimum(counts - 1, 3)[order] * (differs & is_told_apart[order]))
    never_miss = np.sum(is_told_apart & (counts > 1)) > 3 * misses and expected_misses > 4 * misses + 2
    # On a grid of whole numbers some rows do miss. By chance there are then half as many equal pairs as near ones.
    equal_pairs = np.sum((counts * (counts - 1) / 2)[is_told_apart])
    is_on_grid = _near_misses(codes, is_told_apart, counts)[_fine_columns(codes), 0].sum() >= _FEWEST_MISSES
    if not (never_miss or (is_on_grid and equal_pairs > 3 * pairs_that_miss)):
        return no_copies
    # Rows that could have twins by chance were copied as often as the others, on average.
    originals = np.where(is_told_apart, 1, np.maximum(np.round(counts / counts[is_told_apart].mean()), 1))
    return np.asarray(pd.Series(inverse).groupby(inverse).cumcount() >= originals[inverse])


def _value_codes(column: Floats, jitter: float) -> Indices:
    """Number the values in order. Those within `jitter` times the column's spread share one, as do missing ones."""
    values, inverse = np.unique(column, return_inverse=True)
    known = column[~np.isnan(column)]
    low, lower, upper, high = np.quantile(known, [0.01, 0.25, 0.75, 0.99]) if len(known) else np.zeros(4)
    gaps, is_merged = np.diff(values), np.zeros(len(values) - 1, dtype=bool)
    widest = min(_MOST_JITTER, jitter) * max(upper - lower, (high - low) / 20)
    # A long chain of close values is a dense part of the column, in which only far closer ones are the same.
    for tolerance in widest * 0.1 ** np.arange(4):
        is_close = gaps < tolerance
        clusters = np.cumsum(~is_close)
        is_merged |= is_close & (np.bincount(clusters, np.where(is_close, gaps, 0.0))[clusters] < tolerance)
    return np.concatenate([[0], np.cumsum(~is_merged)])[inverse]


def _keys(codes: Indices) -> NDArray[np.uint64]:
    """A hash of each row, in which one step in a column adds that column's multiplier."""
    return np.asarray(codes.astype(np.uint64) @ _multipliers(codes))


def _multipliers(codes: Indices) -> NDArray[np.uint64]:
    return mix(np.arange(codes.shape[1]), 0)


def _fine_columns(codes: Indices) -> Indices:
    sizes = codes.max(axis=0) + 1
    return np.flatnonzero(sizes >= np.clip(len(codes), _FEWEST_FINE_VALUES, _FINE_VALUES))


def _is_told_apart(codes: Indices, is_round: Flags) -> Flags:
    """Whether each distinct row holds values so rare that at most one other row should match them by chance."""
    twins = np.full(len(codes), float(len(codes)))
    for column, is_chosen in zip(codes.T[fine := _fine_columns(codes)], is_round.T[fine], strict=True):
        sharing = np.bincount(column)
        # Heaps in different columns go together, as zero earnings do from year to year.
        is_heap = sharing > 5 + 5 * np.median(sharing)
        twins *= np.where(is_heap[column] | is_chosen, 1.0, (sharing[column] - 0.95) / len(codes))
    return np.asarray(twins < min(1.1, len(codes)))


def _is_round(values: Floats) -> Flags:
    """Whether each value is zero, or has far fewer digits than most of its column, as a chosen setting has."""
    with np.errstate(all="ignore"):
        scaled = values / 10.0 ** (np.floor(np.log10(np.abs(values))) - 2)
    is_short = np.abs(scaled - np.round(scaled)) < 1e-9
    return np.asarray((values == 0) | (is_short & (is_short.mean(axis=0) < 0.5)))


def _is_point_mass(codes: Indices, is_round: Flags, rest: Indices, counts: Indices) -> Flags:
    """Whether a row repeats far more than the others, at an end or as nearly the only repeat in its group.

    A row that repeats in two finely measured columns is a copy, unless it is round in one.
    """
    fine = _fine_columns(codes)
    is_special = is_round[:, fine].any(axis=1)
    if len(fine) == 1:
        is_special |= np.isin(codes[:, fine[0]], [0, codes[:, fine[0]].max()])
    if np.mean(counts > 1) < 0.05:
        _, group, sizes = np.unique(_keys(rest), return_inverse=True, return_counts=True)
        is_special |= (sizes[group] >= 5) & (counts > 6)
    return np.asarray(is_special & (counts > 3 + 3 * counts[~is_special].max(initial=1)))


def _near_misses(codes: Indices, counted: Flags, counts: Indices) -> Floats:
    """(columns, 2) the pairs of distinct rows, and of all rows, that differ only by one step in each column.

    For the first, the step must touch a value that other rows hold too. Otherwise the two are merely next in order.
    """
    keys, misses = _keys(codes), np.zeros((max(1, codes.shape[1]), 2))
    order = np.argsort(keys)
    for number, (column, multiplier) in enumerate(zip(codes.T, _multipliers(codes), strict=True)):
        is_shared = np.append(np.bincount(column) > 1, False)
        rows = np.flatnonzero(counted)
        nearest = order[np.searchsorted(keys[order], keys[rows] + multiplier).clip(max=len(keys) - 1)]
        is_miss = keys[nearest] == keys[rows] + multiplier
        is_step = (is_shared[column] | is_shared[column + 1])[rows]
        misses[number] = np.sum(is_miss & is_step), (counts[rows] * counts[nearest])[is_miss].sum()
    return misses
