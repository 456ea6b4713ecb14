"""Checks of the arguments that several of the public functions share."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import PARENTS_DURING_FIT
from dowhy.graph import get_ordered_predecessors, validate_acyclic

from dowhy_bwgp.mechanisms import PosteriorMechanism
from dowhy_bwgp.queries.arguments import check_count, require_causal_model, wrong_type


def require_fitted(causal_model: ProbabilisticCausalModel, name: str = "causal_model") -> None:
    """Refuse a model with a node that has not been fitted to its present parents."""
    require_causal_model(causal_model, name)
    graph = causal_model.graph
    validate_acyclic(graph)
    for node, attributes in graph.nodes.items():
        fitted = attributes.get(PARENTS_DURING_FIT) == get_ordered_predecessors(graph, node)
        if fitted and isinstance(mechanism := causal_model.causal_mechanism(node), PosteriorMechanism):
            fitted = mechanism.is_fitted
        if not fitted:
            raise RuntimeError(
                f"The causal model is not fitted: node {node!r} has no fit to its present parents. Assign the "
                "mechanisms, then call `dowhy_bwgp.fit(causal_model, data)` or `gcm.fit(causal_model, data)`."
            )


def require_mapping(value: Any, name: str, content: str) -> None:
    """Refuse anything but a mapping. ``content`` says from what to what."""
    if not isinstance(value, Mapping):
        raise wrong_type(name, f"a mapping {content}", value)


def require_count(name: str, value: object, least: int, most: float = math.inf) -> None:
    """Refuse anything but a whole number in the given range."""
    if not isinstance(value, Integral):
        raise wrong_type(name, "a whole number", value)
    check_count(name, value, least, most)


def amount(value: object, name: str, *, allow_zero: bool = False) -> float:
    """Return a finite number that is positive, or else zero if that is allowed."""
    needed = "a finite number that is not negative" if allow_zero else "a positive, finite number"
    if not isinstance(value, Real):
        raise wrong_type(name, needed, value)
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not allow_zero):
        raise ValueError(f"{name} must be {needed}, but got {value!r}.")
    return number
