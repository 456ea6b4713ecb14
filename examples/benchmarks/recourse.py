"""The BW-GP paper's Tables 1 and 2: is the advice valid, what does it cost, and how long does it take to find?

    python examples/benchmarks/recourse.py RESULTS_FOLDER

Each result is stored as it arrives, so the same command resumes an interrupted run. To measure a method again, delete
its files. The tables print as Markdown. Times are CPU seconds on one thread.
"""

import argparse
import itertools
import json
import math
import time
from functools import cache
from pathlib import Path

import torch
from dowhy import gcm
from recourse_report import report
from recourse_runs import METHODS, measure, race_grid_search, repeat_oracle
from recourse_settings import SETTINGS, fit_model, make_task
from threadpoolctl import threadpool_limits

# How many individuals also get the grid search, which has 11 times the actions on the loan SCM.
RACES = {"linear": 2, "non-linear": 2, "non-additive": 2}
# The oracle is repeated on other data, to show how much its cost depends on the draw.
ORACLE_REPEATS = 5
RUNS = [*METHODS, "repeat", "race"]


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the folder that keeps the results")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--methods", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--individuals", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="tune from 1000 up; use a new folder for each seed")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no run after this much CPU time")
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    deadline = time.process_time() + 60 * options.minutes

    @cache
    def task_of(setting):
        return make_task(setting, options.seed, options.individuals)

    @cache
    def model_of(setting, name):
        return fit_model(name, task_of(setting), options.seed)

    def run(setting, method, number):
        if method == "repeat":
            return repeat_oracle(setting, options.seed + number, max(options.individuals // 2, 1))
        model = model_of(setting, "bwgp" if method == "race" else METHODS[method].model)
        gcm.util.general.set_random_seed(options.seed)
        if method == "race":
            return race_grid_search(model, task_of(setting), number)
        return measure(METHODS[method], model, task_of(setting))

    for setting, method in itertools.product(options.settings, options.methods):
        counts = {"race": RACES.get(setting, 0), "repeat": ORACLE_REPEATS}
        for number in range(counts.get(method, 1)):
            path = options.results / setting / (f"{method}.json" if method in METHODS else f"{method}-{number}.json")
            if not path.exists() and time.process_time() < deadline:
                gcm.util.general.set_random_seed(options.seed)
                record = run(setting, method, number)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(json.dumps(record))
    print(report(options.results))


if __name__ == "__main__":
    gcm.config.disable_progress_bars()
    gcm.config.set_default_n_jobs(1)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main()
