"""The monotone rational-quadratic spline of Durkan et al. (2019), with linear tails.

No library's spline fits. Pyro's looks up bins with a shift of 1e-6, which gives a wrong inverse or a NaN just right
of a knot, and its conditional form does not expose the shift. Importing zuko turns off torch's distribution checks
for the whole process. Both also fix the tails to the identity, where the warps here must keep their last slope.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Spline:
    """An increasing map through knots. Each field is (..., bins + 1), and broadcasts against the values (...)."""

    inputs: Tensor
    outputs: Tensor
    derivatives: Tensor

    @staticmethod
    def smooth(inputs: Tensor, outputs: Tensor, log_slopes: Tensor) -> "Spline":
        """The spline whose derivative at a knot is the geometric mean of the slopes of the bins beside it."""
        padded = torch.cat([log_slopes[..., :1], log_slopes, log_slopes[..., -1:]], -1)
        return Spline(inputs, outputs, (0.5 * (padded[..., 1:] + padded[..., :-1])).exp())

    def at(self, chosen: Tensor) -> "Spline":
        """The splines of the elements that a mask picks, in a row."""
        knots = (self.inputs, self.outputs, self.derivatives)
        return Spline(*(part if part.dim() == 1 else part.expand(*chosen.shape, -1)[chosen] for part in knots))

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The images of finite values, and the log of the derivative there (Durkan et al. 2019, Eqs. 4 and 5).

        At position t in a bin of slope s and end derivatives d₀, d₁, it has risen by the share
        (s t² + d₀ t(1 - t)) / (s + (d₀ + d₁ - 2s) t(1 - t)) of the bin's height.
        """
        left, width, bottom, height, start, end = self._bins(values, self.inputs)
        slope = height / width
        unclamped = (values - left) / width
        position = unclamped.clamp(0, 1)
        rest = 1 - position
        cross = position * rest
        square = position * position
        denominator = slope + (start + end - 2 * slope) * cross
        derivative = (end * square + 2 * slope * cross + start * rest * rest) * (slope / denominator).square()
        inside = bottom + height * (slope * square + start * cross) / denominator
        return inside + (unclamped - position) * width * derivative, derivative.log()

    def inverse(self, values: Tensor) -> Tensor:
        """The points that map to finite values."""
        left, width, bottom, height, start, end = self._bins(values, self.outputs)
        slope = height / width
        unclamped = (values - bottom) / height
        level = unclamped.clamp(0, 1)
        # The odds of the position solve a quadratic. Each branch takes the root in the form that does not cancel.
        tilt = start * (1 - level) - end * level
        spread = tilt.abs() + (tilt.square() + 4 * slope.square() * level * (1 - level)).sqrt()
        below, above = 2 * slope * level, 2 * slope * (1 - level)
        position = torch.where(tilt >= 0, below / (below + spread), spread / (spread + above))
        return left + width * position + (unclamped - level) * height / torch.where(unclamped < 0, start, end)

    def _bins(self, values: Tensor, edges: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Each value's bin among ``edges``: its left end, width, bottom and height, and the slopes at both ends."""
        if edges.dim() == 1:
            index = torch.bucketize(values.detach().contiguous(), edges[1:-1], right=True)[..., None]
        else:
            index = (values[..., None] >= edges[..., 1:-1]).sum(-1, keepdim=True)
        shape = torch.broadcast_shapes(index.shape[:-1], self.derivatives.shape[:-1])
        ends = torch.cat([index, index + 1], -1).expand(*shape, 2)
        (left, right), (bottom, top), (start, end) = (
            knots.expand(*shape, -1).gather(-1, ends).unbind(-1)
            for knots in (self.inputs, self.outputs, self.derivatives)
        )
        return left, right - left, bottom, top - bottom, start, end


def cumulative(lengths: Tensor) -> Tensor:
    """Knots from zero on, given the lengths of the bins."""
    return torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
