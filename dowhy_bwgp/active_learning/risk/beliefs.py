"""What is still unknown about one node's function E[y|x], in the linear form that `information` works on."""

from dataclasses import dataclass

import numpy as np
import torch

from dowhy_bwgp.active_learning.risk.gaussian import DoubtPart, PosteriorPart
from dowhy_bwgp.active_learning.risk.guard import Doubt
from dowhy_bwgp.active_learning.risk.information import Knowledge, PlannedRows, View, principal_axes
from dowhy_bwgp.active_learning.risk.parent_units import ParentUnits
from dowhy_bwgp.active_learning.risk.yardstick import target_variance
from dowhy_bwgp.arrays import Floats, Values, distinct_rows
from dowhy_bwgp.core import BANK_SIZE
from dowhy_bwgp.mechanisms.base import PosteriorMechanism

# Covariances come from one draw in every four of the bank, which spreads them over its structures and leaves out the
# mirror images that would halve their number.
ENSEMBLE = np.arange(0, BANK_SIZE, 4) + np.random.RandomState(0).randint(4, size=BANK_SIZE // 4)


class Belief:
    """One node's uncertainty over the measure Π, as a sum of independent parts.

    A Gaussian posterior gives one part, from its closed-form covariance. Any other gives one part (for unordered
    labels, one for each class) from an ensemble of posterior draws, so that the warp and the choice of structure count
    too; a row's worth is then that of the best linear update. The guard adds a part for each parent with a stretch
    that no row has visited.
    """

    def __init__(self, mechanism: PosteriorMechanism, units: ParentUnits) -> None:
        self._mechanism, self._units, self.mean = mechanism, units, np.zeros((0, 1))
        self._kernel_parts: list[PosteriorPart | DoubtPart] = []
        self._ensemble: _Ensemble | None = None

    @classmethod
    def about(cls, mechanism: PosteriorMechanism, numbers: Floats) -> "Belief":
        """The doubt about one number, which has these values under the `ENSEMBLE` of the mechanism's draws."""
        belief = cls(mechanism, ParentUnits({}))
        outputs = len(mechanism.posteriors)
        means = np.tile(numbers[None, :, None], outputs) / np.sqrt(outputs)
        belief._ensemble = _Ensemble.build(means, means.var(axis=1).mean(axis=0))
        return belief

    @classmethod
    def over(
        cls, mechanism: PosteriorMechanism, points: Values, exploration: float, landmarks: Values | None
    ) -> "Belief":
        """The doubt about the function over Π, which is given as rows of parents, with a guard of this strength.

        Several rows will be weighed together near the ``landmarks``, further rows of parents. One is exact anywhere.
        """
        belief = cls(mechanism, ParentUnits.of(mechanism, points))
        points = belief._units.of_table(points)
        x = mechanism.encode_parents(points).numpy()
        if not mechanism.is_discrete and mechanism.link.only_rounds and (posterior := mechanism.posterior.gaussian()):
            further = (
                x[:0] if landmarks is None else mechanism.encode_parents(belief._units.of_table(landmarks)).numpy()
            )
            belief._kernel_parts.append(PosteriorPart.build(posterior, further, x))
            belief.mean = posterior.mean(torch.from_numpy(x)).numpy()[:, None]
            variances = posterior.variance(torch.from_numpy(x)).numpy()
        else:
            first, inverse = distinct_rows(list(x.T))
            means = mechanism.moments(points[first], np.arange(BANK_SIZE))[0][inverse]
            belief._ensemble = _Ensemble.build(means[:, ENSEMBLE], means.var(axis=1).mean(axis=0))
            belief.mean, variances = means.mean(axis=1), means.var(axis=1).sum(axis=1)
        if exploration and mechanism.learns_prior:
            belief._add_guard(x, variances, exploration * target_variance(mechanism))
        return belief

    def today(self) -> list[Knowledge]:
        """Each part's state before any further experiment."""
        spectra = [] if self._ensemble is None else self._ensemble.spectra
        drawn = [Knowledge.today(spectrum, from_ensemble=True) for spectrum in spectra]
        return drawn + [Knowledge.today(part.spectrum) for part in self._kernel_parts]

    def rows(self, parents: list[Values], repeats: Floats) -> list[PlannedRows]:
        """Return each part's view of some rows.

        Args:
            parents: For each parent, values of shape (outcomes, candidates, rows).
            repeats: For each candidate, how many real rows each of these stands for.
        """
        first, inverse = distinct_rows([values.ravel() for values in parents])
        inverse = inverse.reshape(parents[0].shape)
        table = np.column_stack(self._units([values.ravel()[first] for values in parents]))
        x = self._mechanism.encode_parents(table).numpy()
        views = (
            []
            if self._ensemble is None
            else self._ensemble.view(*self._mechanism.moments(table, ENSEMBLE, is_rough=True))
        )
        views += [part.view(x) for part in self._kernel_parts]
        return [
            PlannedRows(features[inverse], unexplained[inverse] + noise[inverse] / repeats[:, None])
            for features, unexplained, noise in views
        ]

    def _add_guard(self, x: Floats, variances: Floats, amplitude: float) -> None:
        """Raise the variance at each point of Π to the doubt there, wherever it is lower."""
        doubts = Doubt.of_each_parent(self._mechanism.posteriors[0].x.numpy(), x, amplitude)
        floor = sum((doubt.variance(x) for doubt in doubts), np.zeros(len(x)))
        shortfall = np.divide(floor - variances, floor, out=np.zeros(len(x)), where=floor > variances)
        if shortfall.any():
            self._kernel_parts += [DoubtPart.build(doubt, x, shortfall) for doubt in doubts]


@dataclass(frozen=True)
class _Ensemble:
    """The deviations of K posterior draws from their mean, which span K - 1 directions for each output."""

    projections: list[Floats]
    spectra: list[Floats]

    @classmethod
    def build(cls, means: Floats, totals: Floats) -> "_Ensemble":
        """The means (points, ensemble, outputs) give the spectra's shapes, and ``totals`` (outputs,) their sums."""
        size = len(ENSEMBLE)
        contrasts = np.linalg.qr(np.ones((size, 1)), mode="complete").Q[:, 1:] / np.sqrt(size - 1)
        axes = [principal_axes(deviations @ contrasts) for deviations in _deviations(means)]
        spectra = [
            spectrum * total / (spectrum.sum() or 1.0) for (spectrum, _), total in zip(axes, totals, strict=True)
        ]
        return cls([contrasts @ rotation for _, rotation in axes], spectra)

    def view(self, means: Floats, variances: Floats) -> list[View]:
        outputs = zip(_deviations(means), self.projections, variances.mean(axis=1).T, strict=True)
        return [View(deviations @ projection, np.zeros_like(noise), noise) for deviations, projection, noise in outputs]


def _deviations(means: Floats) -> Floats:
    """From (n, K, C) to (C, n, K), centred."""
    return np.ascontiguousarray(np.moveaxis(means - means.mean(axis=1, keepdims=True), 2, 0))
