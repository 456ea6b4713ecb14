"""The two public functions. They check the user's input; what lies beneath them trusts it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.checks import check_count, check_nodes, require_causal_model
from dowhy_bwgp.graph.facts import CounterfactualWorlds
from dowhy_bwgp.graph.interventions import InterventionReader
from dowhy_bwgp.graph.tables import read_table
from dowhy_bwgp.recourse.constraints import Constraint, SuccessProbability
from dowhy_bwgp.recourse.costs import ActionCost, RowFunction
from dowhy_bwgp.recourse.decision_rule import DecisionRule
from dowhy_bwgp.recourse.domains import read_domains
from dowhy_bwgp.recourse.individuals import Individuals, with_every_node
from dowhy_bwgp.recourse.limits import Actionable, resolve_limits
from dowhy_bwgp.recourse.problem import Problem
from dowhy_bwgp.recourse.result import Query, Recourse
from dowhy_bwgp.recourse.solver import check, solve
from dowhy_bwgp.recourse.tables import summary_table


def find_recourse(
    causal_model: ProbabilisticCausalModel,
    classifier: Any,
    observed_data: pd.DataFrame,
    actionable: Iterable[Hashable] | Mapping[Any, Actionable],
    *,
    confidence: float = 0.95,
    threshold: float | None = None,
    noise_correlation: float = 1.0,
    constraint: Constraint | None = None,
    desired_class: Any = None,
    features: Sequence[Hashable] | None = None,
    cost: ActionCost = "l2",
    max_nodes: int | None = None,
    feasible: RowFunction | None = None,
    must_not_move: Iterable[Hashable] | Mapping[Any, float] = (),
    reference_data: pd.DataFrame | None = None,
    alternatives: int = 1,
    num_samples: int | None = None,
    budget: int | None = None,
    n_jobs: int | None = None,
) -> Recourse:
    """For each individual, find the cheapest action that will get them accepted.

    It solves Eq. 1 of the BW-GP paper over the set of nodes I and their values θ:

        min cost(θ, x)  subject to  P(h accepts X | do(X_I = θ), x) >= confidence,

    where X is individual x's counterfactual. The search is random and has a finite budget, so it proves neither that
    its action is the cheapest nor that none exists.

    Args:
        causal_model: A fitted model whose mechanisms are invertible: ours, DoWhy's, or a mix.
        classifier: h: a fitted scikit-learn classifier or pipeline, or a function of a frame that returns a
            probability or a boolean for each row. A list of them stands for doubt about the rule; all are as likely.
        observed_data: A pandas, Polars or Arrow table with a row per individual. It needs the columns that the
            classifier reads, and the nodes on which the effects of an action on those depend.
        actionable: The nodes that may be set, or a mapping from them to their `Actionable` limits.
        confidence: The least probability of success.
        threshold: The least score that counts as success. By default a classifier's own ``predict`` decides, and a
            function's score must reach 0.5.
        noise_correlation: How much of the individual's own noise carries over. 0 gives the paper's CATE variant.
        constraint: An `ExpectedScore` or a `LowerConfidenceBound` to meet instead of ``confidence``.
        desired_class: The class that counts as success; needed unless the classes are 0 and 1, or booleans.
        features: The columns, in order, of a classifier that was fitted without names, or those that a function reads.
        cost: ``"l2"`` or ``"l1"``, the norm of the changes, each over its node's range in the data; or a function of
            two frames, the old rows and the same rows with the action's values in place, that returns their costs.
        max_nodes: The most nodes that one action may set.
        feasible: A function of the old rows and the new ones, knock-on effects included, that says which are allowed.
        must_not_move: Nodes that are not actionable and that an action may not move either, or a mapping from them to
            the largest move allowed. Actions that would move them are rejected.
        reference_data: The rows that give each node's range. By default the model's training data; a mechanism that
            keeps none is sampled.
        alternatives: How many actions to offer, each on a different set of nodes.
        num_samples: The draws on which an action is settled, and the fresh ones on which it is then checked. By default
            1,000, or more above a confidence of 0.99.
        budget: How many actions to screen per individual. By default 200, and 150 more per node that can matter.
        n_jobs: joblib workers; by default ``gcm.config.default_n_jobs``. It does not change the results.
    """
    check_count("alternatives", alternatives, least=1, most=100)
    if budget is not None:
        check_count("budget", budget, least=10, most=100_000)
    specs = _read_actionable(actionable)
    observed_data = _read_observed(observed_data)
    rule = DecisionRule(classifier, observed_data, _read_features(features), desired_class)
    goal = SuccessProbability(confidence) if constraint is None else constraint
    rules = cost, max_nodes, feasible, _read_tolerances(must_not_move)
    problem = Problem(causal_model, rule, list(specs), goal, threshold, noise_correlation, *rules, num_samples)
    problem, individuals = _with_data(problem, observed_data, specs, reference_data, for_search=True)
    return Recourse(
        Query(problem, individuals, partial(solve, alternatives=alternatives, budget=budget, n_jobs=n_jobs))
    )


def evaluate_actions(
    causal_model: ProbabilisticCausalModel,
    classifier: Any,
    observed_data: pd.DataFrame,
    actions: pd.DataFrame | Mapping[Any, Any],
    *,
    actionable: Iterable[Hashable] | Mapping[Any, Actionable] | None = None,
    confidence: float = 0.95,
    threshold: float | None = None,
    noise_correlation: float = 1.0,
    constraint: Constraint | None = None,
    desired_class: Any = None,
    features: Sequence[Hashable] | None = None,
    cost: ActionCost = "l2",
    max_nodes: int | None = None,
    feasible: RowFunction | None = None,
    must_not_move: Iterable[Hashable] | Mapping[Any, float] = (),
    reference_data: pd.DataFrame | None = None,
    num_samples: int | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Check advice from any source. The arguments not listed are those of `find_recourse`.

    Args:
        actions: The values to set, missing where a node is left alone: a frame with ``observed_data``'s index, a
            Polars or Arrow table in its order, or a mapping from each node to one value, or to one per row.
        actionable: Limits to hold the actions to, and the weights of the cost. By default there are none.

    Returns:
        A row per individual. ``found`` says that the action keeps the limits and meets the constraint within two
        Monte Carlo standard errors, and ``blocked_by`` says why not. The other columns are its ``cost``, its
        ``success_probability`` with its ``standard_error``, its ``expected_score``, and ``outside_data``, which marks
        an answer that rests on extrapolation.
    """
    observed_data = _read_observed(observed_data)
    settings = InterventionReader(causal_model, observed_data.index, "actions")(actions)
    if not settings:
        raise ValueError("actions names no node. To check doing nothing, give a node missing values.")
    if computed := [node for node in settings if callable(settings[node])]:
        raise TypeError(f"The action on {computed[0]!r} must be a value, or a list or Series of them, not a function.")
    specs = _read_actionable(list(settings) if actionable is None else actionable)
    unlisted = [node for node in settings if node not in specs and pd.notna(settings[node]).any()]
    if unlisted:
        raise ValueError(f"The actions set {unlisted}, but actionable only lists {list(specs)}.")
    rule = DecisionRule(classifier, observed_data, _read_features(features), desired_class)
    goal = SuccessProbability(confidence) if constraint is None else constraint
    rules = cost, max_nodes, feasible, _read_tolerances(must_not_move)
    problem = Problem(causal_model, rule, list(specs), goal, threshold, noise_correlation, *rules, num_samples)
    problem, individuals = _with_data(problem, observed_data, specs, reference_data, for_search=False)
    coordinates = np.full((len(observed_data), len(specs)), np.nan)
    for column, limits in zip(coordinates.T, individuals.limits, strict=True):
        if limits.domain.node in settings:
            column[:] = limits.domain.encode(settings[limits.domain.node])
        if np.isinf(column).any():
            raise ValueError(f"The actions set {limits.domain.node!r} to infinity. Leave a node alone with NaN.")
    return summary_table(check(problem, individuals, coordinates, n_jobs), observed_data.index)


def _read_actionable(actionable: Any) -> dict[Hashable, Actionable]:
    """Turn a list of nodes, or a mapping to their limits, into the latter."""
    if not isinstance(actionable, Mapping):
        actionable = dict.fromkeys(_read_names(actionable, "actionable"), Actionable())
    if not actionable:
        raise ValueError("actionable is empty. Name at least one node that individuals can change.")
    for node, spec in actionable.items():
        if not isinstance(spec, Actionable):
            raise TypeError(f"The limits of {node!r} must be an Actionable(lower=..., upper=...), but are {spec!r}.")
    return dict(actionable)


def _read_observed(observed_data: Any) -> pd.DataFrame:
    """The individuals' rows as a pandas frame of our own."""
    frame = read_table(observed_data, "observed_data")
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"observed_data has several columns named {repeated!r}. Keep one.")
    return frame.copy()


def _read_names(names: Any, argument: str) -> list[Hashable]:
    """One name, or several, as a list."""
    listed = [names] if np.isscalar(names) else list(names) if isinstance(names, Iterable) else None
    if listed is None or not all(isinstance(name, Hashable) for name in listed):
        raise TypeError(f"{argument} must be a list of column names, but it is {names!r}.")
    return listed


def _read_tolerances(must_not_move: Any) -> dict[Hashable, float]:
    """Turn a list of nodes, or a mapping to how far each may move, into the latter."""
    if isinstance(must_not_move, Mapping):
        return dict(must_not_move)
    return dict.fromkeys(_read_names(must_not_move, "must_not_move"), 0.0)


def _read_features(features: Any) -> list[Hashable] | None:
    return None if features is None else _read_names(features, "features")


def _with_data(
    problem: Problem,
    observed_data: pd.DataFrame,
    specs: Mapping[Hashable, Actionable],
    reference_data: pd.DataFrame | None,
    *,
    for_search: bool,
) -> tuple[Problem, Individuals]:
    """Put the limits and the tolerances in terms of the data."""
    model = problem.causal_model
    require_causal_model(model)
    check_nodes([*specs, *problem.must_not_move], model.graph)
    complete = with_every_node(observed_data, model.graph)
    facts = CounterfactualWorlds(model, complete, 1, 0, problem.noise_correlation).facts
    domains = read_domains(model, [*specs, *problem.must_not_move], complete, reference_data)
    limits = [
        resolve_limits(spec, domains[node], domains[node].encode(facts[node]), observed_data, for_search=for_search)
        for node, spec in specs.items()
    ]
    # A node whose parents are held where they were comes back only up to rounding error.
    tolerances = {node: allowed + 1e-8 * domains[node].span for node, allowed in problem.must_not_move.items()}
    return replace(problem, must_not_move=tolerances), Individuals(observed_data, limits)
