"""Do intervals hold on random mechanisms, where decisions are hard?

    python examples/benchmarks/situations.py RESULTS.csv [--baseline OTHER.csv]

The run resumes from the rows that RESULTS.csv holds. To compare two versions, run it under each.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_runs import crps, use_one_thread
from dowhy import gcm
from random_mechanisms import SITUATIONS, make_task
from scipy.stats import gmean

import dowhy_bwgp as bwgp


def covers(draws, truth):
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=-1)
    return np.mean((lower <= truth) & (truth <= upper))


def measure(situation, seed):
    task = make_task(situation, seed)
    gcm.util.general.set_random_seed(seed)
    start = time.process_time()
    model = gcm.InvertibleStructuralCausalModel(task.graph)
    bwgp.assign_causal_mechanisms(model, task.training)
    gcm.fit(model, task.training)
    seconds = time.process_time() - start
    samples = bwgp.counterfactual_distribution(model, task.action, task.facts, num_samples=400).samples
    draws = samples.y.to_numpy(float).reshape(len(task.facts), -1)
    return {
        "situation": situation,
        "seed": seed,
        "crps": crps(draws, task.truth).mean() / task.training.y.std(),
        "coverage": covers(draws, task.truth),
        "average_covered": covers(draws.mean(axis=0), task.truth.mean()),
        "seconds": seconds,
    }


def summarise(runs):
    how = {"crps": gmean, "coverage": "mean", "average_covered": "mean", "seconds": "mean"}
    table = runs.groupby("situation", sort=False).agg(how)
    table.loc["all"] = table.agg(how)
    return table


def report(runs, baseline):
    table = summarise(runs)
    header = ["Situation", "CRPS", "Coverage", "Coverage of averages", "Fit, s"]
    cells = [[name, f"{a:.3f}", f"{b:.0%}", f"{c:.0%}", f"{d:.1f}"] for name, a, b, c, d in table.itertuples()]
    if baseline is not None:
        other = summarise(runs[["situation", "seed"]].merge(baseline))
        header += ["CRPS ÷ baseline's", "Baseline's coverage", "Of averages", "Fit, s"]
        for row, own, (_, a, b, c, d) in zip(cells, table.crps, other.itertuples(), strict=True):
            row += [f"{own / a:.2f}", f"{b:.0%}", f"{c:.0%}", f"{d:.1f}"]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *cells])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--baseline", type=Path, help="the results of another version")
    parser.add_argument("--situations", nargs="+", choices=SITUATIONS, default=list(SITUATIONS))
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000 up: reported seeds start at 0")
    options = parser.parse_args(arguments)
    use_one_thread()
    warnings.simplefilter("ignore")
    records = pd.read_csv(options.results).to_dict("records") if options.results.exists() else []
    done = {(record["situation"], record["seed"]) for record in records}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    wanted = [(situation, seed) for seed in seeds for situation in options.situations]
    for run in wanted:
        if run not in done:
            records.append(measure(*run))
            pd.DataFrame(records).to_csv(options.results, index=False)
    runs = pd.DataFrame(wanted, columns=["situation", "seed"]).merge(pd.DataFrame(records))
    print(report(runs, options.baseline and pd.read_csv(options.baseline)))


if __name__ == "__main__":
    main()
