"""Ranking experiments, and choosing several in turn, once the input is checked and the objective is fixed."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.active_learning.candidates import Experiment
from dowhy_bwgp.active_learning.effect_variance import EffectVariance
from dowhy_bwgp.active_learning.goals import Goal, LearnEffect
from dowhy_bwgp.active_learning.objective import Effort, Forecast, Gains, Objective
from dowhy_bwgp.active_learning.records.failures import all_given_up
from dowhy_bwgp.active_learning.regret import Regret
from dowhy_bwgp.active_learning.risk.dynamic_programming import gains_by_dynamic_programming, obstacle
from dowhy_bwgp.active_learning.risk.objective import MechanismRisk
from dowhy_bwgp.active_learning.risk.yardstick import Yardstick
from dowhy_bwgp.active_learning.space_filling import SpaceFilling
from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.checks import check_count
from dowhy_bwgp.graph.interventions import shown

Method = Literal["auto", "sampling", "dynamic_programming"]

MAX_STEPS = 1000
_SMALLEST_SHARE = 0.01
# Three experiments at 0.1 fit a budget of 0.3, although their sum in floating point is larger.
_BUDGET_SLACK = 1 + 1e-9


@dataclass(frozen=True)
class ExperimentChoice:
    """A choice to be made among ``experiments``, while the ``pending`` ones are still running.

    ``chances`` gives, for some experiments, the chance that a row teaches each node of the objective, with NaN where
    the node is set. Without it every run is taken to succeed.
    """

    causal_model: ProbabilisticCausalModel
    objective: Objective
    experiments: Sequence[Experiment]
    pending: Sequence[Experiment]
    chances: Callable[[Sequence[Experiment]], Floats] | None = None

    def suggest(self, batch_size: int | None, budget: float | None, method: Method) -> pd.DataFrame:
        """Return the table that `suggest_interventions` describes."""
        if method not in ("auto", "sampling", "dynamic_programming"):
            raise ValueError(f"method must be 'auto', 'sampling' or 'dynamic_programming', but got {method!r}.")
        funds = math.inf if budget is None else budget
        experiments = self._affordable(funds)
        if batch_size is not None:
            check_count("batch_size", batch_size, 1, MAX_STEPS)
        if not isinstance(self.objective, MechanismRisk):
            reason: str | None = "it serves only the default goal of a fitted model"
        elif self.pending or (batch_size or 1) > 1:
            reason = "a batch or a pending experiment makes the gains depend on one another"
        else:
            reason = obstacle(self.objective, experiments)
        if method == "dynamic_programming" and reason:
            raise ValueError(f"Dynamic programming cannot be used, because {reason}. Use method='sampling'.")

        method = "sampling" if method == "sampling" or reason else "dynamic_programming"
        chances = self._chances(experiments)
        if batch_size is not None and batch_size > 1:
            chosen, gains, _ = self._choose(experiments, chances, batch_size, funds, repeat=False)
            table = self._table([experiments[index] for index in chosen], gains, chances[chosen])
        else:
            if method == "dynamic_programming" and isinstance(self.objective, MechanismRisk):
                gains = gains_by_dynamic_programming(self.objective, experiments)
            else:
                gains = self._forecast(experiments, 0).gains()
            table = self._table(experiments, gains.discounted(chances), chances)
            table = table.sort_values(["gain_per_cost", "success_chance"], ascending=False, kind="stable")
            table = table.iloc[:batch_size].reset_index(drop=True)
        if self.chances is None:
            table = table.drop(columns="success_chance")
        table.attrs["method"] = "space filling" if isinstance(self.objective, SpaceFilling) else method
        return table

    def run_sheet(self, budget: float) -> pd.DataFrame:
        """Return the table that `plan` describes."""
        offered = self._affordable(budget)
        if budget / max(experiment.cost for experiment in offered) > MAX_STEPS:
            raise _too_long(budget)
        chosen, _, forecasts = self._choose(offered, self._chances(offered), MAX_STEPS + 1, budget, repeat=True)
        experiments = [offered[index] for index in chosen]
        if len(experiments) > MAX_STEPS:
            raise _too_long(budget)
        costs = [experiment.cost for experiment in experiments]
        figures: dict[Hashable, Any] = {
            "rows": [experiment.rows for experiment in experiments],
            "cost": costs,
            "total_cost": np.cumsum(costs),
            # More rows never raise the expected risk; only an ensemble's sampling error does.
            **{name: column.to_numpy() for name, column in pd.DataFrame(forecasts).cummin().items()},
            "intervention": shown(self.causal_model, (experiment.intervention for experiment in experiments)),
        }
        controls = {node for experiment in self.experiments for node in experiment.intervention}
        settings = {
            f"do({node})" if node in figures else node: [own.get(node, np.nan) for own in figures["intervention"]]
            for node in self.causal_model.graph
            if node in controls
        }
        columns = settings | figures
        sheet = pd.DataFrame(dict(enumerate(columns.values())), index=pd.RangeIndex(1, len(costs) + 1, name="step"))
        return sheet.set_axis(pd.Index(list(columns), tupleize_cols=False), axis=1)

    def _affordable(self, funds: float) -> list[Experiment]:
        within = affordable(self.experiments, funds)
        if not within:
            cheapest = min(experiment.cost for experiment in self.experiments)
            raise ValueError(
                f"No experiment fits the budget: {max(funds, 0):g} is left, and the cheapest costs {cheapest:g}."
            )
        return within

    def _chances(self, experiments: Sequence[Experiment]) -> Floats:
        if self.chances is None:
            return np.ones((len(experiments), len(self.objective.nodes)))
        chances = self.chances(experiments)
        if all_given_up(chances):
            warnings.warn(
                "Runs have failed at or near every candidate that the budget allows, so none is expected to teach "
                "anything. See `campaign.failures`.",
                stacklevel=6,
            )
        return np.nan_to_num(chances, nan=1.0)

    def _forecast(self, experiments: Sequence[Experiment], steps: int) -> Forecast:
        upcoming = [*self.pending, *(experiments if steps else [])]
        forecast = self.objective.forecast(experiments, upcoming, len(self.pending) + steps)
        for experiment in self.pending:
            forecast.commit(experiment)
        return forecast

    def _choose(
        self, experiments: list[Experiment], chances: Floats, steps: int, funds: float, repeat: bool
    ) -> tuple[list[int], Gains, list[dict[str, float]]]:
        """Take the best gain per cost again and again. Return the positions, the gains and the figures after each."""
        costs = np.array([experiment.cost for experiment in experiments])
        forecast = self._forecast(experiments, math.ceil(min(steps, funds / costs.min())))
        allowed, funds = np.ones(len(experiments), dtype=bool), funds * _BUDGET_SLACK
        chosen: list[int] = []
        by_node, errors, figures = [], [], []
        while len(chosen) < steps and (allowed := allowed & (costs <= funds)).any():
            gains = forecast.gains().discounted(chances)
            best = int(np.argmax(np.where(allowed, gains.by_node.sum(axis=1) / costs, -1)))
            if chosen and not gains.by_node[best].any():
                break
            forecast.commit(experiments[best])
            chosen.append(best)
            by_node.append(gains.by_node[best])
            errors.append(gains.standard_error[best])
            figures.append(forecast.figures() if repeat else {})
            funds -= costs[best]
            if not repeat:
                allowed &= [experiment.intervention != experiments[best].intervention for experiment in experiments]
        return chosen, Gains(np.array(by_node), np.array(errors)), figures

    def _table(self, experiments: Sequence[Experiment], gains: Gains, chances: Floats) -> pd.DataFrame:
        reductions, costs = gains.by_node.sum(axis=1), np.array([experiment.cost for experiment in experiments])
        return pd.DataFrame(
            {
                "intervention": shown(self.causal_model, (experiment.intervention for experiment in experiments)),
                "risk_reduction": reductions,
                "cost": costs,
                "gain_per_cost": reductions / costs,
                "standard_error": gains.standard_error,
                "rows": [experiment.rows for experiment in experiments],
                "teaches": [self._shares(by_node) for by_node in gains.by_node],
                "success_chance": chances.min(axis=1),
            }
        )

    def _shares(self, by_node: Floats) -> dict[Hashable, float]:
        nodes, shares = list(self.objective.nodes), by_node / (by_node.sum() or 1.0)
        order = np.argsort(-shares, kind="stable")
        return {nodes[index]: round(float(shares[index]), 2) for index in order if shares[index] >= _SMALLEST_SHARE}


def affordable(experiments: Sequence[Experiment], funds: float) -> list[Experiment]:
    """Return the experiments that cost no more than ``funds``."""
    return [experiment for experiment in experiments if experiment.cost <= funds * _BUDGET_SLACK]


def _too_long(budget: float) -> ValueError:
    return ValueError(
        f"A budget of {budget:g} buys more than {MAX_STEPS:,} experiments, which is the limit of one plan. "
        "Plan a part of the budget, or take more rows in each experiment."
    )


def objective_of(
    causal_model: ProbabilisticCausalModel,
    goal: Goal | None,
    offered: Sequence[Experiment],
    yardstick: Callable[[], Yardstick],
    effort: Effort,
    knobs: Sequence[Hashable] = (),
    unworkable: Sequence[Experiment] = (),
) -> Objective:
    """Return a goal's objective under the present fit. Each takes those of the arguments that it needs."""
    if goal is None:
        return MechanismRisk(causal_model, yardstick(), effort)
    if isinstance(goal, LearnEffect):
        return EffectVariance(causal_model, goal, offered, effort, knobs)
    return Regret(causal_model, goal, offered, effort, unworkable)
