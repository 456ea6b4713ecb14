"""Does advice work as often as it says, over many training sets?

    python examples/benchmarks/recourse_confidence.py RESULTS.csv

Everyone advised by one fit shares its errors, so this takes many fits and a few individuals for each. The run resumes
from the rows that RESULTS.csv holds.
"""

from functools import partial

import harness
import pandas as pd
from recourse import Method, measure_recourse
from recourse_settings import SETTINGS, fit_model, make_task

GOALS = {
    "confidence=0.8": Method("bwgp", "fresh", confidence=0.8),
    "confidence=0.95": Method("bwgp", "fresh", confidence=0.95),
    "The paper's constraint": Method("bwgp", "fresh"),
}


def measure(setting, number, individuals):
    # The three loan settings would otherwise share their training rows.
    seed = len(SETTINGS) * number + list(SETTINGS).index(setting)
    task = make_task(setting, seed, individuals)
    oracle = measure_recourse(Method("oracle", "fresh"), task.scm.causal_model(), task)
    model = fit_model("bwgp", task, seed)
    tables = [
        pd.DataFrame(measure_recourse(GOALS[goal], model, task)).assign(goal=goal, oracle=oracle["cost"])
        for goal in GOALS
    ]
    return pd.concat(tables).assign(setting=setting, number=number)


def report(runs):
    rows = []
    for setting, own in [*runs.groupby("setting", sort=False), ("all", runs)]:
        row = {"Setting": setting}
        for goal in GOALS:
            advice = own[own.goal == goal]
            shares = 100 * advice.groupby(["setting", "number"]).valid.mean()
            solved = advice[advice.valid & advice.oracle.notna()]
            row[goal] = f"{harness.mean_and_error(shares, 1)}% at {solved.cost.sum() / solved.oracle.sum():.2f}"
        rows.append(row)
    return harness.markdown_table(rows)


def main(arguments=None):
    parser = harness.command_line(__doc__, "results")
    harness.add_subset(parser, "--settings", SETTINGS)
    parser.add_argument("--training-sets", type=int, default=60)
    parser.add_argument("--first", type=int, default=0, help="tune from 1000 up: reported training sets start at 0")
    parser.add_argument("--individuals", type=int, default=6)
    options = parser.parse_args(arguments)
    harness.set_up()
    numbers = range(options.first, options.first + options.training_sets)
    runs = [{"setting": setting, "number": number} for number in numbers for setting in options.settings]
    print(report(harness.resume_table(options.results, runs, partial(measure, individuals=options.individuals))))


if __name__ == "__main__":
    main()
