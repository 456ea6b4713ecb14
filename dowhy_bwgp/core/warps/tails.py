"""The bounds on a warp's tails, which give every predictive law a sane mean."""

from dataclasses import dataclass

import torch
from torch import Tensor

# No row can speak of noise beyond this, so a value out there is an outlier that was added to an ordinary one.
LAST_NOISE = 7.0


@dataclass(frozen=True)
class Tails:
    """The warp ends where noise has carried a value `reach` from its median, or at LAST_NOISE. The rest is additive.

    The scale, the shape and the target's spline each have log-normal tails, and they multiply. This holds their
    product. No training row lies beyond the fences, so the likelihood of the fit is the same with or without them.

    Attributes:
        lowest, highest: The standardised targets of the training rows.
        noise_scale: dy/du beyond LAST_NOISE. From a fence up to there it is a third of the reach.
    """

    lowest: float
    highest: float
    reach: float
    noise_scale: float

    @staticmethod
    def of(points: Tensor, noise_scale: float, is_known: bool) -> "Tails":
        """The reach is the rows' span, and more where there are few. It never cuts into noise that the user gave."""
        lowest, highest = float(points.min()), float(points.max())
        reach = max(highest - lowest, 2.0) * (1 + 12 / len(points))
        return Tails(lowest, highest, max(reach, LAST_NOISE * noise_scale * is_known), noise_scale)

    def excess(self, noise: Tensor, last_noise: Tensor) -> Tensor:
        """How far beyond the end of the warp, which is at `last_noise`, the noise carries a value."""
        ordinary = noise.clamp(-LAST_NOISE, LAST_NOISE)
        return self.reach / 3 * (ordinary - last_noise) + self.noise_scale * (noise - ordinary)

    def noise(self, excess: Tensor, last_noise: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of `excess`, and the log of its derivative."""
        ordinary = (last_noise + excess / (self.reach / 3)).clamp(-LAST_NOISE, LAST_NOISE)
        rest = (excess - self.reach / 3 * (ordinary - last_noise)) * (is_outlier := ordinary.abs() == LAST_NOISE)
        slopes = excess.new_tensor([self.reach / 3, self.noise_scale])[is_outlier.long()]
        return ordinary + rest / self.noise_scale, -slopes.log()

    def fence(self, median: Tensor, is_upper: Tensor, drift: Tensor) -> Tensor:
        """The value at which the warp ends, unless its noise reaches LAST_NOISE first.

        Where the log scale has drifted up beyond the data, the reach grows with it.
        """
        reach = self.reach * drift.clamp(0, 1.5).exp()
        return torch.where(is_upper, median.clamp(min=self.lowest) + reach, median.clamp(max=self.highest) - reach)

    def may_hold(self, y: Tensor, noise: Tensor, median: Tensor | None = None) -> Tensor:
        """A quick test that every value beyond the end of the warp passes. Its median makes the test stricter."""
        above = self.lowest if median is None else median.clamp(min=self.lowest)
        below = self.highest if median is None else median.clamp(max=self.highest)
        return (y > above + self.reach) | (y < below - self.reach) | (noise.abs() > LAST_NOISE)
