"""Copies of models, and of other people's mechanisms.

A SciPy distribution holds numpy's global generator. A plain deep copy gets a generator of its own, which DoWhy's seed
no longer reaches, and which repeats the numbers of every other copy. Here the global generators stay themselves.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import validate_causal_dag
from scipy.stats import rv_continuous

from dowhy_bwgp.checks import require_causal_model
from dowhy_bwgp.graph.nodes import own_mechanism
from dowhy_bwgp.graph.tasks import global_generators
from dowhy_bwgp.mechanisms.base import PosteriorMechanism, added_attributes

Model = TypeVar("Model", bound=ProbabilisticCausalModel)


def parts_of(mechanisms: Iterable[Any]) -> list[Any]:
    """Each mechanism, and within it everything that can be fitted or is a container or an array, once."""
    parts, waiting = {}, list(mechanisms)
    while waiting:
        part = waiting.pop()
        if id(part) not in parts and (isinstance(part, dict | list | tuple | np.ndarray) or can_be_fitted(part)):
            parts[id(part)] = part
            if can_be_fitted(part):
                # All that a posterior itself holds is immutable.
                part = added_attributes(part) if isinstance(part, PosteriorMechanism) else vars(part)
            waiting.extend(part.values() if isinstance(part, dict) else () if isinstance(part, np.ndarray) else part)
    return list(parts.values())


def fitted_parts(*mechanisms: Any) -> list[Any]:
    """The objects that a fit changes: the mechanisms, and the regressors, noise models and the like inside them."""
    return list(filter(can_be_fitted, parts_of(mechanisms)))


def can_be_fitted(part: object) -> bool:
    """The ``fit`` of a SciPy distribution returns parameters and changes nothing."""
    return hasattr(type(part), "fit") and hasattr(part, "__dict__") and not isinstance(part, rv_continuous)


def copy_mechanisms(mechanisms: Sequence[Any]) -> list[Any]:
    """Copies that can be fitted without changing the originals. What the originals share, the copies share."""
    parts = fitted_parts(*mechanisms)
    twins = {id(part): copy.copy(part) for part in parts}
    for part, attributes in zip(parts, _copied_attributes(parts, twins), strict=True):
        twins[id(part)].__dict__ = attributes
    return [twins[id(mechanism)] for mechanism in mechanisms]


def _copied_attributes(parts: list[Any], stand_ins: dict[int, Any]) -> list[dict[str, Any]]:
    memo = stand_ins | {id(generator): generator for generator in global_generators()}
    return [{name: _copy_or_share(value, memo) for name, value in vars(part).items()} for part in parts]


def _copy_or_share(value: Any, memo: dict[int, Any]) -> Any:
    num_known = len(memo)
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # A lock, an open file or a connection. Each refuses with an error of its own.
        for half_made in list(memo)[num_known:]:
            del memo[half_made]
        return value


def copy_model(causal_model: Model, copy_own: Callable[[PosteriorMechanism], PosteriorMechanism] = copy.copy) -> Model:
    """A copy of a fitted model that no later fit of the original reaches."""
    require_causal_model(causal_model)
    validate_causal_dag(causal_model.graph)
    twin = copy.copy(causal_model)
    twin.graph = causal_model.graph_copier(causal_model.graph)
    others = {}
    for node in causal_model.graph:
        if mechanism := own_mechanism(causal_model, node):
            twin.set_causal_mechanism(node, copy_own(mechanism))
        else:
            others[node] = causal_model.causal_mechanism(node)
    for node, mechanism in zip(others, copy_mechanisms(list(others.values())), strict=True):
        twin.set_causal_mechanism(node, mechanism)
    return twin
