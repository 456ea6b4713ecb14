"""Bayesian averaging over which parts the default warp has."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ..kernels.prior import KernelPrior
from ..observations import Observations, tamed
from ..priors import AMPLE_ROWS, FIXED_LEVEL, FREE_LEVEL, INTERVAL_LEVEL, PART_LOG_ODDS
from ..settings import Settings
from ..terms.axes import compressed_parents
from ..terms.prior import TermPrior
from ..warps.design import DEFAULT_BINS, design_warp
from ..warps.screening import noise_parents
from ..warps.structured import HEAPS, LEVEL, OUTER, SCALE, SHAPE, VARYING_SHAPE, StructuredWarp
from .closed_form import known_noise, regress
from .warp_fit import Start, WarpFit, WarpFitter

Parts = tuple[str, ...]

_ALL_PARTS = (HEAPS, OUTER, SCALE, SHAPE, VARYING_SHAPE)
SMALLEST_SHARE = 0.03
_NO_NOISE = 1e-7
# Up to this many cut points, the target is a scale whose levels need not be evenly spaced.
_FEW_CUTS = 12
_MANY_ROWS, _SCREENED_ROWS = 3000, 10_000
_ROUNDS = (8, 8, 12)
_LATER_ROUNDS = (8, 12)


@dataclass(frozen=True)
class WarpSearch:
    """The structures of the warp that are still in the running under one prior of f, on the fitter's rows.

    Attributes:
        full: The warp with every part.
        fits: Until the search has begun, only the fit with no optional part.
    """

    fitter: WarpFitter
    full: StructuredWarp
    start: Start
    required: Parts
    optional: Parts
    fits: list[WarpFit]

    @property
    def leader(self) -> WarpFit:
        return max(self.fits, key=_log_posterior)

    @property
    def log_shares(self) -> list[float]:
        return torch.tensor(list(map(_log_posterior, self.fits)), dtype=torch.float64).log_softmax(0).tolist()

    @staticmethod
    def begin(
        data: Observations, size: int, settings: Settings, prior: KernelPrior | TermPrior, generator: torch.Generator
    ) -> "WarpSearch":
        """The fit with no optional part, to the first rows."""
        rows, (required, optional) = data[:size], _available_parts(data, settings)
        start, level, freedom = _gaussian_start(rows, settings, prior)
        read = noise_parents(data, partial(_residuals, data[:_SCREENED_ROWS], rows, start))
        inputs = (
            compressed_parents(prior.catalogue.coordinates, data.x.shape[1]) if isinstance(prior, TermPrior) else None
        )
        full = design_warp(data, settings.bins or DEFAULT_BINS, inputs, read, freedom, generator)
        fitter = WarpFitter(rows, level, generator, read.log_mass)
        if float(start.precision.median()) > 1 / _NO_NOISE and data.exact.any():
            # Without noise there is nothing for a warp to shape.
            optional = ()
        base = fitter.fit(full.restricted(required), start, (8,) if rows.exact.all() else _ROUNDS)
        if not rows.exact.all() and not rows.is_remote.any():
            # The fit through the intervals' middles is only a rough guide.
            start = base.start
        return WarpSearch(fitter, full, start, required, optional, [base])

    def explored(self, known: list[Parts] | None) -> "WarpSearch":
        """With the plausible structures, or only the known ones."""
        return replace(self, fits=_explore(self, known))

    def grown(self, data: Observations, sizes: list[int]) -> "WarpSearch":
        """Carried to the first so many rows, for each of the sizes in turn."""
        fitter, fits, all_parts = self.fitter, self.fits, _ordered({*self.required, *self.optional})
        for size in sizes:
            fitter = replace(fitter, data=data[:size])
            fits = _grow(fitter, self.full, _leaders(fits)[: 2 if size <= _MANY_ROWS else 1], self.required, all_parts)
        return replace(self, fitter=fitter, fits=fits)

    def settled(self) -> "WarpSearch":
        return replace(self, fits=_leaders([self.fitter.settled(fit) for fit in _leaders(self.fits)]))


def _explore(search: WarpSearch, known: list[Parts] | None) -> list[WarpFit]:
    """Try each part alone. If one helps, try the scale with the shape, and the whole warp."""
    fitter, full, start, (base,) = search.fitter, search.full, search.start, search.fits
    required, optional = search.required, search.optional

    def beside_base(parts: Parts) -> WarpFit:
        if parts == required and fitter.data.exact.all():
            return base
        return fitter.fit(full.restricted(parts), start, _LATER_ROUNDS, base.log_evidence)

    if known is not None:
        structures = dict.fromkeys(_ordered({*required, *(set(parts) & set(optional))}) for parts in known)
        return list(map(beside_base, structures))
    fits = [base, *(beside_base(_ordered({*required, part})) for part in optional if part != VARYING_SHAPE)]
    best = max(fits, key=_log_posterior)
    if best is base:
        return fits
    tried = {fit.warp.parts for fit in fits}
    for wanted in ({SCALE, SHAPE}, set(_ALL_PARTS)):
        parts = _ordered({*required, *(wanted & set(optional))})
        if parts not in tried:
            tried.add(parts)
            nested = max((fit for fit in fits if set(fit.warp.parts) <= set(parts)), key=_log_posterior)
            fits.append(fitter.fit(full.restricted(parts), nested.start, _ROUNDS, nested.log_evidence))
    return fits


def _grow(
    fitter: WarpFitter, full: StructuredWarp, leaders: list[WarpFit], required: Parts, all_parts: Parts
) -> list[WarpFit]:
    """Carry the leaders to more rows, beside the whole warp: more rows can show what fewer could not.

    If the whole wins, it is compared with those of its parts that the rows call for. The others would only add noise.
    """
    starts = {fit.warp.parts: fitter.carry_over(fit) for fit in leaders}
    best = leaders[0].warp.parts
    may_change = len(fitter.data) <= AMPLE_ROWS
    if may_change:
        starts[best] = fitter.retuned(fitter.fit(full.restricted(best), starts[best], _ROUNDS[:1]), thoroughly=True)
        if OUTER not in best:
            starts = {parts: replace(start, prior=starts[best].prior) for parts, start in starts.items()}
    fits = {parts: fitter.fit(full.restricted(parts), start, _ROUNDS[-1:]) for parts, start in starts.items()}
    if may_change and all_parts not in fits:
        fits[all_parts] = fitter.fit(full.restricted(all_parts), fits[best].start, _ROUNDS[-1:])
        if (whole := fits[all_parts]) is max(fits.values(), key=_log_posterior):
            evident = whole.evident_parts()
            for needed in (_ordered({*known, *evident}) for known in (required, best)):
                if needed not in fits:
                    fits[needed] = fitter.fit(full.restricted(needed), whole.start, _ROUNDS[-1:])
    return list(fits.values())


def _available_parts(data: Observations, settings: Settings) -> tuple[Parts, Parts]:
    """The parts that the warp must have, and those that it may."""
    num_cuts = len(data.cut_points)
    if data.has_known_noise.any():
        # A variance is known in the target's own units, so no spline may change those.
        optional = (SHAPE,) if data.has_known_noise.all() else (SCALE, SHAPE)
        return (), optional if settings.warp else ()
    required: Parts = (HEAPS,) if len(data.heaps) else ()
    if not data.exact.any() and num_cuts <= _FEW_CUTS:
        required = (OUTER,) if num_cuts > 2 else ()
    if not settings.warp or num_cuts < 3:
        return required, ()
    return required, tuple(part for part in _ALL_PARTS if part not in (HEAPS, *required))


def _gaussian_start(
    data: Observations, settings: Settings, prior: KernelPrior | TermPrior
) -> tuple[Start, tuple[float, float], float]:
    """A fit with normal noise, with remote values pulled in, the prior for the log noise scale, and its freedom."""
    known, targets = known_noise(settings, data), tamed(data.points)
    prior, noise_variance = prior.first_fit(data, targets, known)
    if known is None:
        noise_variance += data.unseen_variance * min(1.0, noise_variance / max(float(targets.var()), 1e-300))
    level = (0.5 * math.log(noise_variance), FREE_LEVEL if known is None else FIXED_LEVEL)
    if not data.exact.any() and known is None:
        # Intervals say little about the noise when they are wide, and one cut point says nothing.
        noise_variance = max(noise_variance, 0.1 if len(data.cut_points) == 1 else 1e-3)
        level = (0.5 * math.log(noise_variance), FIXED_LEVEL if len(data.cut_points) == 1 else INTERVAL_LEVEL)
    elif noise_variance < _NO_NOISE:
        level = (level[0], FIXED_LEVEL)
    precision = 1 / data.variances(noise_variance)
    features = prior.basis(data.x, data.weights * precision).features(data.x)
    means, root = regress(features, targets[:, None], data.weights * precision)
    start = Start(prior, features @ means[0], precision, {LEVEL: targets.new_tensor([level[0]])}, {})
    return start, level, len(root) - float(root.square().sum())


def _residuals(data: Observations, first: Observations, start: Start) -> Tensor:
    """Of the data, under the features that suit its first rows."""
    features, targets = start.prior.basis(first.x, first.weights * start.precision).features(data.x), tamed(data.points)
    return targets - features @ regress(features, targets[:, None], data.weights * start.precision.median())[0][0]


def _ordered(parts: set[str]) -> Parts:
    return tuple(part for part in _ALL_PARTS if part in parts)


def _log_posterior(fit: WarpFit) -> float:
    return fit.log_evidence + sum(PART_LOG_ODDS[part] for part in fit.warp.parts)


def _leaders(fits: list[WarpFit]) -> list[WarpFit]:
    """The fits that hold a share worth keeping, best first."""
    fits = sorted(fits, key=_log_posterior, reverse=True)
    return [fit for fit in fits if _log_posterior(fit) >= _log_posterior(fits[0]) + math.log(SMALLEST_SHARE)]
