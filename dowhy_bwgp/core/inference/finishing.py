"""From the fits that a search has kept to the components of a mixture."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import partial

import torch

from ..draws.bank import NUM_WARPS, balanced_normals
from ..draws.component import Component
from ..kernels.basis import Basis
from ..kernels.function import KernelFunction
from ..observations import Observations
from ..settings import Settings
from ..terms.function import TermFunction
from ..terms.prior import StructureDraw, TermPrior
from ..warps.design import with_drifts
from ..warps.structured import LEVEL
from ..warps.tails import Tails
from .averaging import average, num_structures, thinned
from .closed_form import MixtureFit, known_noise
from .curvature import DesignMatrix
from .mean_field import MeanField, maximise_elbo
from .warp_fit import WarpFit, WarpFitter, stand_ins
from .warp_search import WarpSearch

# The last stage of the fit moves a component little, so it is spent on the leader and on those with this share.
_REFINED_SHARE = 0.25


def finish(
    searches: list[tuple[WarpSearch, float]], weighted: Observations | None, settings: Settings, seed: int
) -> MixtureFit:
    """A component for each fit of the searches, which come with their log odds, best first.

    Rows that were counted once in the search get their weights, `weighted`, back.
    """
    components: list[Component] = []
    log_weights, refinements = [], []
    for search, log_odds in searches:
        fitter = search.fitter if weighted is None else replace(search.fitter, data=weighted, learns_spreads=False)
        fits = search.fits if weighted is None else list(map(fitter.with_weights, search.fits))
        shares = list(map(math.exp, search.log_shares))
        for fit, share, samples in zip(fits, shares, _structure_draws(fitter.data, fits, shares), strict=True):
            design = DesignMatrix.build(fitter.data, fit.basis, fit.warp)
            refined = MeanField(torch.zeros_like(mean := fit.approximation.mean), torch.ones_like(mean), mean[:0])
            if not components or share * math.exp(log_odds) >= _REFINED_SHARE:
                refinements.append(refined := _refine(fitter, fit, design, settings))
            components.append(_component(fitter, fit, design, refined, samples, settings, seed))
            log_weights.append(log_odds + math.log(share))
    trace = torch.cat([torch.tensor(searches[0][0].leader.trace, dtype=torch.float64), refinements[0].trace])
    converged = all(fit.approximation.converged for search, _ in searches for fit in search.fits)
    return MixtureFit(components, log_weights, trace, converged and refinements[0].converged)


def _structure_draws(data: Observations, fits: list[WarpFit], shares: list[float]) -> list[list[StructureDraw]]:
    """For each fit, best first. Those whose search ended at the same structure share the best one's chain."""
    totals: dict[int, float] = defaultdict(float)
    for fit, share in zip(fits, shares, strict=True):
        totals[id(fit.start.prior)] += share
    chains: dict[int, list[StructureDraw]] = {}
    for fit in fits:
        if isinstance(prior := fit.start.prior, TermPrior) and id(prior) not in chains:
            chains[id(prior)] = prior.samples(data, *stand_ins(fit), num_structures(totals[id(prior)]))
    return [
        thinned(chains.get(id(fit.start.prior), []), num_structures(share))
        for fit, share in zip(fits, shares, strict=True)
    ]


def _refine(fitter: WarpFitter, fit: WarpFit, design: DesignMatrix, settings: Settings) -> MeanField:
    """Maximise the ELBO in Pyro, with a posterior that is mean-field along the axes that the curvature gave.

    The curvature is right only on average over data sets. This corrects the centre and each axis's spread.
    """
    return maximise_elbo(
        # Pyro's prior is standard normal on these axes, so the real prior enters as a ratio to it.
        partial(fit.approximation.log_joint_over_q, design),
        design.size,
        prior_scale=1.0,
        initial_scale=1.0,
        steps=settings.steps or 20,
        draws=settings.draws_per_step or 2 * min(max(2000 // len(fitter.data), 1), 8),
        learning_rate=settings.learning_rate or 0.02,
        generator=fitter.generator,
    )


def _component(
    fitter: WarpFitter,
    fit: WarpFit,
    design: DesignMatrix,
    refined: MeanField,
    samples: list[StructureDraw],
    settings: Settings,
    seed: int,
) -> Component:
    data, approximation, prior = fitter.data, fit.approximation, fit.start.prior
    centre, root = approximation.mean + approximation.root @ refined.mean, approximation.root * refined.scale
    function: KernelFunction | TermFunction
    if isinstance(prior, TermPrior):
        function, warps, means = average(
            prior, samples, design, approximation.prior, centre, root, refined.scale, fitter.generator, seed
        )
    else:
        assert isinstance(fit.basis, Basis)
        # The root is upper triangular: its last columns draw φ with the mean of f given φ, and its first draw δ.
        split = design.num_features
        normals = torch.nn.functional.pad(balanced_normals(NUM_WARPS, fit.warp.size, seed + 1), (0, 0, 0, 1))
        draws = centre + normals @ root[:, split:].T
        warps, means = draws[:, split:].contiguous(), draws[:, :split].contiguous()
        function = KernelFunction.build(fit.basis, root[:split, :split].contiguous(), prior.raw, seed)
    noise_scale, is_known = centre[design.span(LEVEL)].exp().item(), known_noise(settings, data) is not None
    tails = Tails.of(data.points, noise_scale, is_known) if settings.warp else None
    return Component(function, with_drifts(fit.warp, warps[-1], data), warps, means, seed, tails)
