"""Telling copied rows, as a join or a bootstrap leaves them, from rows that agree by chance.

A GP takes a copy as proof that there is no noise, so copies must go. Chance repeats are data, and must stay.
"""

import numpy as np
from numpy.typing import NDArray

_MIN_DISTINCT_ROWS = 5
_MAX_LOOKUP_ROWS = 50


def is_copy(x: NDArray[np.float64], lower: NDArray[np.float64], upper: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether each row repeats an earlier one in a way that chance cannot explain."""
    rows = np.column_stack([x, lower, upper])
    _, first, distinct_row, multiplicity = np.unique(
        rows, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    is_repeat = first[distinct_row] != np.arange(len(rows))
    if len(first) < _MIN_DISTINCT_ROWS or not is_repeat.any():
        return np.zeros(len(rows), dtype=bool)
    _, target, rows_per_target = np.unique(lower[first], return_inverse=True, return_counts=True)
    if len(np.unique(x[first], axis=0)) == len(first):
        # Equal parents never give another target. That is natural for a small lookup table, or a rare outcome.
        is_lookup = len(first) <= _MAX_LOOKUP_ROWS and np.array_equal(x, x.round())
        is_copied = np.full(len(first), not is_lookup and rows_per_target.max() < 0.9 * len(first))
    else:
        # The parents are coarse, so only a finely measured target can tell. A point mass is no copy.
        is_exact = lower[first] == upper[first]
        is_unique = is_exact & (rows_per_target[target] == 1)
        is_fine = is_unique.sum() >= 0.9 * is_exact.sum()
        is_copied = is_unique & is_fine & (multiplicity <= max(10, 3 * np.median(multiplicity)))
    return np.asarray(is_repeat & is_copied[distinct_row])
