"""The Matérn kernel: its values, its gradient and its spectrum."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from ..tensors import DTYPE


@dataclass(frozen=True)
class Matern:
    """k = variance · p(r) exp(-r), with r = √(2ν) |(a - b) · inverse_lengths| (Rasmussen and Williams 2006, Eq. 4.17).

    p(r) is 1, 1 + r or 1 + r + r²/3 for a smoothness ν of 1/2, 3/2 or 5/2, and an infinite ν gives the RBF kernel.
    Points (n, d) and (m, d) give a matrix (n, m).
    """

    smoothness: float
    variance: float
    inverse_lengths: Tensor

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """k(a, b), (n, m), from (n, d) and (m, d): σ² p(s) exp(-s) with s = √(2ν) r (Rasmussen and Williams, 4.17)."""
        a, b = a * self.inverse_lengths, b * self.inverse_lengths
        if self.smoothness == 0.5:
            # The product form of the distance has an error of 1e-8 near zero, which only this kernel feels.
            return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist").neg_().exp_().mul_(self.variance)
        square = torch.addmm(b.square().sum(1), a, b.T, alpha=-2).add_(a.square().sum(1, keepdim=True)).clamp_(min=0)
        if math.isinf(self.smoothness):
            return square.mul_(-0.5).exp_().mul_(self.variance)
        distance = square.mul_(2 * self.smoothness).sqrt()
        polynomial = torch.add(distance, square, alpha=1 / 3 if self.smoothness == 2.5 else 0).add_(1)
        return distance.neg_().exp_().mul_(polynomial).mul_(self.variance)

    def between(self, a: Tensor, b: Tensor) -> Tensor:
        """The matrix between points (n,) and (m,) on a line."""
        return self(a[:, None], b[:, None])

    def derivative(self, x: Tensor) -> Tensor:
        """The derivative of the matrix at x in the squared scaled distance."""
        scaled = x * self.inverse_lengths
        distance = torch.cdist(scaled, scaled)
        if math.isinf(self.smoothness):
            return distance.square_().mul_(-0.5).exp_().mul_(-0.5 * self.variance)
        distance.mul_(math.sqrt(2 * self.smoothness))
        decay = distance.neg().exp_().mul_(-self.variance)
        if self.smoothness == 0.5:
            return decay.div_(2 * distance).masked_fill_(distance < 1e-7, 0)
        return decay.mul_(1.5) if self.smoothness == 1.5 else decay.mul_(distance.add_(1)).mul_(5 / 6)

    def spectrum(self, seed: int) -> tuple[Tensor, Tensor]:
        """Frequencies (f, d) and amplitudes (f,), with k(a, b) ≈ Σ amplitude² cos(frequency · (a - b)).

        What the data leave unknown lies in the spectrum's far tail, which plain sampling misses. So the radii are a
        quadrature rule that crowds its nodes there, and only the directions are random.
        """
        active = self.inverse_lengths > 0
        dims = max(1, int(active.sum()))
        count = min(32 + 16 * dims, 112)
        tail_mass = np.linspace(1, 0, count + 1) ** 3
        nodes = ((np.arange(count, 0, -1) - 0.5) / count) ** 3
        if math.isinf(self.smoothness):
            radii = stats.chi.isf(nodes, dims)
        else:
            radii = np.sqrt(dims * stats.f.isf(nodes, dims, 2 * self.smoothness))
        # Neighbouring radii get orthogonal directions, so that every direction sees every scale.
        normals = np.random.default_rng(seed).standard_normal((math.ceil(count / dims), dims, dims))
        directions = np.linalg.qr(normals)[0].transpose(0, 2, 1).reshape(-1, dims)[:count]
        frequencies = torch.zeros(count, len(active), dtype=DTYPE)
        frequencies[:, active] = torch.from_numpy(radii[:, None] * directions)
        return frequencies * self.inverse_lengths, torch.from_numpy(np.sqrt(-np.diff(tail_mass) * self.variance))


def matern_amplitudes(frequencies: Any, smoothness: float) -> Any:
    """The root of the spectrum on a line, (1 + ω²/2ν)^-(2ν + 1)/4, for frequencies ω in inverse lengths."""
    return (1 + frequencies**2 / (2 * smoothness)) ** (-(2 * smoothness + 1) / 4)
