"""A fitted mechanism, in the user's units."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dowhy_bwgp.arrays import Floats

from .draws.bank import BANK_SIZE, CENTRAL, spaced_warps, split_draws
from .draws.conditioning import Conditioned, condition
from .draws.mixture import Mixture
from .draws.picking import pick_draws
from .kernels.function import KernelFunction
from .observations import Units
from .support import Support
from .tensors import map_rows, row_chunks
from .warps.noise_map import NoiseMap
from .warps.tails import LAST_NOISE

_PREDICTIVE_WARPS = 256
_QUADRATURE_NODES = 16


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
        """F(x, noise), each row under its own draw."""
        return self.units.restore(self.mixture.per_row(NoiseMap.value, self.units.x(x), noise, draws))

    def noise(self, x: Tensor, y: Tensor, draws: Tensor) -> Tensor:
        """The inverse of `value`."""
        return self.mixture.per_row(_noise, self.units.x(x), self.units.y(y), draws)

    def value_table(self, x: Tensor, noise: Tensor, draws: Tensor) -> Tensor:
        """(n, k) values under each of the draws (k,), for noise that broadcasts to that shape."""
        return self.units.restore(self._table(NoiseMap.value, draws, x, noise))

    def noise_table(self, x: Tensor, y: Tensor, draws: Tensor) -> Tensor:
        """(n, k) the noise behind y (n,) under each of the draws (k,)."""
        return self._table(_noise, draws, x, self.units.y(y)[:, None])

    def pick_draws(self, x: Tensor, lower: Tensor, upper: Tensor, uniforms: Tensor, short: bool = False) -> Tensor:
        """A draw for each row from the posterior given that row, as a pure function of it and its uniforms (n, 3).

        Short draws lie below BANK_SIZE.
        """
        first, second = (uniforms[:, 1:] * torch.tensor([BANK_SIZE, BANK_SIZE - 1])).long().unbind(1)
        draws = first if short else first + BANK_SIZE * (1 + second)
        new = self._teaches(x, lower, upper)
        if new.any():
            draws[new] = map_rows(
                lambda *rows: pick_draws(self.mixture, *rows, short=short),  # type: ignore[misc]
                self.mixture.numbers_per_row(1) // 2,
                *(part[new] for part in (*self._standardised(x, lower, upper), uniforms)),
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
            ends = lower[:, None], upper[:, None]
            if draws is None:
                table = self.mixture.predictive_table(lambda part: part.log_likelihood(*ends), warps, x)
            else:
                table = self.mixture.table(lambda part: part.log_likelihood(*ends), draws, x)
            return table.logsumexp(1) - math.log(table.shape[1])

        count = len(warps) if draws is None else len(draws)
        scores = map_rows(chunk, self.mixture.numbers_per_row(count), *self._standardised(x, lower, upper))
        return torch.where(lower == upper, scores - math.log(self.y_scale), scores)

    def cdf(self, x: Tensor, y: Tensor) -> Tensor:
        """The predictive probability of a target of at most y."""

        def chunk(x: Tensor, y: Tensor) -> Tensor:
            noise = self.mixture.predictive_table(lambda noise_map: _noise(noise_map, y[:, None]), self._warps, x)
            levels: Tensor = torch.special.ndtr(noise)
            return levels.mean(1)

        return map_rows(chunk, self.mixture.numbers_per_row(len(self._warps)), self.units.x(x), self.units.y(y))

    def moments(self, x: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
        """E[y | x] and Var[y | x] under each of the draws (k,), both (n, k)."""
        nodes, weights = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODES))
        weights = weights / weights.sum()
        means, variances = x.new_empty(2, len(x), len(draws))
        for component, columns in self.mixture.owned(split_draws(draws)[0]):
            for rows in row_chunks(len(x), self.mixture.numbers_per_row(4 * len(columns))):
                noise_map = component.drawn_map(self.units.x(x[rows]), draws[None, columns])
                values = noise_map.value(nodes[:, None, None]).movedim(0, -1)
                mean = values @ weights
                means[rows, columns], variances[rows, columns] = mean, (values - mean[..., None]).square() @ weights
        return self.units.restore(means), variances * self.y_scale**2

    def mean(self, x: Tensor) -> Tensor:
        """A plain GP's posterior mean."""
        features = self.gp.basis.features(self.units.x(x))
        return self.units.restore(features @ self.mixture.components[0].mean_weights[-1])

    def variance(self, x: Tensor) -> Tensor:
        """A plain GP's posterior variance of f."""
        gp, x = self.gp, self.units.x(x)
        features = gp.basis.features(x)
        return ((features @ gp.root).square().sum(1) + gp.basis.remainder_variance(x, features)) * self.y_scale**2

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        """A plain GP's posterior covariance of f, (len(a), len(b))."""
        basis, root = self.gp.basis, self.gp.root
        a, b = self.units.x(a), self.units.x(b)
        left, right = basis.features(a), basis.features(b)
        return (basis.remainder_covariance(a, b, left, right) + (left @ root) @ (right @ root).T) * self.y_scale**2

    @property
    def noise_variance(self) -> float:
        """A plain GP's noise variance."""
        return math.exp(2 * float(self.mixture.components[0].warp_weights[-1, 0])) * self.y_scale**2

    def outside(self, x: Tensor) -> Tensor:
        """Whether the training rows fail to support an answer at each row of parents."""
        return map_rows(lambda x: torch.from_numpy(self._support.misses(x.numpy())), x.shape[1], self.units.x(x))

    def describe(self) -> str:
        functions = dict.fromkeys(part.function.describe() for part in self.mixture.components)
        text = f"{int(self.weights.count_nonzero())} rows, {' or '.join(functions)}"
        if self.is_gaussian:
            return f"{text}, noise sd {math.sqrt(self.noise_variance):.3g}"
        counts: Counter[str] = Counter()
        for part, count in zip(self.mixture.components, self.mixture.counts, strict=True):
            counts[part.warp.describe()] += count
        return f"{text}, " + ", ".join(f"{count / BANK_SIZE:.0%} {warp}" for warp, count in counts.items())

    @property
    def x_scale(self) -> Tensor:
        return self.units.x_scale

    @property
    def y_centre(self) -> float:
        return self.units.y_centre

    @property
    def y_scale(self) -> float:
        return self.units.y_scale

    @property
    def gp(self) -> KernelFunction:
        """A plain GP's f."""
        function = self.mixture.components[0].function
        if not (self.is_gaussian and isinstance(function, KernelFunction)):
            raise ValueError("Only a plain GP has a posterior in closed form. Use `moments` for a warped one.")
        return function

    @property
    def _warps(self) -> Tensor:
        return spaced_warps(2 if self.is_gaussian else _PREDICTIVE_WARPS)

    def _standardised(self, x: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.units.x(x), self.units.y(lower), self.units.y(upper)

    def _table(self, read: Callable[[NoiseMap, Tensor], Tensor], draws: Tensor, x: Tensor, values: Tensor) -> Tensor:
        return map_rows(
            lambda x, values: self.mixture.table(read, draws, x, values),
            self.mixture.numbers_per_row(len(draws)),
            self.units.x(x),
            values.expand(len(x), len(draws)),
        )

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
