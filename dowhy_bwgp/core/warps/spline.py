"""The monotone rational-quadratic spline of Durkan et al. (2019), with linear tails.

No library's spline fits. Pyro's looks up bins with a shift of 1e-6, which gives a wrong inverse or a NaN just right
of a knot, and its conditional form does not expose the shift. Importing zuko turns off torch's distribution checks
for the whole process. Both also fix the tails to the identity, where the warps here must keep their last slope.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..tensors import bisect, take


@dataclass(frozen=True)
class Spline:
    """Increasing maps through knots. Each field is (..., bins + 1), or (bins + 1,) if all maps share it.

    `rows` says which of the maps, counted in a row, each value takes. Without it they broadcast against the values.
    """

    inputs: Tensor
    outputs: Tensor
    derivatives: Tensor
    rows: Tensor | None = None

    @staticmethod
    def smooth(inputs: Tensor, outputs: Tensor, log_slopes: Tensor) -> "Spline":
        """The spline whose derivative at a knot is the geometric mean of the slopes of the bins beside it."""
        padded = torch.cat([log_slopes[..., :1], log_slopes, log_slopes[..., -1:]], -1)
        return Spline(inputs, outputs, (0.5 * (padded[..., 1:] + padded[..., :-1])).exp())

    def at(self, chosen: Tensor) -> "Spline":
        """The splines of the elements that a mask picks, in a row."""
        return replace(self, rows=self.maps.expand(chosen.shape)[chosen])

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
        return left + width * position + (unclamped - level) * height / (start * (1 - level) + end * level)

    @property
    def maps(self) -> Tensor:
        """`rows`, or what stands for them."""
        shape = self.derivatives.shape[:-1]
        return torch.arange(shape.numel()).view(shape) if self.rows is None else self.rows

    def _bins(self, values: Tensor, edges: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Each value's bin among ``edges``: its left end, width, bottom and height, and the slopes at both ends."""
        values, rows = values.detach(), self.maps
        if edges.dim() == 1:
            bins = torch.bucketize(values.contiguous(), edges[1:-1], right=True)
        else:
            bins = bisect(edges.detach(), *torch.broadcast_tensors(rows, values))
        places = bins + rows * edges.shape[-1]

        def ends(knots: Tensor) -> tuple[Tensor, Tensor]:
            index, flat = bins if knots.dim() == 1 else places, knots.reshape(-1)
            return take(flat, index), take(flat[1:], index)

        (left, right), (bottom, top), (start, end) = map(ends, (self.inputs, self.outputs, self.derivatives))
        return left, right - left, bottom, top - bottom, start, end


def cumulative(lengths: Tensor) -> Tensor:
    """Knots from zero on, given the lengths of the bins."""
    return torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
