"""Posterior draws conditioned on facts whose parents are known."""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from dowhy_bwgp.arrays import row_chunks

from ..normal import truncated_normal
from ..observations import Units
from ..tensors import DTYPE, map_rows, project
from ..warps.noise_map import NoiseMap
from .bank import BANK_SIZE, HALF, spaced_warps, split_draws
from .mixture import Mixture, Share


@dataclass(frozen=True)
class Conditioned:
    """For fact i, draw k has warp ``warps[i, k]`` and f = m + δ + ``shifts[i, k]`` · δ's regression on δ(fact).

    δ is that of draw k, or its counterpart if the fact has moved the warp to another group.

    Attributes:
        regressions: For each component, what `Component.regressions` gives at the facts.
        noise: (n, K) the standard normal noise that gives the fact under each conditioned draw.
    """

    mixture: Mixture
    units: Units
    draws: Tensor
    regressions: tuple[Tensor, ...]
    warps: Tensor
    shifts: Tensor
    noise: Tensor

    def value(self, x: Tensor, rows: Tensor, noise: Tensor) -> Tensor:
        """The target for facts `rows` (m,) at parents (m, 1 or k, d) and noise (m, k), under the first k draws."""
        if x.shape[1] == 1:
            values = map_rows(
                self._at_shared, self.mixture.numbers_per_row(noise.shape[1]), self.units.x(x[:, 0]), rows, noise
            )
        else:
            width = max(component.function.width for component in self.mixture.components)
            values = map_rows(self._at_each, width * noise.shape[1] // 2, self.units.x(x), rows, noise)
        return self.units.restore(values)

    def _at_shared(self, x: Tensor, rows: Tensor, noise: Tensor) -> Tensor:
        """(m, k) where the draws share their parents (m, d), so that each part of f is one matrix product."""
        count = noise.shape[1]
        warps, shifts = self.warps[rows, :count], self.shifts[rows, :count]

        def evaluate(share: Share) -> Tensor:
            component, parents, own = share.component, x[share.rows], share.of(warps)
            terms, regressions = component.terms(parents), self.regressions[share.number][rows[share.rows]]
            slopes = (component.in_groups(terms).permute(2, 0, 1) * regressions).sum(2)
            location = (
                project(terms, component.means, own)
                + component.deviation(terms, share.of(self.draws[None, :count]), own)
                + share.of(shifts) * component.by_group(slopes, own)
            )
            return component.noise_map(parents, location, own).value(share.of(noise))

        return self.mixture.combine(evaluate, warps, noise.shape)

    def _at_each(self, x: Tensor, rows: Tensor, noise: Tensor) -> Tensor:
        """Every pair of a fact and a draw has parents of its own, so its weights are summed before they meet those."""
        pairs = torch.cartesian_prod(rows, torch.arange(noise.shape[1]))

        def evaluate(share: Share) -> Tensor:
            component, parents, (facts, draws) = share.component, x.flatten(0, 1)[share.rows], pairs[share.rows].T
            warps, (first, second, weight) = self.warps[facts, draws], split_draws(self.draws[draws])
            weights, groups = component.means.index_select(0, warps), component.groups[warps]
            weights.add_(component.deviations.index_select(0, component.beside(first, warps)), alpha=HALF)
            weights.addcmul_(component.deviations.index_select(0, component.beside(second, warps)), weight[:, None])
            pulls = self.regressions[share.number][facts, groups].mul_(self.shifts[facts, draws, None])
            weights.scatter_add_(1, component.function.columns[groups], pulls)
            location = weights.mul_(component.terms(parents)).sum(1, keepdim=True)
            return component.noise_map(parents, location, warps[:, None]).value(noise.reshape(-1, 1)[share.rows])

        first = self.warps[rows, : noise.shape[1]].reshape(-1, 1)
        return self.mixture.combine(evaluate, first, first.shape).view(noise.shape)


def condition(
    mixture: Mixture,
    units: Units,
    x: Tensor,
    lower: Tensor,
    upper: Tensor,
    is_new: Tensor,
    draws: Tensor,
    seed: int,
    positions: Tensor,
) -> Conditioned:
    """Condition the draws on standardised facts. A fact that is not new is in the posterior already."""
    generator = torch.Generator().manual_seed(seed)
    first = split_draws(draws)[0]
    # Shared by all facts, so that a draw stays the same model across them as far as they allow.
    coupling = torch.rand(2, len(draws), dtype=DTYPE, generator=generator)
    warps = first.repeat(len(x), 1)
    if any(len(component.warp_weights) > 1 for component in mixture.components) and is_new.any():
        warps[is_new] = _reweigh_warps(mixture, first, coupling, x[is_new], lower[is_new], upper[is_new])
    regressions = tuple(x.new_empty(len(x), *part.function.columns.shape) for part in mixture.components)
    results = x.new_empty(2, len(x), len(draws))

    def evaluate(chunk: slice, share: Share) -> Tensor:
        component = share.component
        rows = torch.arange(chunk.start, chunk.stop)[share.rows]
        own = share.of(warps[chunk])
        terms = component.terms(x[rows])
        variances, regressions[share.number][rows] = component.regressions(terms)
        return _condition_latent(
            component.noise_map(x[rows], project(terms, component.means, own), own),
            component.deviation(terms, share.of(draws[None]), own),
            component.by_group(variances, own),
            is_new[rows, None],
            lower[rows, None],
            upper[rows, None],
            share.of(positions[chunk]),
        )

    for chunk in row_chunks(len(x), mixture.numbers_per_row(len(draws))):
        results[:, chunk] = mixture.combine(partial(evaluate, chunk), warps[chunk], results[:, chunk].shape)
    return Conditioned(mixture, units, draws, regressions, warps, results[0], results[1])


def _reweigh_warps(mixture: Mixture, first: Tensor, coupling: Tensor, *facts: Tensor) -> Tensor:
    """(n, k) warps from each fact's posterior over the bank, by the maximal coupling, which changes the fewest.

    With r a warp's likelihood of the fact over the mean, it stays with chance min(1, r), or else gives way to one that
    is drawn in proportion to max(0, r - 1).
    """
    pool = spaced_warps(max(len(first), 64))
    scored, columns = torch.cat([pool, first]).unique(return_inverse=True)

    def chunk(x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        scores = mixture.read_predictive(NoiseMap.log_likelihood, x, scored, lower, upper)
        in_pool, own = scores.nan_to_num(nan=-1e300, neginf=-1e300)[:, columns].split([len(pool), len(first)], 1)
        evidence = in_pool.logsumexp(1, keepdim=True) - math.log(len(pool))
        excess = (in_pool - evidence).expm1().clamp(min=0).cumsum(1)
        picks = torch.searchsorted(excess, coupling[1] * excess[:, -1:], right=True).clamp(max=len(pool) - 1)
        return torch.where((first == BANK_SIZE) | (coupling[0].log() < own - evidence), first, pool[picks])

    return map_rows(chunk, mixture.numbers_per_row(len(scored)) // 2, *facts)


def _condition_latent(
    noise_map: NoiseMap,
    deviation: Tensor,
    variance: Tensor,
    is_new: Tensor,
    lower: Tensor,
    upper: Tensor,
    positions: Tensor,
) -> Tensor:
    """(2, n, k) the change in δ(fact) that carries its prior to its posterior, and the noise that is then left.

    With v the variance of δ, σ² the predictive variance, z the fact's score and c = v/σ², the change is
    c σ z + (√(1 - c) - 1) δ, the square-root update of Whitaker and Hamill (2002). It is exact for normal noise. For
    other shapes z is the normal score, so that an outlier which the noise explains does not drag f along.
    """
    predictive = noise_map.widened(variance)
    y = lower
    if (lower != upper).any():
        inside = predictive.value(truncated_normal(predictive.noise(lower)[0], predictive.noise(upper)[0], positions))
        y = torch.where(lower == upper, lower, inside.clamp(lower, upper))
    spread = predictive.log_scale.exp()
    share = (variance / spread.square()).clamp(max=1) * is_new
    pull = torch.lerp(predictive.noise(y)[0], predictive.residual(y)[0], share.expand_as(deviation))
    shift = share * spread * pull + ((1 - share).sqrt() - 1) * deviation
    conditioned = replace(noise_map, location=noise_map.location + deviation + shift)
    noise = conditioned.noise(y)[0]
    if (lower != upper).any():
        redrawn = truncated_normal(conditioned.noise(lower)[0], conditioned.noise(upper)[0], positions)
        noise = torch.where(is_new | (lower == upper), noise, redrawn)
    return torch.stack([shift, noise])
