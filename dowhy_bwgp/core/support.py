"""Where the training rows support an answer."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from dowhy_bwgp.arrays import Flags, Floats, Indices

_SLACK = 1e-6
# Fewer rows than this, with a gap between them and the rest, are strays that support nothing.
_FEWEST_ROWS = 3
_NEIGHBOURS, _STANDS_OUT = 10, 8
_LEAST_GAP, _LEAST_TAIL_GAP, _WIDE_GAP = 0.05, 0.5, 0.6  # As shares of the range.
# A hole starts where this many rows should have come by, had two columns been independent. Quantile slabs are many.
_MISSED_OF_PAIR, _MISSED_ROWS = 3.0, 7.0
# A tree searches many boxes, so its empty leaves must miss more.
_MISSED_IN_LEAF, _TREE_DEPTH, _MAX_TREES = 15.0, 5, 20
_MAX_SLABS, _SLAB_ROWS = 6, 40
_MAX_WORK = 5e7


@dataclass(frozen=True)
class Stretches:
    """The intervals [starts[i], ends[i]] of one column that its rows cover."""

    starts: Floats
    ends: Floats

    @staticmethod
    def of(column: Floats, weights: Floats) -> "Stretches":
        """Cut the range at each gap that is far wider than the spacing on both sides of it, and drop the strays."""
        values, inverse = np.unique(column, return_inverse=True)
        counts, gaps = np.bincount(inverse, weights), np.diff(values)
        levels = np.cumsum(counts) / counts.sum()
        bulk = values[np.searchsorted(levels, 0.95)] - values[np.searchsorted(levels, 0.05)]
        is_cut = gaps > _WIDE_GAP * np.ptp(values) if counts.sum() >= 3 * len(values) else np.zeros(len(gaps), bool)
        # Any law thins out towards its ends, so a gap there must be wider.
        beyond = np.minimum(levels, 1 - levels)[:-1]
        is_in_tail = (beyond < 0.03) | (beyond * counts.sum() < 2 * _FEWEST_ROWS)
        for index in np.flatnonzero(gaps > np.where(is_in_tail, _LEAST_TAIL_GAP, _LEAST_GAP) * bulk):
            sides = gaps[max(0, index - _NEIGHBOURS) : index], gaps[index + 1 : index + 1 + _NEIGHBOURS]
            # A side with few values says little of its spacing, and may be made of strays.
            longest = max(map(len, sides))
            spacings = [np.median(side) / np.log(2) for side in sides if 2 * len(side) > longest]
            is_cut[index] |= longest >= 2 and gaps[index] > (np.log(len(values)) + 6) * max(spacings)
        firsts = np.concatenate([[0], np.flatnonzero(is_cut) + 1])
        lasts = np.append(firsts[1:], len(values)) - 1
        sizes = np.add.reduceat(counts, firsts)
        is_kept = sizes >= min(_FEWEST_ROWS, sizes.max())
        slack = _SLACK * (bulk or np.ptp(values) or max(abs(values[0]), 1.0))
        return Stretches(values[firsts[is_kept]] - slack, values[lasts[is_kept]] + slack)

    def misses(self, values: Floats) -> Flags:
        index = np.searchsorted(self.starts, values, side="right") - 1
        return np.asarray((index < 0) | (values > self.ends[index]))


@dataclass(frozen=True)
class Support:
    """A point is outside if a parent is off its stretches, it lies in a hole, or it is the oddest combination yet.

    A hole is an empty box in two columns: no row with such a value of one (a treatment, say) has such a value of the
    other. The second may also be the linear prediction of the first from all the rest, as a propensity score is.
    For a column of two values, a decision tree on the rest finds holes in more columns.

    Attributes:
        predictions: (d, d) the weights that predict each column from the others.
        hole_columns: (h, 2) the columns of each hole. Those from d on are the predictions.
        hole_lows, hole_highs: (h, 2) its closed bounds.
        trees: For such a column, its tree, and (nodes, 2) whether each leaf lacks its lower and its upper value.
        whitening, furthest: Give the Mahalanobis distance from `centre`, and a tenth more than the rows' largest.
    """

    stretches: list[Stretches]
    centre: Floats
    whitening: Floats
    furthest: float
    predictions: Floats
    hole_columns: Indices
    hole_lows: Floats
    hole_highs: Floats
    trees: dict[int, tuple[DecisionTreeClassifier, Flags]]

    @staticmethod
    def of(x: Floats, weights: Floats) -> "Support":
        """From standardised rows (n, d) with positive weights."""
        stretches = [Stretches.of(column, weights) for column in x.T]
        is_stray = np.any([own.misses(column) for own, column in zip(stretches, x.T, strict=True)], axis=0)
        if not is_stray.all():
            x, weights = x[~is_stray], weights[~is_stray]
        centre = x.mean(axis=0)
        precision = np.linalg.inv((x - centre).T @ (x - centre) / len(x) + 1e-6 * np.eye(x.shape[1]))
        whitening = np.linalg.cholesky(precision)
        furthest = 1.1 * float(np.linalg.norm((x - centre) @ whitening, axis=1).max()) + _SLACK
        predictions = np.eye(x.shape[1]) - precision / precision.diagonal()
        # With few rows for each column, a regression tells any rows apart.
        predictions *= len(x) >= 10 * x.shape[1] > 20
        size = max(1000, int(_MAX_WORK // x.shape[1] ** 2))
        sample = np.random.default_rng(0).permutation(len(x))[:size]
        holes = _holes(x[sample], x[sample] @ predictions, weights[sample])
        return Support(stretches, centre, whitening, furthest, predictions, *holes, _trees(x[sample], weights[sample]))

    def misses(self, x: Floats) -> Flags:
        """Whether each standardised row lies outside."""
        outside: Flags = np.linalg.norm((x - self.centre) @ self.whitening, axis=1) > self.furthest
        for own, column in zip(self.stretches, x.T, strict=True):
            outside |= own.misses(column)
        columns = np.hstack([x, x @ self.predictions]).T.copy()
        for (a, b), low, high in zip(self.hole_columns, self.hole_lows, self.hole_highs, strict=True):
            outside |= (
                (low[0] <= columns[a]) & (columns[a] <= high[0]) & (low[1] <= columns[b]) & (columns[b] <= high[1])
            )
        for column, (tree, lacks) in self.trees.items():
            leaves = tree.apply(np.delete(x, column, axis=1).clip(-1e30, 1e30))
            outside |= lacks[leaves, (x[:, column] > self.centre[column]).astype(np.intp)]
        return outside


def _trees(x: Floats, weights: Floats) -> dict[int, tuple[DecisionTreeClassifier, Flags]]:
    """Trees for the two-valued columns, the best balanced first. Those without an empty leaf are left out."""
    is_upper = x > x.mean(axis=0)
    shares = weights @ is_upper / weights.sum()
    is_pair = _has_two_values(x) & (shares > 0) & (x.shape[1] > 2)
    trees = {}
    for column in sorted(np.flatnonzero(is_pair).tolist(), key=lambda column: abs(shares[column] - 0.5))[:_MAX_TREES]:
        others, labels = np.delete(x, column, axis=1).clip(-1e30, 1e30), is_upper[:, column].astype(np.intp)
        tree = DecisionTreeClassifier(criterion="entropy", max_depth=_TREE_DEPTH, min_samples_leaf=10, random_state=0)
        tree.fit(others, labels, weights)
        counts = np.zeros((tree.tree_.node_count, 2))
        np.add.at(counts, (tree.apply(others), labels), weights)
        expected = counts.sum(axis=1, keepdims=True) * [1 - shares[column], shares[column]]
        if (lacks := (counts == 0) & (expected >= _MISSED_IN_LEAF)).any():
            trees[column] = tree, lacks
    return trees


def _holes(x: Floats, predicted: Floats, weights: Floats) -> tuple[Indices, Floats, Floats]:
    """For each slab of one column, the stretches of another that lie far, in missed rows, from all the slab's rows."""
    num_columns, table = x.shape[1], np.hstack([x, predicted]).T
    order = np.argsort(table, axis=1, kind="stable")
    ordered = np.take_along_axis(table, order, axis=1)
    passed = np.pad(np.cumsum(weights[order], axis=1), ((0, 0), (1, 0)))
    bounded = np.pad(ordered, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    is_pair, is_upper, holes = _has_two_values(table.T), (table > ordered[:, :1]).T, []
    for column in range(num_columns):
        partners = np.delete([*range(num_columns), num_columns + column], column)
        for low, high in (slabs := _slabs(ordered[column])):
            is_member = (low <= table[column]) & (table[column] <= high)
            depth = (_MISSED_OF_PAIR if len(slabs) == 2 else _MISSED_ROWS) * weights.sum() / weights[is_member].sum()
            # Most columns of labels show both their values in a slab, which leaves no room for a hole.
            is_full = is_pair & is_upper[is_member].any(axis=0) & ~is_upper[is_member].all(axis=0)
            if not len(others := partners[~is_full[partners]]):
                continue
            # Positions in each other column's order. The two ends stand for members that are infinitely far off.
            places = np.nonzero(is_member[order[others]])[1].reshape(len(others), -1)
            places = np.pad(places, ((0, 0), (1, 1)), constant_values=(-1, len(x)))
            between = np.diff(np.take_along_axis(passed[others], places.clip(min=0), axis=1), axis=1)
            values = np.take_along_axis(bounded[others], places + 1, axis=1)
            for line, gap in zip(*np.nonzero((between > depth) & (np.diff(values, axis=1) > 0)), strict=True):
                other = others[line]
                sides = (between[line, :gap][-_NEIGHBOURS:], between[line, gap + 1 :][:_NEIGHBOURS])
                # Between members, a slab that merely thins out has wide gaps too.
                if all(map(len, sides)) and between[line, gap] < _STANDS_OUT * max(side.mean() for side in sides):
                    continue
                start, end = _deep_part(ordered[other], passed[other], places[line, gap], places[line, gap + 1], depth)
                if start <= end:
                    holes.append((column, other, low, start - _SLACK, high, end + _SLACK))
    found = np.reshape(holes, (-1, 3, 2))
    return found[:, 0].astype(np.intp), found[:, 1], found[:, 2]


def _has_two_values(x: Floats) -> Flags:
    return np.asarray(((x == x.min(axis=0)) | (x == x.max(axis=0))).all(axis=0))


def _slabs(ordered: Floats) -> list[tuple[float, float]]:
    """Cut a sorted column into a slab for each value, or for each quantile if there are many."""
    values = np.unique(ordered)
    if len(values) > _MAX_SLABS:
        count = min(_MAX_SLABS, len(ordered) // _SLAB_ROWS)
        tops = np.unique(ordered[np.arange(1, count + 1) * len(ordered) // max(count, 1) - 1])
    else:
        tops = values
    if len(tops) < 2:
        return []
    edges = [-np.inf, *(tops[:-1] + values[np.searchsorted(values, tops[:-1]) + 1]) / 2, np.inf]
    return list(pairwise(edges))


def _deep_part(ordered: Floats, passed: Floats, before: int, after: int, depth: float) -> tuple[float, float]:
    """The values with at least `depth` rows between them and the members at positions `before` and `after`."""
    start, end, count = -np.inf, np.inf, len(ordered)
    if before >= 0:
        beyond = np.searchsorted(ordered, ordered[before] + _SLACK, side="right")
        index = np.searchsorted(passed, passed[beyond] + depth) - 1
        start = ordered[index] if index < count else np.inf
    if after < count:
        below = np.searchsorted(ordered, ordered[after] - _SLACK)
        index = np.searchsorted(passed, passed[below] - depth, side="right") - 1
        end = ordered[index] if index >= 0 else -np.inf
    return (np.inf, -np.inf) if np.inf in (start, -end) else (float(start), float(end))
