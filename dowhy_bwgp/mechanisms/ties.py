"""Breaking ties for the one DoWhy query that cannot see them.

By default `gcm.distribution_change` compares two samples by nearest neighbours, after it has removed the values that
they share. For a rounded or heaped column that is all of them, and every attribution comes out as zero. Once ties are
broken by a hair, the same estimate gives the divergence between the levels' probabilities. Everywhere else a sample
must equal its heap exactly, and DoWhy tells a mechanism nothing of the query, so the call stack must.
"""

import inspect

import numpy as np

from dowhy_bwgp.mechanisms.columns import Floats, Values

_QUERY_MODULE = "dowhy.gcm.distribution_change"
_HAIR = 1e-9


def is_for_distribution_change() -> bool:
    """Whether DoWhy's attribution of a change in distribution is among the callers."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != _QUERY_MODULE:
        frame = frame.f_back
    return frame is not None


def untied(values: Values) -> Floats:
    """Return the numbers, each moved at random in about its ninth digit."""
    # The size depends on the value alone, so that two samples spread each heap alike.
    sizes = np.where(values == 0, 1e-9, np.abs(values))
    return np.asarray(values + _HAIR * sizes * np.random.uniform(-1, 1, len(values)))
