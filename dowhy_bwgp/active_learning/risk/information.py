"""How much risk an observation removes, as plain linear algebra.

What is unknown about a function is written f(x) - E f(x) = φ(x)·z with z ~ N(0, I), in a basis where the risk
∫ Var f(x) dΠ(x) is Σⱼ λⱼ Var zⱼ. Rows with features Φ and noise variances D turn Cov z from Σ into
Σ - ΣΦᵀ(ΦΣΦᵀ + D)⁻¹ΦΣ whatever their outcome, so nothing is refitted. For one row that is the rank-one update, and
the risk falls by Δ(x) = ∫ k(x, x')² dΠ(x') / (k(x, x) + σ²).

Axes, in this order: simulated outcome, candidate, row, feature. The first may have length 1 where nothing varies.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dowhy_bwgp.arrays import Floats

# Keeps ΦΣΦᵀ + D positive definite for a node without noise.
_RELATIVE_JITTER = 1e-10


class View(NamedTuple):
    """For n distinct rows: φ, the variance of the function that φ leaves out, and the noise variance."""

    features: Floats
    unexplained: Floats
    noise: Floats


@dataclass(frozen=True)
class PlannedRows:
    """Rows that experiments would give, as one unknown function sees them."""

    features: Floats
    """φ, shape (outcomes, candidates, rows, features)."""
    noise: Floats
    """The variance of everything else in each row, shape (outcomes, candidates, rows)."""


@dataclass(frozen=True)
class Knowledge:
    """The covariance of z after the experiments planned so far, for each way in which they may turn out."""

    spectrum: Floats
    """λ, shape (features,)."""
    learnt: Floats
    """W, with Cov z = I - WᵀW; shape (outcomes, rank, features)."""
    from_ensemble: bool
    """Whether φ was estimated from as many posterior draws as there are features, plus one."""

    @classmethod
    def today(cls, spectrum: Floats, from_ensemble: bool = False) -> "Knowledge":
        """The state before any further experiment."""
        return cls(spectrum, np.zeros((1, 0, len(spectrum))), from_ensemble)

    def risk(self) -> Floats:
        """The risk that is left in each outcome."""
        return self._risk_without(np.zeros((1, 1, len(self.spectrum))))[:, 0]

    def gain(self, rows: PlannedRows) -> Floats:
        """The risk that each candidate's rows would remove together, shape (outcomes, candidates)."""
        whitened = self._whiten(rows)
        removed = np.einsum("tcrq,tcrq->tcq", whitened, whitened)
        return self.risk()[:, None] - self._risk_without(removed)

    def after(self, rows: PlannedRows) -> "Knowledge":
        """The state once the rows of a single candidate have been seen."""
        new = self._whiten(rows)[:, 0]
        learnt = np.concatenate([np.broadcast_to(self.learnt, (len(new), *self.learnt.shape[1:])), new], axis=1)
        if learnt.shape[1] > 2 * learnt.shape[2]:
            learnt = np.asarray(np.linalg.qr(learnt, mode="r"))
        return replace(self, learnt=learnt)

    def _whiten(self, rows: PlannedRows) -> Floats:
        """Return L⁻¹ΦΣ, where LLᵀ = ΦΣΦᵀ + D."""
        features = covariance = rows.features
        if self.learnt.size:
            flat = features.reshape(len(features), -1, features.shape[-1])
            covariance = (flat - flat @ self.learnt.mT @ self.learnt).reshape(-1, *features.shape[1:])
        prior_variance = np.einsum("...q,...q->...", features, features)
        noise = rows.noise + _RELATIVE_JITTER * prior_variance + np.finfo(float).tiny
        if features.shape[2] == 1:
            variance = np.einsum("...q,...q->...", covariance, features).clip(min=0) + noise
            return np.asarray(covariance / np.sqrt(variance)[..., None])
        gram = covariance @ features.mT + noise[..., None] * np.eye(features.shape[2])
        return np.asarray(np.linalg.inv(np.linalg.cholesky(gram)) @ covariance)

    def _risk_without(self, removed: Floats) -> Floats:
        variances = (1 - np.square(self.learnt).sum(axis=1)[:, None] - removed).clip(min=0)
        risk = variances @ self.spectrum
        if self.from_ensemble:
            # Among finitely many draws even an unrelated row explains some variance by chance. Dividing by the
            # share of degrees of freedom left removes that, exactly as in the adjusted R².
            risk = risk / variances.mean(axis=-1).clip(min=1 / len(self.spectrum))
        return np.asarray(risk)


def principal_axes(features: Floats) -> tuple[Floats, Floats]:
    """Return λ and the rotation that make the mean of φφᵀ over these rows diagonal."""
    spectrum, rotation = np.linalg.eigh(features.T @ features / len(features))
    return spectrum.clip(min=0), rotation
