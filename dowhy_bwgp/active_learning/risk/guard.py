"""The guard against a posterior that has seen a narrow slice of a parent's range, and thinks that it knows the rest.

Rows from a slice often look flat or straight. Hyperparameters learnt from them then say that the function is flat or
straight everywhere, no experiment elsewhere seems worth its cost, and so the mistake is never found. The guard is a
floor under the posterior variance that does not depend on the outcomes' shape: along each parent, the function may
still hold a wavy term as large as the node's own spread, known only where rows have been taken.
"""

from dataclasses import dataclass

import numpy as np
import torch

from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.core import Matern

# Both in units of the width of the parent's domain.
_KERNEL = Matern(2.5, 1.0, torch.tensor([1 / 0.25], dtype=torch.float64))
_RESOLUTION = 1 / 48
# One visit settles the doubt at a place. How well the noise then lets the function be known is the posterior's affair.
_NUGGET = 1e-6


@dataclass(frozen=True)
class Doubt:
    """A Matérn 5/2 process along one encoded parent, conditioned on the places that the training rows visited."""

    axis: int
    low: float
    width: float
    amplitude: float
    visited: Floats
    whitening: Floats
    landmarks: Floats

    @classmethod
    def of_each_parent(cls, training: Floats, points: Floats, amplitude: float) -> list["Doubt"]:
        """Share ``amplitude``, a variance, among the parents that vary over ``points``; keep those with a gap."""
        varying = np.flatnonzero(np.ptp(points, axis=0))
        doubts = []
        for axis in varying:
            low, width = float(points[:, axis].min()), float(np.ptp(points[:, axis]))
            visited = np.unique(_places(training[:, axis], low, width).clip(-1, 2))
            wanted, examples = np.unique(_places(points[:, axis], low, width), return_index=True)
            if not np.isin(wanted, visited).all():
                factor = np.linalg.cholesky(_matern(visited, visited) + _NUGGET * np.eye(len(visited)))
                share = amplitude / len(varying)
                doubts.append(cls(int(axis), low, width, share, visited, np.linalg.inv(factor).T, points[examples]))
        return doubts

    @property
    def noise(self) -> float:
        """The noise variance of a visit."""
        return _NUGGET * self.amplitude

    def covariance(self, a: Floats, b: Floats) -> Floats:
        """The covariance between two sets of encoded parents."""
        a, b = self._places(a), self._places(b)
        return np.asarray(self.amplitude * (_matern(a, b) - self._explained(a) @ self._explained(b).T))

    def variance(self, x: Floats) -> Floats:
        """The diagonal of `covariance`."""
        return np.asarray(self.amplitude * (1 - np.square(self._explained(self._places(x))).sum(axis=1)).clip(min=0))

    def _places(self, x: Floats) -> Floats:
        return _places(x[:, self.axis], self.low, self.width)

    def _explained(self, places: Floats) -> Floats:
        return _matern(places, self.visited) @ self.whitening


def _places(values: Floats, low: float, width: float) -> Floats:
    """Positions in the domain, rounded so that two visits a hair apart do not pass for a measured slope."""
    return np.round((values - low) / width / _RESOLUTION) * _RESOLUTION


def _matern(a: Floats, b: Floats) -> Floats:
    return _KERNEL.between(torch.from_numpy(a), torch.from_numpy(b)).numpy()
