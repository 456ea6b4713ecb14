"""Work that repeats under DoWhy's seed, wherever and in whatever order it runs."""

import io
import math
import pickle
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from dowhy.gcm import config
from dowhy.gcm.util.general import set_random_seed
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.parallel import LokyBackend, get_active_backend
from sklearn.utils import check_random_state
from tqdm import tqdm

from dowhy_bwgp.checks import check_n_jobs

_T = TypeVar("_T")


_GLOBAL_GENERATORS = threading.RLock()
# In seconds. A new worker must import DoWhy and torch, and joblib keeps it for five minutes.
_STARTING, _HANDING_OVER, _WORKERS_STAY = 4.0, 0.5, 280.0
_workers_used_at = -math.inf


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


@dataclass(frozen=True, eq=False, repr=False)
class Parcel:
    """Whatever in ``content`` holds a global generator, as SciPy's distributions do, holds the receiver's on arrival.

    Within one process nothing is pickled or copied.
    """

    content: Any

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        _Packer(file).dump(self.content)
        return _unpack, (file.getvalue(),)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._generators = {id(generator): number for number, generator in enumerate(global_generators())}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._generators:
            return _global_generator, (self._generators[id(value)],)
        return super().reducer_override(value)


def _global_generator(number: int) -> Any:
    return global_generators()[number]


def _unpack(packed: bytes) -> Parcel:
    return Parcel(pickle.loads(packed))


def run_seeded(
    function: Callable[..., _T],
    tasks: Sequence[tuple[Any, ...]],
    n_jobs: int | None,
    description: str | None = None,
    least_seconds: float = 0.0,
) -> list[_T]:
    """Return ``function(*task)`` for each task, each under a seed of its own, so that no backend changes the results.

    The other arguments are those of `run_calls`.
    """
    check_n_jobs(n_jobs)
    settings = config.show_progress_bars, config.default_n_jobs
    calls = [delayed(_run_in_worker)(next_seed(), settings, Parcel((function, task))) for task in tasks]
    return [result.content for result in run_calls(calls, n_jobs, description, least_seconds)]


def run_calls(
    calls: Sequence[Any], n_jobs: int | None, description: str | None = None, least_seconds: float = 0.0
) -> list[Any]:
    """Return the results of joblib's delayed calls. With a ``description`` there is a progress bar, if DoWhy's are on.

    Without ``n_jobs``, DoWhy's setting is the most workers to use. The calls then begin in this process, and go to
    workers once their pace, or the ``least_seconds`` that each is known to take, shows that those will pay.
    """
    global _workers_used_at
    is_optional = n_jobs is None and isinstance(get_active_backend()[0], LokyBackend)
    n_jobs = config.default_n_jobs if n_jobs is None else n_jobs
    queue, start = iter(calls if description is None else progress(calls, description)), time.monotonic()
    results: list[Any] = []
    if len(calls) > 1 and not is_optional:
        return list(Parallel(n_jobs)(queue))
    while left := len(calls) - len(results):
        pace = max((time.monotonic() - start) / len(results) if results else 0.0, least_seconds)
        are_running = time.monotonic() - _workers_used_at < _WORKERS_STAY
        if pace * (left - math.ceil(left / effective_n_jobs(n_jobs))) > (_HANDING_OVER if are_running else _STARTING):
            results += Parallel(n_jobs)(queue)
            _workers_used_at = time.monotonic()
        else:
            function, arguments, keywords = next(queue)
            results.append(function(*arguments, **keywords))
    next(queue, None)  # Closes the bar.
    return results


def progress(items: Sequence[_T], description: str) -> Iterable[_T]:
    """Iterate over ``items`` with a progress bar, if DoWhy's are on and there is more than one item."""
    bar: Iterable[_T] = tqdm(items, desc=description, disable=not config.show_progress_bars or len(items) < 2)
    return bar


def run_here(seed: int, function: Callable[..., _T], task: tuple[Any, ...]) -> _T:
    """Run one task in this process. Even one job would leave it on a Dask backend."""
    # Threads started by the task would race for the global generator, or wait for it for ever.
    with seeded(seed), parallel_config(backend="sequential"):
        return function(*task)


def _run_in_worker(seed: int, settings: tuple[bool, int], call: Parcel) -> Parcel:
    # A worker's threads share the settings, so they are changed while `seeded` holds the others back.
    return Parcel(run_here(seed, _call_configured, (settings, *call.content)))


def _call_configured(settings: tuple[bool, int], function: Callable[..., _T], task: tuple[Any, ...]) -> _T:
    """Use the caller's `gcm.config`, of which a worker knows nothing. The worker may serve others afterwards."""
    before = config.show_progress_bars, config.default_n_jobs
    config.show_progress_bars, config.default_n_jobs = settings
    try:
        return function(*task)
    finally:
        config.show_progress_bars, config.default_n_jobs = before
