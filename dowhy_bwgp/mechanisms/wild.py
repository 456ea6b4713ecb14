"""Wild values: the few targets that lie so far beyond the rest that no tail of theirs would reach them."""

import math

import numpy as np
from numpy.typing import NDArray

from dowhy_bwgp.mechanisms.columns import Floats

# A gap must be this many times the usual one between extremes. A Pareto tail shows that once in a thousand data sets.
_SURPRISE = 7.0
_LEAST_RATIO, _MOST_RATIO = 3.0, 20.0
_TAIL_VALUES = 10
_FEWEST_OTHERS = 4
_BY_CHANCE = 0.01
# The remoteness of a value in a parent that is otherwise constant.
_NEW_VALUE = 3.0


def find_wild(x: Floats, numbers: Floats, weights: Floats) -> NDArray[np.bool_]:
    """Tell which rows hold a wild target.

    Distances from the median are ranked, and a wild group ends at a jump in their ratio. A heavy tail raises the ratio
    that it takes. More than √n / 2 rows are never wild, nor are rows that a parent sets apart. Beyond the other rows'
    parents, as in an experiment, a target may grow with the cube of the distance.
    """
    used = np.flatnonzero(weights > 0)
    ranked = used[np.argsort(numbers[used])]
    centre = numbers[ranked[np.searchsorted(np.cumsum(weights[ranked]), weights.sum() / 2)]]
    distance = np.abs(numbers - centre)
    distances, inverse = np.unique(-distance[used], return_inverse=True)
    distances, beyond = -distances[distances < 0], np.cumsum(np.bincount(inverse, weights[used])[distances < 0])
    most = math.ceil(math.sqrt(weights.sum()) / 2)
    jumps = -np.diff(np.log(distances))
    for last in np.flatnonzero(beyond[:-1] <= most)[::-1]:
        if beyond[-1] - beyond[last] < max(_FEWEST_OTHERS, 3 * beyond[last]):
            continue
        # Hill's estimate of the tail index of the rest, with two prior observations of a half.
        others = jumps[last + 1 : last + 1 + _TAIL_VALUES]
        index = (others @ np.arange(1, len(others) + 1) + 1) / (len(others) + 2)
        ratio = np.clip(np.exp(min(_SURPRISE * index, 10)), _LEAST_RATIO, _MOST_RATIO) * max(1.0, beyond[last] / 3)
        is_wild = distance >= distances[last]
        if jumps[last] > np.log(ratio) and not _share_a_cause(x[used], is_wild[used]):
            is_wild &= distance > ratio * distances[last + 1] * _remoteness(x, x[used[~is_wild[used]]]) ** 3
            return np.asarray(is_wild)
    return np.zeros(len(numbers), dtype=bool)


def _remoteness(x: Floats, others: Floats) -> Floats:
    """How many times further from the middle of the others each row lies than they do, in any parent. At least 1."""
    middle, reach = (others.max(axis=0) + others.min(axis=0)) / 2, np.ptp(others, axis=0) / 2
    offsets = np.abs(x - middle)
    ratios = np.divide(offsets, reach, out=_NEW_VALUE * (offsets > 0), where=reach > 0)
    return np.asarray(ratios.max(axis=1).clip(1, 1e6))


def _share_a_cause(x: Floats, is_member: NDArray[np.bool_]) -> bool:
    """Whether some parent has the members closer together than chance would put them."""
    members, count = x[is_member], int(is_member.sum())
    shares = ((members.min(axis=0) <= x) & (x <= members.max(axis=0))).mean(axis=0)
    places = np.minimum([len(np.unique(column)) for column in x.T], count / shares)
    return count > 1 and bool((places * shares**count).min() * x.shape[1] < _BY_CHANCE)
