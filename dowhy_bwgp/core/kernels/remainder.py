"""Features for what the anchors leave of a kernel's prior, found from the kernel's values alone."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from ..tensors import pivoted_cholesky
from .basis import Basis

_NUM_CANDIDATE_ANCHORS = 1000
_MAX_FURTHER_ANCHORS = 200
# A point needs no anchor once the remainder is this share of its posterior variance.
_NEGLIGIBLE_SHARE = 1e-4
_NUM_CANDIDATE_WAVES = 400
_NUM_CLUSTERS = 240
_CLUSTER_SIZE = 5
_RIDGE = 0.01


def fourier_features(x: Tensor, frequencies: Tensor) -> Tensor:
    angles = x @ frequencies.T
    return torch.cat([angles.cos(), angles.sin_()], 1)


@dataclass(frozen=True)
class Remainder:
    """Features of a basis's remainder: those of further anchors, and waves for what even they leave.

    Attributes:
        wide: The basis, with the further anchors after its own.
        is_pinned: Whether each wave has its interpolant at the anchors taken away (Matheron's rule). That shapes
            the covariance between anchors, but fails where the kernel's functions are nothing like waves.
    """

    wide: Basis
    frequencies: Tensor
    amplitudes: Tensor
    is_pinned: bool

    def shapes(self, x: Tensor, features: Tensor) -> Tensor:
        """(n, 2 f) the waves at x, from the wide basis's features there."""
        values = fourier_features(x, self.frequencies)
        if self.is_pinned:
            values.addmm_(features, self._interpolants, alpha=-1)
        return values.mul_(self.amplitudes.repeat(2))

    def scaled_waves(self, x: Tensor, features: Tensor) -> Tensor:
        """The same, rescaled at each row to the exact variance that the anchors leave."""
        shapes = self.shapes(x, features)
        # At an anchor both variances are rounding error, whose ratio must not count.
        drawn_variance = shapes.square().sum(1) + 1e-10 * self.amplitudes.square().sum()
        return shapes.mul_((self.wide.remainder_variance(x, features) / drawn_variance).sqrt()[:, None])

    @cached_property
    def _interpolants(self) -> Tensor:
        wide = self.wide
        weights = torch.linalg.solve_triangular(
            wide.factor, fourier_features(wide.anchors, self.frequencies), upper=False
        )
        return torch.nn.functional.pad(weights, (0, 0, wide.num_trend, 0))


def fit_remainder(basis: Basis, root: Tensor, seed: int) -> Remainder:
    """Fit the waves' variances to the remainder's covariance, within clusters of points near and far from the data.

    Errors count in units of the posterior's variance, which `root` gives.
    """
    rng, kernel = np.random.default_rng(seed), basis.kernel
    wide = _with_further_anchors(basis, root, rng)
    centre, count = _resampled(wide, 1, rng)[0], math.ceil(_NUM_CANDIDATE_WAVES / len(kernel.general_terms))
    frequencies = torch.cat(
        [term.frequencies(centre, count, rng) for term in kernel.general_terms]
        + [term.spectrum(seed + number)[0] for number, term in enumerate(kernel.terms)]
    )
    centres = _scattered(_resampled(basis, _NUM_CLUSTERS, rng), 0.1, 100, rng)
    x = _scattered(centres.repeat_interleave(_CLUSTER_SIZE, 0), 0.01, 10, rng)
    x = torch.where(_is_defined(basis, x)[:, None], x, centre)
    features = wide.features(x)
    weight = _inverse_spread(basis, root, x, features[:, : basis.size])
    covariance = wide.remainder_covariance(x, x, features, features) * weight * weight[:, None]
    within = torch.triu_indices(_CLUSTER_SIZE, _CLUSTER_SIZE)
    left, right = (within[:, None] + torch.arange(0, len(x), _CLUSTER_SIZE)[:, None]).flatten(1)

    def fitted(is_pinned: bool) -> Remainder:
        shapes = Remainder(wide, frequencies, x.new_ones(len(frequencies)), is_pinned).shapes(x, features)
        shapes *= (weight if is_pinned else covariance.diagonal().clamp(min=0).sqrt())[:, None]
        design = (shapes[left] * shapes[right]).view(len(left), 2, -1).sum(1)
        variances = _non_negative_fit(design, covariance[left, right])
        if not variances.any():
            # Nothing remains at these points, but something may further out.
            variances[:_CLUSTER_SIZE] = 1
        return Remainder(wide, frequencies[variances > 0], variances[variances > 0].sqrt(), is_pinned)

    def error(remainder: Remainder) -> float:
        drawn = remainder.scaled_waves(x, features) * weight[:, None]
        return float(((drawn[left] * drawn[right]).sum(1) - covariance[left, right]).norm())

    return min(fitted(True), fitted(False), key=error)


def _with_further_anchors(basis: Basis, root: Tensor, rng: np.random.Generator) -> Basis:
    """Add anchors around the data, first where the remainder is most of the posterior's variance and nearby."""
    x = _scattered(_resampled(basis, _NUM_CANDIDATE_ANCHORS, rng), 0.03, 10, rng)
    x = x[_is_defined(basis, x)]
    features = basis.features(x)
    weight = _inverse_spread(basis, root, x, features) / (1 + x.square().mean(1)).sqrt()
    remainder = basis.remainder_covariance(x, x, features, features) * weight * weight[:, None]
    if not (remainder.diagonal() > _NEGLIGIBLE_SHARE).any():
        return basis
    pivots, columns = pivoted_cholesky(remainder, _NEGLIGIBLE_SHARE)
    chosen = pivots[:_MAX_FURTHER_ANCHORS]
    factor = torch.block_diag(basis.factor, columns[: len(chosen), : len(chosen)] / weight[chosen, None])
    factor[len(basis.anchors) :, : len(basis.anchors)] = features[chosen, basis.num_trend :]
    return Basis(basis.kernel, torch.cat([basis.anchors, x[chosen]]), factor)


def _is_defined(basis: Basis, x: Tensor) -> Tensor:
    """A user's kernel may be a covariance only around the data, as Brownian motion's is for positive times."""
    return basis.kernel.nonlinear_variance(x).nan_to_num(0, 0, 0) > 0


def _resampled(basis: Basis, count: int, rng: np.random.Generator) -> Tensor:
    """Random anchors, or the origin if there are none."""
    rows = basis.anchors if len(basis.anchors) else basis.anchors.new_zeros(1, basis.anchors.shape[1])
    return rows[rng.integers(len(rows), size=count)]


def _scattered(x: Tensor, shortest: float, longest: float, rng: np.random.Generator) -> Tensor:
    """Each row, moved by a random step whose length is about log-uniform."""
    lengths = np.exp(rng.uniform(math.log(shortest), math.log(longest), (len(x), 1)))
    return x + torch.from_numpy(lengths * rng.standard_normal(x.shape) / math.sqrt(x.shape[1]))


def _inverse_spread(basis: Basis, root: Tensor, x: Tensor, features: Tensor) -> Tensor:
    """One over the posterior's standard deviation, with a floor that keeps rounding error from looking large."""
    variance = (features @ root).square().sum(1) + basis.remainder_variance(x, features)
    return (variance + 1e-6 * features.square().sum(1)).rsqrt().nan_to_num(0, 0, 0)


def _non_negative_fit(design: Tensor, wanted: Tensor) -> Tensor:
    """The ridge shares the weight among many waves. A few would correlate distant points by chance."""
    norms = design.norm(dim=0).clamp(min=1e-100)
    design = design / norms
    factor = torch.linalg.cholesky(design.T @ design + _RIDGE * torch.eye(len(norms)))
    projected = torch.linalg.solve_triangular(factor, (wanted @ design)[:, None], upper=False)[:, 0]
    weights: Tensor = torch.from_numpy(optimize.nnls(factor.T.numpy(), projected.numpy())[0]) / norms
    return weights
