"""Does advice work as often as it says, over many training sets?

    python examples/benchmarks/recourse_confidence.py RESULTS.csv

Everyone advised by one fit shares its errors, so this takes many fits and a few individuals for each. The run resumes
from the rows that RESULTS.csv holds.
"""

import argparse
from pathlib import Path

import pandas as pd
from accuracy_runs import use_one_thread
from markdown_table import markdown_table
from recourse_runs import Method, measure_recourse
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
            row[goal] = f"{shares.mean():.1f} ± {shares.sem():.1f}% at {solved.cost.sum() / solved.oracle.sum():.2f}"
        rows.append(row)
    return markdown_table(rows)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--training-sets", type=int, default=30)
    parser.add_argument("--first", type=int, default=0, help="tune from 1000 up: reported training sets start at 0")
    parser.add_argument("--individuals", type=int, default=6)
    options = parser.parse_args(arguments)
    use_one_thread()
    runs = pd.read_csv(options.results) if options.results.exists() else pd.DataFrame()
    done = set(zip(runs.get("setting", []), runs.get("number", []), strict=True))
    for number in range(options.first, options.first + options.training_sets):
        for setting in options.settings:
            if (setting, number) not in done:
                runs = pd.concat([runs, measure(setting, number, options.individuals)])
                runs.to_csv(options.results, index=False)
    print(report(runs))


if __name__ == "__main__":
    main()
