"""Ordinary, deterministic DoWhy models taken from a posterior."""

import numpy as np

from dowhy_bwgp.core import CENTRAL, NUM_DRAWS
from dowhy_bwgp.graph.copying import Model, copy_model


def draw_causal_model(causal_model: Model) -> Model:
    """Return a copy of a fitted model in which every posterior is fixed at one random draw.

    The noise of the copy is the nodes' own, with none of the model's uncertainty mixed in, and every gcm query works
    on it. Other mechanisms, those of the roots included, are copied as they are. The draw follows DoWhy's seed.
    """
    return copy_model(causal_model, lambda own: own.at_draw(int(np.random.randint(NUM_DRAWS))))


def central_causal_model(causal_model: Model) -> Model:
    """Return a copy of a fitted model in which every posterior is fixed at its centre, for point answers."""
    return copy_model(causal_model, lambda own: own.at_draw(CENTRAL))
