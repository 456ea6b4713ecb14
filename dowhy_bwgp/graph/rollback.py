"""Changing a causal model in place, one thread at a time, and taking the change back if the work does not finish."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import CAUSAL_MECHANISM

from dowhy_bwgp.graph.copying import can_be_fitted, parts_of

_T = TypeVar("_T")
_LOCKS: WeakKeyDictionary[ProbabilisticCausalModel, AbstractContextManager[bool]] = WeakKeyDictionary()


def lock_of(causal_model: ProbabilisticCausalModel) -> AbstractContextManager[bool]:
    """Return the model's re-entrant lock, which all campaigns on it share. It comes before the lock of `seeded`."""
    return _LOCKS.setdefault(causal_model, threading.RLock())


class Checkpoint:
    """Which object each node, each mechanism and each of their fitted parts refers to.

    Only arrays are copied, so objects that the user holds get their own state back, and generators stay shared.
    """

    def __init__(self, causal_model: ProbabilisticCausalModel) -> None:
        nodes = list(causal_model.graph.nodes.values())
        parts = parts_of(attributes.get(CAUSAL_MECHANISM) for attributes in nodes)
        self._attributes = [(part, dict(vars(part))) for part in parts if can_be_fitted(part)]
        self._dicts = [(part, dict(part)) for part in [*nodes, *parts] if isinstance(part, dict)]
        self._sequences = [(part, part.copy()) for part in parts if isinstance(part, list) or _is_weights(part)]

    def restore(self) -> None:
        """Put everything back, with no moment at which a reader would find a part empty."""
        for part, attributes in self._attributes:
            part.__dict__ = dict(attributes)
        for mapping, items in self._dicts:
            mapping.update(items)
            for key in mapping.keys() - items.keys():
                del mapping[key]
        for sequence, members in self._sequences:
            sequence[:] = members


def _is_weights(part: object) -> bool:
    """A warm start may change such an array in place."""
    return isinstance(part, np.ndarray) and part.ndim > 0 and part.flags.writeable


def all_or_nothing(causal_model: ProbabilisticCausalModel, work: Callable[[], _T]) -> _T:
    """Return ``work()``, or put the model back as it was if that fails or is interrupted.

    This is no context manager, because an interrupt on the way out of one would leave the rollback to the collector.
    """
    checkpoint = Checkpoint(causal_model)
    try:
        return work()
    except BaseException:
        checkpoint.restore()
        raise
