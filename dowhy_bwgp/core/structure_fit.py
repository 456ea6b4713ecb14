"""The posterior under one structure of the default warp."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from .bank import balanced_normals
from .basis import Basis, select_basis
from .component import NUM_WARPS, Component
from .curvature import Design
from .hyperparameters import MIN_NOISE_VARIANCE, KernelTuner, Tuned
from .mean_field import MeanField, maximise_elbo
from .natural_gradient import Approximation, Prior, ascend
from .observations import Observations
from .regression import known_noise, regress, smoothed
from .settings import Settings
from .structured_warp import BEYOND, HEAPS, LEVEL, LINK, SHAPE, StructuredWarp
from .tails import Tails
from .tensors import DTYPE, antithetic_normals

# The anchors may cost this many nats per root of the number of rows: half a nat at 250 rows.
_TOLERANCE = 0.03
_MAX_ANCHORS = 400
_MAX_PULL = 4.0
_INITIAL_SPREAD = 0.3
_THINNING, _STEPS_PER_KERNEL = 3, 8
# The prior spread of a log noise scale that is known, or that the rows cannot tell.
FIXED_LEVEL = 1e-3
_FURTHER_ROUNDS, _FURTHER_STEPS = 3, 12
_FIXED_SPREADS = {LINK: 3.0, BEYOND: 0.4, HEAPS: 0.7}


@dataclass(frozen=True)
class Start:
    """Where a fit begins: what is known of f, and the weights and prior spreads of the warp's blocks by name.

    f is given by its value and precision at each row of weight one, which stay meaningful when the basis changes.
    """

    raw_kernel: Tensor
    latent: Tensor
    precision: Tensor
    weights: dict[str, Tensor]
    spreads: dict[str, Tensor]


@dataclass(frozen=True)
class StructureFit:
    """A Gaussian posterior over the weights of f and the warp, with an estimate of the log evidence."""

    basis: Basis
    warp: StructuredWarp
    approximation: Approximation
    start: Start
    log_evidence: float
    trace: list[float]


@dataclass(frozen=True)
class Fitter:
    """Fits structures to the same rows. `level` is the prior mean and spread of the log noise scale."""

    data: Observations
    tuner: KernelTuner
    level: tuple[float, float]
    generator: torch.Generator
    learns_spreads: bool = True

    def fit(self, warp: StructuredWarp, start: Start, rounds: tuple[int, ...]) -> StructureFit:
        """Rounds of at most so many natural-gradient steps, with the kernel tuned between them."""
        fit = self._round(warp, start, rounds[0])
        for steps in rounds[1:]:
            later = self._round(warp, self.retuned(fit), steps)
            # The Gaussian stand-ins can mislead the kernel. A small loss is within the evidence's own noise.
            if later.log_evidence > fit.log_evidence - 3:
                fit = replace(later, trace=fit.trace + later.trace)
        return fit

    def settled(self, fit: StructureFit) -> StructureFit:
        """The fit, after further rounds if it is still climbing."""
        for _ in range(_FURTHER_ROUNDS):
            if not fit.approximation.converged:
                later = self._round(fit.warp, fit.start, _FURTHER_STEPS)
                if later.log_evidence > fit.log_evidence - 3:
                    fit = replace(later, trace=fit.trace + later.trace)
        return fit

    def with_weights(self, fit: StructureFit) -> StructureFit:
        """The fit of these rows, from that of the same rows counted once, whose hyperparameters it keeps."""
        return self.settled(self._round(fit.warp, fit.start, 2 * _FURTHER_STEPS))

    def retuned(self, fit: StructureFit, thoroughly: bool = False) -> Start:
        """Replace each row by a Gaussian observation of f with the same pull, and tune the kernel on those."""
        start, x = fit.start, self.data.x
        if not self.tuner.parameters:
            return start
        targets, variances = _stand_ins(fit)
        if thoroughly:
            tuned = self.tuner.search(x, targets, variances, 1.0, start.raw_kernel)
        else:
            tuned = self.tuner.tune(Tuned(start.raw_kernel, 1.0), x, targets, variances, False, max_steps=6)
        return replace(start, raw_kernel=tuned.raw)

    def under_sampled_kernels(self, fit: StructureFit, count: int) -> list[StructureFit]:
        """Fits of the same structure under `count` draws of the kernel's hyperparameters. The first is their mean."""
        start, data, (targets, variances) = fit.start, self.data, _stand_ins(fit)
        learn_noise = self.level[1] > FIXED_LEVEL
        length = _THINNING * count
        chain = self.tuner.sample(start.raw_kernel, data.x, targets, variances, learn_noise, length, self.generator)
        fits = []
        for point in (chain.mean(0), *chain.flip(0)[::_THINNING][: count - 1]):
            raw, log_factor = point[:-1], point[-1]
            precision = torch.where(data.has_known_noise, start.precision, start.precision / log_factor.exp())
            latent = smoothed(self.tuner.spec(raw), data, targets, precision)
            weights = start.weights | {LEVEL: start.weights[LEVEL] + log_factor / 2}
            fits.append(self._round(fit.warp, Start(raw, latent, precision, weights, start.spreads), _STEPS_PER_KERNEL))
        return [sampled for sampled in fits if math.isfinite(sampled.log_evidence)] or [fit]

    def carry_over(self, fit: StructureFit) -> Start:
        """A start on these rows, from a fit to fewer."""
        layers = Design.build(self.data, fit.basis, fit.warp).layers(fit.approximation.mean[None])
        precision = (-2 * layers.log_scale).exp().expand_as(layers.location)[:, 0]
        precision = precision * fit.start.precision.median() / precision.median()
        return replace(fit.start, latent=layers.location[:, 0], precision=precision)

    def finish(self, fit: StructureFit, settings: Settings, seed: int) -> tuple[Component, MeanField]:
        """Maximise the ELBO in Pyro, with a posterior that is mean-field along the axes that the curvature gave.

        The curvature is right only on average over data sets. This corrects the centre and each axis's spread.
        """
        design, approximation = Design.build(self.data, fit.basis, fit.warp), fit.approximation
        refined = maximise_elbo(
            # Pyro's prior is standard normal on these axes, so the real prior enters as a ratio to it.
            partial(approximation.log_joint_over_q, design),
            design.size,
            prior_scale=1.0,
            initial_scale=1.0,
            steps=settings.steps or 20,
            draws=settings.draws_per_step or 2 * min(max(2000 // len(self.data), 1), 8),
            learning_rate=settings.learning_rate or 0.02,
            generator=self.generator,
        )
        centre, root = approximation.mean + approximation.root @ refined.mean, approximation.root * refined.scale
        # The root is upper triangular, so its last columns draw φ with the mean of f given φ, and its first draw δ.
        split = design.num_features
        normals = torch.nn.functional.pad(balanced_normals(NUM_WARPS, fit.warp.size, seed + 1), (0, 0, 0, 1))
        draws = centre + normals @ root[:, split:].T
        warps, means, root = (part.contiguous() for part in (draws[:, split:], draws[:, :split], root[:split, :split]))
        noise_scale, is_known = centre[design.span(LEVEL)].exp().item(), known_noise(settings, self.data) is not None
        tails = Tails.of(self.data.points, noise_scale, is_known) if settings.warp else None
        return Component.build(fit.basis, fit.warp, warps, means, root, fit.start.raw_kernel, seed, tails), refined

    def _round(self, warp: StructuredWarp, start: Start, steps: int) -> StructureFit:
        kernel = self.tuner.spec(start.raw_kernel)
        tolerance = _TOLERANCE * math.sqrt(len(self.data))
        basis = select_basis(kernel, self.data.x, self.data.weights * start.precision, tolerance, _MAX_ANCHORS)
        design = Design.build(self.data, basis, warp)
        approximation = ascend(design, *self._initial(design, start), steps, self.generator)
        start = self._continuation(design, approximation, start.raw_kernel)
        # The evidence is the ELBO, less the cost of the anchors' remainder and of each spread that was fitted.
        normals = antithetic_normals(2 * min(max(8000 // len(self.data), 2), 32), design.size, self.generator)
        evidence = (
            float(approximation.log_joint_over_q(design, normals).mean())
            + self.tuner.log_prior().item()
            - 0.5 * float(basis.remainder_variance(design.features) @ (self.data.weights * start.precision))
            - 0.5 * float(approximation.freedom.clamp(max=1).sum())
        )
        evidence = evidence if math.isfinite(evidence) else -math.inf
        return StructureFit(basis, warp, approximation, start, evidence, approximation.trace)

    def _initial(self, design: Design, start: Start) -> tuple[Tensor, Prior]:
        # Regression on noise-free values of f, at a high precision, moves f to the new basis.
        latent_weights = regress(design.features, start.latent[:, None], 100 * start.precision)[0][0]
        mean = torch.cat([latent_weights, torch.zeros(design.warp.size, dtype=DTYPE)])
        prior = Prior(
            torch.zeros_like(mean),
            torch.ones_like(mean),
            torch.full(mean.shape, -1),
            torch.zeros(mean.shape, dtype=torch.bool),
        )
        for block in design.warp.blocks:
            span = design.span(block.name)
            mean[span] = start.weights.get(block.name, 0.0)
            if block.name == LEVEL:
                prior.mean[span], prior.spread[span] = self.level
            elif block.name in _FIXED_SPREADS:
                prior.spread[span] = _FIXED_SPREADS[block.name]
            else:
                prior.spread[span] = start.spreads.get(block.name, _INITIAL_SPREAD)
                prior.groups[span] = block.groups + prior.groups.max() + 1
        if not self.learns_spreads:
            prior.groups[:] = -1
        elif SHAPE in design.warp.parts:
            # Chance bumps in the noise's density would pass for information about f.
            prior.is_sparse[design.span(SHAPE)][2:] = True
            _cover_outliers(design, mean, prior.spread)
        return mean, prior

    def _continuation(self, design: Design, approximation: Approximation, raw_kernel: Tensor) -> Start:
        layers = design.layers(approximation.mean[None])
        nominal = (-2 * layers.log_scale).exp().expand_as(layers.location)[:, 0]
        information, exact = approximation.expansion.row_curvatures / nominal, self.data.exact
        # An exact row's own curvature is noisy, so it gets their average.
        information = torch.where(exact, information[exact].mean(), information).clamp(min=1e-2)
        precision = (information * nominal).clamp(1e-12, 1 / MIN_NOISE_VARIANCE)
        weights, spreads = (
            {block.name: values[design.span(block.name)] for block in design.warp.blocks}
            for values in (approximation.mean, approximation.prior.spread)
        )
        return Start(raw_kernel, layers.location[:, 0], precision, weights, spreads)


def _stand_ins(fit: StructureFit) -> tuple[Tensor, Tensor]:
    """For each row, the value and variance of a Gaussian observation of f with the same pull."""
    variances = 1 / fit.start.precision
    # A row at a sharp edge of the noise pulls hard, but only until f has moved a little.
    pulls = (fit.approximation.expansion.row_gradients * variances.sqrt()).clamp(-_MAX_PULL, _MAX_PULL)
    return fit.start.latent + pulls * variances.sqrt(), variances


def _cover_outliers(design: Design, mean: Tensor, spread: Tensor) -> None:
    """Widen the outer bins, in place, so that they hold their share of rows. Remote ones would wreck the fit."""
    knots, last = design.warp.noise_knots, design.span(SHAPE).stop - 1
    for depth in reversed(range(min(3, len(knots) // 4))):
        noise = design.layers(mean[None]).noise(design.data.points[:, None])[0][:, 0]
        knot = knots[-1 - depth]
        rank = max(round(len(noise) * float(torch.special.ndtr(-knot))), 3) if depth else 1
        for position, side in ((last - depth, noise), (last - len(knots) + 2 + depth, -noise)):
            if (excess := side.topk(min(rank, len(side))).values[-1] - knot) > 2:
                mean[position] += excess.log1p()
                spread[position] = spread[position].maximum(mean[position].abs())
