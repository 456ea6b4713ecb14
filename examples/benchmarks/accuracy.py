"""How accurate and how well calibrated are the counterfactuals, beside other methods?

    python examples/benchmarks/accuracy.py RESULTS_FOLDER

Each result is stored as it arrives, so the same command resumes an interrupted run. To measure a method again, delete
its subfolder. The tables print as Markdown. `causalflows` comes with the package's "benchmark" extra.
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from accuracy_cases import FURTHER_CASES, GRAPH_CASES, MAIN_CASES, RANK_CHANGING_CASES
from accuracy_methods import METHODS
from accuracy_report import read_records, report
from accuracy_runs import Run, execute_and_store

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


def runs_of(suite: str, method: str, options: argparse.Namespace) -> list[Run]:
    cases, size, num_seeds = SUITES[suite]
    num_seeds = options.seeds or num_seeds
    if method == "paper":
        num_seeds = min(num_seeds, options.paper_seeds) if suite == "main" else 0
    seeds = range(options.first_seed, options.first_seed + num_seeds)
    chosen = [case for case in cases if not options.cases or case in options.cases]
    return [Run(method, case, size, seed) for seed in seeds for case in chosen]


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the folder that keeps the results")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    every_case = list({case: None for cases, _, _ in SUITES.values() for case in cases})
    parser.add_argument("--cases", nargs="+", choices=every_case, metavar="CASE", help=", ".join(every_case))
    parser.add_argument("--seeds", type=int, help="the number of seeds, in place of each suite's own")
    parser.add_argument("--paper-seeds", type=int, default=PAPER_SEEDS, help="the number for the paper's recipe")
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000 up: reported seeds start at 0")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no run after this much CPU time")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    seconds_left = 60 * options.minutes
    for method in options.methods:
        runs = [run for suite in options.suites for run in runs_of(suite, method, options)]
        missing = [run for run in runs if not run.path(options.results).exists()]
        if missing and seconds_left > 0:
            # A new process for each method, so that no library's global settings reach another.
            with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
                seconds_left -= process.submit(execute_and_store, missing, options.results, seconds_left).result()
    for suite in options.suites:
        runs = [run for method in METHODS for run in runs_of(suite, method, options)]
        print(report(suite, read_records(runs, options.results)))


if __name__ == "__main__":
    main()
