"""The default fit: a search of the warp under each plausible prior of f, and the average of what they find."""

import math
from dataclasses import replace

import torch

from ..draws.mixture import Mixture
from ..kernels.family import KernelFamily
from ..kernels.prior import KernelPrior
from ..observations import Observations
from ..priors import AMPLE_ROWS
from ..settings import Settings
from ..terms.catalogue import Catalogue
from ..terms.prior import TermPrior
from ..warps.structured import OUTER, StructuredWarp
from .closed_form import MixtureFit
from .finishing import finish
from .kernel_rival import is_plainly_additive, leaves_structure, log_odds_of_terms
from .warp_search import SMALLEST_SHARE, Parts, WarpSearch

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
        # The last stage that may add a part must not be a small one.
        sizes.insert(0, max(sizes[0] // 10, AMPLE_ROWS // 3 if sizes[0] > AMPLE_ROWS else 3 * _SEARCH_ROWS // 5))
    early = [size for size in sizes if size <= _RIVAL_ROWS]

    def kernel_prior(climbs: int) -> KernelPrior:
        family, raw = KernelFamily(settings, weighted), previous.raw_kernel if previous else None
        return KernelPrior(family, family.initial if raw is None else raw, settings.has_terms, climbs)

    prior = TermPrior.of_lines(Catalogue(weighted), seed) if settings.has_terms else kernel_prior(2)
    first = WarpSearch.begin(data, sizes[0], settings, prior, generator)
    own = first.explored(_structures_of(previous)).grown(data, early[1:])
    searches = [(own, 0.0)]
    is_lacking = settings.has_terms and leaves_structure(own.leader, own.fitter.data)
    may_twist = settings.has_terms and 1 < data.num_varying <= _RIVAL_PARENTS and len(data) >= _FEWEST_RIVAL_ROWS
    may_twist = may_twist and not is_plainly_additive(own.leader, own.fitter.data)
    if is_lacking or may_twist:
        rival = WarpSearch.begin(data, sizes[0], settings, kernel_prior(2 if is_lacking else 1), generator)
        if is_lacking or rival.leader.log_evidence > first.leader.log_evidence - _HOPELESS:
            # Where the terms leave only noise, their search has shown its law. A spline of the target changes f too.
            parts = own.leader.warp.parts
            is_settled = not is_lacking and OUTER not in parts
            rival = rival.explored([(), parts] if is_settled else _structures_of(previous))
            searches = _weighed(own, rival.grown(data, early[1:]))[: 2 if early == sizes else 1]
    searches = [(search.grown(data, sizes[len(early) :]).settled(), log_odds) for search, log_odds in searches]
    return finish(searches, weighted if weighted is not data else None, settings, seed)


def _weighed(terms: WarpSearch, kernel: WarpSearch) -> list[tuple[WarpSearch, float]]:
    """Those of the two searches that hold a share worth keeping, best first, with their log odds."""
    lead = log_odds_of_terms(terms.leader, kernel.leader, terms.fitter.data)
    best, other = (terms, kernel) if lead >= 0 else (kernel, terms)
    return [(best, 0.0), (other, -abs(lead))] if -abs(lead) > math.log(SMALLEST_SHARE) else [(best, 0.0)]


def _structures_of(mixture: Mixture | None) -> list[Parts] | None:
    if mixture is None:
        return None
    return [part.warp.parts for part in mixture.components if isinstance(part.warp, StructuredWarp)]
