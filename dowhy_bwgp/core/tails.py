"""The bounds on a warp's tails, which give every predictive law a sane mean."""

from dataclasses import dataclass

import torch
from torch import Tensor

# No row can speak of noise beyond this, so a value out there is an outlier that was added to an ordinary one.
LAST_NOISE = 7.0
# In the target's standard deviations. It binds only for a few rows, whose span understates what may come.
_LEAST_REACH = 6.0


@dataclass(frozen=True)
class Tails:
    """Noise carries a value at most the data's span from its median. From there on it has a fixed, additive slope.

    The scale, the shape and the target's spline each have log-normal tails, and they multiply. This holds their
    product. No training row lies beyond the fences, so the likelihood of the fit is the same with or without them.

    Attributes:
        lowest, highest: The standardised targets of the training rows.
    """

    lowest: float
    highest: float

    @property
    def reach(self) -> float:
        return max(self.highest - self.lowest, _LEAST_REACH)

    @property
    def slope(self) -> float:
        """dy/du beyond the end of the warp."""
        return self.reach / 2

    def fence(self, median: Tensor, is_upper: Tensor) -> Tensor:
        """The value at which the warp ends, unless its noise reaches LAST_NOISE first."""
        return torch.where(
            is_upper, median.clamp(min=self.lowest) + self.reach, median.clamp(max=self.highest) - self.reach
        )

    def may_hold(self, y: Tensor, noise: Tensor) -> Tensor:
        """A quick test that every value beyond the end of the warp passes."""
        return (y > self.lowest + self.reach) | (y < self.highest - self.reach) | (noise.abs() > LAST_NOISE)
