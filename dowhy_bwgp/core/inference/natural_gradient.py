"""A Gaussian posterior over all weights by natural-gradient steps, with the priors' spreads learnt alongside."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..priors import TYPICAL_SPREAD
from ..tensors import antithetic_normals, inverse_root
from .curvature import DesignMatrix, Expansion, expand

_POOL = 64
_MAX_LOG_STEP = 1.0


@dataclass(frozen=True)
class WeightPrior:
    """Independent normal priors on the weights. Those of one group share a spread τ, and group -1's are fixed.

    The hyperprior on τ is exponential. Its density in log τ vanishes at zero, where the posterior would claim to know
    that an effect is absent, so a group keeps about one effective weight whatever the data. Sparse groups are the
    opposite: each vanishes unless its effect is about two standard errors or more.
    """

    mean: Tensor
    spread: Tensor
    groups: Tensor
    is_sparse: Tensor


@dataclass(frozen=True)
class Approximation:
    """q = N(mean, root rootᵀ), with an upper triangular root.

    Attributes:
        freedom: The effective number of weights in each of the prior's groups.
        converged: Whether the steps had become negligible, or the ELBO had stopped rising by more than its noise.
    """

    mean: Tensor
    root: Tensor
    prior: WeightPrior
    expansion: Expansion
    freedom: Tensor
    trace: list[float]
    converged: bool

    def log_joint_over_q(self, design: DesignMatrix, standard: Tensor) -> Tensor:
        """log p(rows, weights) - log q(weights), at the weights ``mean + root @ standard`` for each row of that."""
        weights, spread = self.mean + standard @ self.root.T, self.prior.spread
        log_ratio = 0.5 * (standard.square() - ((weights - self.prior.mean) / spread).square()).sum(1)
        return design.log_likelihood(weights) + log_ratio + (self.root.diagonal() / spread).log().sum()

    def log_bayes_factor(self, positions: Tensor) -> float:
        """How much less likely these weights are to be all zero than a priori (the Savage-Dickey ratio)."""
        spread = self.prior.spread[positions]
        root = self.root[positions] / spread[:, None]
        factor = torch.linalg.cholesky(root @ root.T + 1e-12 * torch.eye(len(positions)))
        offsets = (self.mean - self.prior.mean)[positions] / spread
        distances = torch.linalg.solve_triangular(factor, offsets[:, None], upper=False)
        return float(0.5 * distances.square().sum() + factor.diagonal().log().sum())


def ascend(
    design: DesignMatrix, mean: Tensor, prior: WeightPrior, max_steps: int, generator: torch.Generator
) -> Approximation:
    """Climb E_q[log likelihood] - KL(q ‖ prior) from the weights `mean` (p,), until it stops rising.

    With g and H the expected gradient and curvature under q, and Λ the prior's precision, a step sets q's precision to
    H + Λ and moves its mean along (H + Λ)⁻¹ (g - Λ (mean - prior mean)). That is the variational online Gauss-Newton
    method of Khan et al. (2018).
    """
    num_rows = len(design.data)
    expansion = expand(design, mean[None], torch.zeros(num_rows, 1, dtype=torch.long))
    curvature = expansion.curvature
    root = inverse_root(curvature + torch.diag(prior.spread**-2))
    pairs = min(max(600 // num_rows, 1), 16)
    trace: list[float] = []
    gains: list[float] = []
    rate, last_direction, calm = 1.0, torch.zeros_like(mean), 0
    for step in range(max_steps):
        if step:
            # The spread starts small: far from the optimum, the curvature says little about it.
            draws = mean + min(1.0, step / 2) * antithetic_normals(_POOL, len(mean), generator) @ root.T
            chosen = 2 * torch.randint(_POOL // 2, (num_rows, pairs), generator=generator)
            expansion = expand(design, draws, torch.cat([chosen, chosen + 1], 1))
            curvature = torch.lerp(curvature, expansion.curvature, 0.5)
            if step > 1:
                trace.append(expansion.value - _divergence(mean, root, prior))
            root = inverse_root(curvature + torch.diag(prior.spread**-2))
        force = expansion.gradient - (mean - prior.mean) / prior.spread**2
        direction = root @ (root.T @ force)
        # A step that turns back on the last one has overshot, or is noise.
        rate = min(1.0, 1.3 * rate) if float(force @ last_direction) >= 0 else max(0.6 * rate, 0.15)
        last_direction = direction
        mean = mean + direction * min(rate, _MAX_LOG_STEP / _largest_log_change(design, direction))
        prior, freedom = _update_spreads(mean, root, prior)
        gains.append(0.5 * float(force @ direction))
        # The gradient's noise alone promises a gain, which grows with the number of weights.
        calm = calm + 1 if step > 1 and rate * gains[-1] < 0.1 + len(mean) / (400 * pairs) else 0
        if calm == 2:
            break
    root = inverse_root(curvature + torch.diag(prior.spread**-2))
    return Approximation(
        mean, root, prior, expansion, freedom, trace, calm == 2 or _has_levelled_off(trace, gains, len(mean))
    )


def _has_levelled_off(trace: list[float], gains: list[float], size: int) -> bool:
    """Whether the last three steps gained less than a nat over the three before, beyond the noise in the steps.

    Full steps must also promise little: the gradient's noise alone promises a fraction of a nat for each weight.
    """
    if len(trace) < 6 or min(gains[-3:]) > 2 + size / 50:
        return False
    last = torch.tensor(trace[-6:])
    return bool(last[3:].mean() - last[:3].mean() < 1 + 2 * last.diff().std())


def _largest_log_change(design: DesignMatrix, direction: Tensor) -> float:
    index = torch.zeros(1, 1, dtype=torch.long)
    outputs = design.warp.outputs(design.activations, direction[None, design.num_features :], index)
    return max(1e-12, *(float(output.abs().max()) for output in outputs.values()))


def _update_spreads(mean: Tensor, root: Tensor, prior: WeightPrior) -> tuple[WeightPrior, Tensor]:
    """One step of MacKay's (1992) fixed-point rule τ² ← Σ mean² / γ for each group, under its hyperprior.

    Also gives γ (groups,), the sum of 1 - posterior variance / τ² over each group's weights.
    """
    is_learnt = prior.groups >= 0
    groups, spread = prior.groups[is_learnt], prior.spread[is_learnt]
    if not len(groups):
        return prior, spread
    determined = (1 - root[is_learnt].square().sum(1) / spread**2).clamp(min=0)
    freedom = torch.bincount(groups, determined)
    energy = torch.bincount(groups, (mean[is_learnt] / spread).square())
    pull, push = energy[groups], freedom[groups]
    ratio = torch.where(
        prior.is_sparse[is_learnt],
        (pull + 0.05) / (4 * push + spread / TYPICAL_SPREAD),
        (pull + 1) / (push + spread / TYPICAL_SPREAD),
    )
    updated = prior.spread.masked_scatter(is_learnt, spread * ratio.clamp(0.25, 9).sqrt())
    return replace(prior, spread=updated), freedom


def _divergence(mean: Tensor, root: Tensor, prior: WeightPrior) -> float:
    """KL(q ‖ prior) = Σ ½ ((variance + offset²) / τ² - 1) - log(root diagonal / τ)."""
    second_moment = (root.square().sum(1) + (mean - prior.mean).square()) / prior.spread**2
    divergence = float((0.5 * (second_moment - 1) - (root.diagonal() / prior.spread).log()).sum())
    return divergence if math.isfinite(divergence) else math.inf
