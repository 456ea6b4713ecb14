"""Values that stand too far from the rest of their column, or from their prediction, to be its tail."""

from collections.abc import Collection, Hashable, Mapping

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from dowhy_bwgp.arrays import Flags, Floats, Indices
from dowhy_bwgp.queries.diagnostics.held_out import HeldOutScores
from dowhy_bwgp.queries.diagnostics.local_misfit import FEWEST_IN_GROUP, Group

_WILD_NORMAL_SCORE = 5.0  # One row in two million, which leaves room for error in the fitted tail.
_RESOLVED_NORMAL_SCORE, _SMALLEST_SCORE_JUMP = 8.0, 1.5
_MOST_VALUES_NAMED = 5
_LARGEST_SHARE = 0.05  # More than this is a second mode.
_SMALLEST_JUMP = 2  # In distance from the median, over the next value's.
_FEWEST_IN_TAIL, _MOST_IN_TAIL = 5, 200
# The prior over generalised Pareto tails, from uniform to Cauchy. Scales are in units of the median excess.
_SHAPES = np.linspace(-1, 1, 50)[:, None]
_LOG_PRIOR = -np.maximum(_SHAPES, 0) / 0.15
_SCALES = np.geomspace(0.1, 10, 60)


def find_wild_cells(
    graph: nx.DiGraph,
    frame: pd.DataFrame,
    labels: Collection[Hashable],
    was_set: Mapping[Hashable, Flags],
    held_out: Mapping[Hashable, Indices],
    scores: Mapping[Hashable, HeldOutScores],
    threshold: float,
) -> tuple[dict[Hashable, Flags], dict[Hashable, Group]]:
    """Mark the wild rows of each scored node and each of their parents.

    Args:
        graph: The causal graph.
        frame: All rows.
        labels: The columns of labels, which have no wild values.
        was_set: For each node, the rows in which an experiment set it.
        held_out: For each scored node, the positions of the rows that were scored.
        scores: Their scores.
        threshold: The false alarm rate of all columns together.

    Returns:
        The marks, and each node's rows that are left unmarked because they lie together in a parent, as typos do not.
    """
    names = set(scores).union(*map(graph.predecessors, scores))
    wild = {name: np.zeros(len(frame), dtype=bool) for name in nx.topological_sort(graph) if name in names}
    groups = {}
    share = threshold / (len(wild) + len(scores))
    for name, marks in wild.items():
        if name in labels:
            continue
        values = frame[name].to_numpy(dtype=np.float64)
        # An experiment may well put a node, and all that follows from it, where nature never does.
        natural = ~np.any([np.isnan(values), *(was_set[cause] for cause in (name, *nx.ancestors(graph, name)))], axis=0)
        marks[natural] = stand_apart(values[natural], share)
        if name in scores:
            rows = held_out[name]
            has_wild_parent = np.any([wild[parent][rows] for parent in graph.predecessors(name)], axis=0)
            marks[rows] |= _ruled_out(scores[name], share) & ~has_wild_parent
        for parent in graph.predecessors(name):
            if _lie_together(marks, frame[parent], parent in labels):
                groups[name] = Group(parent, marks.copy())
                marks[:] = False
    return wild, groups


def describe_wild_values(name: Hashable, values: pd.Series) -> str:
    """Name the first few ``values`` of one column, with their row labels."""
    shown = values.iloc[:_MOST_VALUES_NAMED]
    cells = [f"{value:.10g} in row {row!r}" for row, value in zip(shown.index.tolist(), shown, strict=True)]
    more = f" and {len(values) - len(shown)} more" if len(values) > len(shown) else ""
    return f"wild value{'s' * (len(values) > 1)} of {name}: {', '.join(cells)}{more}"


def _lie_together(marks: Flags, parent: pd.Series, is_label: bool) -> bool:
    """Whether the marked rows make up most of one label of the parent, or most of a stretch of it."""
    theirs = parent[marks]
    if len(theirs) < FEWEST_IN_GROUP or theirs.isna().any() or (is_label and theirs.nunique() > 1):
        return False
    stretch = parent == theirs.iloc[0] if is_label else parent.between(theirs.min(), theirs.max())
    return bool(stretch.sum() < 2 * len(theirs))


def _ruled_out(scores: HeldOutScores, threshold: float) -> Flags:
    """Mark the held-out values that their prediction all but rules out, if they are few."""
    if not np.isnan(scores.residual).any():
        return stand_apart(scores.residual, threshold)
    sizes = np.abs(ndtri(scores.pit))
    # Far out the PIT rounds to 0 or 1, and the log score tells how far.
    deficits = np.maximum(np.median(scores.log_score) - scores.log_score, 0)
    sizes = np.where(sizes < _RESOLVED_NORMAL_SCORE, sizes, np.fmax(_RESOLVED_NORMAL_SCORE, np.sqrt(2 * deficits)))
    top = np.sort(sizes)[::-1][: max(2, int(_LARGEST_SHARE * len(sizes))) + 1]
    # Without a gap below them, they are the end of a tail that the mechanism has got wrong.
    above_gap = top[:-1][top[:-1] > np.maximum(_WILD_NORMAL_SCORE, _SMALLEST_SCORE_JUMP * top[1:])]
    return np.asarray(sizes >= above_gap[-1]) if len(above_gap) else np.zeros(len(sizes), dtype=bool)


def stand_apart(values: Floats, threshold: float) -> Flags:
    """Mark the few values beyond a gap, on either side, that the tail before it leaves with p under ``threshold``."""
    return _beyond_gap(values, threshold / 2) | _beyond_gap(-values, threshold / 2)


def _beyond_gap(values: Floats, threshold: float) -> Flags:
    heights = np.sort(values - np.median(values))[::-1] if len(values) else values
    most = min(max(2, int(_LARGEST_SHARE * len(values))), len(values) - _FEWEST_IN_TAIL - 1)
    for count in range(most, 0, -1):
        nearest, rest = heights[count - 1], heights[count:]
        share = threshold / (count * (count + 1))  # Over all counts, these add up to the threshold.
        if nearest > _SMALLEST_JUMP * rest[0] and _gap_p_value(rest, nearest, count) < share:
            return np.asarray(values - np.median(values) >= nearest)
    return np.zeros(len(values), dtype=bool)


def _gap_p_value(rest: Floats, nearest: float, count: int) -> float:
    """The posterior chance that ``count`` values above the descending ``rest`` all lie at ``nearest`` or beyond."""
    size = min(max(_FEWEST_IN_TAIL, len(rest) // 4), _MOST_IN_TAIL)
    lower = rest[rest < rest[size - 1]]
    start = lower[0] if len(lower) else rest[-1]
    excess = rest[rest > start] - start
    # The second test keeps the next level of a coarse scale from counting as a gap.
    if len(excess) < _FEWEST_IN_TAIL or nearest - start <= _SMALLEST_JUMP * excess[0]:
        return 1.0
    scales = _SCALES * np.median(excess)

    def log_survival(height: float | Floats) -> Floats:
        growth = np.maximum(1 + _SHAPES * height / scales, 1e-300)  # A negative shape gives the tail an end.
        return np.asarray(-np.log(growth) / _SHAPES)

    distinct, copies = np.unique(excess, return_counts=True)
    log_density = (1 + _SHAPES) * log_survival(distinct[:, None, None]) - np.log(scales)
    posterior = softmax(_LOG_PRIOR + np.tensordot(copies, log_density, 1) + count * log_survival(excess[0]))
    return float(np.sum(posterior * np.exp(count * (log_survival(nearest - start) - log_survival(excess[0])))))
