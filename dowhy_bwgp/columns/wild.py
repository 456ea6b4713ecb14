"""Wild values: the few targets that lie so far beyond the rest that no tail of theirs would reach them."""

import math

import numpy as np

from dowhy_bwgp.arrays import Flags, Floats

# A gap must be this many times the usual one between extremes. A Pareto tail shows that once in a thousand data sets.
_SURPRISE = 7.0
_LEAST_RATIO, _MOST_RATIO = 3.0, 20.0
_TAIL_VALUES = 10
_FEWEST_OTHERS = 4
# A jump this large needs no tail to compare with, as in a column that is nearly all zero.
_FLAGRANT = 1000.0
_BY_CHANCE = 0.01
_MOST_REMOTE = 10.0
# An experiment looks for surprises, so its outcome may be this many times further out.
_DISCOVERY = 100.0


def find_wild(x: Floats, numbers: Floats, weights: Floats, is_experimental: Flags | bool = False) -> Flags:
    """Tell which rows hold a wild target.

    Distances from the median are ranked, and a wild group ends at a jump in their ratio. A heavy tail raises the ratio
    that it takes, and so do more rows. Over √n / 2 rows are never wild, nor are rows that a parent sets apart. A
    little beyond the other rows' parents, a target may grow with the cube of the distance.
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
        # Hill's estimate of the tail index of the rest, with two prior observations of a half.
        others = jumps[last + 1 : last + 1 + _TAIL_VALUES]
        index = (others @ np.arange(1, len(others) + 1) + 1) / (len(others) + 2)
        ratio = np.clip(np.exp(min(_SURPRISE * index, 10)), _LEAST_RATIO, _MOST_RATIO)
        if beyond[-1] - beyond[last] < max(_FEWEST_OTHERS, 3 * beyond[last]):
            ratio = _FLAGRANT
        fence = distances[last + 1] * ratio * max(1.0, beyond[last] / 3) ** 5
        is_far = distance >= distances[last]
        if distances[last] > fence and not _share_a_cause(x[used], is_far[used]):
            allowance = np.maximum(_remoteness(x, x[used[~is_far[used]]]) ** 3, _DISCOVERY * is_experimental)
            return np.asarray(is_far & (distance > fence * allowance))
    return np.zeros(len(numbers), dtype=bool)


def _remoteness(x: Floats, others: Floats) -> Floats:
    """How many times further from the middle of the others each row lies than they do, in any parent. At least 1.

    A parent that is itself wild explains nothing.
    """
    middle, reach = (others.max(axis=0) + others.min(axis=0)) / 2, np.ptp(others, axis=0) / 2
    ratios = np.divide(np.abs(x - middle), reach, out=np.ones(x.shape), where=reach > 0).max(axis=1)
    return np.where(ratios <= _MOST_REMOTE, ratios.clip(min=1), 1.0)


def _share_a_cause(x: Floats, is_member: Flags) -> bool:
    """Whether some parents have the members closer together than chance would, and most rows there are members."""
    members, count = x[is_member], int(is_member.sum())
    low, high = members.min(axis=0), members.max(axis=0)
    is_within = (low <= x) & (x <= high)
    shares = is_within.mean(axis=0)
    places = np.minimum([len(np.unique(column)) for column in x.T], count / shares)
    places = np.where((low == x.min(axis=0)) | (high == x.max(axis=0)), 2, places)
    is_cause = places * shares**count * x.shape[1] < _BY_CHANCE
    return count > 1 and bool(is_cause.any() and is_within[:, is_cause].all(axis=1).sum() <= 2 * count)
