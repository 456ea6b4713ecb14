"""The objective of `LearnEffect`: the posterior variance of one average effect."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from scipy.special import ndtri

from dowhy_bwgp.active_learning.candidates import Experiment, distinct_interventions
from dowhy_bwgp.active_learning.goals import LearnEffect
from dowhy_bwgp.active_learning.objective import Effort, Forecast, Gains
from dowhy_bwgp.active_learning.risk.beliefs import ENSEMBLE, Belief
from dowhy_bwgp.active_learning.risk.sampling import SampledForecast
from dowhy_bwgp.active_learning.simulation import uncertain_causes
from dowhy_bwgp.arrays import Draws, Floats, Values
from dowhy_bwgp.core import CENTRAL
from dowhy_bwgp.graph.copying import copy_model
from dowhy_bwgp.graph.estimates import median_and_ends
from dowhy_bwgp.graph.interventions import InterventionReader, values_of
from dowhy_bwgp.graph.nodes import column_of, empirical_root
from dowhy_bwgp.graph.population import Population
from dowhy_bwgp.graph.tasks import seeded
from dowhy_bwgp.hashing import mix
from dowhy_bwgp.mechanisms.root import RootDistribution

_TWINS = 64


class _Root(NamedTuple):
    """The variance that a root's sampling error adds, from so many rows."""

    variance: float
    rows: float

    def after(self, rows: int) -> "_Root":
        return _Root(self.variance * self.rows / (self.rows + rows), self.rows + rows)


class EffectVariance:
    """Each node is varied alone, with the others at their centres, which tells its part of the variance.

    The `knobs` are roots with no distribution of their own. They take the values on offer, which have no sampling
    error. See `Objective` and `LearntFunctions` for the methods.
    """

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        goal: LearnEffect,
        offered: Sequence[Experiment],
        effort: Effort,
        knobs: Collection[Hashable] = (),
    ) -> None:
        causal_model = _with_offered_values(causal_model, knobs, offered) if knobs else causal_model
        self.model, self.effort, self._target = causal_model, effort, goal.target_node
        read = InterventionReader(causal_model, pd.RangeIndex(_TWINS))
        self._arms = read(goal.interventions_alternative), read(goal.interventions_reference)
        causes = uncertain_causes(causal_model, [self._target])
        centres = dict.fromkeys(causes, np.full(len(ENSEMBLE), CENTRAL))
        # With all at their centres only the simulation's error is left, which the other calls share.
        self._central = self._effects(centres)
        parts = {node: self._effects(centres | {node: ENSEMBLE}) - self._central for node in causes}
        self._parts = {node: own for node, own in parts.items() if own.any()} or parts
        self._roots = {
            node: _Root(float((self._effects(centres, [node]) - self._central).var()), float(root.weights.sum()))
            for node in filter(nx.ancestors(causal_model.graph, self._target).__contains__, causal_model.graph)
            if node not in knobs
            and not all(node in arm and not callable(arm[node]) for arm in self._arms)
            and (root := empirical_root(causal_model, node))
        }
        self.nodes, self.weights = [*self._parts, *self._roots], dict.fromkeys(self._parts, 1.0)

    def belief(self, node: Hashable, landmarks: Values | None) -> Belief:
        return Belief.about(self.model.causal_mechanism(node), self._parts[node])

    def population(self, num_units: int, num_samples: int, repeat: int = 0) -> Population:
        return Population(self.model, mix(np.arange(num_units), repeat), num_samples, self.effort.seed)

    def forecast(self, experiments: Sequence[Experiment], upcoming: Sequence[Experiment], num_commits: int) -> Forecast:
        return _WithRoots(SampledForecast(self, experiments, upcoming, num_commits), dict(self._roots), experiments)

    def figures(self, risks: Floats) -> dict[str, float]:
        # What the parts leave out, as the doubts multiply, is taken to shrink with them.
        today = sum(own.var() for own in self._parts.values())
        whole = max(self._draws.var() - sum(root.variance for root in self._roots.values()), today)
        return {"forecast_risk": float(risks.sum() * whole / (today or 1.0))}

    def standing(self) -> dict[str, float]:
        _, lower, upper = median_and_ends(self._draws, 0.95)
        return {"risk": float(self._draws.var()), "estimate": float(self._draws.mean()), "lower": lower, "upper": upper}

    @cached_property
    def _draws(self) -> Floats:
        return np.asarray(self._effects({}, self._roots) - self._central + self._central.mean())

    def _effects(self, draws: Mapping[Hashable, Draws], bootstrapped: Collection[Hashable] = ()) -> Floats:
        """(draws,) the expected effect on a new unit."""
        keys, seed = np.zeros(1, dtype=np.uint64), self.effort.seed
        population = Population(
            self.model, keys, len(ENSEMBLE), seed, twins=_TWINS, bootstrapped=bootstrapped, draws=draws
        )
        with seeded(seed):  # A function may be random.
            first, second = (population.expected(self._target, arm)[0, :, -1] for arm in self._arms)
        return np.asarray(first - second)


def _with_offered_values(
    causal_model: ProbabilisticCausalModel, knobs: Collection[Hashable], offered: Sequence[Experiment]
) -> ProbabilisticCausalModel:
    """A copy in which each of these roots is set as a random candidate would set it."""
    model, quantiles, settings = copy_model(causal_model), (np.arange(8) + 0.5) / 8, distinct_interventions(offered)
    for node in knobs:
        root = RootDistribution(column := column_of(model, node))
        counts = Counter(own[node] for own in settings)
        values = np.concatenate([values_of(column, setting, quantiles) for setting in counts])
        root.fit(column.presented(values), weights=np.repeat([*counts.values()], len(quantiles)).astype(float))
        model.set_causal_mechanism(node, root)
    return model


@dataclass
class _WithRoots:
    """Adds what a row shows of the roots that it leaves alone. See `Forecast` for the methods."""

    mechanisms: Forecast
    roots: dict[Hashable, _Root]
    experiments: Sequence[Experiment]

    def gains(self) -> Gains:
        gains = self.mechanisms.gains()
        by_root = (
            [
                (node not in own.intervention) * (root.variance - root.after(own.rows).variance)
                for own in self.experiments
            ]
            for node, root in self.roots.items()
        )
        return Gains(np.column_stack([gains.by_node, *by_root]), gains.standard_error)

    def commit(self, experiment: Experiment) -> None:
        self.mechanisms.commit(experiment)
        for node in self.roots.keys() - experiment.intervention.keys():
            self.roots[node] = self.roots[node].after(experiment.rows)

    def figures(self) -> dict[str, float]:
        risk = self.mechanisms.figures()["forecast_risk"] + sum(root.variance for root in self.roots.values())
        return {"forecast_risk": risk, "forecast_width": 2 * ndtri(0.975) * np.sqrt(risk)}
