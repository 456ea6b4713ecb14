"""Training rows in standard units."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .copies import classify_repeats
from .settings import Settings
from .tensors import DTYPE

# Standardised rows are rounded to this step, so that a change of unit gives the same fit bit for bit.
_GRID = 2.0**-30


@dataclass(frozen=True)
class Units:
    """The shift and scale between the user's units and the core's."""

    x_centre: Tensor
    x_scale: Tensor
    y_centre: float
    y_scale: float

    def x(self, x: Tensor) -> Tensor:
        return (x - self.x_centre) / self.x_scale

    def y(self, y: Tensor) -> Tensor:
        return (y - self.y_centre) / self.y_scale

    def restore(self, y: Tensor) -> Tensor:
        return self.y_centre + self.y_scale * y


@dataclass(frozen=True)
class Observations:
    """Standardised rows in random order. The target lies in [lower, upper], a single point where they are equal."""

    x: Tensor
    lower: Tensor
    upper: Tensor
    may_be_copy: Tensor
    units: Units

    def __len__(self) -> int:
        return len(self.x)

    @property
    def exact(self) -> Tensor:
        return self.lower == self.upper

    @property
    def points(self) -> Tensor:
        return _representative_points(self.lower, self.upper)

    @property
    def cut_points(self) -> Tensor:
        """The distinct finite ends of the intervals."""
        ends = torch.cat([self.lower, self.upper])
        distinct: Tensor = ends[ends.isfinite()].unique()
        return distinct

    @property
    def num_varying(self) -> int:
        """The number of parents that are not constant, or one. Priors scale with it, so constants change nothing."""
        return max(1, int((self.x != self.x[0]).any(0).sum()))

    @property
    def is_wild(self) -> Tensor:
        """Whether a row's target is so far from the rest that it says nothing about how they are spread."""
        return self.points != tamed(self.points, reach=8.0)

    def head(self, count: int) -> "Observations":
        return Observations(
            self.x[:count], self.lower[:count], self.upper[:count], self.may_be_copy[:count], self.units
        )


def standardise(
    x: Tensor, lower: Tensor, upper: Tensor, settings: Settings, generator: torch.Generator
) -> Observations:
    may_be_copy = torch.zeros(len(x), dtype=torch.bool)
    if settings.fit_hyperparameters:
        is_copy, may_be_copy = map(torch.from_numpy, classify_repeats(x.numpy(), lower.numpy(), upper.numpy()))
        x, lower, upper, may_be_copy = (part[~is_copy] for part in (x, lower, upper, may_be_copy))
    x_centre, x_scale = torch.tensor([_parent_units(column) for column in x.T], dtype=DTYPE).T
    points = _representative_points(lower, upper)
    # A warp can set wild values aside, so they must not set the unit. A plain GP has to absorb them.
    bulk = tamed(points) if settings.warp and settings.network is None else points
    y_centre = float(bulk.mean()) if settings.fit_hyperparameters or settings.kernel is None else 0.0
    y_scale = float(bulk.std()) if bulk.max() > bulk.min() else 1e-9 * max(abs(float(bulk[0])), 1.0)
    if settings.noise_variance is not None:
        y_scale = max(y_scale, settings.noise_variance**0.5)
    units = Units(x_centre, x_scale, y_centre, y_scale)
    order = torch.randperm(len(x), generator=generator)
    if may_be_copy.any():
        # The first of the equal rows in the new order stands for them, so that any head has its distinct rows.
        may_be_copy[order] = torch.from_numpy(classify_repeats(*(part[order].numpy() for part in (x, lower, upper)))[1])
    x, lower, upper = ((part[order] / _GRID).round() * _GRID for part in (units.x(x), units.y(lower), units.y(upper)))
    return Observations(x, lower, upper, may_be_copy[order], units)


def tamed(values: Tensor, reach: float = 2.0) -> Tensor:
    """The values, pulled in to at most `reach` widths of their bulk from it."""
    ordered = values.sort().values
    trimmed = max(1, len(values) // 20)
    low, high = ordered[trimmed], ordered[-1 - trimmed]
    return values.clamp(low - reach * (high - low), high + reach * (high - low)) if high > low else values


def _parent_units(column: Tensor) -> tuple[float, float]:
    low, high = float(column.min()), float(column.max())
    if low == high:
        return low, abs(low) or 1.0
    if ((column == low) | (column == high)).all():
        # By its standard deviation, a rare label would lie far from every other row.
        return float(column.mean()), (high - low) / 2
    bulk = tamed(column)
    return float(bulk.mean()), float(bulk.std())


def _representative_points(lower: Tensor, upper: Tensor) -> Tensor:
    """A finite point in each interval."""
    closed = lower.isfinite() & upper.isfinite()
    widths = (upper - lower)[closed]
    step = 0.5 * float(widths.median()) if len(widths) else 0.5
    return torch.where(closed, lower + (upper - lower) / 2, torch.where(lower.isfinite(), lower + step, upper - step))
