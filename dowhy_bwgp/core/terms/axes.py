"""The coordinates along which each parent's terms are laid out."""

from dataclasses import dataclass

import numpy as np
import torch

from dowhy_bwgp.arrays import Floats

from ..observations import Observations
from .dictionary import Axis, Dictionary, Factor, Family, evaluate

_FEWEST_VALUES = 12
# In nats: how much more normal a compressed coordinate must make the distinct values, for each and in all.
_GAIN_PER_VALUE, _LEAST_GAIN = 0.15, 3.0
_MAX_VALUES = 2000


@dataclass(frozen=True, eq=False)
class Coordinate:
    """An axis of one parent, with the training rows' values on it, sorted, and the distinct ones among them."""

    axis: Axis
    values: Floats
    distinct: Floats

    def at(self, x: torch.Tensor) -> Floats:
        return evaluate([(Factor(Family.LINE, self.axis),)], x)[:, 0]

    @property
    def span(self) -> float:
        return float(self.values[-1] - self.values[0])

    def cuts(self, count: int) -> list[float]:
        """Up to `count` points between distinct values, with about equally many rows between them."""
        quantiles = self.values[((np.arange(count) + 0.5) / count * len(self.values)).astype(int)]
        below = np.unique(np.searchsorted(self.distinct, quantiles).clip(max=len(self.distinct) - 2))
        return [float(cut) for cut in (self.distinct[below] + self.distinct[below + 1]) / 2]


def coordinates_of(data: Observations, x: torch.Tensor) -> dict[int, list[Coordinate]]:
    """For each parent that varies and is not pooled: itself, and then a compressed form if its values call for one."""
    coordinates = {}
    for parent in data.free_columns:
        values = x[:, parent].numpy()
        distinct = np.unique(values)
        if len(distinct) > 1:
            coordinates[parent] = [Coordinate(Axis((parent,)), np.sort(values), distinct)]
            zero = float(-data.units.x_centre[parent] / data.units.x_scale[parent])
            if compression := _compression(distinct, zero):
                pole, width = compression
                image = np.arcsinh((values - pole) / width)
                axis = Axis((parent,), (1 / width,), -pole / width, True, float(image.mean()), float(image.std()))
                image = np.sort(image - axis.centre) / axis.spread
                coordinates[parent].append(Coordinate(axis, image, np.unique(image)))
    return coordinates


def compressed_parents(coordinates: dict[int, list[Coordinate]], num_parents: int) -> Dictionary | None:
    """The map from the parents to the last coordinate of each, or None if that changes none."""
    if all(len(own) == 1 for own in coordinates.values()):
        return None
    axes = [coordinates[parent][-1].axis if parent in coordinates else Axis((parent,)) for parent in range(num_parents)]
    return Dictionary.of([(Factor(Family.LINE, axis),) for axis in axes], num_parents)


def _compression(distinct: Floats, zero: float) -> tuple[float, float] | None:
    """The pole and width for which asinh((value - pole) / width) is most nearly normal, if it gains enough.

    That is a logarithm for doses over decades, and it draws in a remote code such as -999. The parent's own zero is
    the likeliest pole, so it is taken whenever it serves.
    """
    if len(distinct) < _FEWEST_VALUES:
        return None
    values = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), _MAX_VALUES)).round().astype(int)]
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    span = values[-1] - values[0]
    least_widths = {values[0]: values[1] - values[0], values[-1]: values[-1] - values[-2], middle: high - low}
    choices = [(pole, width) for pole, least in least_widths.items() for width in np.geomspace(least, span, 16)]
    if is_positive := zero < values[0] - 1e-8:
        choices.append((zero, (values[0] - zero) / 20))
    poles, widths = np.array(choices).T[:, :, None]
    log_slopes = -np.log(np.hypot(values - poles, widths))
    gains = log_slopes.mean(1) - np.log(np.arcsinh((values - poles) / widths).std(1) / values.std())
    best = -1 if is_positive and gains[-1] > 0.8 * gains.max() else int(gains.argmax())
    is_worthwhile = gains[best] > _GAIN_PER_VALUE + _LEAST_GAIN / len(values)
    return (float(poles[best, 0]), float(widths[best, 0])) if is_worthwhile else None
