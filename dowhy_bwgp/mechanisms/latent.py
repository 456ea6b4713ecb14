"""The model of every ordered column: one core posterior, seen through a link."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import logsumexp, ndtr
from torch import Tensor

from dowhy_bwgp.arrays import Draws, Flags, Floats, Indices, row_chunks
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.links import PASSES_BOTH, PASSES_FLOOR, PASSES_LOWER, PASSES_UPPER, UNROUNDED, Exemptions, Link
from dowhy_bwgp.core import BANK_SIZE, CENTRAL, Conditioned, Confounding, Posterior, Settings, truncated_normal
from dowhy_bwgp.hashing import Keys, mix, row_keys, uniforms
from dowhy_bwgp.mechanisms.latent_fit import fit_latent
from dowhy_bwgp.mechanisms.node_model import (
    DrawnUnits,
    NodeModel,
    NoisyUnits,
    TrainingSet,
    blend,
    own_draws,
    random_draws,
)
from dowhy_bwgp.mechanisms.noise import EXEMPT, EXEMPT_CENTRAL, LAYOUTS, LONG, SHORT, Layout, pack_central, unpack

# The round-trip error that a layout may leave, in units of the column's spread. It is well under the 1e-6 that users
# are promised, because errors add up along a chain. Most rows come back far closer, and only wild outliers miss it.
_TOLERANCE = 1e-7
# A fact needs the long layout if fewer than this share of the probed draws could explain it.
_PROBES, _ENOUGH = 32, 0.15
# Whether a coarse residual lands within the tolerance is luck, often one in fifty. So a row that misses it tries many
# draws at once, unless its errors show that the chance is below one in _LONGEST_ODDS.
_ATTEMPTS = ((LONG, 1), *[(LONG, 32)] * 7, (SHORT, 1), (EXEMPT, 1), (SHORT, 32), (EXEMPT, 32))
_LONGEST_ODDS = 2000
# Abducted noise keeps this far from the ends of its interval, so that rounding in a parent cannot change the level.
_MARGIN = 1e-3
_EXACT_STEPS = 6


@dataclass(frozen=True)
class LatentModel:
    """y = link(v), where v follows the core's model with standard normal noise. See `NodeModel` for the methods."""

    posterior: Posterior
    link: Link
    is_discrete: bool
    draw: int | None = None

    @classmethod
    def fit(
        cls, rows: TrainingSet, column: Column, settings: Settings, seed: int, start: NodeModel | None
    ) -> "LatentModel":
        warm = start.posterior if isinstance(start, cls) else None
        return cls(*fit_latent(rows, column, settings, seed, warm), column.is_discrete)

    @property
    def posteriors(self) -> tuple[Posterior, ...]:
        return (self.posterior,)

    def draw_noise(self, size: int) -> Floats:
        residuals = np.random.standard_normal(size)
        return LONG.pack(residuals, random_draws(size)) if self.draw is None else pack_central(residuals)

    def sample(self, x: Tensor, residuals: Floats, draws: Draws, exemptions: Exemptions | int = 0) -> Floats:
        draws = own_draws(self, draws)
        latent = self.posterior.value(x, torch.tensor(residuals), torch.tensor(draws))
        return self.link.observe(latent.numpy(), self.link.exemptions_in(draws) | exemptions)

    def evaluate(self, x: Tensor, noise: Floats) -> Floats:
        layouts = LAYOUTS if self.draw is None else (EXEMPT_CENTRAL,)
        if self.link.is_identity:
            layouts = tuple(layout for layout in layouts if not layout.exemption_bits)
        return self.sample(x, *unpack(noise, layouts))

    def estimate_noise(self, x: Tensor, numbers: Floats, salt: int) -> Floats:
        """Pick a draw for each row by its likelihood, and pack it with the residual under it.

        The round trip is checked. A row that fails it steps down to a short draw, and then to the central mechanism.
        """
        numbers = self.link.snapped(numbers)
        (lower, upper), exemptions = self.link.interval(numbers), self.link.exemptions_of(numbers)
        target = (
            numbers if self.is_discrete else (numbers - self.posterior.units.y_centre) / self.posterior.units.y_scale
        )
        keys = row_keys(np.column_stack([self.posterior.units.x(x).numpy(), target]), salt, self.draw != CENTRAL)
        fixed = CENTRAL if self.draw is None else self.draw
        noise, pending = np.empty(len(x)), np.ones(len(x), dtype=bool)
        if self.draw is None:
            tolerance = np.where(lower == upper, _TOLERANCE * self.posterior.units.y_scale, 0.0)
            is_exempt = exemptions > 0
            wanted = {LONG: self._wants_long(x, lower, upper) & ~is_exempt, SHORT: ~is_exempt, EXEMPT: is_exempt}
            for attempt, (layout, tries) in enumerate(_ATTEMPTS):
                left = np.flatnonzero(pending & wanted[layout])
                for rows in (left[part] for part in row_chunks(len(left), tries * x.shape[1]) if len(left)):
                    # Luck favours some warps over others, so a retry keeps the warp.
                    kept = LONG.unpack(noise[rows])[1] if layout is LONG and attempt else None
                    facts = x[rows], numbers[rows], mix(keys[rows], attempt)
                    noise[rows], error = self._pick_and_pack(layout, tries, *facts, kept)
                    pending[rows] = ~(error <= tolerance[rows])
                    wanted[layout][rows] &= error * tries <= _LONGEST_ODDS * tolerance[rows]
        if len(rows := np.flatnonzero(pending)):
            draws, chance = np.full(len(rows), fixed), uniforms(keys[rows], 1)[:, 0]
            noise[rows] = pack_central(self._residuals(x[rows], numbers[rows], draws, chance), exemptions[rows])
        return noise

    def abduct(self, x: Tensor, numbers: Floats, draws: Draws, seed: int, correlation: float, keys: Keys) -> NoisyUnits:
        link = self.link
        own, in_draws = link.exemptions_of(numbers)[:, None], link.exemptions_in(own_draws(self, draws))
        if self.draw is not None:
            fixed = np.full(len(x), self.draw)
            low, high = (self._noise(x, end, fixed)[:, None] for end in link.interval(numbers, in_draws[0]))
            noise = _normal_between(low, high, uniforms(keys, len(draws)))
            return DrawnUnits(self, blend(noise, correlation, keys), draws, own)
        lower, upper = link.interval(numbers)
        positions = torch.from_numpy(uniforms(keys, len(draws))) if (lower < upper).any() else None
        conditioned = self.posterior.condition(
            x, torch.tensor(lower), torch.tensor(upper), torch.tensor(draws), seed, positions
        )
        exemptions = own | in_draws
        if in_draws.any() and len(rows := np.flatnonzero(np.isinf(upper - lower))):
            # A fact on a bound, with a latent value well beyond it, shows that the bound is there.
            latent = conditioned.value(x[rows, None], torch.tensor(rows), conditioned.noise[rows]).numpy()
            is_refuted = link.observe(latent, exemptions[rows]) != link.snapped(numbers[rows, None])
            exemptions[rows] = np.where(is_refuted, own[rows], exemptions[rows])
        noise = blend(conditioned.noise.numpy(), correlation, keys)
        return _ConditionedFacts(conditioned, link, torch.from_numpy(noise), exemptions)

    def log_likelihood(self, x: Tensor, numbers: Floats, central_warp: bool = False) -> Floats:
        link, draws = self.link, None if self.draw is None else torch.tensor([self.draw])

        def score(rows: Indices, lower: Floats, upper: Floats) -> Floats:
            ends = torch.from_numpy(lower[rows]), torch.from_numpy(upper[rows])
            return np.asarray(self.posterior.log_likelihood(x[rows], *ends, draws, central_warp).numpy())

        (lower, upper), broken = link.interval(numbers), link.exemptions_of(numbers)
        scores = score(np.arange(len(x)), lower, upper)
        # A rule that no row has broken is broken by one unit in n.
        rare, (below, above) = 1 / (len(self.posterior.x) + 1), self._passing
        for bit, chance in ((PASSES_LOWER, below), (PASSES_UPPER, above), (PASSES_FLOOR, 0), (UNROUNDED, 0)):
            scores[broken & bit > 0] += np.log(chance or rare)
        for bit, chance, end in ((PASSES_LOWER, below, lower), (PASSES_UPPER, above, upper)):
            if chance and len(rows := np.flatnonzero(np.isinf(end))):
                without = score(rows, *link.interval(numbers, np.array(bit)))
                scores[rows] = logsumexp([scores[rows], without], axis=0, b=[[1 - chance], [chance]])
        return scores

    def pit(self, x: Tensor, numbers: Floats) -> Floats:
        lower, upper = self.link.interval(numbers, PASSES_BOTH)
        below = self._cdf(x, lower)
        above = below if np.array_equal(lower, upper) else self._cdf(x, upper)
        # Of what lies beyond a bound, only the share that passes it is recorded there.
        numbers, (under, over) = self.link.snapped(numbers), self._passing
        below = np.where(numbers <= self.link.lower, under * below, below)
        above = np.where(numbers < self.link.lower, under * above, above)
        above = np.where(numbers >= self.link.upper, 1 - over * (1 - above), above)
        below = np.where(numbers > self.link.upper, 1 - over * (1 - below), below)
        return below if np.array_equal(below, above) else below + np.random.uniform(size=len(x)) * (above - below)

    def probabilities(self, x: Tensor, num_levels: int) -> Floats:
        cuts = self.link.cells[: num_levels - 1, 1]
        cumulative = [np.zeros(len(x)), *(self._cdf(x, np.full(len(x), cut)) for cut in cuts), np.ones(len(x))]
        return np.maximum(np.diff(np.column_stack(cumulative), axis=1), 0.0)

    def moments(
        self, x: Tensor, draws: Draws, confounding: Confounding | None = None, is_rough: bool = False
    ) -> tuple[Floats, Floats]:
        link, bank = self.link, torch.tensor(own_draws(self, draws))
        if link.has_levels:
            chances, positions = self.chances(x, draws, confounding), link.heaps[:, None]
            return (mean := chances @ positions), np.maximum(chances @ positions**2 - mean**2, 0.0)
        # Quadrature would turn the steps of a count into false differences between draws, so they are smoothed out.
        # That is unbiased but near a lower bound, where the chance of each step is summed instead.
        lowest = max(link.lower, link.floor)
        steps = lowest + link.step * np.arange(_EXACT_STEPS if link.step and np.isfinite(lowest) else 0)
        steps = steps[steps < link.upper - link.step / 2]

        top = lowest + link.step * len(steps)

        def smooth(latent: Tensor, draws: Tensor) -> Tensor:
            values = torch.from_numpy(link.observe(latent.numpy(), link.exemptions_in(draws.numpy()) | UNROUNDED))
            return values - values.clamp(lowest, top) if len(steps) else values

        means, variances = self.posterior.moments(x, bank, None if link.only_rounds else smooth, confounding, is_rough)
        if len(steps):
            above = self.posterior.exceedances(x, bank, torch.from_numpy(link.interval(steps)[1]), confounding)
            taken, squares = (
                link.step * above.sum(-1),
                link.step**2 * above @ (2 * torch.arange(len(steps)) + 1.0).double(),
            )
            variances = variances + squares - taken**2 + 2 * (top - lowest - taken) * means.clamp(min=0)
            return (lowest + taken + means).numpy()[..., None], variances.clamp(min=0).numpy()[..., None]
        return means.numpy()[..., None], variances.numpy()[..., None] + link.step**2 / 12

    def chances(self, x: Tensor, draws: Draws, confounding: Confounding | None = None) -> Floats:
        cuts = torch.tensor(self.link.cells[:-1, 1])
        above = self.posterior.exceedances(x, torch.tensor(own_draws(self, draws)), cuts, confounding).numpy()
        return np.asarray(-np.diff(above, prepend=1.0, append=0.0))

    def scores(self, x: Tensor, numbers: Floats, draws: Draws) -> tuple[Tensor, ...]:
        """Return the least and the greatest noise, (n, K) each, that give the numbers (n, 1 or K)."""
        ends = (torch.from_numpy(end).view(numbers.shape) for end in self.link.interval(numbers.ravel()))
        return tuple(self.posterior.noise(x, end, torch.tensor(own_draws(self, draws))[None]) for end in ends)

    def training_numbers(self) -> Floats:
        lower, upper = self.posterior.lower.numpy(), self.posterior.upper.numpy()
        exemptions = np.isfinite(upper - lower) * (PASSES_BOTH | PASSES_FLOOR) | (lower == upper) * UNROUNDED
        with np.errstate(invalid="ignore"):
            return self.link.observe((lower + upper) / 2, exemptions)

    def describe(self) -> str:
        return self.posterior.describe()

    @property
    def _passing(self) -> tuple[float, float]:
        """The chance that a value passes the lower bound, and the upper."""
        if self.draw is None:
            return self.link.passing
        (exemptions,) = self.link.exemptions_in(np.array([self.draw]))
        return float(exemptions & PASSES_LOWER > 0), float(exemptions & PASSES_UPPER > 0)

    def _wants_long(self, x: Tensor, lower: Floats, upper: Floats) -> Flags:
        """Spend bits on the draw where the residual needs few (an interval), or where few draws fit the fact."""
        wanted = lower < upper
        probes = torch.from_numpy((mix(np.arange(_PROBES), 0) % BANK_SIZE).astype(np.int64))
        exact = np.flatnonzero(~wanted)
        for rows in (exact[part] for part in row_chunks(len(exact), _PROBES)):
            residuals = self.posterior.noise(x[rows], torch.from_numpy(lower[rows, None]), probes[None])
            effective_draws = 1 / (-(residuals**2) / 2).softmax(dim=1).square().sum(dim=1)
            wanted[rows] = effective_draws.numpy() < _ENOUGH * _PROBES
        return wanted

    def _pick_and_pack(
        self, layout: Layout, tries: int, x: Tensor, numbers: Floats, keys: Keys, kept: Draws | None
    ) -> tuple[Floats, Floats]:
        """Return each row's noise, under the first of so many draws that gives it back, and the error that is left."""
        chance = uniforms(keys, 3 + tries)
        low, high, picks = map(torch.from_numpy, (*self.link.interval(numbers), chance[:, :-1]))
        first = None if kept is None else torch.from_numpy(kept[:, None] % BANK_SIZE)
        draws = self.posterior.pick_draws(x, low, high, picks, layout is not LONG, first).numpy().ravel()
        x, numbers = x.repeat_interleave(tries, 0), numbers.repeat(tries)
        residuals = self._residuals(x, numbers, draws, chance[:, -1].repeat(tries))
        noise = layout.pack(residuals, draws, self.link.exemptions_of(numbers))
        errors = np.abs(self.evaluate(x, noise) - numbers).reshape(-1, tries)
        best = errors.clip(min=_TOLERANCE * self.posterior.units.y_scale).argmin(axis=1) + tries * np.arange(
            len(errors)
        )
        return noise[best], errors.ravel()[best]

    def _noise(self, x: Tensor, latent: Floats, draws: Draws) -> Floats:
        return np.asarray(self.posterior.noise(x, torch.from_numpy(latent), torch.from_numpy(draws)).numpy())

    def _residuals(self, x: Tensor, numbers: Floats, draws: Draws, chance: Floats) -> Floats:
        lower, upper = self.link.interval(numbers, self.link.exemptions_in(draws))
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
    exemptions: Exemptions

    def predict(self, x: Tensor, rows: Indices, num_draws: int) -> Floats:
        index = torch.tensor(rows)
        latent = self.conditioned.value(x, index, self.noise[index, :num_draws]).numpy()
        return self.link.observe(latent, self.exemptions[rows, :num_draws])


def _normal_between(low: Floats, high: Floats, chance: Floats) -> Floats:
    """Return the ``chance`` quantile of the standard normal on [low, high], which may be a single point."""
    low, high, chance = np.broadcast_arrays(low, high, chance)
    noise, wide = low.copy(), low < high
    margin = np.minimum(_MARGIN, (high[wide] - low[wide]) / 100)
    inside = truncated_normal(*(torch.from_numpy(part[wide]) for part in (low, high, chance))).numpy()
    noise[wide] = np.clip(inside, low[wide] + margin, high[wide] - margin)
    return noise
