"""The objective of a campaign that cannot fit yet: to spread its runs over the candidates."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dowhy_bwgp.active_learning.candidates import Experiment, setting_key
from dowhy_bwgp.active_learning.objective import Forecast, Gains
from dowhy_bwgp.columns.kinds import holds_labels
from dowhy_bwgp.core import Matern
from dowhy_bwgp.graph.interventions import Intervention

_MOST_POINTS = 256
_NUGGET = 0.05


class SpaceFilling:
    """The mean variance over the candidates of one fixed Gaussian process, of which each run shows a value.

    ``tried`` lists the interventions that have been run.
    """

    def __init__(self, offered: Sequence[Experiment], tried: Sequence[Intervention], nodes: Sequence[Hashable]) -> None:
        self.nodes, self._tried = nodes, tried
        self._candidates = [own.intervention for own in offered]

    def forecast(self, experiments: Sequence[Experiment], upcoming: Sequence[Experiment], num_commits: int) -> Forecast:
        return _Spread(self._candidates, self._tried, experiments, upcoming, len(self.nodes))

    def standing(self) -> dict[str, float]:
        return {"risk": math.nan}


class _Spread:
    def __init__(
        self,
        candidates: Sequence[Intervention],
        tried: Sequence[Intervention],
        experiments: Sequence[Experiment],
        upcoming: Sequence[Experiment],
        num_nodes: int,
    ) -> None:
        points = [candidates[index] for index in np.random.default_rng(0).permutation(len(candidates))[:_MOST_POINTS]]
        settings = [*(own.intervention for own in (*experiments, *upcoming)), *points, *tried]
        self._positions = {setting_key(own): position for position, own in enumerate(settings)}
        self._x, self._count, self._num_nodes = _coordinates(settings), len(experiments), num_nodes
        self._points = slice(len(settings) - len(tried) - len(points), len(settings) - len(tried))
        length = 0.5 * math.sqrt(max(1, len({node for own in candidates for node in own})))
        self._kernel = Matern(2.5, 1.0, self._x.new_full((self._x.shape[1],), 1 / length))
        self._known = self._x.new_zeros(len(settings), 0)
        for intervention in tried:
            self.commit(Experiment(intervention))

    def gains(self) -> Gains:
        x, known = self._x[: self._count], self._known[: self._count]
        covariances = self._kernel(x, self._x[self._points]) - known @ self._known[self._points].T
        gains = (covariances.square().mean(1) / (1 + _NUGGET - known.square().sum(1))).numpy()
        return Gains(np.tile(gains[:, None] / self._num_nodes, self._num_nodes), np.zeros(self._count))

    def commit(self, experiment: Experiment) -> None:
        at = self._positions[setting_key(experiment.intervention)]
        covariance = self._kernel(self._x, self._x[at, None])[:, 0] - self._known @ self._known[at]
        self._known = torch.column_stack([self._known, covariance / (covariance[at] + _NUGGET).sqrt()])

    def figures(self) -> dict[str, float]:
        return {"forecast_risk": math.nan}


def _coordinates(settings: Sequence[Intervention]) -> Tensor:
    """Each number by its rank from 0 to 1, each label one-hot, and whether each node is set."""
    columns = [np.zeros((len(settings), 1))]
    for node in dict.fromkeys(node for own in settings for node in own):
        values = pd.Series(
            [np.mean(own[node]) if isinstance(own.get(node), tuple) else own.get(node) for own in settings]
        )
        if holds_labels(values.to_numpy()):
            columns.append(pd.get_dummies(values.astype(str)).to_numpy(float) / math.sqrt(2))
        else:
            ranks = values.rank(method="dense")
            columns.append(np.column_stack([((ranks - 0.5) / ranks.max()).fillna(0.5), values.isna()]))
    return torch.from_numpy(np.hstack(columns))
