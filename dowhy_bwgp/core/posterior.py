"""A fitted mechanism, in the user's units."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from dowhy_bwgp.arrays import Floats

from .confounding import Confounding
from .draws.bank import BANK_SIZE, CENTRAL, spaced_warps
from .draws.conditioning import Conditioned, condition
from .draws.mixture import Mixture
from .draws.picking import pick_draws
from .gaussian import GaussianPosterior
from .kernels.function import KernelFunction
from .normal import HERMITE_RULE, normal_quadrature
from .observations import Units
from .support import Support
from .tensors import map_rows
from .warps.design import DEFAULT_BINS, noise_knots_of
from .warps.noise_map import NoiseMap, weighted_moments
from .warps.tails import LAST_NOISE

_PREDICTIVE_WARPS = 256


@dataclass(frozen=True)
class Posterior:
    """The posterior over mechanisms y = F(x, u), where u is standard normal and F increases in it.

    Parents x are (n, d). An observed target is an interval [lower, upper], a single point where they are equal.
    A draw is a number below NUM_DRAWS, or CENTRAL, and stands for a whole deterministic mechanism.

    Attributes:
        x, lower, upper, weights: The training rows, with those of weight zero.
        is_gaussian: Whether this is a plain GP regression, for which the closed forms hold.
        searched_rows: The number of rows on which the warp's structure was last chosen.
    """

    mixture: Mixture
    units: Units
    x: Tensor
    lower: Tensor
    upper: Tensor
    weights: Tensor
    elbo_trace: Floats
    converged: bool
    is_gaussian: bool
    searched_rows: int

    def value(self, x: Tensor, noise: Tensor, draws: Tensor) -> Tensor:
        """F(x, noise). The noise and the draws are (n,), or else broadcast to (n, k), and x may then be (n, k, d)."""
        return self.units.restore(self._read(NoiseMap.value, x, noise, draws))

    def noise(self, x: Tensor, y: Tensor, draws: Tensor) -> Tensor:
        """The inverse of `value`."""
        return self._read(_noise, x, self.units.y(y), draws)

    def pick_draws(
        self, x: Tensor, lower: Tensor, upper: Tensor, uniforms: Tensor, short: bool, first: Tensor | None = None
    ) -> Tensor:
        """(n, t) draws from the posterior given each row, as a pure function of it and its uniforms (n, 2 + t).

        Short draws lie below BANK_SIZE. Long ones keep the `first` numbers (n, 1), if those are given.
        """
        draws = (uniforms[:, 1 : -1 if short else 2] * BANK_SIZE).long() if first is None else first
        draws = draws if short else draws + BANK_SIZE * (1 + (uniforms[:, 2:] * (BANK_SIZE - 1)).long())
        new = self._teaches(x, lower, upper)
        if new.any():
            rows = *self._standardised(x, lower, upper), self._keys(x, lower, upper), uniforms, first
            draws[new] = map_rows(
                partial(pick_draws, self.mixture, short=short),
                self.mixture.numbers_per_row(1) // 2,
                *(part[new] for part in rows if part is not None),
            )
        return draws

    def condition(
        self, x: Tensor, lower: Tensor, upper: Tensor, draws: Tensor, seed: int, positions: Tensor | None = None
    ) -> Conditioned:
        """Each of the draws (K,) conditioned on each fact in turn. Uniforms (n, K) place a fact within its interval."""
        positions = x.new_full((len(x), 1), 0.5) if positions is None else positions
        is_new = self._teaches(x, lower, upper)
        return condition(self.mixture, self.units, *self._standardised(x, lower, upper), is_new, draws, seed, positions)

    def log_likelihood(
        self, x: Tensor, lower: Tensor, upper: Tensor, draws: Tensor | None = None, central_warp: bool = False
    ) -> Tensor:
        """The log predictive density or interval probability, over the whole posterior or the given draws.

        With `central_warp`, the posterior is that of f alone, under the centre of the leading warp.
        """
        warps = torch.tensor([BANK_SIZE]) if central_warp else self._warps

        def chunk(x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
            if draws is None:
                table = self.mixture.read_predictive(NoiseMap.log_likelihood, x, warps, lower, upper)
            else:
                table = self.mixture.read(NoiseMap.log_likelihood, x, draws[None], lower[:, None], upper[:, None])[
                    ..., 0
                ]
            return table.logsumexp(1) - math.log(table.shape[1])

        count = len(warps) if draws is None else len(draws)
        scores = map_rows(chunk, self.mixture.numbers_per_row(count), *self._standardised(x, lower, upper))
        return torch.where(lower == upper, scores - math.log(self.units.y_scale), scores)

    def cdf(self, x: Tensor, y: Tensor) -> Tensor:
        """The predictive probability of a target of at most y."""

        def chunk(x: Tensor, y: Tensor) -> Tensor:
            levels: Tensor = torch.special.ndtr(self.mixture.read_predictive(_noise, x, self._warps, y))
            return levels.mean(1)

        return map_rows(chunk, self.mixture.numbers_per_row(len(self._warps)), self.units.x(x), self.units.y(y))

    def moments(
        self,
        x: Tensor,
        draws: Tensor,
        record: Callable[[Tensor, Tensor], Tensor] | None = None,
        confounding: Confounding | None = None,
        is_rough: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """E[y | x] and Var[y | x] under each of the draws (k,), both (n, k), by quadrature over u.

        x is (n, d) or (n, 1 or k, d). With `record`, they are those of ``record(y, draws)``. If `is_rough`, normal
        noise takes three nodes, which spares most of the work of a target's spline.
        """
        nodes, weights = normal_quadrature(noise_knots_of(DEFAULT_BINS))

        def read(noise_map: NoiseMap, draws: Tensor, *ends: Tensor) -> Tensor:
            if not (record or confounding):
                mean, variance = noise_map.moments(
                    *(HERMITE_RULE if is_rough and not noise_map.shape else (nodes, weights))
                )
                return torch.stack([self.units.restore(mean), variance * self.units.y_scale**2])
            noise = confounding.move(nodes[:, None, None], ends) if confounding else nodes[:, None, None]
            values = self.units.restore(noise_map.value(noise))
            return weighted_moments(record(values, draws) if record else values, weights)

        ends = confounding.ends if confounding else ()
        table = self.mixture.read(read, self.units.x(x), draws[None], draws[None], *ends, outputs=2)
        return table[..., 0], table[..., 1]

    def exceedances(self, x: Tensor, draws: Tensor, cuts: Tensor, confounding: Confounding | None = None) -> Tensor:
        """(n, k, c) P(y > cut | x) = Φ(-u at the cut), for the shapes of `moments` and finite cuts (c,)."""

        def read(noise_map: NoiseMap, *ends: Tensor) -> Tensor:
            noise = noise_map.noise(self.units.y(cuts)[:, None, None])[0]
            chances: Tensor = torch.special.ndtr(-(confounding.move(noise, ends, True) if confounding else noise))
            return chances

        ends = confounding.ends if confounding else ()
        return self.mixture.read(read, self.units.x(x), draws[None], *ends, outputs=len(cuts))

    def gaussian(self) -> GaussianPosterior | None:
        """The closed forms, if this is a plain GP regression."""
        component = self.mixture.components[0]
        if not (self.is_gaussian and isinstance(component.function, KernelFunction)):
            return None
        noise_variance = math.exp(2 * float(component.warp_weights[-1, 0])) * self.units.y_scale**2
        return GaussianPosterior(component.function, component.mean_weights[-1], self.units, noise_variance)

    def outside(self, x: Tensor) -> Tensor:
        """Whether the training rows fail to support an answer at each row of parents."""
        return map_rows(lambda x: torch.from_numpy(self._support.misses(x.numpy())), x.shape[1], self.units.x(x))

    def describe(self) -> str:
        functions = dict.fromkeys(part.function.describe() for part in self.mixture.components)
        text = f"{int(self.weights.count_nonzero())} rows, {' or '.join(functions)}"
        if gaussian := self.gaussian():
            return f"{text}, noise sd {math.sqrt(gaussian.noise_variance):.3g}"
        counts: Counter[str] = Counter()
        for part, count in zip(self.mixture.components, self.mixture.counts, strict=True):
            counts[part.warp.describe()] += count
        return f"{text}, " + ", ".join(f"{count / BANK_SIZE:.0%} {warp}" for warp, count in counts.items())

    @property
    def _warps(self) -> Tensor:
        return spaced_warps(2 if self.is_gaussian else _PREDICTIVE_WARPS)

    def _standardised(self, x: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.units.x(x), self.units.y(lower), self.units.y(upper)

    def _read(self, read: Callable[[NoiseMap, Tensor], Tensor], x: Tensor, values: Tensor, draws: Tensor) -> Tensor:
        if draws.dim() == 1:
            return self._read(read, x, values[:, None], draws[:, None])[:, 0]
        return self.mixture.read(read, self.units.x(x), draws, values)[..., 0]

    def _teaches(self, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """False for training rows, which must not be counted twice, and for outliers, which no warp explains."""
        known, keys = self._training_keys, self._keys(x, lower, upper)
        teaches = known[torch.searchsorted(known, keys).clamp(max=len(known) - 1)] != keys
        if self.mixture.components[0].tails is None:
            return teaches
        rows = teaches.nonzero()[:, 0]
        # The central mechanism clears most rows at the cost of one draw.
        centre = torch.full_like(rows, CENTRAL)
        above = self.noise(x[rows], lower[rows], centre)
        below = above if torch.equal(lower, upper) else self.noise(x[rows], upper[rows], centre)
        for suspects, ends in ((rows[above > LAST_NOISE], lower), (rows[below < -LAST_NOISE], upper)):
            if len(suspects):
                teaches[suspects] = torch.special.ndtri(self.cdf(x[suspects], ends[suspects])).abs() < LAST_NOISE
        return teaches

    @cached_property
    def _training_keys(self) -> Tensor:
        return self._keys(self.x, self.lower, self.upper).sort().values

    def _keys(self, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        """A hash of each row. It rounds first, so that a row is still known after a trip through a text file."""
        x, lower, upper = self._standardised(x, lower, upper)
        keys = torch.zeros(len(x), dtype=torch.long)
        for column in (*x.T, lower, upper):
            keys = (keys ^ (keys >> 31)) * 0x2545F4914F6CDD1D + (column.clamp(-1e10, 1e10) * 2**26).round().long()
        return keys

    @cached_property
    def _support(self) -> Support:
        is_used = self.weights > 0
        return Support.of(self.units.x(self.x[is_used]).numpy(), self.weights[is_used].numpy())


def _noise(noise_map: NoiseMap, y: Tensor) -> Tensor:
    return torch.where(y.isinf(), y, noise_map.noise(y)[0])
