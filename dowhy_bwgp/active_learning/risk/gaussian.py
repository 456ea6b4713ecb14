"""Gaussian processes in the linear form that `information` works on, through their values at some landmarks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dowhy_bwgp.active_learning.risk.guard import Doubt
from dowhy_bwgp.active_learning.risk.information import View, principal_axes
from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.core import GaussianPosterior

# Directions with less than this share of the largest variance are rounding error.
_EIGENVALUE_FLOOR = 1e-10
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class PosteriorPart:
    """A plain GP's posterior. It gives what its `covariance` and `variance` do, for under half the work.

    With s(x) the core's kernel sections, φ(x) = k(x, landmarks) P + s(x) A and Var f(x) = k(x, x) + (s(x) B)² d, where
    k is the nonlinear prior. Every solve is folded into A and B once.
    """

    posterior: GaussianPosterior
    spectrum: Floats
    landmarks: Tensor
    prior_weights: Tensor
    section_weights: Tensor
    variance_axes: Tensor
    variance_changes: Tensor

    @classmethod
    def build(cls, posterior: GaussianPosterior, landmarks: Floats, points: Floats) -> "PosteriorPart":
        """Measure the risk at ``points``, and span the function's values at those and at ``landmarks``."""
        landmarks, inverse = np.unique(np.vstack([points, landmarks]), axis=0, return_inverse=True)
        x = torch.from_numpy(landmarks)
        covariance = posterior.covariance(x, x).numpy()
        spectrum, projection = _basis(covariance, covariance[inverse[: len(points)]], np.ones(len(points)))

        gp = posterior.function
        basis, x = gp.basis, posterior.units.x(x)
        change = gp.root @ gp.root.T  # What the data did to the covariance of the features' weights.
        change.diagonal()[basis.num_trend :] -= 1
        changes, axes = torch.linalg.eigh(change)
        weights = torch.from_numpy(projection) * posterior.units.y_scale**2
        through_sections = basis.on_sections(weights.T @ basis.features(x) @ change).T
        return cls(posterior, spectrum, x, weights, through_sections, basis.on_sections(axes.T).T, changes)

    def view(self, x: Floats) -> View:
        """See rows at these encoded parents."""
        basis = self.posterior.function.basis
        features, variances = [], []
        for rows in self.posterior.units.x(torch.from_numpy(x)).split(_ROWS_AT_ONCE):
            sections, prior = basis.sections(rows), basis.kernel.nonlinear(rows, self.landmarks)
            features.append(torch.addmm(sections @ self.section_weights, prior, self.prior_weights))
            change = (sections @ self.variance_axes).square_() @ self.variance_changes
            variances.append(basis.kernel.nonlinear_variance(rows) + change)
        variance = torch.cat(variances) * self.posterior.units.y_scale**2
        return _view(torch.cat(features).numpy(), variance.numpy(), self.posterior.noise_variance)


@dataclass(frozen=True)
class DoubtPart:
    """The guard's doubt along one parent."""

    doubt: Doubt
    spectrum: Floats
    projection: Floats

    @classmethod
    def build(cls, doubt: Doubt, points: Floats, weights: Floats) -> "DoubtPart":
        """Count a share of the doubt at each of ``points``, as ``weights`` says."""
        among_landmarks = doubt.covariance(doubt.landmarks, doubt.landmarks)
        return cls(doubt, *_basis(among_landmarks, doubt.covariance(points, doubt.landmarks), weights))

    def view(self, x: Floats) -> View:
        """See rows at these encoded parents."""
        features = self.doubt.covariance(x, self.doubt.landmarks) @ self.projection
        return _view(features, self.doubt.variance(x), self.doubt.noise)


def _basis(among_landmarks: Floats, with_points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return λ, and the matrix that turns covariances with the landmarks into φ."""
    eigenvalues, vectors = np.linalg.eigh(among_landmarks)
    kept = eigenvalues > _EIGENVALUE_FLOOR * max(eigenvalues[-1], 0.0)
    whitening = vectors[:, kept] / np.sqrt(eigenvalues[kept])
    spectrum, rotation = principal_axes(with_points @ whitening * np.sqrt(weights)[:, None])
    return spectrum, whitening @ rotation


def _view(features: Floats, variance: Floats, noise: float) -> View:
    unexplained = (variance - np.einsum("nq,nq->n", features, features)).clip(min=0)
    return View(features, unexplained, np.full(len(features), noise))
