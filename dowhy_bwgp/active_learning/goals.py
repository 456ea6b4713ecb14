"""What experiments can be for, beside learning every mechanism."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import networkx as nx
from dowhy.gcm import ProbabilisticCausalModel
from joblib import wrap_non_picklable_objects
from pandas.api.types import is_hashable, is_list_like

from dowhy_bwgp.checks import check_amount, check_nodes, check_number, require_mapping, wrong_type
from dowhy_bwgp.graph.tables import list_values


@dataclass(frozen=True)
class _Optimize:
    node: Hashable
    _: KW_ONLY
    subject_to: Mapping[Hashable, tuple[float | None, float | None]] | None = None

    def __post_init__(self) -> None:
        if not is_hashable(self.node):
            raise wrong_type("node", "one node's name", self.node)
        if self.subject_to is not None:
            require_mapping(self.subject_to, "subject_to", "from nodes to (low, high)")
            object.__setattr__(self, "subject_to", {node: _bounds(node, own) for node, own in self.subject_to.items()})


@dataclass(frozen=True)
class Maximize(_Optimize):
    """Find the candidate under which a node's expected value is highest.

    Args:
        node: A quantity, or a node with two labels, of which the later in order counts as 1.
        subject_to: For other nodes, the ``(low, high)`` in which their expected values must lie. An end may be None.
    """


@dataclass(frozen=True)
class Minimize(_Optimize):
    """Find the candidate under which a node's expected value is lowest. The arguments are those of `Maximize`."""


@dataclass(frozen=True)
class LearnEffect:
    """Narrow the interval of E[target | do(alternative)] - E[target | do(reference)], over new units.

    Args:
        target_node: A quantity, or a node with two values.
        interventions_alternative, interventions_reference: For each node a value, or a function of its own value.
        width: A campaign is finished once the effect's 95% interval is no wider.
    """

    target_node: Hashable
    interventions_alternative: Mapping[Hashable, Any]
    interventions_reference: Mapping[Hashable, Any]
    _: KW_ONLY
    width: float | None = None

    def __post_init__(self) -> None:
        for name in ("interventions_alternative", "interventions_reference"):
            require_mapping(getattr(self, name), name, "such as {'x': 1.0}")
            object.__setattr__(self, name, arm := dict(getattr(self, name)))
            for node, value in arm.items():
                if is_list_like(value):
                    raise wrong_type(f"The value of {node!r} in {name}", "one value or a function", value)
        if self.width is not None:
            check_amount("width", self.width)


Goal = Maximize | Minimize | LearnEffect


def measured_nodes(goal: Goal) -> list[Hashable]:
    """The nodes that a goal speaks of, its own first."""
    return (
        [goal.target_node]
        if isinstance(goal, LearnEffect)
        else list(dict.fromkeys([goal.node, *(goal.subject_to or ())]))
    )


def arms_of(goal: Goal | None) -> list[Mapping[Hashable, Any]]:
    """The interventions that a goal compares."""
    return [goal.interventions_alternative, goal.interventions_reference] if isinstance(goal, LearnEffect) else []


def subject_of(goal: Goal | None) -> str | None:
    """What a goal estimates, in words."""
    if isinstance(goal, LearnEffect):
        return f"Effect on {goal.target_node}"
    return None if goal is None else f"Expected {goal.node} at the best candidate"


def check_goal(causal_model: ProbabilisticCausalModel, goal: object) -> None:
    """Refuse what is no goal for this graph, which need not be fitted."""
    if goal is None:
        return
    if not isinstance(goal, Goal):
        raise wrong_type("goal", "a Maximize, a Minimize or a LearnEffect, or None to learn every mechanism", goal)
    graph = causal_model.graph
    check_nodes(measured_nodes(goal), graph)
    if not graph.in_degree(node := measured_nodes(goal)[0]):
        raise ValueError(f"The goal's node {node!r} has no parents, so no experiment can move it.")
    if isinstance(goal, LearnEffect):
        check_nodes(treatments := [*goal.interventions_alternative, *goal.interventions_reference], graph)
        if node in treatments or not nx.ancestors(graph, node).intersection(treatments):
            raise ValueError(f"The effect of {treatments} on {node!r} needs no experiment: they must be its ancestors.")


def storable_goal(goal: Goal | None) -> Goal | None:
    """Return the goal with functions that pickle can write, lambdas too."""
    if not isinstance(goal, LearnEffect):
        return goal
    alternative, reference = (
        {
            node: wrap_non_picklable_objects(own, keep_wrapper=False) if callable(own) else own
            for node, own in arm.items()
        }
        for arm in (goal.interventions_alternative, goal.interventions_reference)
    )
    return replace(goal, interventions_alternative=alternative, interventions_reference=reference)


def _bounds(node: Hashable, ends: Any) -> tuple[float, float]:
    name = f"The bounds on {node!r}"
    if len(listed := list_values(ends)) != 2:
        raise wrong_type(name, "(low, high), with None for an open side", ends)
    low, high = (
        side if end is None else check_number(name, end, "numbers or None", lambda own: not math.isnan(own))
        for side, end in zip((-math.inf, math.inf), listed, strict=True)
    )
    if low >= high:
        raise ValueError(f"{name} must have the lower first, but are {ends!r}.")
    return low, high
