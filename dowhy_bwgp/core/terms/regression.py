"""Gaussian observations of f, and what one structure makes of them."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import blas, lapack
from torch import Tensor

from dowhy_bwgp.arrays import Floats

from .catalogue import Catalogue
from .structure import Structure

_SCANNED_ROWS = 10_000
_JITTER = 1e-12


@dataclass(frozen=True)
class Evidence:
    """Row i sees f(x[i]) with the precision ``precisions[i]``, divided by a common factor if the noise is learnt.

    Attributes:
        count: The number of independent rows that they stand for.
    """

    x: Tensor
    targets: Floats
    precisions: Floats
    count: float
    learns_noise: bool

    def error(self, factor: float) -> float:
        """The standard error of the weight of a feature with unit variance."""
        return math.sqrt(factor / self.precisions.sum())


def cholesky(gram: Floats, ridge: Floats) -> Floats:
    """The lower factor of gram + diag(ridge), with a jitter that grows as rounding error does. `gram` is used up."""
    gram.flat[:: len(gram) + 1] += ridge + _JITTER * gram.diagonal()
    factor: Floats = lapack.dpotrf(gram.T, lower=True, overwrite_a=True)[0]
    return factor


def jittered(grams: Floats) -> Floats:
    """Gram matrices (..., k, k) with the jitter that `cholesky` would give them."""
    return grams * (1 + _JITTER * np.eye(grams.shape[-1]))


def solve_lower(factor: Floats, right: Floats, transposed: bool = False) -> Floats:
    """factor⁻¹ right, without the checks that would cost more than a small solve does."""
    solved: Floats = blas.dtrsm(1.0, factor, right.reshape(len(factor), -1), lower=True, trans_a=transposed)
    return solved.reshape(right.shape)


class Regression:
    """The posterior mean under one structure, at as many of the rows as a scan needs.

    Attributes:
        parts: What each further term adds to the mean.
        relevance: By parent, the standard deviation of all that it adds to the mean, plus a standard error.
        ranked: The parents, the most relevant first.
    """

    def __init__(self, catalogue: Catalogue, structure: Structure, evidence: Evidence, noise_factor: float) -> None:
        self.evidence, self.noise_factor = evidence, noise_factor
        self.x, self.targets = evidence.x[:_SCANNED_ROWS], evidence.targets[:_SCANNED_ROWS]
        self.precisions = evidence.precisions[:_SCANNED_ROWS] / noise_factor
        products = [*catalogue.lines, *(product for term in structure.terms for product in term.products)]
        self._features = catalogue.dictionary(products).features(self.x).numpy()
        self._spreads = np.concatenate([structure.line_spreads, *structure.spreads])
        self._factor = cholesky(self._features.T * self.precisions @ self._features, self._spreads**-2)
        weights = self._weights(self.targets[:, None])[:, 0]
        self.residuals = self.targets - self._features @ weights
        ends = np.cumsum([len(catalogue.lines), *map(len, structure.spreads)])
        self.parts = [self._features[:, a:b] @ weights[a:b] for a, b in pairwise(ends)]
        totals = {parent: self._features[:, j] * weights[j] for j, parent in enumerate(catalogue.coordinates, start=1)}
        for term, part in zip(structure.terms, self.parts, strict=True):
            for parent in term.site:
                totals[parent] += part
        self.relevance = {parent: float(own.std()) + evidence.error(noise_factor) for parent, own in totals.items()}
        self.ranked = sorted(totals, key=lambda parent: -self.relevance[parent])

    def unexplained(self, values: Floats) -> Floats:
        """For columns (n, k), vectors whose inner products are theirs under the targets' inverse covariance."""
        weights = self._weights(values)
        residuals = (values - self._features @ weights) * np.sqrt(self.precisions)[:, None]
        return np.vstack([residuals, weights / self._spreads[:, None]])

    def _weights(self, values: Floats) -> Floats:
        pulls = self._features.T @ (values * self.precisions[:, None])
        return solve_lower(self._factor, solve_lower(self._factor, pulls), transposed=True)

    def gains(self, candidates: Floats) -> Floats:
        """The log likelihood that each of the features (n, k) would add."""
        candidates = candidates - candidates.mean(0)
        weighted = candidates * self.precisions[:, None]
        explained = np.square(solve_lower(self._factor, self._features.T @ weighted)).sum(0)
        unexplained = ((weighted * candidates).sum(0) - explained).clip(min=0) + candidates.var(0) + 1e-9
        return np.asarray(0.5 * (self.residuals @ weighted) ** 2 / unexplained)
