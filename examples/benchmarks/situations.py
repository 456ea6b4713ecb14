"""Do intervals hold on random mechanisms, where decisions are hard?

    python examples/benchmarks/situations.py RESULTS.csv [--baseline OTHER.csv]

The run resumes from the rows that RESULTS.csv holds. To compare two versions, run it under each.
"""

from pathlib import Path

import harness
import pandas as pd
from dowhy import gcm
from random_mechanisms import SITUATIONS, make_task
from scipy.stats import gmean

import dowhy_bwgp as bwgp

COLUMNS = {
    "coverage": ("Coverage", "{:.0%}"),
    "average_covered": ("Coverage of averages", "{:.0%}"),
    "seconds": ("Fit, s", "{:.1f}"),
}


def measure(situation, seed):
    task = make_task(situation, seed)
    gcm.util.general.set_random_seed(seed)
    model, seconds = harness.timed(harness.fitted_model, task.graph, task.training)
    samples = bwgp.counterfactual_distribution(model, task.action, task.facts, num_samples=400).samples
    draws = samples.y.to_numpy(float).reshape(len(task.facts), -1)
    row = {
        "situation": situation,
        "seed": seed,
        "crps": harness.crps(draws, task.truth).mean() / task.training.y.std(),
        "coverage": harness.coverage(draws, task.truth),
        "average_covered": harness.coverage(draws.mean(axis=0), task.truth.mean()),
        "seconds": seconds,
    }
    return pd.DataFrame([row])


def summarise(runs):
    how = {"crps": gmean, "coverage": "mean", "average_covered": "mean", "seconds": "mean"}
    table = runs.groupby("situation", sort=False).agg(how)
    table.loc["all"] = table.mean().to_dict() | {"crps": gmean(table.crps)}
    return table


def report(runs, baseline):
    table = summarise(runs)
    columns = {"Situation": table.index.to_series(), "CRPS": table.crps.map("{:.3f}".format)}
    columns |= {title: table[name].map(style.format) for name, (title, style) in COLUMNS.items()}
    if baseline is not None:
        other = summarise(runs[["situation", "seed"]].merge(baseline))
        columns["CRPS ÷ baseline's"] = (table.crps / other.crps).map("{:.2f}".format)
        for name, (title, style) in COLUMNS.items():
            columns[f"Baseline's {title.lower()}"] = other[name].map(style.format)
    return harness.markdown_table(pd.DataFrame(columns, index=table.index).to_dict("records"))


def main(arguments=None):
    parser = harness.command_line(__doc__, "results")
    parser.add_argument("--baseline", type=Path, help="the results of another version")
    harness.add_subset(parser, "--situations", SITUATIONS)
    harness.add_seeds(parser, 40, first=100)
    options = parser.parse_args(arguments)
    harness.set_up()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    wanted = [{"situation": situation, "seed": seed} for seed in seeds for situation in options.situations]
    runs = harness.resume_table(options.results, wanted, measure)
    print(report(runs, options.baseline and pd.read_csv(options.baseline)))


if __name__ == "__main__":
    main()
