"""Predict real interventions on a physical device, beside DoWhy's automatic mechanisms.

    python examples/light_tunnel.py FOLDER

FOLDER holds the CSV files of the data set lt_interventions_standard_v1, from github.com/juangamella/causal-chamber.
It is by Gamella, Peters and Bühlmann, "Causal chambers as a real-world physical testbed for AI methodology", Nature
Machine Intelligence 2025, under CC BY 4.0.

The models see 400 rows in which the lights are dim and the polarisers nearly aligned. Each experiment then sets one
colour or one angle beyond anything in those rows.
"""

import argparse
import csv
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from dowhy import gcm
from scipy.stats import gmean

import dowhy_bwgp as bwgp

COLOURS = ["red", "green", "blue"]
POLARISERS = ["pol_1", "pol_2"]
TRAINING_ROWS = 400


def tunnel_graph():
    """The device's published graph. Many of its sensor settings are constant in these files."""
    parents = {"current": [*COLOURS, "osr_c", "v_c"]}
    for i in (1, 2):
        parents[f"angle_{i}"] = [f"pol_{i}", f"osr_angle_{i}", f"v_angle_{i}"]
    for i in (1, 2, 3):
        for sensor in (f"ir_{i}", f"vis_{i}"):
            behind = POLARISERS if i == 3 else []
            parents[sensor] = [*COLOURS, *behind, f"l_{i}1", f"l_{i}2", f"diode_{sensor}", f"t_{sensor}"]
    return nx.DiGraph((parent, sensor) for sensor in parents for parent in parents[sensor])


def read_regime(folder, regime, columns, num_rows):
    paths = [path for suffix in ("csv", "csv.gz") if (path := folder / f"uniform_{regime}.{suffix}").exists()]
    if not paths:
        raise SystemExit(f"{folder} has no uniform_{regime}.csv. Run with --help to see where to get the data.")
    try:
        table = pd.read_csv(paths[0], sep=None, engine="python", encoding="utf-8-sig", skipinitialspace=True)
        rows = table.rename(columns=lambda name: name.strip().lower())[columns].astype(float).dropna().head(num_rows)
    except (KeyError, ValueError, csv.Error) as error:
        raise SystemExit(
            f"{paths[0]} must start with the published column names, and hold plain numbers below them: {error}"
        ) from error
    if len(rows) < num_rows:
        raise SystemExit(f"{paths[0]} has {len(rows)} complete rows, and {num_rows} are needed.")
    return rows


def score_experiment(model, variable, rows, scale, num_draws):
    """For each sensor that the root `variable` affects: CRPS in units of `scale`, and coverage of the 90% interval."""
    sensors = sorted(nx.descendants(model.graph, variable))
    # Each row keeps the settings that the experiment used. Its readings are hidden, and drawn from the model.
    settings = rows.assign(**dict.fromkeys(sensors, 0.0)).loc[rows.index.repeat(num_draws)].reset_index(drop=True)
    samples = gcm.interventional_samples(model, {variable: lambda value: value}, observed_data=settings)
    for sensor in sensors:
        draws, real = samples[sensor].to_numpy(float).reshape(len(rows), num_draws), rows[sensor].to_numpy()
        # The unbiased estimate of E|Y - y| - E|Y - Y'| / 2, over all pairs of draws.
        pair_weights = (2 * np.arange(num_draws) + 1 - num_draws) / (num_draws * (num_draws - 1))
        crps = np.abs(draws - real[:, None]).mean() - (np.sort(draws) @ pair_weights).mean()
        lower, upper = np.quantile(draws, [0.05, 0.95], axis=1, method="weibull")
        yield {"sensor": sensor, "CRPS": crps / scale[sensor], "coverage": np.mean((lower <= real) & (real <= upper))}


def fit_in_hindsight(rows):
    """Lines fitted to the very rows that are scored: a yardstick for how much of the CRPS is the sensors' own noise."""
    model = gcm.InvertibleStructuralCausalModel(tunnel_graph())
    for node, num_parents in model.graph.in_degree:
        line = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
        model.set_causal_mechanism(node, line if num_parents else gcm.EmpiricalDistribution())
    gcm.fit(model, rows)
    return model


def print_table(title, groups):
    """Each method's geometric-mean CRPS and mean coverage, then the ratio of our CRPS to DoWhy's on the same graph."""
    methods = ["BW-GP", "GP", "DoWhy", "DoWhy, pruned graph", "Line in hindsight"]
    print(f"| {title} | {' | '.join(methods)} | BW-GP ÷ DoWhy |\n" + "| --- " * (len(methods) + 2) + "|")
    for name, scores in groups:
        crps, coverage = scores.groupby("method").CRPS.agg(gmean), scores.groupby("method").coverage.mean()
        cells = " | ".join(f"{crps[method]:.3f} / {coverage[method]:.0%}" for method in methods)
        print(f"| {name} | {cells} | {crps['BW-GP'] / crps['DoWhy']:.2f} |")
    print()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=500, help="rows scored from each experiment")
    parser.add_argument("--draws", type=int, default=100, help="draws for each row")
    parser.add_argument("--dowhy-seeds", type=int, default=5, help="DoWhy's choice of regressor varies with the seed")
    options = parser.parse_args(arguments)
    gcm.config.disable_progress_bars()

    columns = list(tunnel_graph())
    training = read_regime(options.folder, "reference", columns, TRAINING_ROWS)
    experiments = {
        (variable, strength): read_regime(options.folder, f"{variable}_{strength}", columns, options.rows)
        for variable in COLOURS + POLARISERS
        for strength in ("mid", "strong")
    }
    # DoWhy tries polynomials only on nodes with few parents, so leaving out the constant ones changes its answer.
    varying = training.columns[training.nunique() > 1]
    runs = [
        ("BW-GP", bwgp.assign_causal_mechanisms, columns, 0),
        ("GP", partial(bwgp.assign_causal_mechanisms, mechanism=bwgp.GPMechanism()), columns, 0),
    ]
    runs += [
        (method, gcm.auto.assign_causal_mechanisms, nodes, seed)
        for method, nodes in (("DoWhy", columns), ("DoWhy, pruned graph", varying))
        for seed in range(options.dowhy_seeds)
    ]
    records = []

    def record(method, seed, model, variable, strength):
        labels = {"method": method, "seed": seed, "variable": variable, "regime": f"{variable}_{strength}"}
        rows = experiments[variable, strength]
        records.extend(labels | row for row in score_experiment(model, variable, rows, training.std(), options.draws))

    for method, assign, nodes, seed in runs:
        gcm.util.general.set_random_seed(seed)
        graph = tunnel_graph()
        graph.remove_nodes_from(set(columns) - set(nodes))
        model = gcm.InvertibleStructuralCausalModel(graph)
        assign(model, training)
        gcm.fit(model, training)
        for experiment in experiments:
            record(method, seed, model, *experiment)
    for experiment, rows in experiments.items():
        record("Line in hindsight", 0, fit_in_hindsight(rows), *experiment)

    scores = pd.DataFrame(records)
    colours, polarisers = scores[scores.variable.isin(COLOURS)], scores[scores.variable.isin(POLARISERS)]
    print_table("Experiments", [("colours", colours), ("polarisers", polarisers)])
    print_table("Regime", scores.groupby("regime", sort=False))
    print_table("Sensor, over colour regimes", colours.groupby("sensor"))
    for method, by_seed in colours.groupby(["method", "seed"]).CRPS.agg(gmean).groupby("method"):
        print(f"{method}, colour regimes, CRPS by seed: {by_seed.round(3).tolist()}")


if __name__ == "__main__":
    main()
