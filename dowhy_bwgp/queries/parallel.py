"""Spreading tasks over joblib's workers without changing their results."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from dowhy.gcm import config
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

from dowhy_bwgp.queries.seeding import next_seed, seeded

T = TypeVar("T")


def run_seeded(
    function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], n_jobs: int | None, description: str | None = None
) -> list[T]:
    """Return ``function(*task)`` for each task, each under a seed of its own, so that no backend changes the results.

    ``n_jobs`` defaults to DoWhy's setting. With a ``description`` there is a progress bar, if DoWhy's are on.
    """
    calls = [delayed(_call_seeded)(next_seed(), function, task) for task in tasks]
    if len(tasks) < 2:
        n_jobs = 1  # Starting workers takes seconds.
    parallel = Parallel(n_jobs=config.default_n_jobs if n_jobs is None else n_jobs)
    results: list[T] = parallel(calls if description is None else progress(calls, description))
    return results


def progress(items: Sequence[T], description: str) -> Iterable[T]:
    """Iterate over ``items`` with a progress bar, if DoWhy's are on and there is more than one item."""
    bar: Iterable[T] = tqdm(items, desc=description, disable=not config.show_progress_bars or len(items) < 2)
    return bar


def _call_seeded(seed: int, function: Callable[..., T], task: tuple[Any, ...]) -> T:
    # Threads started by the task would race for the global generator, or wait for it for ever.
    with seeded(seed), parallel_config(backend="sequential"):
        return function(*task)
