"""The one rule for whether a counterfactual answer lies outside the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dowhy_bwgp.mechanisms import PosteriorMechanism

_DRAWS = 15


def is_outside(mechanism: Any, facts: Sequence[NDArray[Any]], draws: Sequence[NDArray[Any]]) -> NDArray[np.bool_]:
    """Tell on which lines the rows fail to support a node at the fact's parents, or at those of most draws.

    ``facts`` holds (m,) values for each parent, and ``draws`` (m, 1) or (m, k). Only a posterior knows its rows.
    """
    if not isinstance(mechanism, PosteriorMechanism):
        return np.zeros(len(facts[0]), dtype=bool)
    new = np.broadcast_arrays(*(values[:, :_DRAWS] for values in draws))
    by_draw = mechanism.outside_training(np.column_stack([values.ravel() for values in new])).reshape(new[0].shape)
    return np.asarray((by_draw.mean(axis=1) > 0.5) | mechanism.outside_training(np.column_stack(facts)))
