"""Seeds for work that must repeat wherever, and in whatever order, it runs."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from dowhy.gcm.util.general import set_random_seed
from sklearn.utils import check_random_state

_GLOBAL_GENERATORS = threading.RLock()


def global_generators() -> tuple[Any, Any]:
    """The objects behind the functions of `numpy.random` and of `random`, which DoWhy's seed sets."""
    return check_random_state(None), random.seed.__self__  # type: ignore[attr-defined]


def next_seed() -> int:
    """Take a seed from numpy's global generator, which is the one that DoWhy's ``set_random_seed`` fixes."""
    return int(np.random.randint(2**31 - 1))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Run a block under DoWhy's seed ``seed``, then put the global generators back as they were.

    DoWhy's mechanisms take no generator, so this is the only way to make them repeat. Threads share the global
    generators and therefore take turns; processes do not wait for each other.
    """
    with _GLOBAL_GENERATORS:
        numpy_state, python_state = np.random.get_state(), random.getstate()
        set_random_seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
