"""The paper's warp: a conditional spline of the target, with knots from a Bayesian ReLU network."""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from .noise_map import NoiseMap
from .spline import Spline, cumulative

_SMALLEST = 1e-3


@dataclass(frozen=True)
class NetworkWarp:
    """g(y, x) of Definition 4: the identity outside [-bound, bound], and everywhere at zero weights."""

    widths: tuple[int, ...]
    bins: int
    bound: float
    log_noise_scale: float

    @property
    def _shapes(self) -> list[tuple[int, int]]:
        return list(pairwise((*self.widths, 3 * self.bins - 1)))

    @property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in self._shapes)

    @property
    def numbers_per_draw(self) -> int:
        return self.size

    def describe(self) -> str:
        return f"conditional spline of {self.bins} bins, ReLU network {self.widths[1:]}"

    def noise_map(self, x: Tensor, location: Tensor, weights: Tensor, index: Tensor) -> NoiseMap:
        return NoiseMap(location, x.new_tensor(self.log_noise_scale), outer=self.spline(x, weights[index]))

    def spline(self, x: Tensor, weights: Tensor) -> Spline:
        """The splines for x (n, d) or (n, k, d) under weights (n or 1, k, size)."""
        activations = x[:, None] if x.dim() == 2 else x
        matrices = weights.split([(inputs + 1) * outputs for inputs, outputs in self._shapes], -1)
        for depth, (flat, (inputs, outputs)) in enumerate(zip(matrices, self._shapes, strict=True)):
            matrix = flat.unflatten(-1, (inputs + 1, outputs))
            activations = activations.relu() if depth else activations
            activations = torch.einsum("nka,nkab->nkb", activations, matrix[..., :-1, :]) + matrix[..., -1, :]
        widths, heights, derivatives = activations.split([self.bins, self.bins, self.bins - 1], -1)
        inner = _SMALLEST + torch.nn.functional.softplus(derivatives + math.log(math.expm1(1 - _SMALLEST)))
        return Spline(self._knots(widths), self._knots(heights), torch.nn.functional.pad(inner, (1, 1), value=1.0))

    def _knots(self, logits: Tensor) -> Tensor:
        shares = (_SMALLEST + logits.softmax(-1)) / (1 + _SMALLEST * self.bins)
        return self.bound * (2 * cumulative(shares) - 1)
