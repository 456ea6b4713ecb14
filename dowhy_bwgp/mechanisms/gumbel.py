"""The model of unordered labels: the Gumbel-max mechanism of Oberst and Sontag (2019).

It is written as a race. Class c has probability p_c(x) and a clock E_c ~ Exp(1), and the class with the least E_c / p_c
wins; -log E_c is its Gumbel. Each p_c is a probit GP of that class against the rest, normalised over the classes.

The noise float is a number in [0, C) that fixes the draw and all C clocks. Its whole part is the class with the
earliest clock. The bits of its fraction are

    that clock's quantile | a seed for the others' delays | the draw

Clocks are memoryless, so under the prior these parts are independent and uniform.

A float in [-1, 0) is instead one less than a quantile of the classes in their order, with the draw in its lowest bits.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import log_ndtr, ndtr, ndtri_exp, softmax
from torch import Tensor

from dowhy_bwgp.arrays import Draws, Floats, Indices, row_chunks
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.links import INDICATOR, Exemptions
from dowhy_bwgp.core import CENTRAL, NUM_DRAWS, Confounding, Posterior, Settings, fit_posterior
from dowhy_bwgp.hashing import Keys, mix, row_keys, uniforms
from dowhy_bwgp.mechanisms.callers import INFLUENCE, is_called_from
from dowhy_bwgp.mechanisms.node_model import NodeModel, NoisyUnits, TrainingSet, blend, own_draws

MAX_CLASSES = 32
_QUANTILES, _SEEDS, _BANK = 2**26, 2**13, 2**8  # With the class, 52 bits.
_CODES = _SEEDS * _BANK
# No class is less likely than this, so that the grid of quantiles can explain any fact.
_FLOOR = 1e-5
# An abducted winner leads by this factor, so that rounding in a parent cannot change the label.
_LEAD = 1.001


@dataclass(frozen=True)
class GumbelModel:
    """One probit posterior for each class. See `NodeModel` for the methods."""

    posteriors: tuple[Posterior, ...]
    draw: int | None = None

    @classmethod
    def fit(
        cls, rows: TrainingSet, column: Column, settings: Settings, seed: int, start: NodeModel | None
    ) -> "GumbelModel":
        num_classes = len(column.levels or ())
        require_few_classes(column)
        posteriors = []
        for label, own_seed in enumerate(np.random.default_rng(seed).integers(2**31, size=num_classes)):
            lower, upper = map(torch.from_numpy, INDICATOR.interval((rows.numbers == label).astype(np.float64)))
            warm = None if start is None else start.posteriors[label]
            posteriors.append(fit_posterior(rows.x, lower, upper, settings, int(own_seed), warm, rows.notes))
        return cls(tuple(posteriors))

    @property
    def num_classes(self) -> int:
        return len(self.posteriors)

    def draw_noise(self, size: int) -> Floats:
        return np.random.uniform(*(-1, 0) if is_called_from(INFLUENCE) else (0, self.num_classes), size)

    def sample(self, x: Tensor, residuals: Floats, draws: Draws, exemptions: Exemptions | int = 0) -> Floats:
        """Invert the classes' CDF, which gives the same distribution as the race from a single random number."""
        draws, labels = np.broadcast_to(own_draws(self, draws), residuals.shape), np.empty(residuals.shape)
        for rows in row_chunks(len(x), self.num_classes * residuals[:1].size):
            cumulative = np.cumsum(self.rates(x[rows], draws[rows])[..., :-1], axis=-1)
            labels[rows] = np.sum(cumulative < ndtr(residuals[rows, ..., None]), axis=-1)
        return labels

    def evaluate(self, x: Tensor, noise: Floats) -> Floats:
        winners = np.empty(len(x))
        for rows in row_chunks(len(x), self.num_classes):
            earliest, fraction = np.divmod(noise[rows] % self.num_classes, 1)
            quantiles, codes = np.divmod((fraction * _QUANTILES * _CODES).astype(np.int64), _CODES)
            start = -np.log1p(-(quantiles + 0.5) / _QUANTILES) / self.num_classes
            clocks = start[:, None] + self._delays(codes, earliest.astype(np.int64))
            rates = self.rates(x[rows], self._bank()[codes % _BANK])
            by_quantile = np.sum(np.cumsum(rates[:, :-1], axis=1) < fraction[:, None], axis=1)
            winners[rows] = np.where(noise[rows] // 1 == -1, by_quantile, np.argmin(clocks / rates, axis=-1))
        return winners

    def estimate_noise(self, x: Tensor, numbers: Floats, salt: int) -> Floats:
        keys = row_keys(np.column_stack([self.posteriors[0].units.x(x).numpy(), numbers]), salt, self.draw != CENTRAL)
        labels = numbers.astype(np.int64)
        parts = row_chunks(len(x), _BANK * self.num_classes)
        return np.concatenate([self._explain(x[rows], labels[rows], keys[rows]) for rows in parts])

    def abduct(self, x: Tensor, numbers: Floats, draws: Draws, seed: int, correlation: float, keys: Keys) -> NoisyUnits:
        """Draw the clocks given the winner: it finishes at an Exp(1) time, and the others have Exp(1) left to run."""
        draws = own_draws(self, draws)
        clocks = np.empty((len(x), len(draws), self.num_classes))
        for rows in row_chunks(len(x), clocks[0].size):
            rates = self.rates(x[rows], draws[None])
            lost = (np.arange(self.num_classes) != numbers[rows, None])[:, None, :]
            times = -np.log(uniforms(mix(keys[rows, None], np.arange(len(draws))), self.num_classes + 1))
            clocks[rows] = rates * times[..., :1] + lost * times[..., 1:]
            if correlation != 1:
                clocks[rows] = -log_ndtr(blend(ndtri_exp(-clocks[rows]), correlation, keys[rows]))
        return _RacingFacts(self, draws, clocks)

    def log_likelihood(self, x: Tensor, numbers: Floats, central_warp: bool = False) -> Floats:
        return np.log(self.probabilities(x, self.num_classes)[np.arange(len(x)), numbers.astype(np.intp)])

    def pit(self, x: Tensor, numbers: Floats) -> Floats:
        return np.full(len(x), np.nan)

    def probabilities(self, x: Tensor, num_levels: int) -> Floats:
        draws = np.unique(self._bank())
        parts = row_chunks(len(x), len(draws) * num_levels)
        return np.concatenate([self.rates(x[rows], draws[None]).mean(axis=1) for rows in parts])

    def moments(
        self, x: Tensor, draws: Draws, confounding: Confounding | None = None, is_rough: bool = False
    ) -> tuple[Floats, Floats]:
        return (chances := self.chances(x, draws)), chances * (1 - chances)

    def chances(self, x: Tensor, draws: Draws, confounding: Confounding | None = None) -> Floats:
        return self.rates(x, own_draws(self, draws)[None])

    def training_numbers(self) -> Floats:
        return np.asarray(np.argmax([posterior.lower.numpy() for posterior in self.posteriors], axis=0), dtype=float)

    def rates(self, x: Tensor, draws: Draws) -> Floats:
        """Return the class probabilities, in a new last axis, for the shapes that `Posterior.value` takes."""
        cut = x.new_full((1,) * draws.ndim, INDICATOR.cells[0, 1])
        thresholds = torch.stack([own.noise(x, cut, torch.tensor(draws)) for own in self.posteriors], dim=-1)
        return np.asarray((1 - _FLOOR * self.num_classes) * softmax(log_ndtr(-thresholds.numpy()), axis=-1) + _FLOOR)

    def describe(self) -> str:
        return f"{int(self.posteriors[0].weights.count_nonzero())} rows, Gumbel-max over {self.num_classes} probit GPs"

    def _bank(self) -> Draws:
        """The draws that a noise float can name."""
        return own_draws(self, (mix(np.arange(_BANK), 0) % NUM_DRAWS).astype(np.int64))

    def _delays(self, codes: Draws, earliest: Draws) -> Floats:
        """How long after the earliest clock each class's clock rings, in a new last axis."""
        delays = -np.log(uniforms(mix(codes, 0), self.num_classes))
        return np.where(np.arange(self.num_classes) == earliest[..., None], 0.0, delays)

    def _explain(self, x: Tensor, labels: Draws, keys: Keys) -> Floats:
        """Draw noise given the winners, by importance resampling from one candidate for each draw in the bank."""
        count, rows, labels = self.num_classes, np.arange(len(x)), labels[:, None]
        seed_chance, side_chance, class_chance, race_chance, time_chance = (
            uniforms(mix(keys, stream), _BANK) for stream in range(5)
        )
        codes = (seed_chance * _SEEDS).astype(np.int64) * _BANK + np.arange(_BANK)
        # An unlikely class wins only with the earliest clock, so half of the candidates give it that.
        earliest = np.where(side_chance < 0.5, labels, (class_chance * count).astype(np.int64))
        proposal = 0.5 * (earliest == labels) + 0.5 / count

        first, last = _winning_quantiles(self.rates(x, self._bank()[None]), self._delays(codes, earliest), labels)
        weights = np.maximum(last - first + 1, 0) / proposal
        best = rows, np.argmax(weights / -np.log(race_chance), axis=1)
        quantiles = first[best] + np.floor(time_chance[best] * (last[best] - first[best] + 1))
        return np.asarray(earliest[best] + (quantiles * _CODES + codes[best]) / (_QUANTILES * _CODES))


@dataclass(frozen=True)
class _RacingFacts:
    model: GumbelModel
    draws: Draws
    clocks: Floats

    def predict(self, x: Tensor, rows: Indices, num_draws: int) -> Floats:
        draws, winners = self.draws[None, :num_draws], np.empty((len(rows), num_draws))
        for part in row_chunks(len(rows), num_draws * self.model.num_classes):
            winners[part] = np.argmin(self.clocks[rows[part], :num_draws] / self.model.rates(x[part], draws), axis=-1)
        return winners


def require_few_classes(column: Column) -> None:
    """Refuse a target with more classes than the noise float can name."""
    if len(column.levels or ()) > MAX_CLASSES:
        raise ValueError(
            f"An unordered node with parents can have at most {MAX_CLASSES} classes, but {column.title} has "
            f"{len(column.levels or ())}. Group the rare ones."
        )


def _winning_quantiles(rates: Floats, delays: Floats, labels: Draws) -> tuple[Floats, Floats]:
    """Return the first and last quantile of the earliest clock, t, at which the class ``labels`` wins.

    It must have (t + delay) / rate below every other class's. Each of those conditions is linear in t.
    """
    count = rates.shape[-1]
    own_rate = np.take_along_axis(rates, labels[..., None], axis=-1) / _LEAD
    slope = rates - own_rate
    room = delays * own_rate - np.take_along_axis(delays, labels[..., None], axis=-1) * rates
    rival = np.arange(count) != labels[..., None]
    with np.errstate(divide="ignore"):
        limit = np.maximum(room / slope, 0.0)
    low = np.where(rival & (slope < 0), limit, 0.0).max(axis=-1)
    high = np.where(rival & (slope >= 0), limit, np.inf).min(axis=-1)
    return np.ceil(-np.expm1(-count * low) * _QUANTILES - 0.5), np.ceil(-np.expm1(-count * high) * _QUANTILES - 1.5)
