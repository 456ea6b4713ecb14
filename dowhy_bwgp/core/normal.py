"""The standard normal law, accurate far out in its tails."""

import math

import torch
from scipy.special import ndtri_exp
from torch import Tensor

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Gauss-Hermite nodes and weights, which are exact up to degree five.
HERMITE_RULE = torch.tensor([[-(3**0.5), 0.0, 3**0.5], [1 / 6, 2 / 3, 1 / 6]], dtype=torch.float64)


def log_normal_density(noise: Tensor) -> Tensor:
    return -0.5 * noise.square() - LOG_ROOT_TWO_PI


def log_normal_mass(lower: Tensor, upper: Tensor) -> Tensor:
    """log(Φ(upper) - Φ(lower)), accurate in both tails."""
    flip = lower + upper > 0
    near = torch.special.log_ndtr(torch.where(flip, -lower, upper).clamp(-1e4, 40))
    far = torch.special.log_ndtr(torch.where(flip, -upper, lower).clamp(-2e4, 40))
    log_mass: Tensor = near + (-torch.expm1((far - near).clamp(max=-1e-300))).log()
    return log_mass


def truncated_normal(lower: Tensor, upper: Tensor, uniforms: Tensor) -> Tensor:
    """Φ⁻¹((1 - p) Φ(lower) + p Φ(upper)): the quantiles p of a standard normal on [lower, upper], elementwise."""
    flip = lower + upper > 0
    far, near = torch.where(flip, -upper, lower), torch.where(flip, -lower, upper)
    share = torch.where(flip, 1 - uniforms, uniforms).clamp(1e-16, 1 - 1e-16)
    # In logs, because the normal's CDF underflows far out in the tail.
    log_level = torch.logaddexp(
        torch.special.log_ndtr(far) + (-share).log1p(), torch.special.log_ndtr(near) + share.log()
    )
    quantile = torch.as_tensor(ndtri_exp(log_level.clamp(max=-1e-16).numpy()))
    return torch.where(flip, -quantile, quantile).clamp(lower, upper)


def normal_quadrature(knots: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes and weights (bins,), with E g(u) ≈ Σ weight · g(node) for standard normal u.

    A node is the mean of u between two knots, with the outer bins left open, so g may break at any knot. The nodes are
    then stretched to a variance of one.
    """
    edges = torch.cat([knots.new_tensor([-math.inf]), knots[1:-1], knots.new_tensor([math.inf])])
    weights = torch.special.ndtr(edges).diff()
    nodes = -log_normal_density(edges).exp().diff() / weights
    return nodes / (weights @ nodes.square()).sqrt(), weights
