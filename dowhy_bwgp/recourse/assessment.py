"""Checking actions on draws that no search has seen, and what is reported about each."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats, Indices, Values
from dowhy_bwgp.graph.estimates import median_and_ends
from dowhy_bwgp.graph.nodes import own_mechanism
from dowhy_bwgp.recourse.constraints import standard_error
from dowhy_bwgp.recourse.costs import cost_function
from dowhy_bwgp.recourse.search import DrawPlan
from dowhy_bwgp.recourse.tester import ActionTester, Outcomes

TOLERATED_BREAKS = 0.01
"""The share of fresh draws in which uncertain knock-on effects may break a rule. The search tolerates none."""


@dataclass(frozen=True)
class NodeChange:
    """What becomes of one node.

    Attributes:
        expected: The value that is set, the mean of a number, or the likeliest label.
        lower: With ``upper``, the central 90% interval of a number.
        probability: That of the likeliest label, or of the one number in an interval without width.
        median: That of a number. Unlike the mean, it always lies in the interval.
    """

    node: Hashable
    is_set: bool
    factual: Any
    expected: Any
    lower: float = np.nan
    upper: float = np.nan
    probability: float = np.nan
    median: float = np.nan


@dataclass(frozen=True)
class Assessment:
    """One action for one individual. The defaults describe someone about whom nothing can be said."""

    action: Floats
    found: bool = False
    keeps_limits: bool = True
    cost: float = np.nan
    success_probability: float = np.nan
    standard_error: float = np.nan
    expected_score: float = np.nan
    outside_data: bool = False
    blocked_by: str = ""
    effects: tuple[NodeChange, ...] = ()


def assess(tester: ActionTester, rows: Indices, actions: Floats, sample: int) -> list[Assessment]:
    """Assess each action for its individual on all the draws of one sample."""
    problem, individuals = tester.problem, tester.individuals
    draws = DrawPlan(sample, problem.num_samples)
    assessments = []
    for lines, outcomes in tester.outcomes(rows, actions, draws, problem.reported, verify=True):
        successes = outcomes.verdicts.is_accepted.astype(float)
        is_met, errors = problem.constraint.is_met(outcomes.verdicts), standard_error(successes)
        for line, (row, action) in enumerate(zip(rows[lines], actions[lines], strict=True)):
            cost = float(cost_function(problem.cost, individuals, row)(action[None])[0])
            faults = _broken_limits(tester, row, action, outcomes.broken[line])
            faults += ["the action's cost is infinite"] if np.isinf(cost) else []
            effects = _effects(tester, row, action, outcomes, line)
            assessments.append(
                Assessment(
                    action,
                    found=bool(is_met[line]) and not faults,
                    keeps_limits=not faults,
                    cost=cost,
                    success_probability=float(successes[line].mean()),
                    standard_error=float(errors[line]),
                    expected_score=float(outcomes.verdicts.scores[line].mean()),
                    outside_data=_leaves_data(tester, row, action, outcomes, line),
                    blocked_by="; ".join(faults)
                    or ("" if is_met[line] else "the action falls short of the constraint"),
                    effects=effects,
                )
            )
    return assessments


def _broken_limits(tester: ActionTester, row: int, action: Floats, broken: Floats) -> list[str]:
    problem, is_set = tester.problem, ~np.isnan(action)
    if not is_set.any():
        return []  # Doing nothing is always allowed.
    faults = [
        f"the value of {limits.domain.node} is not allowed"
        for limits, value in zip(tester.individuals.limits, action, strict=True)
        if not np.isnan(value) and not limits.permits(row, np.array([value]))[0]
    ]
    if problem.max_nodes is not None and is_set.sum() > problem.max_nodes:
        faults.append(f"the action sets {is_set.sum()} nodes, but max_nodes is {problem.max_nodes}")
    names = problem.rule_names
    return faults + [
        f"the action {name}" for name, share in zip(names, broken, strict=True) if share > TOLERATED_BREAKS
    ]


def _effects(tester: ActionTester, row: int, action: Floats, outcomes: Outcomes, line: int) -> tuple[NodeChange, ...]:
    """The nodes that the action sets, then those that move in consequence."""
    facts = tester.worlds(0).facts
    settings = {node: values[0] for node, values in tester.individuals.interventions(action[None]).items()}
    effects = [
        NodeChange(node, True, facts[node][row], value) for node, value in settings.items() if not pd.isna(value)
    ]
    for node, values in outcomes.values.items():
        fact, draws = facts[node][row], values[line]
        if pd.isna(settings.get(node)) and not pd.isna(draws).any() and (draws != fact).any():
            own = own_mechanism(tester.problem.causal_model, node)
            has_levels = own is not None and own.levels is not None
            effects.append(_knock_on(node, fact, draws, has_levels or draws.dtype == object))
    return tuple(effects)


def _knock_on(node: Hashable, fact: Any, draws: Values, is_label: bool) -> NodeChange:
    if is_label:
        shares = pd.Series(draws).value_counts(normalize=True)
        return NodeChange(node, False, fact, shares.index[0], probability=float(shares.iloc[0]))
    median, lower, upper = median_and_ends(draws, 0.9).tolist()
    probability = float((draws == median).mean()) if lower == upper else np.nan
    return NodeChange(node, False, fact, float(draws.mean()), lower, upper, probability, median)


def _leaves_data(tester: ActionTester, row: int, action: Floats, outcomes: Outcomes, line: int) -> bool:
    """Whether a value is set where the data have none, or the rows do not support a knock-on effect."""
    problem, worlds, set_nodes = tester.problem, tester.worlds(0), set()
    for limits, value in zip(tester.individuals.limits, action, strict=True):
        if not np.isnan(value):
            set_nodes.add(limits.domain.node)
            if limits.domain.covered.misses(np.array([value])).any():
                return True
    for node in set(problem.simulated) - set_nodes:
        parents = worlds.parents[node]
        facts = [worlds.facts[parent][[row]] for parent in parents]
        draws = [outcomes.values[p][[line]] if p in outcomes.values else worlds.facts[p][[row], None] for p in parents]
        is_moved = any((new != old).any() for new, old in zip(draws, facts, strict=True))
        if is_moved and worlds.is_outside(node, facts, draws).any():
            return True
    return False
