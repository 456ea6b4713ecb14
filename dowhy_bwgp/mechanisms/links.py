"""How an ordered column is read off a latent continuous value.

Each link has two directions. ``observe`` maps latent values to the column's numbers, and never decreases.
``interval`` maps a number to all the latent values that give it, which is a single point for an exact measurement.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from dowhy_bwgp.mechanisms.columns import Column, Floats

_LARGEST_WHOLE = 2.0**53


@dataclass(frozen=True)
class Clipping:
    """A continuous value, held within bounds. Latent values within ``gap`` of zero give exactly zero."""

    lower: float
    upper: float
    gap: float

    def observe(self, latent: Floats) -> Floats:
        return np.clip(latent - np.clip(latent, -self.gap, self.gap), self.lower, self.upper)

    def interval(self, numbers: Floats) -> tuple[Floats, Floats]:
        lower = numbers + np.where(numbers > 0, self.gap, -self.gap)
        upper = numbers + np.where(numbers < 0, -self.gap, self.gap)
        return np.where(numbers <= self.lower, -np.inf, lower), np.where(numbers >= self.upper, np.inf, upper)


@dataclass(frozen=True)
class Rounding:
    """A whole number, held within bounds."""

    lower: float
    upper: float

    def observe(self, latent: Floats) -> Floats:
        return np.clip(np.round(latent), max(self.lower, -_LARGEST_WHOLE), min(self.upper, _LARGEST_WHOLE))

    def interval(self, numbers: Floats) -> tuple[Floats, Floats]:
        lower, upper = numbers - 0.5, numbers + 0.5
        return np.where(numbers <= self.lower, -np.inf, lower), np.where(numbers >= self.upper, np.inf, upper)


@dataclass(frozen=True)
class Cutting:
    """The position of a level: the number of cut points below the latent value."""

    cuts: Floats

    def observe(self, latent: Floats) -> Floats:
        return np.searchsorted(self.cuts, latent).astype(np.float64)

    def interval(self, numbers: Floats) -> tuple[Floats, Floats]:
        edges, positions = np.concatenate([[-np.inf], self.cuts, [np.inf]]), numbers.astype(np.intp)
        return edges[positions], edges[positions + 1]


Link = Clipping | Rounding | Cutting
LINKS: dict[str, type[Link]] = {"Clipping": Clipping, "Rounding": Rounding, "Cutting": Cutting}
INDICATOR = Cutting(np.array([0.5]))


def choose_link(column: Column, numbers: Floats) -> Link:
    """Return the link for a column, spaced so that its training values come from a roughly normal latent value."""
    if column.kind == "count":
        return Rounding(column.lower, column.upper)
    if column.levels is None:
        gap = _zero_gap(numbers) if column.zero_mass else 0.0
        return Clipping(column.lower, column.upper, gap)
    if len(column.levels) <= 2:
        return INDICATOR
    counts = np.bincount(numbers.astype(np.intp), minlength=len(column.levels)) + 0.5
    return Cutting(ndtri(np.cumsum(counts)[:-1] / counts.sum()))


def _zero_gap(numbers: Floats) -> float:
    """Half the width of the zeros' interval: their normal scores' width, in the units that the other values set."""
    scores = ndtri((np.array([np.sum(numbers < 0) + 0.5, np.sum(numbers <= 0) + 1.0])) / (len(numbers) + 1.5))
    others = numbers[numbers != 0]
    if not len(others):
        return 1.0
    own_scores = ndtri((np.searchsorted(np.sort(numbers), others) + 1.0) / (len(numbers) + 1.5))
    unit = np.median(np.abs(others)) / np.median(np.abs(own_scores - np.clip(own_scores, *scores)) + 1e-3)
    return float(unit * (scores[1] - scores[0]) / 2)
