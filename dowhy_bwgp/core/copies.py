"""Repeated rows, which a join or a bootstrap may have copied, or which may agree by chance.

A GP can take copies for proof that there is no noise, and bend through every row. Chance repeats are data, and
dropping them would distort a point mass or a rare outcome. So a repeat is dropped only if it is plainly a copy. A
doubtful one trains the posterior, but has no say in how far the kernel bends.
"""

import numpy as np
from numpy.typing import NDArray

_MANY_VALUES = 20


def classify_repeats(
    x: NDArray[np.float64], lower: NDArray[np.float64], upper: NDArray[np.float64]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Whether each row is plainly a copy of an earlier one, and whether it may be one."""
    rows = np.column_stack([x, lower, upper])
    _, first, distinct_row, multiplicity = np.unique(
        rows, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    is_repeat = first[distinct_row] != np.arange(len(rows))
    # Where equal parents often have different targets, no GP can mistake the noise for none.
    can_interpolate = len(np.unique(x[first], axis=0)) >= max(0.75 * len(first), _MANY_VALUES)
    is_exact = lower[first] == upper[first]
    num_targets = len(np.unique(lower[first][is_exact]))
    is_fine = num_targets >= _MANY_VALUES and (can_interpolate or num_targets >= 0.95 * is_exact.sum())
    # A row that repeats far more often than the others is a point mass.
    is_point_mass = multiplicity > 3 + 3 * np.median(multiplicity)
    is_copied = is_fine & is_exact & ~is_point_mass
    # An interval's likelihood is bounded, so a point mass of them cannot drive the noise to zero.
    is_doubtful = can_interpolate & (is_exact | ~is_point_mass)
    return is_repeat & is_copied[distinct_row], is_repeat & is_doubtful[distinct_row]
