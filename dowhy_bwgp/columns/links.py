"""How an ordered column is recorded: each of its numbers stands for an interval of a latent continuous value.

That one idea covers rounding, heaps, top-coding, detection limits, counts and ordered levels. `Link.observe` maps
latent values to the column's numbers, and never decreases. `Link.interval` maps a number to all the latent values that
give it, which is a single point for an exact measurement.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from dowhy_bwgp.arrays import Floats, Indices
from dowhy_bwgp.columns.grids import is_on_grid
from dowhy_bwgp.core import CENTRAL
from dowhy_bwgp.hashing import mix, uniforms

Exemptions = NDArray[np.int64]

# A guessed rule does not bind. These bits say which rules a unit, or a posterior draw, is exempt from.
PASSES_LOWER, PASSES_UPPER, PASSES_FLOOR, UNROUNDED = 1, 2, 4, 8
EXEMPTION_BITS = 4
PASSES_BOTH = np.array(PASSES_LOWER | PASSES_UPPER)
ORDINARY = np.zeros((), dtype=np.int64)


def _no_intervals() -> Floats:
    return np.zeros((0, 2))


@dataclass(frozen=True, eq=False)
class Link:
    """The latent value is the number itself, stretched so that each heap has room for its rows.

    Attributes:
        step, origin: Numbers are rounded to ``origin`` plus a multiple of ``step``, if that is not zero.
        seen: The grid's values as the training rows wrote them, so that 0.3 does not come out as 0.30000000000000004.
        heaps: (h,) the numbers, in order, that take a latent interval of their own.
        cells: (h, 2) those intervals.
        spans: (h, 2) the numbers that each heap takes the place of.
        slope: The latent length of a unit of the number, between the spans.
        tolerance: How far a number may be from a heap or a bound, and still be on it.
        lower, upper: The numbers at which all latent values beyond them are recorded.
        passing: For each of those two bounds, the share of posterior draws in which it is not there.
        floor: Zero, for a column that is taken to be never negative. No draw passes it.
    """

    step: float = 0.0
    origin: float = 0.0
    seen: Floats = field(default_factory=lambda: np.zeros(0))
    heaps: Floats = field(default_factory=lambda: np.zeros(0))
    cells: Floats = field(default_factory=_no_intervals)
    spans: Floats = field(default_factory=_no_intervals)
    slope: float = 1.0
    tolerance: float = 0.0
    lower: float = -math.inf
    upper: float = math.inf
    passing: tuple[float, float] = (0.0, 0.0)
    floor: float = -math.inf

    @staticmethod
    def of_levels(cuts: Floats) -> "Link":
        """The positions 0, 1, ... of levels, with these latent values between them."""
        widths = np.diff(cuts) if len(cuts) > 1 else np.ones(1)
        edges = np.concatenate([cuts[:1] - widths[0], cuts, cuts[-1:] + widths[-1]])
        positions = np.arange(len(cuts) + 1.0)
        cells, spans = np.column_stack([edges[:-1], edges[1:]]), positions[:, None] + [-0.5, 0.5]
        slope = float(widths.mean())
        return Link(1.0, heaps=positions, cells=cells, spans=spans, slope=slope, lower=0.0, upper=positions[-1])

    @property
    def has_levels(self) -> bool:
        """Whether the numbers are the positions of levels."""
        return self.step == 1 and self.lower == 0 and len(self.heaps) == self.upper + 1

    @property
    def only_rounds(self) -> bool:
        """Whether there is no heap and no bound."""
        return not len(self.heaps) and self.lower == self.floor == -self.upper == -math.inf

    @property
    def is_identity(self) -> bool:
        """Whether the latent value is recorded as it is."""
        return self.only_rounds and not self.step

    def with_heaps_widened(self, factors: Floats) -> "Link":
        """Return the link with each heap's latent interval this many times as wide."""
        added = np.cumsum(np.diff(self.cells)[:, 0] * (factors - 1))
        return replace(self, cells=self.cells + np.column_stack([np.append(0, added[:-1]), added]))

    def observe(self, latent: Floats, exemptions: Exemptions = ORDINARY) -> Floats:
        """Return the numbers that these latent values are recorded as."""
        if self.is_identity:
            return latent
        recorded = exact = (latent - self._stretch(latent, self.cells)) / self.slope
        if self.step:
            recorded = self.rounded(exact)
        if len(self.heaps):
            heap = np.searchsorted(self.cells[:, 1], latent).clip(max=len(self.heaps) - 1)
            is_inside = (self.cells[heap, 0] <= latent) & (latent <= self.cells[heap, 1])
            recorded = np.where(is_inside, self.heaps[heap], recorded)
        return np.asarray(np.clip(np.where(exemptions & UNROUNDED, exact, recorded), *self._limits(exemptions)))

    def interval(self, numbers: Floats, exemptions: Exemptions = ORDINARY) -> tuple[Floats, Floats]:
        """Return the latent values that give each number, under these exemptions and those that the number needs."""
        numbers = self.snapped(numbers)
        exemptions = exemptions | self.exemptions_of(numbers)
        half = np.where(exemptions & UNROUNDED, 0.0, self.step / 2)
        # A heap that lies off the grid takes a part of its neighbour's step.
        borders = np.concatenate([[-np.inf], self.spans.ravel(), [np.inf]])
        after = 2 * np.searchsorted(self.heaps, numbers) + 1
        ends = np.clip(
            [numbers - half, numbers + half],
            np.minimum(borders[after - 1], numbers),
            np.maximum(borders[after], numbers),
        )
        lower, upper = self.slope * ends + self._stretch(ends, self.spans)
        if len(self.heaps):
            heap = _nearest(self.heaps, numbers)
            lower, upper = np.where(self.heaps[heap] == numbers, self.cells[heap].T, (lower, upper))
        least, most = self._limits(exemptions)
        return np.where(numbers <= least, -np.inf, lower), np.where(numbers >= most, np.inf, upper)

    def exemptions_of(self, numbers: Floats) -> Exemptions:
        """Return the rules that each number breaks."""
        numbers = self.snapped(numbers)
        is_unrounded = ~is_on_grid(numbers, self.step, self.origin) if self.step else np.zeros(len(numbers), dtype=bool)
        if len(self.heaps):
            heap = np.searchsorted(self.spans[:, 1], numbers).clip(max=len(self.heaps) - 1)
            is_unrounded |= (self.spans[heap, 0] < numbers) & (numbers < self.spans[heap, 1])
            is_unrounded &= self.heaps[_nearest(self.heaps, numbers)] != numbers
        broken = numbers < self.lower, numbers > self.upper, numbers < self.floor, is_unrounded
        return np.asarray(np.dot([PASSES_LOWER, PASSES_UPPER, PASSES_FLOOR, UNROUNDED], broken), dtype=np.int64)

    def exemptions_in(self, draws: NDArray[np.int64]) -> Exemptions:
        """Return the bounds that are not there in each posterior draw."""
        if not any(self.passing):
            return np.zeros_like(draws)
        chance = np.where(draws[..., None] == CENTRAL, 0.5, uniforms(mix(draws, 0), 2))
        return np.asarray((chance < self.passing) @ np.array([PASSES_LOWER, PASSES_UPPER]), dtype=np.int64)

    def snapped(self, numbers: Floats) -> Floats:
        """Return the numbers, with those that miss a heap, a bound or the grid by rounding error moved onto it."""
        if self.step:
            numbers = np.where(is_on_grid(numbers, self.step, self.origin), self.rounded(numbers), numbers)
        if len(self.heaps):
            nearest = self.heaps[_nearest(self.heaps, numbers)]
            numbers = np.where(np.abs(numbers - nearest) <= self.tolerance, nearest, numbers)
        return numbers

    def _limits(self, exemptions: Exemptions) -> tuple[Floats, Floats]:
        floor = np.where(exemptions & PASSES_FLOOR, -np.inf, self.floor)
        lower = np.maximum(floor, np.where(exemptions & PASSES_LOWER, -np.inf, self.lower))
        return lower, np.where(exemptions & PASSES_UPPER, np.inf, self.upper)

    def _stretch(self, points: Floats, knots: Floats) -> Floats:
        """What the heaps add to the latent value, at points on the scale of either ``cells`` or ``spans``."""
        if not len(self.heaps):
            return np.zeros(())
        return np.asarray(np.interp(points, knots.ravel(), (self.cells - self.slope * self.spans).ravel()))

    def rounded(self, numbers: Floats) -> Floats:
        """Return the nearest values on the grid."""
        on_grid = self.origin + self.step * np.round((numbers - self.origin) / self.step)
        if not len(self.seen):
            return on_grid
        nearest = self.seen[_nearest(self.seen, on_grid)]
        tidy = np.round(on_grid, 9 - math.floor(math.log10(self.step)))
        return np.where(np.abs(nearest - on_grid) < self.step / 2, nearest, tidy)


INDICATOR = Link.of_levels(np.array([0.5]))


def _nearest(ordered: Floats, numbers: Floats) -> Indices:
    return np.asarray(np.searchsorted((ordered[1:] + ordered[:-1]) / 2, numbers))
