"""What the benchmarks share: command lines, timing, resumable runs, scores and tables."""

import argparse
import json
import math
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from dowhy import gcm
from threadpoolctl import threadpool_limits

import dowhy_bwgp as bwgp


def command_line(docstring: str, *paths: str) -> argparse.ArgumentParser:
    """A parser whose help is the script's docstring, with a positional argument for each of `paths`."""
    parser = argparse.ArgumentParser(description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in paths:
        parser.add_argument(name, type=Path)
    return parser


def add_subset(parser: argparse.ArgumentParser, flag: str, choices) -> None:
    parser.add_argument(flag, nargs="+", choices=choices, default=list(choices))


def add_seeds(parser: argparse.ArgumentParser, count: int | None, first: int = 0) -> None:
    parser.add_argument("--seeds", type=int, default=count, help="the number of seeds")
    parser.add_argument("--first-seed", type=int, default=first, help=f"tune from 1000 up: reports start at {first}")


def add_minutes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no run after this much CPU time")


def set_up() -> None:
    """Go quiet, and use one thread, so that CPU times compare between methods and machines."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    gcm.config.set_default_n_jobs(1)
    gcm.config.disable_progress_bars()
    warnings.simplefilter("ignore", UserWarning)


def timed(function: Callable, *arguments, **keywords) -> tuple:
    """A call's result, and its CPU seconds."""
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def peak_memory() -> int:
    """The largest resident size of this process so far, in bytes."""
    import resource  # Windows has none, and can still run the other benchmarks.

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_own_process(function: Callable, *arguments):
    """Call a function where no earlier call has changed a global setting or raised the peak memory."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn"), initializer=set_up) as process:
        return process.submit(function, *arguments).result()


def resume_files(runs: dict[Path, Callable], minutes: float = math.inf) -> None:
    """Do each run whose file is missing and store its result as JSON, until the CPU minutes are spent."""
    deadline = time.process_time() + 60 * minutes
    for path, run in runs.items():
        if not path.exists() and time.process_time() < deadline:
            store(path, json.dumps(run()))
            print(f"Stored {path}", file=sys.stderr)


def resume_table(path: Path, runs: list[dict], measure: Callable[..., pd.DataFrame]) -> pd.DataFrame:
    """The rows of `measure(**run)` for all runs. A CSV file keeps them, with a column for each argument."""
    table = pd.read_csv(path) if path.exists() else None
    for run in runs:
        if table is None or table.merge(pd.DataFrame([run])).empty:
            table = pd.concat([table, measure(**run)])
            store(path, table.to_csv(index=False, lineterminator="\n"))
    return pd.DataFrame(runs).merge(table)


def store(path: Path, text: str) -> None:
    # Renamed into place, so that an interrupted run leaves no half-written result.
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".part").write_text(text)
    path.with_suffix(".part").replace(path)


def assigned_model(graph, data: pd.DataFrame, **options) -> gcm.InvertibleStructuralCausalModel:
    model = gcm.InvertibleStructuralCausalModel(graph)
    bwgp.assign_causal_mechanisms(model, data, **options)
    return model


def fitted_model(graph, data: pd.DataFrame, **options) -> gcm.InvertibleStructuralCausalModel:
    model = assigned_model(graph, data, **options)
    gcm.fit(model, data)
    return model


def crps(draws: np.ndarray, truth: np.ndarray, *, unbiased: bool = False) -> np.ndarray:
    """E|Y - y| - E|Y - Y'| / 2 for each row of draws (n, k). With one draw it is the absolute error.

    `unbiased` scores the distribution behind the draws, and needs two or more.
    """
    count = draws.shape[1]
    num_pairs = count * (count - 1 if unbiased else count)
    half_spread = np.sort(draws, axis=1) @ (2 * np.arange(count) + 1 - count) / num_pairs
    return np.abs(draws - truth[:, None]).mean(axis=1) - half_spread


def coverage(draws: np.ndarray, truth: np.ndarray, percent: int = 90, method: str = "linear") -> float:
    """The share of true values in the central interval of their draws, which lie along the last axis."""
    lower, upper = np.percentile(draws, [50 - percent / 2, 50 + percent / 2], axis=-1, method=method)
    return np.mean((lower <= truth) & (truth <= upper))


def plus_minus(mean: float, error: float, digits: int) -> str:
    """A single run has no standard error, and shows none."""
    return " ± ".join(f"{number:.{digits}f}" for number in (mean, error) if not np.isnan(number))


def mean_and_error(values: pd.Series, digits: int) -> str:
    return plus_minus(values.mean(), values.sem(), digits)


def markdown_table(rows: list[dict]) -> str:
    """A table with a line for each dict, headed by the keys of the first."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
