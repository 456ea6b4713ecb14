"""The model of every ordered column: one core posterior, seen through a link."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr
from scipy.stats import truncnorm
from torch import Tensor

from dowhy_bwgp.core import BANK_SIZE, CENTRAL, Conditioned, Posterior, Settings, fit_posterior, from_plain, to_plain
from dowhy_bwgp.mechanisms.columns import Column, Floats
from dowhy_bwgp.mechanisms.hashing import Keys, mix, row_keys, uniforms
from dowhy_bwgp.mechanisms.links import LINKS, Clipping, Cutting, Link, Rounding, choose_link
from dowhy_bwgp.mechanisms.node_model import (
    Counterfactuals,
    NodeModel,
    Rows,
    blend,
    chunks,
    own_draws,
    random_draws,
)
from dowhy_bwgp.mechanisms.noise import LONG, SHORT, Draws, Layout, pack_plain, unpack
from dowhy_bwgp.mechanisms.storage import Plain

# The round-trip error that a layout may leave, in units of the column's spread. It is well under the 1e-6 that users
# are promised, because errors add up along a chain. Most rows come back far closer, and only wild outliers miss it.
_TOLERANCE = 1e-7
# A fact needs the long layout if fewer than this share of the probed draws could explain it.
_PROBES, _ENOUGH = 32, 0.15
# Whether a coarse residual lands within the tolerance is luck, so a near miss is tried again with another draw.
_ATTEMPTS, _NEAR_MISS = (LONG,) * 8 + (SHORT,), 50
# Abducted noise keeps this far from the ends of its interval, so that rounding in a parent cannot change the level.
_MARGIN = 1e-3
_QUADRATURE_NODES = 16


@dataclass(frozen=True)
class LatentModel:
    """y = link(v), where v follows the core's model with standard normal noise. See `NodeModel` for the methods."""

    posterior: Posterior
    link: Link
    draw: int | None = None

    @classmethod
    def fit(
        cls, x: Tensor, numbers: Floats, column: Column, settings: Settings, seed: int, start: NodeModel | None
    ) -> "LatentModel":
        link, warm = (start.link, start.posterior) if isinstance(start, cls) else (choose_link(column, numbers), None)
        lower, upper = map(torch.from_numpy, link.interval(numbers))
        return cls(fit_posterior(x, lower, upper, settings, seed, warm), link)

    @property
    def posteriors(self) -> tuple[Posterior, ...]:
        return (self.posterior,)

    def at_draw(self, draw: int) -> "LatentModel":
        return replace(self, draw=draw)

    def draw_noise(self, size: int) -> Floats:
        residuals = np.random.standard_normal(size)
        return LONG.pack(residuals, random_draws(size)) if self.draw is None else residuals

    def sample(self, x: Tensor, residuals: Floats, draws: Draws) -> Floats:
        latent = self.posterior.value(x, torch.tensor(residuals), torch.tensor(own_draws(self, draws)))
        return self.link.observe(latent.numpy())

    def evaluate(self, x: Tensor, noise: Floats) -> Floats:
        return (
            self.sample(x, *unpack(noise)) if self.draw is None else self.sample(x, noise, np.full(len(x), self.draw))
        )

    def estimate_noise(self, x: Tensor, numbers: Floats, salt: int) -> Floats:
        """Pick a draw for each row by its likelihood, and pack it with the residual under it.

        The round trip is checked. A row that fails it steps down to a short draw, and then to the central mechanism.
        """
        lower, upper = self.link.interval(numbers)
        target = numbers
        if isinstance(self.link, Clipping):
            target = (numbers - self.posterior.y_centre) / self.posterior.y_scale
        keys = row_keys(np.column_stack([self.posterior.units.x(x).numpy(), target]), salt, self.draw != CENTRAL)
        fixed = CENTRAL if self.draw is None else self.draw
        noise, pending = np.empty(len(x)), np.ones(len(x), dtype=bool)
        if self.draw is None:
            tolerance = np.where(lower == upper, _TOLERANCE * self.posterior.y_scale, 0.0)
            wants_long = self._wants_long(x, lower, upper)
            for attempt, layout in enumerate(_ATTEMPTS):
                if len(rows := np.flatnonzero(pending & (wants_long | (layout is SHORT)))):
                    noise[rows] = self._pick_and_pack(
                        layout, x[rows], lower[rows], upper[rows], mix(keys[rows], attempt)
                    )
                    error = np.abs(self.evaluate(x[rows], noise[rows]) - numbers[rows])
                    pending[rows] = ~(error <= tolerance[rows])
                    wants_long[rows] &= error <= _NEAR_MISS * tolerance[rows]
        if len(rows := np.flatnonzero(pending)):
            draws, chance = np.full(len(rows), fixed), uniforms(keys[rows], 1)[:, 0]
            noise[rows] = pack_plain(self._residuals(x[rows], lower[rows], upper[rows], draws, chance))
        return noise

    def abduct(self, x: Tensor, numbers: Floats, draws: Draws, seed: int, correlation: float) -> Counterfactuals:
        lower, upper = self.link.interval(numbers)
        rng = np.random.default_rng([seed, 1])
        if self.draw is None:
            ends = torch.from_numpy(lower), torch.from_numpy(upper)
            conditioned = self.posterior.condition(x, *ends, torch.tensor(draws), seed)
            noise = blend(conditioned.noise.numpy(), correlation, rng)
            return _ConditionedFacts(conditioned, self.link, torch.from_numpy(noise))
        low, high = (self._noise(x, end, np.full(len(x), self.draw))[:, None] for end in (lower, upper))
        noise = _normal_between(low, high, rng.uniform(size=(len(x), len(draws))))
        return _FixedFacts(self, blend(noise, correlation, rng))

    def log_likelihood(self, x: Tensor, numbers: Floats) -> Floats:
        lower, upper = map(torch.from_numpy, self.link.interval(numbers))
        draws = None if self.draw is None else torch.tensor([self.draw])
        return np.asarray(self.posterior.log_likelihood(x, lower, upper, draws).numpy())

    def pit(self, x: Tensor, numbers: Floats) -> Floats:
        lower, upper = self.link.interval(numbers)
        below = self._cdf(x, lower)
        if np.array_equal(lower, upper):
            return below
        return below + np.random.uniform(size=len(x)) * (self._cdf(x, upper) - below)

    def probabilities(self, x: Tensor, num_levels: int) -> Floats:
        cuts = self.link.interval(np.arange(num_levels - 1.0))[1]
        cumulative = [np.zeros(len(x)), *(self._cdf(x, np.full(len(x), cut)) for cut in cuts), np.ones(len(x))]
        return np.maximum(np.diff(np.column_stack(cumulative), axis=1), 0.0)

    def moments(self, x: Tensor, draws: Draws) -> tuple[Floats, Floats]:
        bank, link = torch.tensor(own_draws(self, draws)), self.link
        if isinstance(link, Clipping) and link == Clipping(-np.inf, np.inf, 0.0):
            latent_mean, latent_variance = self.posterior.moments(x, bank)
            return latent_mean.numpy()[..., None], latent_variance.numpy()[..., None]
        mean, square = np.zeros((2, len(x), len(bank), 1))
        if isinstance(link, Cutting):
            for position, cut in enumerate(link.cuts):
                above = ndtr(-self.posterior.noise_table(x, x.new_full((len(x),), cut), bank).numpy())[..., None]
                mean, square = mean + above, square + (2 * position + 1) * above
            return mean, np.maximum(square - mean**2, 0.0)
        # Quadrature would turn the steps of a count into false differences between draws, so they are smoothed out.
        smooth = Clipping(link.lower, link.upper, 0.0) if isinstance(link, Rounding) else link
        nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODES)
        centre = self.posterior.y_centre
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            values = smooth.observe(self.posterior.value_table(x, x.new_full((1, 1), node), bank).numpy())[..., None]
            mean, square = mean + weight * (values - centre), square + weight * (values - centre) ** 2
        return mean + centre, np.maximum(square - mean**2, 0.0) + (1 / 12 if isinstance(link, Rounding) else 0.0)

    def training_numbers(self) -> Floats:
        return self.link.observe(((self.posterior.lower + self.posterior.upper) / 2).numpy())

    def describe(self) -> str:
        return self.posterior.describe()

    def to_plain(self) -> Plain:
        link = {"type": type(self.link).__name__, "fields": asdict(self.link)}
        return {"posterior": to_plain(self.posterior), "link": link, "draw": self.draw}

    @classmethod
    def from_plain(cls, plain: Plain) -> "LatentModel":
        link = LINKS[plain["link"]["type"]](**plain["link"]["fields"])
        return cls(from_plain(plain["posterior"]), link, plain["draw"])

    def _wants_long(self, x: Tensor, lower: Floats, upper: Floats) -> NDArray[np.bool_]:
        """Spend bits on the draw where the residual needs few (an interval), or where few draws fit the fact."""
        wanted = lower < upper
        probes = torch.from_numpy((mix(np.arange(_PROBES), 0) % BANK_SIZE).astype(np.int64))
        exact = np.flatnonzero(~wanted)
        for rows in (exact[part] for part in chunks(len(exact), _PROBES)):
            residuals = self.posterior.noise_table(x[rows], torch.from_numpy(lower[rows]), probes)
            effective_draws = 1 / (-(residuals**2) / 2).softmax(dim=1).square().sum(dim=1)
            wanted[rows] = effective_draws.numpy() < _ENOUGH * _PROBES
        return wanted

    def _pick_and_pack(self, layout: Layout, x: Tensor, lower: Floats, upper: Floats, keys: Keys) -> Floats:
        chance = uniforms(keys, 4)
        low, high, picks = map(torch.from_numpy, (lower, upper, chance[:, :3]))
        draws = self.posterior.pick_draws(x, low, high, picks, short=layout is SHORT).numpy()
        return layout.pack(self._residuals(x, lower, upper, draws, chance[:, 3]), draws)

    def _noise(self, x: Tensor, latent: Floats, draws: Draws) -> Floats:
        return np.asarray(self.posterior.noise(x, torch.from_numpy(latent), torch.from_numpy(draws)).numpy())

    def _residuals(self, x: Tensor, lower: Floats, upper: Floats, draws: Draws, chance: Floats) -> Floats:
        low = self._noise(x, lower, draws)
        return low if np.array_equal(lower, upper) else _normal_between(low, self._noise(x, upper, draws), chance)

    def _cdf(self, x: Tensor, latent: Floats) -> Floats:
        if self.draw is None:
            return np.asarray(self.posterior.cdf(x, torch.from_numpy(latent)).numpy())
        return np.asarray(ndtr(self._noise(x, latent, np.full(len(x), self.draw))))


@dataclass(frozen=True)
class _ConditionedFacts:
    conditioned: Conditioned
    link: Link
    noise: Tensor

    def predict(self, x: Tensor, rows: Rows, num_draws: int) -> Floats:
        index = torch.tensor(rows)
        return self.link.observe(self.conditioned.value(x, index, self.noise[index, :num_draws]).numpy())


@dataclass(frozen=True)
class _FixedFacts:
    model: LatentModel
    noise: Floats

    def predict(self, x: Tensor, rows: Rows, num_draws: int) -> Floats:
        parents = x.expand(-1, num_draws, -1).flatten(0, 1)
        return self.model.evaluate(parents, self.noise[rows, :num_draws].ravel()).reshape(len(rows), num_draws)


def _normal_between(low: Floats, high: Floats, chance: Floats) -> Floats:
    """Return the ``chance`` quantile of the standard normal on [low, high], which may be a single point."""
    low, high, chance = np.broadcast_arrays(low, high, chance)
    noise, wide = low.copy(), low < high
    margin = np.minimum(_MARGIN, (high[wide] - low[wide]) / 100)
    noise[wide] = np.clip(truncnorm.ppf(chance[wide], low[wide], high[wide]), low[wide] + margin, high[wide] - margin)
    return noise
