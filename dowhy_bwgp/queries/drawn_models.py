"""Ordinary, deterministic DoWhy models taken from a posterior."""

import copy
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import validate_causal_dag

from dowhy_bwgp.checks import require_causal_model
from dowhy_bwgp.core import CENTRAL, NUM_DRAWS
from dowhy_bwgp.graph.copying import copy_mechanisms
from dowhy_bwgp.graph.nodes import own_mechanism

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


def _fixed_at(causal_model: Model, next_draw: Callable[[], int]) -> Model:
    require_causal_model(causal_model)
    validate_causal_dag(causal_model.graph)
    fixed = copy.copy(causal_model)
    fixed.graph = causal_model.graph_copier(causal_model.graph)
    others = {}
    for node in causal_model.graph:
        if mechanism := own_mechanism(causal_model, node):
            fixed.set_causal_mechanism(node, mechanism.at_draw(next_draw()))
        else:
            others[node] = causal_model.causal_mechanism(node)
    for node, twin in zip(others, copy_mechanisms(list(others.values())), strict=True):
        fixed.set_causal_mechanism(node, twin)
    return fixed
