"""Bayesian averaging over which parts the default warp has."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .hyperparameters import KernelTuner, Tuned
from .mixture import Mixture
from .observations import Observations, tamed
from .regression import Fit, known_noise, smoothed
from .settings import Settings
from .structure_fit import FIXED_LEVEL, Fitter, Start, StructureFit
from .structured_warp import HEAPS, LEVEL, OUTER, SCALE, SHAPE, VARYING_SHAPE, StructuredWarp
from .warp_design import design_warp

Parts = tuple[str, ...]

_ALL_PARTS = (HEAPS, OUTER, SCALE, SHAPE, VARYING_SHAPE)
_LOG_PRIOR = {HEAPS: 0.0, OUTER: -1.5, SCALE: -1.0, SHAPE: -1.0, VARYING_SHAPE: -2.0}
_SMALLEST_SHARE = 0.03
_NO_NOISE = 1e-7
# Up to this many cut points, the target is a scale whose levels need not be evenly spaced.
_FEW_CUTS = 12
# Structures are searched on the first rows. The leaders then move on to ten times as many, until all are used.
_SEARCH_ROWS = 500
_MANY_ROWS = 3000
_FEW_ROWS, _ROWS_PER_HYPERPARAMETER, _NUM_KERNELS = 150, 10, 6
_ROUNDS = (8, 8, 12)
_LATER_ROUNDS = (8, 12)


def fit_structures(
    data: Observations, settings: Settings, generator: torch.Generator, seed: int, previous: Mixture | None
) -> Fit:
    """Fit the plausible structures, or only those of an earlier fit."""
    tuner, weighted = KernelTuner(settings, data), data
    if (data.kernel_weights <= 1).all() and (data.weights != 1).any():
        # As for the kernel, repeats of a row would prove any chance bump in the noise.
        data = replace(data, weights=torch.ones_like(data.weights))
    full = design_warp(data, settings.bins or 15, generator)
    required, optional = _available_parts(data, settings)
    sizes = [len(data)]
    while sizes[0] > _SEARCH_ROWS:
        sizes.insert(0, max(sizes[0] // 10, 3 * _SEARCH_ROWS // 5))
    first_rows = data.head(sizes[0])
    start, level = _gaussian_start(first_rows, settings, tuner, previous.components[0].raw_kernel if previous else None)
    if float(start.precision.median()) > 1 / _NO_NOISE and data.exact.any():
        # Without noise there is nothing for a warp to shape.
        optional = ()
    fitter = Fitter(first_rows, tuner, level, generator)
    if previous is None:
        fits = _search(fitter, full, start, required, optional)
    else:
        known = [part.warp.parts for part in previous.components if isinstance(part.warp, StructuredWarp)]
        structures = dict.fromkeys(_ordered({*required, *(set(parts) & set(optional))}) for parts in known)
        fits = [fitter.fit(full.restricted(parts), start, _LATER_ROUNDS) for parts in structures]
    for size in sizes[1:]:
        fitter = replace(fitter, data=data.head(size))
        fits = _grow(fitter, full, _leaders(fits)[: 2 if size <= _MANY_ROWS else 1], _ordered({*required, *optional}))
    fits = _leaders([fitter.settled(fit) for fit in _leaders(fits)])
    converged, groups = all(fit.approximation.converged for fit in fits), [[fit] for fit in fits]
    first_trace, log_weights = fits[0].trace, [_log_posterior(fit) for fit in fits]
    if _kernel_is_in_doubt(data, settings, tuner) and optional:
        leading, *others = (_NUM_KERNELS * torch.tensor(log_weights).softmax(0)).tolist()
        counts = [max(1, math.floor(leading)), *map(math.ceil, others)]
        groups = list(map(fitter.under_sampled_kernels, fits, counts))
    fits = [fit for group in groups for fit in group]
    log_weights = [
        total - math.log(len(group)) for total, group in zip(log_weights, groups, strict=True) for _ in group
    ]
    if weighted is not data:
        fitter = replace(fitter, data=weighted, learns_spreads=False)
        fits = list(map(fitter.with_weights, fits))
    components, refinements = zip(*(fitter.finish(fit, settings, seed) for fit in fits), strict=True)
    trace = torch.cat([torch.tensor(first_trace, dtype=torch.float64), refinements[0].trace])
    return Fit(list(components), log_weights, trace, converged and refinements[0].converged)


def _kernel_is_in_doubt(data: Observations, settings: Settings, tuner: KernelTuner) -> bool:
    """Whether there are so few rows that the best hyperparameters would explain some of the noise.

    A user's kernel may have no prior to draw from.
    """
    return settings.kernel is None and len(data) <= min(_FEW_ROWS, _ROWS_PER_HYPERPARAMETER * len(tuner.initial))


def _search(fitter: Fitter, full: StructuredWarp, start: Start, required: Parts, optional: Parts) -> list[StructureFit]:
    """Try each part alone. If one helps, try the scale with the shape, and the whole warp."""
    base = fitter.fit(full.restricted(required), start, (8,) if fitter.data.exact.all() else _ROUNDS)
    if not fitter.data.exact.all() and not fitter.data.is_remote.any():
        # The GP through the intervals' middles is only a rough guide.
        start = base.start
    singles = {
        part: fitter.fit(full.restricted(_ordered({*required, part})), start, _LATER_ROUNDS)
        for part in optional
        if part != VARYING_SHAPE
    }
    fits = [base, *singles.values()]
    best = max(fits, key=_log_posterior)
    if best is base:
        return fits
    tried = {fit.warp.parts for fit in fits}
    for wanted in ({SCALE, SHAPE}, set(_ALL_PARTS)):
        parts = _ordered({*required, *(wanted & set(optional))})
        if parts not in tried:
            tried.add(parts)
            nested = max((fit for fit in fits if set(fit.warp.parts) <= set(parts)), key=_log_posterior)
            fits.append(fitter.fit(full.restricted(parts), nested.start, _ROUNDS))
    return fits


def _grow(fitter: Fitter, full: StructuredWarp, leaders: list[StructureFit], all_parts: Parts) -> list[StructureFit]:
    """Carry the leaders to more rows, beside the whole warp: more rows can show what fewer could not."""
    starts = {fit.warp.parts: fitter.carry_over(fit) for fit in leaders}
    best = leaders[0].warp.parts
    # The kernel's composite likelihood sees a few thousand rows at most, so more would not change it.
    if len(fitter.data) <= 10 * _MANY_ROWS:
        starts[best] = fitter.retuned(fitter.fit(full.restricted(best), starts[best], _ROUNDS[:1]), thoroughly=True)
        if OUTER not in best:
            starts = {parts: replace(start, raw_kernel=starts[best].raw_kernel) for parts, start in starts.items()}
    fits = {parts: fitter.fit(full.restricted(parts), start, _ROUNDS[-1:]) for parts, start in starts.items()}
    if all_parts not in fits:
        fits[all_parts] = fitter.fit(full.restricted(all_parts), fits[best].start, _ROUNDS[-1:])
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
    data: Observations, settings: Settings, tuner: KernelTuner, previous: Tensor | None
) -> tuple[Start, tuple[float, float]]:
    """A plain GP through the rows, with remote values pulled in, and the prior for the log noise scale."""
    known = known_noise(settings, data)
    targets, variances = tamed(data.points), data.variances(1.0)
    tuned = tuner.search(data.x, targets, variances, known, previous)
    if settings.warp and settings.kernel is None and settings.fit_hyperparameters:
        tuned = tuner.try_quadratic(tuned, data.x, targets, variances, learn_noise=known is None)
    noise_variance = known or tuned.noise_variance + data.unseen_variance * _unexplained(tuned, targets)
    level = (0.5 * math.log(noise_variance), 3.0 if known is None else FIXED_LEVEL)
    if not data.exact.any() and known is None:
        # Intervals say little about the noise when they are wide, and one cut point says nothing.
        noise_variance = max(noise_variance, 0.1 if len(data.cut_points) == 1 else 1e-3)
        level = (0.5 * math.log(noise_variance), FIXED_LEVEL if len(data.cut_points) == 1 else 1.0)
    elif noise_variance < _NO_NOISE:
        level = (level[0], FIXED_LEVEL)
    precision = 1 / data.variances(noise_variance)
    latent = smoothed(tuner.spec(tuned.raw), data, targets, precision)
    return Start(tuned.raw, latent, precision, {LEVEL: targets.new_tensor([level[0]])}, {}), level


def _unexplained(tuned: Tuned, targets: Tensor) -> float:
    """The share of the targets' variance that is noise."""
    return min(1.0, tuned.noise_variance / max(float(targets.var()), 1e-300))


def _ordered(parts: set[str]) -> Parts:
    return tuple(part for part in _ALL_PARTS if part in parts)


def _log_posterior(fit: StructureFit) -> float:
    return fit.log_evidence + sum(_LOG_PRIOR[part] for part in fit.warp.parts)


def _leaders(fits: list[StructureFit]) -> list[StructureFit]:
    """The fits that hold a share worth keeping, best first."""
    fits = sorted(fits, key=_log_posterior, reverse=True)
    return [fit for fit in fits if _log_posterior(fit) >= _log_posterior(fits[0]) + math.log(_SMALLEST_SHARE)]
