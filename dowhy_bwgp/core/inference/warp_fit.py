"""The posterior under one structure of the default warp."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..kernels.basis import Basis
from ..kernels.prior import KernelPrior
from ..observations import Observations
from ..priors import DRIFT_MEAN, FIXED_SPREADS, MIN_NOISE_VARIANCE
from ..tensors import DTYPE, antithetic_normals
from ..terms.dictionary import Dictionary
from ..terms.prior import TermPrior
from ..warps.structured import BEYOND, LEVEL, SHAPE, VARYING_SHAPE, StructuredWarp
from .closed_form import regress
from .curvature import DesignMatrix
from .natural_gradient import Approximation, WeightPrior, ascend

_MAX_PULL = 4.0
_INITIAL_SPREAD = 0.3
_FURTHER_ROUNDS, _FURTHER_STEPS = 3, 12
# In nats.
_FAR_BEHIND, _FAR_AHEAD, _EVIDENT = 6.0, 20.0, 3.0


@dataclass(frozen=True)
class Start:
    """Where a fit begins: what is known of f, and the weights and prior spreads of the warp's blocks by name.

    f is given by its value and precision at each row of weight one, which stay meaningful when the basis changes.
    """

    prior: KernelPrior | TermPrior
    latent: Tensor
    precision: Tensor
    weights: dict[str, Tensor]
    spreads: dict[str, Tensor]


@dataclass(frozen=True)
class WarpFit:
    """A Gaussian posterior over the weights of f and the warp, with an estimate of the log evidence."""

    basis: Basis | Dictionary
    warp: StructuredWarp
    approximation: Approximation
    start: Start
    log_evidence: float
    trace: list[float]

    def evident_parts(self) -> set[str]:
        """The parts of the warp that the rows call for."""
        evident = set()
        for part in self.warp.parts:
            spans = (self.warp.slices[block.name] for block in self.warp.blocks if block.part == part)
            own = self.basis.size + torch.cat([torch.arange(span.start, span.stop) for span in spans])
            if self.approximation.log_bayes_factor(own) > _EVIDENT:
                evident.add(part)
        return evident | ({SHAPE} if VARYING_SHAPE in evident else set())


@dataclass(frozen=True)
class WarpFitter:
    """Fits structures to the same rows.

    Attributes:
        level: The prior mean and spread of the log noise scale.
        parents_log_mass: The log prior of the parents that the noise reads, where it reads any.
    """

    data: Observations
    level: tuple[float, float]
    generator: torch.Generator
    parents_log_mass: float
    learns_spreads: bool = True

    def fit(self, warp: StructuredWarp, start: Start, rounds: tuple[int, ...], bar: float = -math.inf) -> WarpFit:
        """Rounds of at most so many natural-gradient steps, with f's prior tuned between them.

        `bar` is the log evidence without the warp. One that does not pass it has changed too little to need tuning.
        One that passes it by far shows that f's prior was chosen under the wrong noise.
        """
        fit = self._round(warp, start, rounds[0])
        afresh = _FAR_AHEAD < fit.log_evidence - bar < math.inf
        for steps in rounds[1:]:
            tuned = self.retuned(fit, afresh=afresh) if fit.log_evidence > bar else fit.start
            if tuned.prior is fit.start.prior and (fit.approximation.converged or fit.log_evidence < bar - _FAR_BEHIND):
                break
            later = self._round(warp, tuned, steps)
            if afresh and later.log_evidence < fit.log_evidence - _FAR_AHEAD:
                # The warp has closed in on the old f, and must start again too.
                later = self._round(warp, replace(start, prior=tuned.prior), rounds[0] + steps)
            afresh = False
            # The Gaussian stand-ins can mislead the prior. A small loss is within the evidence's own noise.
            if later.log_evidence > fit.log_evidence - 3:
                fit = replace(later, trace=fit.trace + later.trace)
        return fit

    def settled(self, fit: WarpFit) -> WarpFit:
        """The fit, after further rounds if it is still climbing."""
        for _ in range(_FURTHER_ROUNDS):
            if not fit.approximation.converged:
                later = self._round(fit.warp, fit.start, _FURTHER_STEPS)
                if later.log_evidence > fit.log_evidence - 3:
                    fit = replace(later, trace=fit.trace + later.trace)
        return fit

    def with_weights(self, fit: WarpFit) -> WarpFit:
        """The fit of these rows, from that of the same rows counted once, whose hyperparameters it keeps."""
        return self.settled(self._round(fit.warp, fit.start, 2 * _FURTHER_STEPS))

    def retuned(self, fit: WarpFit, thoroughly: bool = False, afresh: bool = False) -> Start:
        """Replace each row by a Gaussian observation of f with the same pull, and tune f's prior on those."""
        return replace(fit.start, prior=fit.start.prior.retuned(self.data, *stand_ins(fit), thoroughly, afresh))

    def carry_over(self, fit: WarpFit) -> Start:
        """A start on these rows, from a fit to fewer."""
        noise_map = DesignMatrix.build(self.data, fit.basis, fit.warp).noise_map(fit.approximation.mean[None])
        precision = (-2 * noise_map.log_scale).exp().expand_as(noise_map.location)[:, 0]
        precision = precision * fit.start.precision.median() / precision.median()
        return replace(fit.start, latent=noise_map.location[:, 0], precision=precision)

    def _round(self, warp: StructuredWarp, start: Start, steps: int) -> WarpFit:
        """One `ascend`. The log evidence is the ELBO plus the log odds of f's prior, less a cost for each spread."""
        basis = start.prior.basis(self.data.x, self.data.weights * start.precision)
        design = DesignMatrix.build(self.data, basis, warp)
        approximation = ascend(design, *self._initial(design, start), steps, self.generator)
        start = self._continuation(design, approximation, start.prior)
        normals = antithetic_normals(2 * min(max(8000 // len(self.data), 2), 32), design.size, self.generator)
        evidence = (
            float(approximation.log_joint_over_q(design, normals).mean())
            + start.prior.log_odds(basis, self.data.x, design.features, self.data.weights * start.precision)
            + self.parents_log_mass * bool(design.activations)
            - 0.5 * float(approximation.freedom.clamp(max=1).sum())
        )
        evidence = evidence if math.isfinite(evidence) else -math.inf
        return WarpFit(basis, warp, approximation, start, evidence, approximation.trace)

    def _initial(self, design: DesignMatrix, start: Start) -> tuple[Tensor, WeightPrior]:
        """The first weights (p,), f's and then the warp's, and their prior."""
        # Regression on noise-free values of f, at a high precision, moves f to the new basis.
        latent_weights = regress(design.features, start.latent[:, None], 100 * start.precision)[0][0]
        mean = torch.cat([latent_weights, torch.zeros(design.warp.size, dtype=DTYPE)])
        prior = WeightPrior(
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
            elif block.name == BEYOND:
                mean[span] = prior.mean[span] = DRIFT_MEAN
            elif block.name in FIXED_SPREADS:
                prior.spread[span] = FIXED_SPREADS[block.name]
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

    def _continuation(
        self, design: DesignMatrix, approximation: Approximation, prior: KernelPrior | TermPrior
    ) -> Start:
        """A start from this fit. Each row gets the precision of its curvature in f."""
        noise_map = design.noise_map(approximation.mean[None])
        nominal = (-2 * noise_map.log_scale).exp().expand_as(noise_map.location)[:, 0]
        information, exact = approximation.expansion.row_curvatures / nominal, self.data.exact
        # An exact row's own curvature is noisy, so it gets their average.
        information = torch.where(exact, information[exact].mean(), information).clamp(min=1e-2)
        precision = (information * nominal).clamp(1e-12, 1 / MIN_NOISE_VARIANCE)
        weights, spreads = (
            {block.name: values[design.span(block.name)] for block in design.warp.blocks}
            for values in (approximation.mean, approximation.prior.spread)
        )
        return Start(prior, noise_map.location[:, 0], precision, weights, spreads)


def stand_ins(fit: WarpFit) -> tuple[Tensor, Tensor]:
    """For each row, the value and variance of a Gaussian observation of f with the same pull."""
    variances = 1 / fit.start.precision
    # A row at a sharp edge of the noise pulls hard, but only until f has moved a little.
    pulls = (fit.approximation.expansion.row_gradients * variances.sqrt()).clamp(-_MAX_PULL, _MAX_PULL)
    return fit.start.latent + pulls * variances.sqrt(), variances


def _cover_outliers(design: DesignMatrix, mean: Tensor, spread: Tensor) -> None:
    """Widen the outer bins, in place, so that they hold their share of rows. Remote ones would wreck the fit."""
    knots, last = design.warp.noise_knots, design.span(SHAPE).stop - 1
    for depth in reversed(range(min(3, len(knots) // 4))):
        noise = design.noise_map(mean[None]).noise(design.data.points[:, None])[0][:, 0]
        knot = knots[-1 - depth]
        rank = max(round(len(noise) * float(torch.special.ndtr(-knot))), 3) if depth else 1
        for position, side in ((last - depth, noise), (last - len(knots) + 2 + depth, -noise)):
            if (excess := side.topk(min(rank, len(side))).values[-1] - knot) > 2:
                mean[position] += excess.log1p()
                spread[position] = spread[position].maximum(mean[position].abs())
