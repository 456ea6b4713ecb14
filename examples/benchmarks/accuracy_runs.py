"""One run of the accuracy benchmark: fit a method on a task, score its answers, and store the scores."""

import json
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from accuracy_cases import make_task
from accuracy_methods import METHODS
from dowhy import gcm
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Run:
    method: str
    case: str
    size: int
    seed: int

    def path(self, results: Path) -> Path:
        return results / self.method / f"{self.case}-{self.size}-{self.seed}.json"


def use_one_thread():
    """Make CPU times comparable between methods and machines."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    gcm.config.set_default_n_jobs(1)
    gcm.config.disable_progress_bars()


def crps(draws, truth):
    """E|Y - y| - E|Y - Y'| / 2 for each row of draws (n, k). With one draw it is the absolute error."""
    count = draws.shape[1]
    half_spread = np.sort(draws, axis=1) @ (2 * np.arange(count) + 1 - count) / count**2
    return np.abs(draws - truth[:, None]).mean(axis=1) - half_spread


def score(draws, truth, scale):
    scores = {
        "crps": crps(draws, truth).mean() / scale,
        "median_error": np.abs(np.median(draws, axis=1) - truth).mean() / scale,
    }
    if draws.shape[1] > 1:
        for level in (90, 50):
            lower, upper = np.percentile(draws, [50 - level / 2, 50 + level / 2], axis=1)
            scores[f"coverage_{level}"] = np.mean((lower <= truth) & (truth <= upper))
    return scores


def execute(run: Run) -> list[dict]:
    """A record of scores for each question and node."""
    task = make_task(run.case, run.size, run.seed)
    gcm.util.general.set_random_seed(run.seed)
    torch.manual_seed(run.seed)
    start = time.process_time()
    predict = METHODS[run.method](task.graph, task.training)
    fit_seconds = time.process_time() - start
    records = []
    for name, question in task.questions.items():
        for node, draws in predict(task.facts, question.roots).items():
            scores = score(draws, question.truth[node].to_numpy(), task.training[node].std())
            records.append({**asdict(run), "question": name, "node": node, "fit_seconds": fit_seconds, **scores})
    return records


def execute_and_store(runs: list[Run], results: Path, cpu_seconds: float) -> float:
    """Work through `runs` until they are done or `cpu_seconds` are spent, and return the seconds spent."""
    use_one_thread()
    start = time.process_time()
    for run in runs:
        if time.process_time() - start >= cpu_seconds:
            break
        records = execute(run)
        path = run.path(results)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that an interrupted run leaves no half-written result.
        path.with_suffix(".part").write_text(json.dumps(records))
        path.with_suffix(".part").replace(path)
        print(f"{run}: CRPS {records[0]['crps']:.3f}, fit {records[0]['fit_seconds']:.1f} s", file=sys.stderr)
    return time.process_time() - start
