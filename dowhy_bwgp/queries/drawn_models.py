"""Ordinary, deterministic DoWhy models taken from a posterior."""

import copy
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import validate_causal_dag

from dowhy_bwgp.core import CENTRAL, NUM_DRAWS
from dowhy_bwgp.mechanisms import PosteriorMechanism
from dowhy_bwgp.queries.arguments import require_causal_model
from dowhy_bwgp.queries.copying import copy_mechanisms

Model = TypeVar("Model", bound=ProbabilisticCausalModel)


def draw_causal_model(causal_model: Model) -> Model:
    """Return a copy of a fitted model in which every posterior is fixed at one random draw.

    The noise of the copy is the nodes' own, with none of the model's uncertainty mixed in, and every gcm query works
    on it. Other mechanisms, those of the roots included, are copied as they are. The draw follows DoWhy's seed.
    """
    return _fixed_at(causal_model, lambda: int(np.random.randint(NUM_DRAWS)))


def central_causal_model(causal_model: Model) -> Model:
    """Return a copy of a fitted model in which every posterior is fixed at its centre, for point answers."""
    return _fixed_at(causal_model, lambda: CENTRAL)


def has_posterior(causal_model: ProbabilisticCausalModel, node: Hashable) -> bool:
    """Whether a fitted node carries uncertainty about its mechanism."""
    mechanism = causal_model.causal_mechanism(node)
    return isinstance(mechanism, PosteriorMechanism) and mechanism.has_posterior


def report_missing_posteriors(causal_model: ProbabilisticCausalModel, nodes: Iterable[Hashable]) -> list[Hashable]:
    """Return those of ``nodes`` whose mechanisms have no posterior, and warn the caller of a query if there are any."""
    certain = [node for node in nodes if not has_posterior(causal_model, node)]
    if certain:
        warnings.warn(
            f"The mechanisms of {certain} have no posterior, so the intervals treat them as exactly known. "
            "Give those nodes a BWGPMechanism or a GPMechanism to include their uncertainty.",
            stacklevel=3,
        )
    return certain


def _fixed_at(causal_model: Model, next_draw: Callable[[], int]) -> Model:
    require_causal_model(causal_model)
    validate_causal_dag(causal_model.graph)
    fixed = copy.copy(causal_model)
    fixed.graph = causal_model.graph_copier(causal_model.graph)
    others = {}
    for node in causal_model.graph:
        mechanism = causal_model.causal_mechanism(node)
        if isinstance(mechanism, PosteriorMechanism):
            fixed.set_causal_mechanism(node, mechanism.at_draw(next_draw()))
        else:
            others[node] = mechanism
    for node, twin in zip(others, copy_mechanisms(list(others.values())), strict=True):
        fixed.set_causal_mechanism(node, twin)
    return fixed
