"""A scan along each parent for a few neighbouring rows that the mechanism gets wrong."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from dowhy_bwgp.arrays import Flags, Floats, Indices

FEWEST_IN_GROUP, _LARGEST_SHARE = 3, 0.25
_MOST_ROWS_SCANNED = 4000
_LARGEST_SCORE = 4.0  # So that one wild row cannot make a cluster.
_NEGLIGIBLE_BIAS, _NEGLIGIBLE_SURPRISE = 0.5, 1.5  # Mean normal score, and mean -log p, which should be 1.
_SUSPECTS_BAR = 2.5  # In standard errors.
_SHUFFLES_EXPECTED_TO_WIN, _MOST_SHUFFLES = 10, 10_000


@dataclass(frozen=True)
class Group:
    """Rows, as a mask, that are neighbours in one parent."""

    parent: Hashable
    rows: Flags


@dataclass(frozen=True)
class _Windows:
    """Runs ``order[start:stop]`` of rows that are neighbours in one parent."""

    order: Indices
    starts: Indices
    stops: Indices

    def evidence(self, scores: Floats) -> Floats:
        """Normal deviates (2, windows) for a bias and for too much spread, from the rows' two ``scores`` (2, n)."""
        totals = np.concatenate([np.zeros((2, 1)), np.cumsum(scores[:, self.order], axis=1)], axis=1)
        sizes = self.stops - self.starts
        bias, surprise = (totals[:, self.stops] - totals[:, self.starts]) / sizes
        # Wilson and Hilferty's cube root makes a mean of exponentials normal.
        spread = 3 * np.sqrt(sizes) * (np.cbrt(surprise) - 1 + 1 / (9 * sizes))
        bias = np.abs(bias)
        return np.stack([bias * np.sqrt(sizes) * (bias > _NEGLIGIBLE_BIAS), spread * (surprise > _NEGLIGIBLE_SURPRISE)])


def describe_local_misfit(
    pit: Floats,
    parents: pd.DataFrame,
    labels: Collection[Hashable],
    suspects: Group | None,
    threshold: float,
    inflation: float,
) -> str:
    """Say where a few neighbouring rows miss their prediction, or return "".

    Args:
        pit: Each held-out row's predictive CDF.
        parents: The rows' parents.
        labels: The parents whose values have no order.
        suspects: Rows already known to stand apart. A mechanism that takes them for noise widens its intervals
            there, which hides them from the scan, so they face a test of their own.
        threshold: The scan's false alarm rate.
        inflation: How many times the variance of a sum over these rows exceeds that of independent rows.
    """
    normal = np.clip(ndtri(pit), -_LARGEST_SCORE, _LARGEST_SCORE)
    group = suspects
    if group is None or abs(normal[group.rows].sum()) <= _SUSPECTS_BAR * np.sqrt(group.rows.sum() * inflation):
        group = _scan(normal, parents, labels, threshold, inflation)
    if group is None:
        return ""
    values, scores = parents[group.parent][group.rows].tolist(), normal[group.rows]
    if group.parent in labels:
        where = f"= {values[0]!r}"
    else:
        where = f"= {values[0]:.6g}" if min(values) == max(values) else f"from {min(values):.6g} to {max(values):.6g}"
    lean = scores.sum() / np.abs(scores).sum()
    side = "above" if lean > 0.5 else "below" if lean < -0.5 else "far from"
    return f"misfit in {len(values)} rows with {group.parent} {where}, which lie {side} the prediction"


def _scan(
    normal: Floats, parents: pd.DataFrame, labels: Collection[Hashable], threshold: float, inflation: float
) -> Group | None:
    """The worst run of neighbours, if shuffled rows give one as bad with p under ``threshold``."""
    found = np.zeros(len(normal), dtype=bool)
    scanned = np.random.permutation(len(normal))[:_MOST_ROWS_SCANNED]
    normal, parents = normal[scanned], parents.iloc[scanned]
    surprise = -np.log(2 * ndtr(-np.abs(normal)))
    scores = np.stack([normal - normal.mean(), surprise / max(1.0, surprise.mean())])
    windows = {name: _windows(column, name in labels) for name, column in parents.items()}
    evidence = {name: runs.evidence(scores) for name, runs in windows.items() if len(runs.starts)}
    if not evidence:
        return None
    parent = max(evidence, key=lambda name: evidence[name].max())
    strongest = evidence[parent].max() / np.sqrt(inflation)
    num_shuffles, wins = min(int(_SHUFFLES_EXPECTED_TO_WIN / threshold), _MOST_SHUFFLES), 0
    for _ in range(num_shuffles):
        shuffled = scores[:, np.random.permutation(len(normal))]
        wins += any(windows[name].evidence(shuffled).max() >= strongest for name in evidence)
        if wins >= threshold * num_shuffles:
            return None

    runs, best = windows[parent], evidence[parent].max(axis=0).argmax()
    found[scanned[runs.order[runs.starts[best] : runs.stops[best]]]] = True
    return Group(parent, found)


def _windows(values: pd.Series, is_label: bool) -> _Windows:
    """Each label's rows, or runs of many lengths along a quantity. Equal values are never split."""
    codes, _ = pd.factorize(values, sort=not is_label)
    order = np.argsort(codes, kind="stable")
    edges = np.concatenate([[0], np.cumsum(np.bincount(codes))])
    starts, stops = edges[:-1], edges[1:]
    most = max(FEWEST_IN_GROUP, _LARGEST_SHARE * len(codes))
    if not is_label:
        lengths = np.unique(np.geomspace(FEWEST_IN_GROUP, most, 16).round())
        ends = np.minimum(np.searchsorted(edges, starts + lengths[:, None]), len(edges) - 1)
        starts, stops = np.unique([np.tile(starts, len(lengths)), edges[ends].ravel()], axis=1)
    fitting = (stops - starts >= FEWEST_IN_GROUP) & (stops - starts <= most)
    return _Windows(order, starts[fitting], stops[fitting])
