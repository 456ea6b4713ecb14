"""A GP prior as a finite set of features, exact at the training rows to within a stated error."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..tensors import DTYPE, map_rows, pivoted_cholesky
from .spec import KernelSpec

_MAX_CANDIDATES = 3000


@dataclass(frozen=True)
class Basis:
    """f(x) = features(x) · w + remainder(x), with w standard normal a priori.

    The features are the trend and the nonlinear terms' Nyström features at the anchors. The remainder is the
    part of the prior that the anchors do not pin down. It vanishes near the data and carries the doubt far from it.

    Attributes:
        anchors: (m, d) rows of parents.
        factor: (m, m) lower Cholesky factor of the nonlinear terms at the anchors.
    """

    kernel: KernelSpec
    anchors: Tensor
    factor: Tensor

    @property
    def num_trend(self) -> int:
        return 1 + self.anchors.shape[1] + len(self.kernel.products)

    @property
    def size(self) -> int:
        return self.num_trend + len(self.anchors)

    def sections(self, x: Tensor) -> Tensor:
        """The trend's features and the kernel at the anchors: `features` before their triangular solve."""
        return torch.cat([self.kernel.trend_features(x), self.kernel.nonlinear(x, self.anchors)], 1)

    def features(self, x: Tensor) -> Tensor:
        return map_rows(lambda rows: self.whitened(self.sections(rows)), self.size, x)

    def whitened(self, sections: Tensor) -> Tensor:
        trend, kernel = sections[:, : self.num_trend], sections[:, self.num_trend :]
        return torch.cat([trend, torch.linalg.solve_triangular(self.factor.T, kernel, upper=True, left=False)], 1)

    def on_sections(self, weights: Tensor) -> Tensor:
        """Weights (k, size) of the features, restated as weights of the sections."""
        trend, nystrom = weights[:, : self.num_trend], weights[:, self.num_trend :]
        return torch.cat([trend, torch.linalg.solve_triangular(self.factor, nystrom, upper=False, left=False)], 1)

    def remainder_variance(self, x: Tensor, features: Tensor) -> Tensor:
        return (self.kernel.nonlinear_variance(x) - features[:, self.num_trend :].square().sum(1)).clamp(min=0)

    def remainder_covariance(self, a: Tensor, b: Tensor, at_a: Tensor, at_b: Tensor) -> Tensor:
        """From the rows, and the features at them."""
        return self.kernel.nonlinear(a, b) - at_a[:, self.num_trend :] @ at_b[:, self.num_trend :].T


def select_basis(kernel: KernelSpec, x: Tensor, precision: Tensor, tolerance: float, max_anchors: int) -> Basis:
    """Add anchors, most informative first, until Σ precision · remainder variance falls below the tolerance.

    That sum bounds the divergence from the exact posterior (Burt et al. 2019), so the fit is exact while few
    anchors suffice, and becomes an inducing-point fit gradually. The rows of x must be in random order.
    """
    if not kernel.nonlinear_variance(x[:_MAX_CANDIDATES]).any():
        return Basis(kernel, x[:0].clone(), torch.zeros(0, 0, dtype=DTYPE))
    num_rows = len(x)
    candidates = torch.arange(min(num_rows, _MAX_CANDIDATES))
    if num_rows > _MAX_CANDIDATES:
        inverse_lengths = 1 if kernel.general_terms else sum(term.inverse_lengths for term in kernel.terms)
        outermost = (x * inverse_lengths).square().sum(1).topk(_MAX_CANDIDATES // 6).indices
        candidates = torch.cat([candidates[: -len(outermost)], outermost]).unique()
    x, weight = x[candidates], (precision[candidates] * num_rows / len(candidates)).sqrt()
    gram = kernel.nonlinear(x, x).mul_(weight).mul_(weight[:, None])
    total = gram.trace()
    largest = float(gram.diagonal().max())
    pivots, columns = pivoted_cholesky(gram, min(max(tolerance / len(x), 1e-12 * largest), largest / 2))
    count = min(1 + int((total - columns.square().sum(0).cumsum(0) > tolerance).sum()), len(pivots), max_anchors)
    return Basis(kernel, x[pivots[:count]], (columns[:count, :count] / weight[pivots[:count], None]).contiguous())
