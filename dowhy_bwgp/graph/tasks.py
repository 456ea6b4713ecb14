"""Spreading tasks over joblib's workers without changing their results."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from dowhy.gcm import config
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

from dowhy_bwgp.checks import check_n_jobs
from dowhy_bwgp.graph.parcel import Parcel
from dowhy_bwgp.graph.seeding import next_seed, seeded

_T = TypeVar("_T")


def run_seeded(
    function: Callable[..., _T], tasks: Sequence[tuple[Any, ...]], n_jobs: int | None, description: str | None = None
) -> list[_T]:
    """Return ``function(*task)`` for each task, each under a seed of its own, so that no backend changes the results.

    ``n_jobs`` defaults to DoWhy's setting. With a ``description`` there is a progress bar, if DoWhy's are on.
    """
    check_n_jobs(n_jobs)
    settings = config.show_progress_bars, config.default_n_jobs
    calls = [delayed(_run_in_worker)(next_seed(), settings, Parcel((function, task))) for task in tasks]
    if len(tasks) < 2:
        n_jobs = 1  # Starting workers takes seconds.
    parallel = Parallel(n_jobs=config.default_n_jobs if n_jobs is None else n_jobs)
    return [result.content for result in parallel(calls if description is None else progress(calls, description))]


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
