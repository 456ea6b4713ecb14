"""The default objective: the error of every mechanism, everywhere in its domain."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.graph import get_ordered_predecessors
from numpy.typing import ArrayLike

from dowhy_bwgp.active_learning.candidates import Experiment
from dowhy_bwgp.active_learning.objective import Effort, Forecast
from dowhy_bwgp.active_learning.risk.beliefs import Belief
from dowhy_bwgp.active_learning.risk.parent_units import ParentUnits
from dowhy_bwgp.active_learning.risk.sampling import SampledForecast
from dowhy_bwgp.active_learning.risk.yardstick import Yardstick
from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.graph.population import Population
from dowhy_bwgp.graph.tables import node_index
from dowhy_bwgp.hashing import mix

GuessedFunctions = Mapping[Any, Callable[[pd.DataFrame], ArrayLike]]


class MechanismRisk:
    """Σₙ αₙ ∫ Var fₙ dΠₙ. See `Objective` and `LearntFunctions` for the methods."""

    def __init__(self, causal_model: ProbabilisticCausalModel, yardstick: Yardstick, effort: Effort) -> None:
        self.model, self.points, self.weights, self.effort = causal_model, yardstick.points, yardstick.weights, effort
        self.nodes, self._beliefs = list(self.weights), dict[Hashable, Belief]()
        self._units = {
            node: ParentUnits.of(causal_model.causal_mechanism(node), own) for node, own in self.points.items()
        }

    def belief(self, node: Hashable, landmarks: Values | None = None) -> Belief:
        if landmarks is None and node in self._beliefs:
            return self._beliefs[node]
        belief = Belief.over(self.model.causal_mechanism(node), self.points[node], self.effort.exploration, landmarks)
        return belief if landmarks is not None else self._beliefs.setdefault(node, belief)

    def population(self, num_units: int, num_samples: int, repeat: int = 0, seed: int | None = None) -> Population:
        keys = mix(np.arange(num_units), repeat)
        return Population(
            self.model, keys, num_samples, self.effort.seed if seed is None else seed, restatements=self._units
        )

    def forecast(self, experiments: Sequence[Experiment], upcoming: Sequence[Experiment], num_commits: int) -> Forecast:
        return SampledForecast(self, experiments, upcoming, num_commits)

    def figures(self, risks: Floats) -> dict[str, float]:
        errors = {f"{node}_error": math.sqrt(risk) for node, risk in zip(self.nodes, risks, strict=True)}
        return {"forecast_risk": float(risks @ list(self.weights.values()))} | errors

    def standing(self) -> dict[str, float]:
        return {"risk": float(self.by_node().sum())}

    def by_node(self, estimates: GuessedFunctions | None = None) -> pd.Series:
        """Return `expected_risk`."""
        result = dict.fromkeys(self.model.graph, 0.0)
        for node, points in self.points.items():
            belief = self.belief(node)
            risk = sum(float(part.spectrum.sum()) for part in belief.today())
            if estimates and node in estimates:
                parents = pd.DataFrame(points, columns=node_index(get_ordered_predecessors(self.model.graph, node)))
                estimate = np.asarray(estimates[node](parents.infer_objects()), dtype=float)
                if estimate.size != belief.mean.size or not np.isfinite(estimate).all():
                    raise ValueError(
                        f"The estimate of {node!r} must give {belief.mean.shape[1]} finite number(s) for each of "
                        f"{len(points)} rows, but gave shape {estimate.shape} with "
                        f"{np.isfinite(estimate).sum()} finite."
                    )
                risk += float(np.square(estimate.reshape(belief.mean.shape) - belief.mean).sum(axis=1).mean())
            result[node] = self.weights[node] * risk
        return pd.Series(list(result.values()), index=node_index(result), name="risk")
