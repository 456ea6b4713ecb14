"""What to run next, for a model that is already fitted."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.active_learning.candidates import (
    Candidates,
    ExperimentCost,
    Pending,
    Sizes,
    offer,
    read_candidates,
    read_pending,
)
from dowhy_bwgp.active_learning.choice import ExperimentChoice, Method, objective_of
from dowhy_bwgp.active_learning.goals import Goal, check_goal
from dowhy_bwgp.active_learning.objective import Effort
from dowhy_bwgp.active_learning.risk.yardstick import RiskDomains, make_yardstick
from dowhy_bwgp.checks import check_amount
from dowhy_bwgp.graph.nodes import require_fitted
from dowhy_bwgp.graph.tasks import next_seed


def suggest_interventions(
    causal_model: ProbabilisticCausalModel,
    candidates: Candidates,
    *,
    goal: Goal | None = None,
    cost: ExperimentCost | None = None,
    domains: RiskDomains | None = None,
    weights: Mapping[Any, float] | None = None,
    target: Hashable | None = None,
    rows: Sizes = 1,
    row_cost: ExperimentCost = 0.0,
    batch_size: int | None = None,
    pending: Pending = (),
    budget: float | None = None,
    exploration: float = 1.0,
    method: Method = "auto",
    num_samples: int | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Rank interventions by V(i | D): the expected fall in `expected_risk`, divided by the cost.

    An experiment teaches about every node that it does not set, upstream ones included. Its worth is exact for a
    Gaussian posterior at fixed hyperparameters, and otherwise that of the best linear update. Nothing is refitted.

    Args:
        causal_model: A fitted model. Nodes with other packages' mechanisms pass samples on and carry no risk.
        candidates: A list of ``{node: value}``. A value may be a ``(low, high)`` range, from which each row is drawn
            uniformly. ``{}`` means "just observe". Or a table with a candidate in each row, where a missing cell leaves
            its node alone.
        goal: A `Maximize`, `Minimize` or `LearnEffect`. The risk is then the expected regret of the candidate that
            looks best, or the effect's variance. By default it is that of all mechanisms.
        cost: The cost of setting an experiment up: a number, or a function of the candidate. By default 1, or 0 if
            there is a ``row_cost``.
        domains, weights, target, exploration: What counts as risk under the default goal; see `expected_risk`.
        rows: How many rows an experiment takes, or a list of sizes to choose from, or a function of the candidate that
            returns either.
        row_cost: The further cost of each row: a number, or a function of the candidate.
        batch_size: Return up to this many different interventions to run together, each valued given those before it.
        pending: Experiments whose rows are not in yet: interventions, or ``(intervention, rows)`` pairs.
        budget: Leave out experiments that cost more than this; a batch keeps within it as a whole.
        method: ``"sampling"`` is Algorithm 1, for any DAG. ``"dynamic_programming"`` is Algorithm 2, for single rows
            where each node has one numeric parent; ``"auto"`` uses it where it can.
        num_samples: The outcomes simulated for each candidate, all candidates sharing the same random draws. By
            default from 128 for few candidates down to 8 for many; at most 4,096.
        n_jobs: joblib workers for long lists of candidates; by default ``gcm.config.default_n_jobs``.

    Returns:
        A frame, best first, with ``intervention``, ``risk_reduction``, ``cost``, ``gain_per_cost``, the
        ``standard_error`` of the risk reduction (0 for Algorithm 2), the ``rows`` to take, and ``teaches``, which maps
        each node with at least 1% of the gain to its share. ``.attrs["method"]`` names the algorithm.
    """
    funds = None if budget is None else check_amount("budget", budget)
    effort = Effort(exploration, num_samples, next_seed(), n_jobs)
    choice = _choice(causal_model, candidates, goal, cost, domains, weights, target, rows, row_cost, pending, effort)
    return choice.suggest(batch_size, funds, method)


def plan(
    causal_model: ProbabilisticCausalModel,
    candidates: Candidates,
    budget: float,
    *,
    goal: Goal | None = None,
    cost: ExperimentCost | None = None,
    domains: RiskDomains | None = None,
    weights: Mapping[Any, float] | None = None,
    target: Hashable | None = None,
    rows: Sizes = 1,
    row_cost: ExperimentCost = 0.0,
    pending: Pending = (),
    exploration: float = 1.0,
    num_samples: int | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Spend a budget in advance, each time on the best gain per cost given the steps before.

    A candidate may come up more than once. A plan has at most 1,000 steps, and cannot react to surprises as a
    `Campaign` does. The other arguments are those of `suggest_interventions`.

    Returns:
        A run sheet with a line for each step. Each variable that can be set has a column, which is missing where it is
        left alone, and is named ``do(name)`` if its name is one of the following. Then come ``rows``, ``cost``, the
        running ``total_cost``, the ``forecast_risk`` after the step, each node's forecast root-mean-square error in
        its own units as ``<node>_error``, and the ``intervention`` as a mapping.
    """
    funds = check_amount("budget", budget)
    effort = Effort(exploration, num_samples, next_seed(), n_jobs)
    choice = _choice(causal_model, candidates, goal, cost, domains, weights, target, rows, row_cost, pending, effort)
    return choice.run_sheet(funds)


def _choice(
    causal_model: ProbabilisticCausalModel,
    candidates: Candidates,
    goal: Goal | None,
    cost: ExperimentCost | None,
    domains: RiskDomains | None,
    weights: Mapping[Any, float] | None,
    target: Hashable | None,
    rows: Sizes,
    row_cost: ExperimentCost,
    pending: Pending,
    effort: Effort,
) -> ExperimentChoice:
    require_fitted(causal_model)
    interventions = read_candidates(causal_model, candidates)
    experiments = offer(interventions, rows, cost, row_cost)
    running = read_pending(causal_model, pending, experiments)
    check_goal(causal_model, goal)
    yardstick = partial(make_yardstick, causal_model, interventions, domains, weights, target)
    objective = objective_of(causal_model, goal, experiments, yardstick, effort)
    return ExperimentChoice(causal_model, objective, experiments, running)
