"""Checks of the arguments that several of the public functions share."""

import math
from numbers import Real

from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import PARENTS_DURING_FIT
from dowhy.graph import get_ordered_predecessors, validate_acyclic

from dowhy_bwgp.mechanisms import PosteriorMechanism


def require_fitted(causal_model: ProbabilisticCausalModel) -> None:
    """Refuse a model with a node that has not been fitted to its present parents."""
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


def amount(value: object, name: str, *, allow_zero: bool = False) -> float:
    """Return a finite number that is positive, or else zero if that is allowed."""
    number = float(value) if isinstance(value, Real) else math.nan
    if not math.isfinite(number) or number < 0 or (number == 0 and not allow_zero):
        needed = "a finite number that is not negative" if allow_zero else "a positive, finite number"
        raise ValueError(f"{name} must be {needed}, but got {value!r}.")
    return number
