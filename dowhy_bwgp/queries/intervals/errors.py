"""How far the ends of an interval from finitely many noisy draws may lie from the posterior's own."""

import numpy as np
from scipy.stats import beta, norm

from dowhy_bwgp.arrays import Floats


def sampling_error(draws: Floats, probability: float) -> Floats:
    """The standard error of a quantile in the tail of each column of ``draws``, (n, numbers).

    This is Maritz and Jarrett's estimate, which weighs the sorted draws by a beta law. Two or three draws decide it,
    so it is not let fall below the error under a normal law, unless the draws pile up on their last value.
    """
    count, tail = len(draws), min(probability, 1 - probability)
    ordered = np.sort(draws if probability < 0.5 else -draws, axis=0)
    rank = max(1.0, tail * (count + 1))
    weights = np.diff(beta.cdf(np.linspace(0, 1, count + 1), rank, count + 1 - rank))
    offsets = ordered - ordered[0]
    observed = np.sqrt(weights @ (offsets - weights @ offsets) ** 2)
    if_normal = offsets.std(axis=0, ddof=1) * np.sqrt(tail * (1 - tail) / count) / norm.pdf(norm.ppf(tail))
    return np.asarray(np.maximum(observed, np.where(offsets[1] == 0, 0.0, if_normal)))


def seed_error(draws: Floats, shifts: Floats, end: Floats) -> Floats:
    """The error that the query's one seed leaves at an ``end`` of the interval, once the mean shift is removed.

    Args:
        draws: The answers of pairs of models under the common seed, (pairs, 2, numbers).
        shifts: How those answers changed when each pair ran under a seed of its own.
        end: The end's distance from the median, (numbers,).
    """
    of_mean = shifts.mean(axis=1).std(axis=0, ddof=1) / np.sqrt(len(shifts))
    # A seed may also stretch the answers. Then the gap within a pair changes in proportion to itself.
    gaps, changes = draws[:, 1] - draws[:, 0], shifts[:, 1] - shifts[:, 0]
    squares = np.sum(gaps**2, axis=0)
    stretch = np.sum(gaps * changes, axis=0) / np.where(squares > 0, squares, np.inf)
    return np.asarray(np.hypot(of_mean, stretch * end))
