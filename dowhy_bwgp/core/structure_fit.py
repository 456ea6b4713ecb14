"""The posterior under one structure of the default warp."""

import math
from dataclasses import dataclass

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
from .regression import regress
from .settings import Settings
from .structured_warp import SHAPE, StructuredWarp
from .tensors import DTYPE, antithetic_normals

BLOCK_ROWS = 300
_TOLERANCE = 0.3
_MAX_ANCHORS = 400
_INITIAL_SPREAD = 0.3


@dataclass(frozen=True)
class Start:
    """Where a fit begins: what is known of f, and the weights and prior spreads of the warp's blocks by name.

    f is given by its value and precision at each row, which stay meaningful when the basis changes.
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

    def fit(self, warp: StructuredWarp, start: Start, rounds: tuple[int, ...]) -> StructureFit:
        """Rounds of natural-gradient steps, with the kernel tuned between them."""
        hidden = warp.hidden(self.data.x)
        trace: list[float] = []
        for number, steps in enumerate(rounds):
            basis = select_basis(
                self.tuner.spec(start.raw_kernel), self.data.x, start.precision, _TOLERANCE, _MAX_ANCHORS
            )
            design = Design(self.data, basis.features(self.data.x), hidden, warp)
            mean, prior = self._initial(design, basis, start)
            approximation = ascend(design, mean, prior, steps, self.generator)
            trace += approximation.trace
            start = self._continuation(design, approximation, start.raw_kernel, retune=number < len(rounds) - 1)
            if number < len(rounds) - 1:
                del design
        return StructureFit(
            basis, warp, approximation, start, self._log_evidence(design, basis, approximation, start), trace
        )

    def carry_over(self, fit: StructureFit, typical_precision: float) -> Start:
        """A start on these rows, from a fit to fewer."""
        num_features = fit.basis.size
        design = Design(self.data, fit.basis.features(self.data.x), fit.warp.hidden(self.data.x), fit.warp)
        mean = fit.approximation.mean
        log_scale = design.layers(mean[None]).log_scale.expand(len(self.data), 1)[:, 0]
        precision = (-2 * log_scale).exp()
        precision = precision * typical_precision / precision.median()
        latent = design.features @ mean[:num_features]
        return Start(fit.start.raw_kernel, latent, precision, fit.start.weights, fit.start.spreads)

    def finish(self, fit: StructureFit, settings: Settings, seed: int) -> tuple[Component, MeanField]:
        """Maximise the ELBO in Pyro, with a posterior that is mean-field along the axes that the curvature gave.

        The curvature is right only on average over data sets. This corrects the centre and each axis's spread.
        """
        design = Design(self.data, fit.basis.features(self.data.x), fit.warp.hidden(self.data.x), fit.warp)
        centre, root, prior = fit.approximation.mean, fit.approximation.root, fit.approximation.prior
        log_volume = (root.diagonal() / prior.spread).log().sum()

        def log_likelihood(standard: Tensor) -> Tensor:
            weights = centre + standard @ root.T
            # Pyro's prior is standard normal on these axes, so the real prior enters as a ratio to it.
            log_ratio = 0.5 * (standard.square() - ((weights - prior.mean) / prior.spread).square()).sum(1)
            return design.log_likelihood(weights) + log_ratio + log_volume

        refined = maximise_elbo(
            log_likelihood,
            design.size,
            initial_scale=1.0,
            steps=settings.steps or 24,
            draws=settings.draws_per_step or 2 * min(max(2000 // len(self.data), 1), 8),
            learning_rate=settings.learning_rate or 0.02,
            generator=self.generator,
        )
        centre, root = centre + root @ refined.mean, root * refined.scale
        # The root is upper triangular, so its last columns draw φ with the mean of f given φ, and its first draw δ.
        split = design.num_features
        normals = torch.nn.functional.pad(balanced_normals(NUM_WARPS, fit.warp.size, seed + 1), (0, 0, 0, 1))
        means, warps = (centre + normals @ root[:, split:].T).split([split, fit.warp.size], 1)
        parts = (part.contiguous() for part in (warps, means, root[:split, :split]))
        return Component.build(fit.basis, fit.warp, *parts, fit.start.raw_kernel, seed), refined

    def _initial(self, design: Design, basis: Basis, start: Start) -> tuple[Tensor, Prior]:
        # Regression on noise-free values of f, at a high precision, moves f to the new basis.
        means = [regress(basis, self.data.x, start.latent[:, None], 100 * start.precision)[0][0]]
        spreads, groups, next_group = [torch.ones(basis.size, dtype=DTYPE)], [torch.full((basis.size,), -1)], 0
        for block in design.warp.blocks:
            zeros = torch.zeros(len(block.groups), dtype=DTYPE)
            means.append(start.weights.get(block.name, zeros))
            if block.name == "level":
                spreads.append(zeros + self.level[1])
                groups.append(block.groups - 1)
            else:
                spreads.append(start.spreads.get(block.name, zeros + _INITIAL_SPREAD))
                groups.append(block.groups + next_group)
                next_group += int(block.groups.max()) + 1
        mean, spread = torch.cat(means), torch.cat(spreads)
        prior_mean = torch.zeros_like(mean)
        prior_mean[basis.size] = self.level[0]
        if SHAPE in design.warp.parts:
            _cover_outliers(design, mean, spread)
        return mean, Prior(prior_mean, spread, torch.cat(groups))

    def _continuation(self, design: Design, approximation: Approximation, raw_kernel: Tensor, retune: bool) -> Start:
        """Replace each row by a Gaussian observation of f with the same pull, and tune the kernel on those."""
        split, expansion = design.num_features, approximation.expansion
        latent = design.features @ approximation.mean[:split]
        log_scale = design.layers(approximation.mean[None]).log_scale.expand(len(latent), 1)[:, 0]
        precision = expansion.row_curvatures
        # An exact row's own curvature is noisy, so it gets the average for its noise scale.
        exact = self.data.exact
        if exact.any():
            information = (precision * (2 * log_scale).exp())[exact].mean()
            precision = torch.where(exact, information * (-2 * log_scale).exp(), precision)
        precision = precision.clamp(1e-2 * (-2 * log_scale).exp(), torch.tensor(1 / MIN_NOISE_VARIANCE)).clamp(
            min=1e-12
        )
        if retune and self.tuner.parameters:
            targets = latent + expansion.row_gradients / precision
            start = Tuned(raw_kernel, 1.0)
            raw_kernel = self.tuner.tune(start, self.data.x, targets, 1 / precision, BLOCK_ROWS, False, 6).raw
        weights, spreads = (
            {name: values[split:][span] for name, span in design.warp.slices.items()}
            for values in (approximation.mean, approximation.prior.spread)
        )
        return Start(raw_kernel, latent, precision, weights, spreads)

    def _log_evidence(self, design: Design, basis: Basis, approximation: Approximation, start: Start) -> float:
        """The ELBO, less the cost of the anchors' remainder and of each spread that was fitted."""
        count = 2 * min(max(16_000 // len(self.data), 2), 64)
        normals = antithetic_normals(count, design.size, self.generator)
        weights = approximation.mean + normals @ approximation.root.T
        prior = approximation.prior
        # Log weights of an exact posterior would be constant, so this has far less noise than E[log likelihood].
        log_weights = (
            design.log_likelihood(weights)
            + 0.5 * (normals.square() - ((weights - prior.mean) / prior.spread).square()).sum(1)
            + (approximation.root.diagonal() / prior.spread).log().sum()
        )
        remainder = 0.5 * float(basis.remainder_variance(design.features) @ start.precision)
        self.tuner.spec(start.raw_kernel)
        fitted_spreads = 0.5 * float(approximation.freedom.clamp(max=1).sum())
        evidence = float(log_weights.mean()) - remainder + self.tuner.log_prior().item() - fitted_spreads
        return evidence if math.isfinite(evidence) else -math.inf


def _cover_outliers(design: Design, mean: Tensor, spread: Tensor) -> None:
    """Widen the outermost bins, in place, until they hold every row. A wild row would wreck the first steps."""
    bins = len(design.warp.noise_knots) - 1
    last = design.num_features + design.warp.slices[SHAPE].stop - 1
    points = design.data.points[:, None]
    for position, side in ((last, 1), (last - bins + 1, -1)):
        excess = float((side * design.layers(mean[None]).noise(points)[0]).max() - design.warp.noise_knots[-1])
        if excess > 2:
            mean[position] += math.log1p(excess)
            spread[position] = max(float(spread[position]), float(mean[position].abs()))
