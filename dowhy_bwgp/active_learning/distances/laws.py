"""The distribution of a root or of a mechanism's noise: exact where SciPy knows it, and otherwise read off samples."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dowhy.gcm import EmpiricalDistribution, ScipyDistribution
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.columns.kinds import holds_labels
from dowhy_bwgp.columns.possible import as_numbers
from dowhy_bwgp.graph.tasks import seeded

_NUM_SAMPLES = 20_000
_MOST_COMPONENTS = 8
# Among measurements, a value this common is a point mass and no accident of rounding.
_ATOM_SHARE, _ATOM_COUNT = 0.1, 5


class Likelihood(NamedTuple):
    """The log probability and the log density of some values, each -inf where the value has none.

    Samples that repeat their values may stand for either kind of distribution, and so give both.
    """

    mass: Floats
    density: Floats

    @classmethod
    def of(cls, scores: Floats, is_mass: Any) -> "Likelihood":
        """Split scores by their kind. NaN means impossible."""
        scores = np.where(np.isnan(scores), -np.inf, scores)
        return cls(np.where(is_mass, scores, -np.inf), np.where(is_mass, -np.inf, scores))


@dataclass(frozen=True)
class ExactLaw:
    """A frozen SciPy distribution."""

    distribution: Any

    def likelihood(self, values: Values) -> Likelihood:
        numbers = as_numbers(values)
        if not hasattr(self.distribution, "logpmf"):
            return Likelihood.of(self.distribution.logpdf(numbers), is_mass=False)
        # Noise that was recovered by subtraction is whole only up to rounding.
        whole = np.where(np.abs(numbers - numbers.round()) < 1e-8, numbers.round(), numbers)
        return Likelihood.of(self.distribution.logpmf(whole), is_mass=True)


class SampledLaw:
    """Frequencies for labels and repeated numbers, and a mixture of normals for the rest.

    The mixture's size is chosen by BIC, so that normal samples get normal tails, which a kernel estimate lacks.
    """

    def __init__(self, samples: Values) -> None:
        counts = pd.Series(samples).value_counts()
        self._masses, self._mixture = counts / counts.sum(), None
        if holds_labels(samples):
            return
        numbers, gaps = as_numbers(samples), np.diff(np.sort(counts.index.to_numpy(dtype=float)))
        is_whole = not np.any(numbers % 1)
        self._on_grid = is_whole or 2 * len(counts) <= len(samples)
        self._step = float(np.median(gaps)) if len(gaps) else 1.0
        if self._on_grid:
            # Good and Turing's estimate of the chance of a value that no sample holds.
            self._smooth_share = ((counts == 1).sum() + 1) / (len(samples) + 2)
            self._masses *= 1 - self._smooth_share
        else:
            self._masses = self._masses[counts >= max(_ATOM_COUNT, _ATOM_SHARE * len(samples))]
            self._smooth_share = 1 - self._masses.sum()
            numbers = numbers[~np.isin(numbers, self._masses.index)]
        self._centre, self._scale = float(np.median(numbers)), float(numbers.std()) or self._step
        self._mixture = _best_mixture((numbers - self._centre) / self._scale, self._step / self._scale)

    def likelihood(self, values: Values) -> Likelihood:
        with np.errstate(divide="ignore"):
            mass = np.log(
                pd.Series(values, dtype=object).map(self._masses.to_dict()).astype(float).fillna(0).to_numpy()
            )
        density = np.full(len(values), -np.inf)
        if self._mixture is None:
            return Likelihood(mass, density)
        numbers = (as_numbers(values) - self._centre) / self._scale
        if (known := np.isfinite(numbers)).any():
            density[known] = self._mixture.score_samples(numbers[known, None]) - np.log(self._scale)
        if self._on_grid:
            return Likelihood(np.logaddexp(mass, density + np.log(self._smooth_share * self._step)), density)
        return Likelihood(mass, density + np.log(self._smooth_share))


Law = ExactLaw | SampledLaw


def exact_law(source: object) -> ExactLaw | None:
    """Return the law of one of DoWhy's SciPy distributions or of a frozen one, and None for anything else."""
    if isinstance(source, ScipyDistribution):
        return ExactLaw(source.scipy_distribution(**source.parameters))
    is_frozen = hasattr(source, "ppf") and (hasattr(source, "logpdf") or hasattr(source, "logpmf"))
    return ExactLaw(source) if is_frozen else None


def law_of(source: object, draw: Any) -> Law:
    """Return the law of a distribution, from which ``draw(size)`` samples."""
    if isinstance(source, EmpiricalDistribution):
        return SampledLaw(np.ravel(source.data))
    # One seed gives equal distributions equal estimates.
    with seeded(0):
        return exact_law(source) or SampledLaw(np.ravel(draw(_NUM_SAMPLES)))


def _best_mixture(numbers: Floats, step: float) -> GaussianMixture:
    """Add components while BIC falls. None is narrower than rounding, or than so few samples can resolve."""
    points = np.resize(numbers, max(2, len(numbers)))[:, None]
    floor = max(step**2 / 12, 1 / len(points) ** 2)
    best = GaussianMixture(1, reg_covar=floor, random_state=0).fit(points)
    for size in range(2, min(_MOST_COMPONENTS, len(points) // 10, len(np.unique(points))) + 1):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            larger = GaussianMixture(size, reg_covar=floor, tol=1e-4, max_iter=200, random_state=0).fit(points)
        if larger.bic(points) >= best.bic(points):
            break
        best = larger
    return best
