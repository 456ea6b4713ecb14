"""A plain GP's posterior in closed form."""

from dataclasses import dataclass

from torch import Tensor

from .kernels.function import KernelFunction
from .observations import Units


@dataclass(frozen=True)
class GaussianPosterior:
    """f(x) = φ(x) · w + r(x) in the user's units, with w ~ N(weights, R Rᵀ) and r the basis's remainder.

    Parents are (n, d). While the anchors span the rows this is Rasmussen and Williams (2006), Eqs. 2.23 and 2.24.
    """

    function: KernelFunction
    weights: Tensor
    units: Units
    noise_variance: float

    def mean(self, x: Tensor) -> Tensor:
        """(n,) φ(x) · weights."""
        return self.units.restore(self.function.basis.features(self.units.x(x)) @ self.weights)

    def variance(self, x: Tensor) -> Tensor:
        """(n,) |φ(x) R|² + Var r(x)."""
        basis, x = self.function.basis, self.units.x(x)
        features = basis.features(x)
        variance = (features @ self.function.root).square().sum(1) + basis.remainder_variance(x, features)
        return variance * self.units.y_scale**2

    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        """(len(a), len(b)) φ(a) R Rᵀ φ(b)ᵀ + Cov(r(a), r(b))."""
        basis, root, a, b = self.function.basis, self.function.root, self.units.x(a), self.units.x(b)
        left, right = basis.features(a), basis.features(b)
        covariance = basis.remainder_covariance(a, b, left, right) + (left @ root) @ (right @ root).T
        return covariance * self.units.y_scale**2
