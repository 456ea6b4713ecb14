"""Posterior draws conditioned on facts whose parents are known."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from dowhy_bwgp.arrays import row_chunks

from ..observations import Units
from ..tensors import DTYPE, bisect, map_rows, take
from ..warps.noise_map import NoiseMap
from ..warps.spline import cumulative
from .bank import BANK_SIZE, first_numbers, spaced_warps
from .deviation import condition_deviation, log_evidence
from .mixture import Mixture, Share

_LEAST_POOL = 64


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
                self._at_shared, self.mixture.numbers_per_row(noise.shape[1]) // 2, self.units.x(x[:, 0]), rows, noise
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
            terms, regressions = component.terms(parents), take(self.regressions[share.number], rows[share.rows])
            slopes = regressions.mul_(component.in_groups(terms).permute(2, 0, 1)).sum(2)
            location = (
                component.mean(terms, own)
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
            warps = self.warps[facts, draws]
            weights, groups = component.weights(self.draws[draws], warps), component.groups[warps]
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
    first = first_numbers(draws)
    # Shared by all facts, so that a draw stays the same model across them as far as they allow.
    coupling = torch.rand(2, len(draws), dtype=DTYPE, generator=torch.Generator().manual_seed(seed))
    warps, results = first.repeat(len(x), 1), x.new_empty(2, len(x), len(draws))
    regressions = tuple(x.new_empty(len(x), *part.function.columns.shape) for part in mixture.components)
    has_warps = any(len(component.warp_weights) > 1 for component in mixture.components)
    for rows in row_chunks(len(x), mixture.numbers_per_row(max(len(draws), _LEAST_POOL)) // 2):
        terms, variances = [part.terms(x[rows]) for part in mixture.components], []
        for part, own, kept in zip(mixture.components, terms, regressions, strict=True):
            variance, kept[rows] = part.regressions(own)
            variances.append(variance)
        facts = _Facts(x[rows], lower[rows, None], upper[rows, None], is_new[rows, None], terms, variances)
        if has_warps and is_new[rows].any():
            _reweigh_warps(mixture, facts, coupling, warps[rows])
        evaluate = partial(facts.conditioned, warps[rows], draws[None], positions[rows])
        results[:, rows] = mixture.combine(evaluate, warps[rows], results[:, rows].shape)
    return Conditioned(mixture, units, draws, regressions, warps, results[0], results[1])


@dataclass(frozen=True)
class _Facts:
    """Parents (n, d) and columns (n, 1), with each component's terms and variances of δ there."""

    x: Tensor
    lower: Tensor
    upper: Tensor
    is_new: Tensor
    terms: list[Tensor]
    variances: list[Tensor]

    def scores(self, warps: Tensor, share: Share) -> Tensor:
        return log_evidence(*self._layers(share.of(warps), share), self.lower, self.upper)

    def conditioned(self, warps: Tensor, draws: Tensor, positions: Tensor, share: Share) -> Tensor:
        own = share.of(warps)
        deviation = share.component.deviation(self.terms[share.number][share.rows], share.of(draws), own)
        columns = map(share.of, (self.is_new, self.lower, self.upper, positions))
        return condition_deviation(*self._layers(own, share), deviation, *columns)

    def _layers(self, warps: Tensor, share: Share) -> tuple[NoiseMap, Tensor]:
        """The map around m, and the variance of δ."""
        component, rows = share.component, share.rows
        noise_map = component.noise_map(self.x[rows], component.mean(self.terms[share.number][rows], warps), warps)
        return noise_map, component.by_group(self.variances[share.number][rows], warps)


def _reweigh_warps(mixture: Mixture, facts: _Facts, coupling: Tensor, warps: Tensor) -> None:
    """Move equal rows of warps (n, k), in place, to each new fact's posterior over the bank, changing the fewest.

    That is the maximal coupling. With r a warp's likelihood of the fact over the mean, it stays with chance min(1, r),
    or else gives way to one that is drawn in proportion to max(0, r - 1).
    """
    first = warps[0]
    pool = spaced_warps(max(len(first), _LEAST_POOL))
    scored, columns = mixture.earliest_alike(torch.cat([pool, first]))[None].unique(return_inverse=True)
    scores = mixture.combine(partial(facts.scores, scored[None]), scored[None], (len(warps), len(scored)))
    scores = scores.nan_to_num_(nan=-1e300, neginf=-1e300).gather(1, columns.expand(len(warps), -1))
    in_pool, own = scores.split([len(pool), len(first)], 1)
    evidence = in_pool.logsumexp(1, keepdim=True) - math.log(len(pool))
    excess = cumulative((in_pool - evidence).expm1_().clamp_(min=0))
    rows, moved = (facts.is_new & (first != BANK_SIZE) & (coupling[0].log() >= own - evidence)).nonzero().T
    warps[rows, moved] = pool[bisect(excess, rows, coupling[1, moved] * excess[rows, -1])]
