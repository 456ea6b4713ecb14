"""Fitting an ordered column: its link and its posterior, each checked against the other."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dowhy_bwgp.arrays import Indices
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.links import PASSES_BOTH, Link
from dowhy_bwgp.columns.recording import chance_of_passing, find_link
from dowhy_bwgp.core import CENTRAL, Posterior, Settings, fit_posterior
from dowhy_bwgp.mechanisms.node_model import TrainingSet

_CHECKED_ROWS = 1000
_NEGLIGIBLE_SHARE = 0.02
_HEAP_REFITS = 2


def fit_latent(
    rows: TrainingSet, column: Column, settings: Settings, seed: int, start: Posterior | None
) -> tuple[Posterior, Link]:
    """Return the posterior of the latent value, and the link through which it is recorded."""
    link = find_link(column, rows.numbers, rows.weights)
    if not settings.fit_hyperparameters and not column.is_discrete and link.only_rounds:
        link = Link()
    is_inner = (link.lower < link.heaps) & (link.heaps < link.upper) & (not link.has_levels)

    def fitted(link: Link, learnt: Tensor | None) -> Posterior:
        lower, upper = map(torch.from_numpy, link.interval(rows.numbers))
        return fit_posterior(rows.x, lower, upper, settings, seed, start, replace(rows.notes, heaps=learnt))

    posterior = fitted(link, torch.tensor(link.cells[is_inner]))
    observed = rows.weights @ (link.snapped(rows.numbers)[:, None] == link.heaps) / rows.weights.sum()
    tolerance = _NEGLIGIBLE_SHARE + 1.5 * np.sqrt(observed * (1 - observed) / rows.weights.sum())
    # Where units give a heap's value whatever their parents, the likeliest width takes too many.
    # The width is then held at its first guess, and if need be corrected by the share.
    for attempt in range(_HEAP_REFITS):
        shares = observed.copy()
        for heap in np.flatnonzero(is_inner & (observed > tolerance)):
            shares[heap] = _share_below(posterior, rows, link.cells[heap, 1]) - _share_below(
                posterior, rows, link.cells[heap, 0]
            )
        if (np.abs(shares - observed) <= tolerance).all():
            break
        if attempt:
            link = link.with_heaps_widened(((observed + 1e-9) / (shares + 1e-9)).clip(0.6, 1.5) ** 2)
        posterior = fitted(link, None)
    return posterior, _checked(link, posterior, rows, column)


def _checked(link: Link, posterior: Posterior, rows: TrainingSet, column: Column) -> Link:
    """The link, with what only the fit can tell: whether its grid is real, and how firm its guessed bounds are."""
    if link.step and link.only_rounds and not column.is_discrete:
        x = rows.x[some := _some(rows)]
        centre = posterior.value(x, x.new_zeros(len(x)), torch.full((len(x),), CENTRAL)).numpy()
        if np.abs(centre - rows.numbers[some]).max() < 0.1 * link.step:
            return Link()  # An exact formula of parents that lie on a grid.
    if column.levels is not None and not (column.is_open_scale and len(column.levels) > 2):
        return link
    numbers, passing = link.snapped(rows.numbers), [0.0, 0.0]
    for side, (bound, declared) in enumerate(((link.lower, column.lower), (link.upper, column.upper))):
        if np.isfinite(bound) and (column.has_guessed_limits or bound != declared) and bound != link.floor:
            (edge,) = link.interval(np.array([bound]), PASSES_BOTH)[side]
            expected = rows.weights.sum() * abs(side - _share_below(posterior, rows, edge))
            escaped = rows.weights[numbers > bound if side else numbers < bound].sum()
            passing[side] = chance_of_passing(rows.weights[numbers == bound].sum(), escaped, expected)
    return replace(link, passing=(passing[0], passing[1]))


def _share_below(posterior: Posterior, rows: TrainingSet, latent: float) -> float:
    """The predictive share of latent values under this one, at the training rows' parents."""
    x = rows.x[some := _some(rows)]
    return float(np.average(posterior.cdf(x, x.new_full((len(x),), latent)).numpy(), weights=rows.weights[some]))


def _some(rows: TrainingSet) -> Indices:
    return np.random.default_rng(0).permutation(np.flatnonzero(rows.weights))[:_CHECKED_ROWS]
