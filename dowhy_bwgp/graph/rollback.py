"""Changing a causal model in place, one thread at a time, and taking the change back if the work does not finish."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import CAUSAL_MECHANISM

from dowhy_bwgp.mechanisms.base import PosteriorMechanism, added_attributes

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
        parts = list(mechanism_parts(causal_model))
        self._attributes = [(part, dict(vars(part))) for part in parts if _can_be_fitted(part)]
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


def mechanism_parts(causal_model: ProbabilisticCausalModel) -> Iterator[Any]:
    """Yield each mechanism, and within it everything that has a ``fit`` method or is a container or array, once."""
    waiting = [attributes.get(CAUSAL_MECHANISM) for attributes in causal_model.graph.nodes.values()]
    seen = set()
    while waiting:
        part = waiting.pop()
        members = None if id(part) in seen else _members(part)
        if members is not None:
            seen.add(id(part))
            waiting.extend(members)
            yield part


def _members(part: Any) -> Iterable[Any] | None:
    if isinstance(part, np.ndarray):
        return ()
    if isinstance(part, PosteriorMechanism):
        return added_attributes(part).values()  # All that the posterior itself holds is immutable.
    if isinstance(part, dict):
        return part.values()
    if isinstance(part, list | tuple):
        return part
    return vars(part).values() if _can_be_fitted(part) else None


def _can_be_fitted(part: object) -> bool:
    return hasattr(type(part), "fit") and hasattr(part, "__dict__")


def _is_weights(part: object) -> bool:
    """A warm start may change such an array in place."""
    return isinstance(part, np.ndarray) and part.ndim > 0 and part.flags.writeable
