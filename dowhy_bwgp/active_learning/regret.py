"""The objective of `Maximize` and `Minimize`: what is lost by recommending the candidate that now looks best.

An experiment's worth is its knowledge gradient (Frazier et al. 2009): how much better the recommendation is expected to
be once its rows are in. The rows hold every node on the way, so they say more than the outcome alone would.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from scipy.special import ndtr

from dowhy_bwgp.active_learning.candidates import Experiment, distinct_interventions, setting_key
from dowhy_bwgp.active_learning.goals import Maximize, Minimize, measured_nodes
from dowhy_bwgp.active_learning.objective import Effort, Forecast, Gains
from dowhy_bwgp.active_learning.simulation import on_lines, uncertain_causes
from dowhy_bwgp.arrays import Floats, row_chunks
from dowhy_bwgp.graph.estimates import median_and_ends
from dowhy_bwgp.graph.interventions import Intervention, shown
from dowhy_bwgp.graph.population import Population

# All candidates are screened on a few posterior draws, and the leaders are then weighed on many.
_SCREENING_DRAWS, _SCREENING_TWINS = 32, 2
_DRAWS, _TWINS = 256, 4
_NUM_LEADERS, _NUM_PROMISING = 16, 48
_CELLS_PER_PIECE = 2**17
_OUTCOMES = 64


class _Sketch(NamedTuple):
    """What some interventions lead to in each draw.

    Attributes:
        values: (interventions, k) the goal's expected value.
        excess: (interventions, k, bounds) how far each bounded node's lies beyond its bounds.
        means: (interventions, k, measurements) the expected value of all that a row would measure.
        noise: (interventions, measurements, measurements) the covariance of a row about those.
    """

    values: Floats
    excess: Floats
    means: Floats
    noise: Floats


class Regret:
    """E[the best allowed candidate's value - the recommended one's]. See `Objective` for the methods.

    A candidate that is `unworkable` cannot be the best, unless all are.
    """

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        goal: Maximize | Minimize,
        offered: Sequence[Experiment],
        effort: Effort,
        unworkable: Sequence[Experiment] = (),
    ) -> None:
        self.model, self.effort, self.nodes, self._goal = causal_model, effort, [goal.node], goal
        self._measured = uncertain_causes(causal_model, measured_nodes(goal))
        self._sign = 1 if isinstance(goal, Maximize) else -1
        self.candidates = distinct_interventions(offered)
        rough = self.sketch(self.candidates, _SCREENING_DRAWS, _SCREENING_TWINS)
        # A candidate that breaks a bound is worth less than any that keeps it, and less the further out it is.
        low, high = np.quantile(self._sign * rough.values, [0.05, 0.95])
        self._worst, self._span = 2 * low - high, high - low or 1.0
        self._usual_excess = rough.excess.mean(axis=(0, 1)) + 1e-100
        worths = self.worths(rough)
        barred = {setting_key(own.intervention) for own in unworkable}
        works = np.array([setting_key(own) not in barred for own in self.candidates])
        contenders = np.flatnonzero(works | ~works.any())
        by_mean = contenders[np.argsort(-worths[contenders].mean(axis=1), kind="stable")]
        gaps = worths - worths[by_mean[0]]
        self.promise = _improvement(gaps.mean(axis=1), gaps.std(axis=1))
        # The leader cannot improve on itself, but a run of it tells as much as one of its closest rival.
        self.promise[by_mean[0]] = self.promise[contenders].max()
        by_promise = contenders[np.argsort(-self.promise[contenders], kind="stable")]
        self.leaders = np.union1d(by_mean[:_NUM_LEADERS], by_promise[:_NUM_PROMISING])
        self.fine = self.sketch([self.candidates[index] for index in self.leaders])

    def sketch(self, interventions: Sequence[Intervention], count: int | None = None, twins: int = _TWINS) -> _Sketch:
        """Simulate the interventions under the same draws and noise."""
        count = count or max(self.effort.num_samples or _DRAWS, _SCREENING_DRAWS)
        chunks = row_chunks(len(interventions), count * twins, _CELLS_PER_PIECE)
        pieces = [self._sketch(interventions[rows], count, twins) for rows in chunks]
        return _Sketch(*map(np.concatenate, zip(*pieces, strict=True)))

    def worths(self, sketch: _Sketch) -> Floats:
        """(interventions, k) what is to be made high."""
        broken = self._worst - self._span * (sketch.excess / (sketch.excess + self._usual_excess)).sum(axis=2)
        return np.where(sketch.excess.any(axis=2), broken, self._sign * sketch.values)

    def forecast(self, experiments: Sequence[Experiment], upcoming: Sequence[Experiment], num_commits: int) -> Forecast:
        return _KnowledgeGradient(self, experiments)

    def standing(self) -> dict[str, float]:
        worths = self.worths(self.fine)
        values = self.fine.values[best := worths.mean(axis=1).argmax()]
        _, lower, upper = median_and_ends(values, 0.95)
        risk = float((worths.max(axis=0) - worths[best]).mean())
        return {"risk": risk, "estimate": float(values.mean()), "lower": lower, "upper": upper}

    def table(self, level: float) -> pd.DataFrame:
        """Return the table that `Campaign.best` describes."""
        fine, worths = self.fine, self.worths(self.fine)
        _, lower, upper = median_and_ends(fine.values, level)
        is_allowed = ~fine.excess.any(axis=2)
        is_best = (worths == worths.max(axis=0)) & is_allowed
        columns = {
            "intervention": shown(self.model, (self.candidates[index] for index in self.leaders)),
            "mean": fine.values.mean(axis=1),
            "lower": lower,
            "upper": upper,
            "probability_best": (is_best / np.maximum(is_best.sum(axis=0), 1)).mean(axis=1),
        }
        if self._goal.subject_to:
            columns["probability_feasible"] = is_allowed.mean(axis=1)
        return pd.DataFrame(columns).iloc[np.argsort(-worths.mean(axis=1), kind="stable")].reset_index(drop=True)

    def _sketch(self, interventions: Sequence[Intervention], count: int, twins: int) -> _Sketch:
        keys = np.zeros(len(interventions), dtype=np.uint64)
        population, nodes = (
            Population(self.model, keys, count, self.effort.seed, twins=twins),
            measured_nodes(self._goal),
        )
        states = population.trace(
            on_lines(population, interventions, twins), population.units, nodes=[*self._measured, *nodes]
        )
        rows = {
            node: population.outcomes(node, states[node].values).reshape(len(keys), twins, count, -1)
            for node in {*self._measured, *nodes}
        }
        expected = {node: population.expectations(node, states)[..., -1] for node in nodes}
        excess = np.zeros((len(keys), count, len(bounds := self._goal.subject_to or {})))
        for number, (node, (low, high)) in enumerate(bounds.items()):
            excess[..., number] = np.maximum(np.array(low) - expected[node], expected[node] - np.array(high)).clip(0)
        measured = np.concatenate([rows[node] for node in self._measured], axis=-1)
        means = measured.mean(axis=1)
        noise = (measured - means[:, None]).reshape(len(keys), twins * count, -1)
        return _Sketch(expected[nodes[0]], excess, means, noise.mT @ noise / (twins * count))


class _KnowledgeGradient:
    """The posterior as an ensemble, which rows update linearly. See `Forecast` for the methods."""

    def __init__(self, regret: Regret, experiments: Sequence[Experiment]) -> None:
        self._regret, self._rows = regret, np.array([own.rows for own in experiments])
        numbers = {setting_key(own): number for number, own in enumerate(regret.candidates)}
        self._numbers = np.array([numbers[setting_key(own.intervention)] for own in experiments])
        self._costs = np.array([own.cost for own in experiments])
        worths = regret.worths(regret.fine)
        self._means = worths.mean(axis=1)
        self._deviations = (worths - self._means[:, None]) / np.sqrt(worths.shape[1] - 1)
        # Maps the draws' deviations to those that are left after the committed experiments.
        self._left = np.eye(worths.shape[1])
        self._weighed: dict[int, tuple[Floats, Floats]] = {}
        self._weigh(regret.leaders, regret.fine)

    def gains(self) -> Gains:
        """Experiments that screening passed over get a share of the others' gains, by their promise."""
        regret = self._regret
        promise = regret.promise[self._numbers]
        wanted = self._numbers[np.argsort(-promise / self._costs, kind="stable")[:_NUM_LEADERS]]
        if new := sorted(set(wanted.tolist()) - self._weighed.keys()):
            self._weigh(new, regret.sketch([regret.candidates[number] for number in new]))
        is_weighed = np.isin(self._numbers, list(self._weighed))
        gains, errors = np.zeros((2, len(self._rows)))
        for index in np.flatnonzero(is_weighed):
            shifts = (
                self._deviations
                @ self._left
                @ self._directions(*self._weighed[self._numbers[index]], self._rows[index])
            )
            gains[index], errors[index] = _expected_rise(self._means, shifts)
        rate = np.quantile(gains[is_weighed] / np.maximum(promise[is_weighed], 1e-300), 0.1, method="lower")
        gains[~is_weighed] = errors[~is_weighed] = rate * promise[~is_weighed]
        return Gains(gains[:, None], errors)

    def commit(self, experiment: Experiment) -> None:
        sketch = self._regret.sketch([experiment.intervention])
        axes, sizes, _ = np.linalg.svd(
            self._directions(sketch.means[0], sketch.noise[0], experiment.rows), full_matrices=False
        )
        self._left = self._left - (self._left @ axes) * (1 - np.sqrt((1 - sizes**2).clip(min=0))) @ axes.T

    def figures(self) -> dict[str, float]:
        """The best that could be had, less the best that the committed experiments are expected to reveal."""
        scale = np.sqrt(len(self._left) - 1)
        values, axes = np.linalg.eigh(np.eye(len(self._left)) - self._left @ self._left.T)
        revealed = self._deviations @ (axes * np.sqrt(values.clip(min=0))) @ axes.T
        whole, known = ((self._means[:, None] + scale * own).max(axis=0).mean() for own in (self._deviations, revealed))
        return {"forecast_risk": max(float(whole - known), 0.0)}

    def _weigh(self, numbers: Iterable[int], sketch: _Sketch) -> None:
        self._weighed |= {
            int(number): pair
            for number, pair in zip(numbers, zip(sketch.means, sketch.noise, strict=True), strict=True)
        }

    def _directions(self, means: Floats, noise: Floats, rows: int) -> Floats:
        """(k, measurements) D (DᵀD + noise / rows)^-½, for the deviations D of the measurements' means."""
        deviations = self._left.T @ (means - means.mean(axis=0)) / np.sqrt(len(means) - 1)
        covariance = deviations.T @ deviations + noise / rows
        scales = np.sqrt(covariance.diagonal()) + 1e-9 * np.abs(means).max(axis=0) + 1e-300
        values, axes = np.linalg.eigh(covariance / scales / scales[:, None])
        return np.asarray(deviations / scales @ axes / np.sqrt(values.clip(min=0) + 1e-6))


def _improvement(gaps: Floats, spreads: Floats) -> Floats:
    """E max(gap + spread z, 0) for standard normal z. It stays above zero, so that hopeless runs keep an order."""
    scores = (gaps / (spreads + 1e-100)).clip(-30, 1e100)
    return np.asarray(spreads * (scores * ndtr(scores) + np.exp(-0.5 * scores**2) / np.sqrt(2 * np.pi)))


def _expected_rise(means: Floats, shifts: Floats) -> tuple[float, float]:
    """E max(means + shifts z) - max(means) for standard normal z, with its standard error.

    The closest rival's part is exact. For the rest, outcomes are drawn wide and reweighed, since it needs a surprise.
    """
    normals = np.random.default_rng(0).standard_normal((_OUTCOMES, shifts.shape[1]))
    stretch = 2 ** (1 / np.sqrt(shifts.shape[1]))
    weights = stretch ** shifts.shape[1] * np.exp(-0.5 * (stretch**2 - 1) * np.square(normals).sum(axis=1))
    best = means.argmax()
    gaps, shifts = means - means[best], shifts - shifts[best]
    alone = _improvement(gaps, np.linalg.norm(shifts, axis=1))
    leads = gaps[:, None] + np.multiply.outer([stretch, -stretch], shifts @ normals.T)
    rises = weights * (leads.max(axis=1) - leads[:, alone.argmax()].clip(min=0)).mean(axis=0)
    return float(alone.max() + rises.mean()), float(rises.std() / np.sqrt(_OUTCOMES))
