"""Training rows in standard units."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .normal import log_normal_density
from .settings import Settings
from .tensors import DTYPE

# Standardised rows are rounded to this step, so that a change of unit gives the same fit bit for bit.
_GRID = 2.0**-30
# An interval under this share of the target's spread is fitted as its middle. That adds a twelfth of its squared width
# to the noise, and halves the work.
_NARROW = 0.05
_MAX_LEARNT_HEAPS = 12
_MANY_PARENT_VALUES = 20


@dataclass(frozen=True)
class Notes:
    """What is known of the training rows beyond their values.

    Attributes:
        weights: (n,) how many independent rows each stands for. A row of weight zero teaches nothing.
        noise_variances: (n,) each row's known noise variance, or NaN.
        heaps: (h, 2) intervals of the target that many rows share, and whose true width is to be learnt.
        pooled: The indicator columns of a label with many levels. They only shift f, under one shared prior spread.
    """

    weights: Tensor | None = None
    noise_variances: Tensor | None = None
    heaps: Tensor | None = None
    pooled: tuple[int, ...] = ()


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
        return (self.y_scale * y).add_(self.y_centre)


@dataclass(frozen=True)
class Observations:
    """Standardised rows in random order. The target lies in [lower, upper], a single point where they are equal.

    Attributes:
        points: A typical value in each interval.
        unseen_variance: The variance that the points lack, since an open interval is far more than one point.
        kernel_weights: The weights with which the rows tune the kernel.
        weights, noise_variances, heaps, pooled: As in `Notes`.
    """

    x: Tensor
    lower: Tensor
    upper: Tensor
    points: Tensor
    weights: Tensor
    kernel_weights: Tensor
    noise_variances: Tensor
    unseen_variance: float
    heaps: Tensor
    pooled: tuple[int, ...]
    units: Units

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice) -> "Observations":
        by_row = ("x", "lower", "upper", "points", "weights", "kernel_weights", "noise_variances")
        return replace(self, **{name: getattr(self, name)[rows] for name in by_row})

    @property
    def exact(self) -> Tensor:
        return self.lower == self.upper

    @property
    def has_known_noise(self) -> Tensor:
        return ~self.noise_variances.isnan()

    @property
    def total_weight(self) -> float:
        return max(float(self.weights.sum()), 2.0)

    @property
    def cut_points(self) -> Tensor:
        """The distinct finite ends of the intervals."""
        ends = torch.cat([self.lower, self.upper])
        distinct: Tensor = ends[ends.isfinite()].unique()
        return distinct

    @property
    def free_columns(self) -> list[int]:
        """The columns that are not pooled."""
        return sorted(set(range(self.x.shape[1])).difference(self.pooled))

    @property
    def num_varying(self) -> int:
        """The number of parents that are not constant, or one. Priors scale with it, so constants change nothing."""
        return max(1, int((self.x != self.x[0]).any(0)[self.free_columns].sum()))

    @property
    def is_remote(self) -> Tensor:
        """Whether a row's target is so far from the rest that it says nothing about how they are spread."""
        return self.points != tamed(self.points, reach=8.0)

    def variances(self, otherwise: float) -> Tensor:
        """Each row's noise variance."""
        return self.noise_variances.nan_to_num(otherwise)


def standardise(
    x: Tensor, lower: Tensor, upper: Tensor, settings: Settings, generator: torch.Generator, notes: Notes | None = None
) -> Observations:
    """The rows of positive weight, shuffled, as (value - centre) / scale. Remote values do not set the units."""
    notes = notes or Notes()
    weights = torch.ones_like(lower) if notes.weights is None else notes.weights
    variances = torch.full_like(lower, math.nan) if notes.noise_variances is None else notes.noise_variances
    order = weights.nonzero()[:, 0]
    order = order[torch.randperm(len(order), generator=generator)]
    x, lower, upper, weights, variances = (part[order] for part in (x, lower, upper, weights, variances))

    x_centre, x_scale = torch.tensor([_parent_units(column) for column in x.T], dtype=DTYPE).T
    x_scale[list(notes.pooled)] = 0.5
    points, unseen_variance = _typical_points(lower, upper, weights)
    # A warp can explain remote values by its tails, so they must not set the unit. A plain GP has to absorb them.
    bulk = tamed(points) if settings.warp and settings.network is None else points
    y_centre, variance = _moments(bulk, weights)
    y_scale = math.sqrt(variance + unseen_variance) or 1e-9 * max(abs(y_centre), 1.0)
    if not variances.isnan().all():
        y_scale = max(y_scale, math.sqrt(variances.nanmedian()))
    y_scale = max(y_scale, math.sqrt(settings.noise_variance or 0.0))
    is_centred = settings.fit_hyperparameters or settings.kernel is None
    units = Units(x_centre, x_scale, y_centre if is_centred else 0.0, y_scale)

    narrow = _NARROW * _inner_spread(points[(upper - lower).isfinite()], y_scale)
    lower, upper = (torch.where(upper - lower < narrow, points, end) for end in (lower, upper))
    heaps = lower.new_zeros(0, 2) if notes.heaps is None else notes.heaps
    widths = heaps.diff()[:, 0]
    heaps = heaps[widths.argsort(descending=True)[: min(int((widths >= narrow).sum()), _MAX_LEARNT_HEAPS)]]
    x, lower, upper, points, heaps = (
        (part / _GRID).round() * _GRID for part in (units.x(x), *map(units.y, (lower, upper, points, heaps)))
    )
    kernel_weights = _kernel_weights(x, points, weights) if settings.fit_hyperparameters else weights
    variances, unseen_variance = (variances / y_scale**2).clamp(min=1e-10), unseen_variance / y_scale**2
    return Observations(
        x, lower, upper, points, weights, kernel_weights, variances, unseen_variance, heaps, notes.pooled, units
    )


def tamed(values: Tensor, reach: float = 2.0) -> Tensor:
    """The values, pulled in to at most `reach` widths of their bulk from it."""
    ordered = values.sort().values
    trimmed = max(1, len(values) // 20)
    low, high = ordered[min(trimmed, len(values) - 1)], ordered[max(-1 - trimmed, -len(values))]
    return values.clamp(low - reach * (high - low), high + reach * (high - low)) if high > low else values


def _moments(values: Tensor, weights: Tensor) -> tuple[float, float]:
    if values.min() == values.max():
        return float(values[0]), 0.0
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return mean, float(shares @ (values - mean).square()) / (1 - 1 / max(float(weights.sum()), 2.0))


def _inner_spread(values: Tensor, most: float) -> float:
    """The standard deviation that the quartiles imply. In a skewed column it is that of most rows."""
    if not len(values):
        return most
    ordered = values.sort().values
    return min(most, float(ordered[3 * len(values) // 4] - ordered[len(values) // 4]) / 1.35)


def _parent_units(column: Tensor) -> tuple[float, float]:
    """The centre and the spread of one parent, (n,), which far values do not move."""
    low, high = float(column.min()), float(column.max())
    if low == high:
        return low, abs(low) or 1.0
    if ((column == low) | (column == high)).all():
        # By its standard deviation, a rare label would lie far from every other row.
        return float(column.mean()), (high - low) / 2
    bulk = tamed(column)
    return float(bulk.mean()), float(bulk.std())


def _typical_points(lower: Tensor, upper: Tensor, weights: Tensor) -> tuple[Tensor, float]:
    """The middle of each interval, or for an open one the mean of the normal tail that holds as many rows.

    Also the variance within those tails. Without them a rare event would lie dozens of standard deviations out.
    """
    points, is_closed = lower + (upper - lower) / 2, (upper - lower).isfinite()
    if is_closed.all():
        return points, 0.0
    tails = [(lower.isinf(), upper, -1), (upper.isinf(), lower, 1)]
    shares = torch.stack([weights[rows].sum() for rows, _, _ in tails])
    shares = (shares + 0.5) / (weights.sum() + 1.5)
    cuts = -torch.special.ndtri(shares)
    ends = torch.cat([lower, upper])
    ends = ends[ends.isfinite()]
    scale = 1.0
    if is_closed.any() and ends.max() > ends.min():
        # The closed rows fill the middle of the normal law, which gives its scale.
        levels = shares[0] + (1 - shares.sum()) * (torch.arange(64, dtype=DTYPE) + 0.5) / 64
        within = float((upper - lower)[is_closed].median()) ** 2 / 12
        spread = math.sqrt(_moments(tamed(points[is_closed]), weights[is_closed])[1] + within)
        scale = (spread or float(ends.max() - ends.min())) / float(torch.special.ndtri(levels).std())
    means, unseen_variance = log_normal_density(cuts).exp() / shares, 0.0
    for (rows, edges, side), share, cut, mean in zip(tails, shares, cuts, means, strict=True):
        points = torch.where(rows, edges + side * scale * (mean - cut), points)
        unseen_variance += float(rows.any() * share * (1 - mean * (mean - cut))) * scale**2
    return points, unseen_variance


def _kernel_weights(x: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    """Count each distinct row once, if the kernel could otherwise take repeats for proof that there is no noise.

    It would then bend through every row. Where equal parents often have different targets, it cannot.
    """
    first = np.unique(torch.column_stack([x, points]).numpy(), axis=0, return_index=True)[1]
    if len(np.unique(x[first].numpy(), axis=0)) < max(0.75 * len(first), min(_MANY_PARENT_VALUES, len(x))):
        return weights
    return torch.zeros_like(weights).index_fill_(0, torch.from_numpy(first), 1.0)
