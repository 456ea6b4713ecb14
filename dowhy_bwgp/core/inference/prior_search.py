"""The default fit: a search of the warp under each plausible prior of f, and the average of what they find."""

import math
from dataclasses import replace

import torch

from ..draws.mixture import Mixture
from ..kernels.family import KernelFamily
from ..kernels.prior import KernelPrior
from ..observations import Observations
from ..settings import Settings
from ..terms.catalogue import Catalogue
from ..terms.prior import TermPrior
from .closed_form import MixtureFit
from .kernel_rival import leaves_structure, log_odds_of_terms
from .warp_search import SMALLEST_SHARE, WarpSearch

# Structures are searched on the first rows. The leaders then move on to ten times as many, until all are used.
_SEARCH_ROWS = 500
# The kernel is tried on at most so many rows. With more parents it is tried only if the terms leave structure.
_RIVAL_ROWS, _RIVAL_PARENTS = 6000, 16
# On fewer rows its hyperparameters, which are point estimates, can pass through the noise.
_FEWEST_RIVAL_ROWS = 20
# In nats. A kernel this far behind under normal noise does not catch up.
_HOPELESS = 12.0


def fit_warps(
    data: Observations, settings: Settings, generator: torch.Generator, seed: int, previous: Mixture | None
) -> MixtureFit:
    """Fit the plausible structures, or only those of an earlier fit."""
    weighted = data
    if (data.kernel_weights <= 1).all() and (data.weights != 1).any():
        # As for the kernel, repeats of a row would prove any chance bump in the noise.
        data = replace(data, weights=torch.ones_like(data.weights))
    sizes = [len(data)]
    while sizes[0] > _SEARCH_ROWS:
        sizes.insert(0, max(sizes[0] // 10, 3 * _SEARCH_ROWS // 5))
    early = [size for size in sizes if size <= _RIVAL_ROWS]

    def kernel_prior() -> KernelPrior:
        family, raw = KernelFamily(settings, weighted), previous.raw_kernel if previous else None
        return KernelPrior(family, family.initial if raw is None else raw, is_rival=settings.has_terms)

    prior = TermPrior.of_lines(Catalogue(weighted), seed) if settings.has_terms else kernel_prior()
    first = WarpSearch.begin(data, sizes[0], settings, prior, generator)
    own = first.explored(previous).grown(data, early[1:])
    searches = [(own, 0.0)]
    is_lacking = settings.has_terms and leaves_structure(own.leader, own.fitter.data)
    may_twist = settings.has_terms and 1 < data.num_varying <= _RIVAL_PARENTS and len(data) >= _FEWEST_RIVAL_ROWS
    if is_lacking or may_twist:
        rival = WarpSearch.begin(data, sizes[0], settings, kernel_prior(), generator)
        if is_lacking or rival.leader.log_evidence > first.leader.log_evidence - _HOPELESS:
            searches = _weighed(own, rival.explored(previous).grown(data, early[1:]))[: 2 if early == sizes else 1]
    searches = [(search.grown(data, sizes[len(early) :]).settled(), log_odds) for search, log_odds in searches]
    return _finish(searches, weighted if weighted is not data else None, settings, seed)


def _weighed(terms: WarpSearch, kernel: WarpSearch) -> list[tuple[WarpSearch, float]]:
    """Those of the two searches that hold a share worth keeping, best first, with their log odds."""
    lead = log_odds_of_terms(terms.leader, kernel.leader, terms.fitter.data)
    best, other = (terms, kernel) if lead >= 0 else (kernel, terms)
    return [(best, 0.0), (other, -abs(lead))] if -abs(lead) > math.log(SMALLEST_SHARE) else [(best, 0.0)]


def _finish(
    searches: list[tuple[WarpSearch, float]], weighted: Observations | None, settings: Settings, seed: int
) -> MixtureFit:
    """A component for each fit. Rows that were counted once in the search get their weights, `weighted`, back."""
    finished, log_weights = [], []
    for search, log_odds in searches:
        fitter = search.fitter if weighted is None else replace(search.fitter, data=weighted, learns_spreads=False)
        for fit, log_share in zip(search.fits, search.log_shares, strict=True):
            whole = fit if weighted is None else fitter.with_weights(fit)
            finished.append(fitter.finish(whole, math.exp(log_share), settings, seed))
            log_weights.append(log_odds + log_share)
    components, refinements = zip(*finished, strict=True)
    trace = torch.cat([torch.tensor(searches[0][0].leader.trace, dtype=torch.float64), refinements[0].trace])
    converged = all(fit.approximation.converged for search, _ in searches for fit in search.fits)
    return MixtureFit(list(components), log_weights, trace, converged and refinements[0].converged)
