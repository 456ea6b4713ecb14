"""From the fit under one structure to the posterior under many.

The log likelihood is expanded once, to second order, in the weights of every feature that some structure has and in
those of the warp. Each structure's posterior is then that quadratic's block with its own prior.
"""

import math
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor

from dowhy_bwgp.arrays import row_chunks

from ..draws.bank import NUM_WARPS, balanced_normals, groups_of
from ..observations import Observations
from ..tensors import DTYPE, antithetic_normals, inverse_root
from ..terms.dictionary import Dictionary, Product
from ..terms.function import TermFunction
from ..terms.prior import StructureDraw, TermPrior
from ..warps.structured import StructuredWarp
from .curvature import DesignMatrix, expand
from .natural_gradient import WeightPrior

MAX_STRUCTURES = 31
# All the roots together hold at most so many numbers, while three structures are left.
_MAX_ROOT_NUMBERS = 2_500_000
_POOL, _CHECKED_ROWS = 128, 2000
# In nats: how much worse than another's a structure's draws may well fit.
_SLACK = 12.0


@dataclass(frozen=True)
class _Normal:
    """N(mean, root rootᵀ) in the weights at `positions`, of which the first `size` are f's. The others are zero."""

    positions: Tensor
    size: int
    mean: Tensor
    root: Tensor

    def draws(self, normals: Tensor, total: int) -> Tensor:
        """(k, total) all the weights, from normals (k, m) along the root's last m axes."""
        values = self.mean + normals @ self.root[:, len(self.mean) - normals.shape[1] :].T
        return values.new_zeros(len(values), total).index_copy_(1, self.positions, values)


@dataclass(frozen=True)
class _Quadratic:
    """The log likelihood gradient · d - ½ d · curvature · d, where d is the weights less `origin`.

    The weights are those of the `products`, and then the warp's, which have the prior N(warp_mean, 1 / warp_precision).
    """

    products: dict[Product, int]
    origin: Tensor
    gradient: Tensor
    curvature: Tensor
    warp_mean: Tensor
    warp_precision: Tensor

    def centred_on(self, variances: dict[Product, float]) -> "_Quadratic":
        """The quadratic under which this structure's mean is the origin.

        The fit found that mean, so what gradient is left in its weights is noise, along which a full step can be wild.
        """
        own, gradient = self.posterior(variances), self.gradient.clone()
        gradient -= self.curvature[:, own.positions] @ (own.mean - self.origin[own.positions])
        prior_mean, precision = self._prior(variances)
        gradient[own.positions] = precision * (self.origin[own.positions] - prior_mean)
        return replace(self, gradient=gradient)

    def posterior(self, variances: dict[Product, float], noise_factor: float | None = None) -> _Normal:
        """Under a structure. A factor on the noise's variance sets the mean's level, the warp's first weight."""
        size, width, noise = len(variances), len(self.products), noise_factor or 1.0
        kept = torch.tensor([*(self.products[product] for product in variances), *range(width, len(self.origin))])
        (prior_mean, precision), curvature = self._prior(variances), self.curvature[kept]
        root = inverse_root(curvature[:, kept] / noise + torch.diag(precision))
        mean = root @ (root.T @ ((curvature @ self.origin + self.gradient[kept]) / noise + precision * prior_mean))
        if noise_factor is not None:
            with_level = root @ root[size]
            mean -= with_level * (mean[size] - self.origin[width]) / with_level[size]
            mean[size] += 0.5 * math.log(noise)
        return _Normal(kept, size, mean, root)

    def _prior(self, variances: dict[Product, float]) -> tuple[Tensor, Tensor]:
        precision = torch.cat([1 / self.origin.new_tensor(list(variances.values())), self.warp_precision])
        return torch.nn.functional.pad(self.warp_mean, (len(variances), 0)), precision


def average(
    prior: TermPrior,
    samples: list[StructureDraw],
    design: DesignMatrix,
    weight_prior: WeightPrior,
    centre: Tensor,
    root: Tensor,
    scales: Tensor,
    generator: torch.Generator,
    seed: int,
) -> tuple[TermFunction, Tensor, Tensor]:
    """The function, and the tables of warps and of f's means that `Component` holds.

    The design's weights have the posterior N(centre, root rootᵀ) under `prior`. `scales` are the factors by which its
    axes differ from what the curvature gave.
    """
    samples, data, warp, split = _affordable(samples), design.data, design.warp, design.num_features
    own = prior.structure.variances(prior.catalogue.lines)
    products = list(dict.fromkeys([*own, *(product for sample in samples for product in sample.variances)]))
    dictionary, width = prior.catalogue.dictionary(products), len(products)

    def widened(weights: Tensor) -> Tensor:
        of_f = weights[:, :split] * torch.tensor(list(own.values()), dtype=DTYPE).sqrt()
        return torch.cat([of_f, of_f.new_zeros(len(weights), width - split), weights[:, split:]], 1)

    draws = widened(centre + antithetic_normals(_POOL, len(centre), generator) @ root.T)
    quadratic = _Quadratic(
        {product: number for number, product in enumerate(products)},
        widened(centre[None])[0],
        *_expansion(data, dictionary, warp, draws, generator),
        weight_prior.mean[split:],
        weight_prior.spread[split:] ** -2,
    ).centred_on(own)
    has_level = prior.learns_noise(data) and torch.equal(data.weights, data.kernel_weights)
    posteriors = [quadratic.posterior(one.variances, one.noise_factor if has_level else None) for one in samples]
    sound = _sound(posteriors, DesignMatrix.build(data[:_CHECKED_ROWS], dictionary, warp), draws[:16], generator)
    posteriors = list(islice(cycle(sound or [quadratic.posterior(own, 1.0 if has_level else None)]), len(samples)))

    normals = balanced_normals(NUM_WARPS, warp.size, seed + 1) * scales[split:]
    # Where the sampler drew the level, it is not drawn again.
    normals[:, 0] *= not has_level
    groups, most = groups_of(torch.arange(NUM_WARPS), len(samples)), max(one.size for one in posteriors)
    table = torch.zeros(NUM_WARPS + 1, width + warp.size, dtype=DTYPE)
    columns, roots = torch.zeros(len(samples), most, dtype=torch.long), table.new_zeros(len(samples), most, most)
    for group, posterior in enumerate(posteriors):
        size, rows = posterior.size, (groups == group).nonzero()[:, 0]
        table[rows], columns[group, :size] = posterior.draws(normals[rows], table.shape[1]), posterior.positions[:size]
        roots[group, :size, :size] = posterior.root[:size, :size].T * scales[:split].square().mean().sqrt()
    table[-1] = table[:-1].mean(0)
    return TermFunction(dictionary, columns, roots), table[:, width:].contiguous(), table[:, :width].contiguous()


def _sound(
    posteriors: list[_Normal], design: DesignMatrix, fitted_draws: Tensor, generator: torch.Generator
) -> list[_Normal]:
    """Those whose draws explain the rows about as well as the fit's do. Near a sharp edge the quadratic can mislead."""
    draws = [own.draws(antithetic_normals(2, len(own.mean), generator), design.size) for own in posteriors]
    typical, scores = design.log_likelihood(fitted_draws), design.log_likelihood(torch.cat(draws)).view(-1, 2).mean(1)
    least = typical.median() - 3 * (typical.quantile(0.75) - typical.quantile(0.25)) - _SLACK
    return [own for own, score in zip(posteriors, scores, strict=True) if score > least]


def num_structures(share: float) -> int:
    """For a warp with this share of the posterior. The number is odd, so evenly spaced draws meet them all."""
    return max(5, 2 * round(share * (MAX_STRUCTURES - 1) / 2) + 1)


def thinned(samples: list[StructureDraw], most: int) -> list[StructureDraw]:
    """At most so many of a chain's draws, evenly spaced."""
    return [samples[number] for number in np.linspace(0, len(samples) - 1, min(len(samples), most)).round().astype(int)]


def _affordable(samples: list[StructureDraw]) -> list[StructureDraw]:
    most = _MAX_ROOT_NUMBERS // max(len(sample.variances) for sample in samples) ** 2
    return thinned(samples, max(3, most - 1 + most % 2))


def _expansion(
    data: Observations, dictionary: Dictionary, warp: StructuredWarp, draws: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The gradient and curvature of the log likelihood, on average over the draws, which come in mirrored pairs."""
    pairs = min(max(4000 // len(data), 1), len(draws) // 2)
    gradient, curvature = draws.new_zeros(draws.shape[1]), draws.new_zeros(draws.shape[1], draws.shape[1])
    for rows in row_chunks(len(data), dictionary.size // 8):
        some = data[rows]
        first = torch.randint(len(draws) // 2, (len(some), 1), generator=generator)
        chosen = 2 * ((first + torch.arange(pairs)) % (len(draws) // 2))
        expansion = expand(DesignMatrix.build(some, dictionary, warp), draws, torch.cat([chosen, chosen + 1], 1))
        gradient, curvature = gradient + expansion.gradient, curvature + expansion.curvature
    return gradient, curvature
