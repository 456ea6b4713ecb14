"""What one fact says of δ at its own parents, where δ is normal beforehand.

Normal noise gives closed forms. They serve for other noise too, but not for a fact in its tail, where the shape decides
whether δ or the noise explains it. There, δ's posterior is worked out on a grid.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ..normal import log_normal_density, truncated_normal
from ..tensors import DTYPE, map_rows
from ..warps.noise_map import NoiseMap, log_likelihood

_TAIL = 3.0
_NODES = torch.linspace(-5, 5, 15, dtype=DTYPE)[:, None]


def log_evidence(noise_map: NoiseMap, variance: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """The log likelihood of facts, once a δ of this variance is added to the map's location and integrated out."""
    predictive = noise_map.widened(variance)
    first, second = predictive.statistics(lower, upper)
    scores = log_likelihood(first, second, is_exact := lower == upper)
    if noise_map.shape:
        low = predictive.residual(lower)[0]
        high = low if is_exact.all() else predictive.residual(upper)[0]
        far = (first > _TAIL) | (low > _TAIL) | (torch.where(is_exact, first, second) < -_TAIL) | (high < -_TAIL)
        if far.any():
            scores[far] = _grid(noise_map, far, variance, lower, upper)[1].logsumexp(0)
    return scores


def condition_deviation(
    noise_map: NoiseMap,
    variance: Tensor,
    deviation: Tensor,
    is_new: Tensor,
    lower: Tensor,
    upper: Tensor,
    positions: Tensor,
) -> Tensor:
    """(2, n, k) the change in δ(fact) that carries its prior to its posterior, and the noise that is then left.

    Each draw of δ keeps its rank. With v the variance of δ, σ² the predictive variance, z the fact's score and
    c = v/σ², the change is c σ z + (√(1 - c) - 1) δ, the square-root update of Whitaker and Hamill (2002).
    """
    predictive = noise_map.widened(variance)
    y = lower
    if (lower != upper).any():
        inside = predictive.value(truncated_normal(predictive.noise(lower)[0], predictive.noise(upper)[0], positions))
        y = torch.where(lower == upper, lower, inside.clamp(lower, upper))
    spread = predictive.log_scale.exp()
    share = (variance / spread.square()).clamp(max=1) * is_new
    score, residual = predictive.noise(y)[0], predictive.residual(y)[0]
    shift = share * spread * torch.lerp(score, residual, share.expand_as(deviation))
    shift += ((1 - share).sqrt() - 1) * deviation
    if noise_map.shape and (far := is_new & (torch.maximum(score.abs(), residual.abs()) > _TAIL)).any():
        spreads, before = variance.expand_as(far)[far].sqrt(), deviation[far]
        after = _quantiles(*_grid(noise_map, far, variance, y, y), torch.special.ndtr(before / spreads))
        shift[far] = spreads * after - before
    conditioned = replace(noise_map, location=noise_map.location + deviation + shift)
    noise = conditioned.noise(y)[0]
    if (lower != upper).any():
        redrawn = truncated_normal(conditioned.noise(lower)[0], conditioned.noise(upper)[0], positions)
        noise = torch.where(is_new | (lower == upper), noise, redrawn)
    return torch.stack([shift, noise])


def _grid(noise_map: NoiseMap, chosen: Tensor, variance: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """For m chosen elements, edges (cells + 1, m) of δ over its spread, and each cell's log joint mass with the fact.

    Half of the edges follow δ's prior and half the fact's likelihood, so the grid resolves whichever is sharper.
    """
    own = noise_map.at(chosen)
    spread, lower, upper = (part.expand_as(chosen)[chosen] for part in (variance.sqrt(), lower, upper))
    assert own.shape is not None
    gap = own.residual(own.value(lower.new_zeros(())).clamp(lower, upper))[0] - own.shape.inverse(_NODES)
    explaining = gap * own.log_scale.exp() / spread.clamp(min=1e-100)
    edges = torch.cat([_NODES.expand_as(explaining), explaining]).sort(0).values

    def log_joint(points: Tensor) -> Tensor:
        moved = replace(own, location=own.location + spread * points)
        return moved.log_likelihood(lower, upper) + log_normal_density(points)

    log_masses = map_rows(log_joint, 8 * len(lower), (edges[1:] + edges[:-1]) / 2) + edges.diff(dim=0).log()
    return edges, log_masses.nan_to_num_(nan=-1e300, neginf=-1e300)


def _quantiles(edges: Tensor, log_masses: Tensor, levels: Tensor) -> Tensor:
    """(m,) one quantile of each histogram."""
    masses = log_masses.softmax(0)
    filled = (levels - masses.cumsum(0) + masses) / masses.clamp(min=1e-300)
    return edges[0] + (filled.clamp_(0, 1) * edges.diff(dim=0)).sum(0)
