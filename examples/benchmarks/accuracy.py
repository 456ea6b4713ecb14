"""How accurate and how well calibrated are the counterfactuals, beside other methods?

    python examples/benchmarks/accuracy.py RESULTS_FOLDER

Each result is stored as it arrives, so the same command resumes an interrupted run. To measure a method again, delete
its subfolder. The tables print as Markdown. `causalflows` comes with the package's "benchmark" extra.
"""

import argparse
import json
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd
import torch
from accuracy_cases import CASES, FURTHER_CASES, GRAPH_CASES, MAIN_CASES, RANK_CHANGING_CASES, make_task
from accuracy_methods import METHODS, NAMES
from dowhy import gcm

# Each suite's cases, training size and number of seeds.
SUITES = {
    "main": (MAIN_CASES, 250, 20),
    "further": (FURTHER_CASES, 250, 5),
    "rank-changing": (RANK_CHANGING_CASES, 250, 5),
    "graphs": (GRAPH_CASES, 250, 5),
    "5-rows": (MAIN_CASES, 5, 10),
    "15-rows": (MAIN_CASES, 15, 10),
    "50-rows": (MAIN_CASES, 50, 20),
    "2500-rows": (MAIN_CASES, 2500, 8),
}
# The paper's recipe takes minutes a fit, so it runs in the main suite alone, and on fewer seeds.
PAPER_SEEDS = 1
SCORES = {
    "crps": "CRPS",
    "median_error": "Error of the median",
    "coverage_90": "90% coverage",
    "coverage_50": "50% coverage",
}


@dataclass(frozen=True)
class Run:
    method: str
    case: str
    size: int
    seed: int

    def path(self, results: Path) -> Path:
        return results / self.method / f"{self.case}-{self.size}-{self.seed}.json"


def runs_of(suite: str, method: str, options: argparse.Namespace) -> list[Run]:
    cases, size, num_seeds = SUITES[suite]
    num_seeds = options.seeds or num_seeds
    if method == "paper":
        num_seeds = min(num_seeds, options.paper_seeds) if suite == "main" else 0
    seeds = range(options.first_seed, options.first_seed + num_seeds)
    chosen = [case for case in cases if case in options.cases]
    return [Run(method, case, size, seed) for seed in seeds for case in chosen]


def score(draws, truth, scale):
    scores = {
        "crps": harness.crps(draws, truth).mean() / scale,
        "median_error": np.abs(np.median(draws, axis=1) - truth).mean() / scale,
    }
    if draws.shape[1] > 1:
        scores |= {f"coverage_{percent}": harness.coverage(draws, truth, percent) for percent in (90, 50)}
    return scores


def execute(run: Run) -> list[dict]:
    """A record of scores for each question and node."""
    task = make_task(run.case, run.size, run.seed)
    gcm.util.general.set_random_seed(run.seed)
    torch.manual_seed(run.seed)
    predict, fit_seconds = harness.timed(METHODS[run.method], task.graph, task.training)
    records = []
    for name, question in task.questions.items():
        for node, draws in predict(task.facts, question.roots).items():
            scores = score(draws, question.truth[node].to_numpy(), task.training[node].std())
            records.append({**asdict(run), "question": name, "node": node, "fit_seconds": fit_seconds, **scores})
    return records


def read_records(runs, results) -> pd.DataFrame:
    paths = [run.path(results) for run in runs]
    return pd.DataFrame([record for path in paths if path.exists() for record in json.loads(path.read_text())])


def by_case(scores: pd.DataFrame, score: str) -> pd.DataFrame:
    """One method's mean over seeds for each case, and its standard error."""
    return scores.groupby("case", sort=False)[score].agg(["mean", "sem"])


def overall(scores: pd.DataFrame, score: str) -> tuple[float, float]:
    """The mean over cases, geometric for errors, with its standard error by the delta method."""
    cases = by_case(scores, score)
    if score.startswith("coverage"):
        return cases["mean"].mean(), np.linalg.norm(cases["sem"]) / len(cases)
    mean = np.exp(np.log(cases["mean"]).mean())
    return mean, mean * np.linalg.norm(cases["sem"] / cases["mean"]) / len(cases)


def cell(score: str, mean: float, error: float) -> str:
    if np.isnan(mean):
        return ""
    if score.startswith("coverage"):
        return harness.plus_minus(100 * mean, 100 * error, 1) + "%"
    return harness.plus_minus(mean, error, 3)


def summary_table(methods: dict[str, pd.DataFrame]) -> str:
    rows = [
        {
            "Method": NAMES[method],
            "Runs": len(scores),
            **{title: cell(score, *overall(scores, score)) for score, title in SCORES.items()},
            "Fit": f"{scores.fit_seconds.mean():.1f} s",
        }
        for method, scores in methods.items()
    ]
    return harness.markdown_table(rows)


def case_table(methods: dict[str, pd.DataFrame]) -> str:
    """Every method's CRPS for each case, then the BW-GP's coverage."""
    columns = {NAMES[method]: (scores, "crps") for method, scores in methods.items()}
    if "bwgp" in methods:
        columns |= {f"BW-GP {SCORES[score]}": (methods["bwgp"], score) for score in ("coverage_90", "coverage_50")}
    cells = {
        title: {case: cell(score, *row) for case, row in by_case(scores, score).iterrows()}
        for title, (scores, score) in columns.items()
    }
    return harness.markdown_table(pd.DataFrame(cells).fillna("").reset_index(names="CRPS by case").to_dict("records"))


def scores_by_method(records: pd.DataFrame, question: str) -> dict[str, pd.DataFrame]:
    """For each method, a row per case and seed. A graph's scores are the means over its nodes."""
    asked = records[records.question == question].reindex(columns=["method", "case", "seed", "fit_seconds", *SCORES])
    runs = asked.groupby(["method", "case", "seed"], sort=False, as_index=False).mean()
    return dict(list(runs.groupby("method", sort=False)))


def report(suite: str, records: pd.DataFrame) -> str:
    if records.empty:
        return f"## Suite {suite}\n\nNo results yet.\n"
    methods = scores_by_method(records, "inside")
    parts = [f"## Suite {suite}", summary_table(methods), case_table(methods)]
    if suite == "main":
        outside = scores_by_method(records, "outside")
        parts += ["### Interventions outside the training range", summary_table(outside), case_table(outside)]
    return "\n\n".join(parts) + "\n"


def main(arguments=None):
    parser = harness.command_line(__doc__, "results")
    harness.add_subset(parser, "--methods", METHODS)
    harness.add_subset(parser, "--suites", SUITES)
    harness.add_subset(parser, "--cases", CASES)
    harness.add_seeds(parser, None)
    parser.add_argument("--paper-seeds", type=int, default=PAPER_SEEDS, help="the number for the paper's recipe")
    harness.add_minutes(parser)
    options = parser.parse_args(arguments)
    minutes_left = options.minutes
    for method in options.methods:
        paths = {run.path(options.results): run for suite in options.suites for run in runs_of(suite, method, options)}
        missing = {path: partial(execute, run) for path, run in paths.items() if not path.exists()}
        if missing and minutes_left > 0:
            # A new process for each method, so that no library's global settings reach another.
            _, seconds = harness.in_own_process(harness.timed, harness.resume_files, missing, minutes_left)
            minutes_left -= seconds / 60
    for suite in options.suites:
        runs = [run for method in METHODS for run in runs_of(suite, method, options)]
        print(report(suite, read_records(runs, options.results)))


if __name__ == "__main__":
    main()
