"""Choose among real experiments on a physical device, beside random choice.

    python examples/benchmarks/active_learning_light_tunnel.py DATA_FOLDER RESULTS_FOLDER

DATA_FOLDER holds the CSV files of lt_interventions_standard_v1, from github.com/juangamella/causal-chamber. It is by
Gamella, Peters and Bühlmann, "Causal chambers as a real-world physical testbed for AI methodology", Nature Machine
Intelligence 2025, under CC BY 4.0. Each file is one experiment on offer, and running it draws unused rows from it.
The same command resumes an interrupted benchmark.
"""

import itertools
import json
from functools import partial
from pathlib import Path

import harness
import networkx as nx
import numpy as np
import pandas as pd
from active_learning import posterior_mean
from dowhy import gcm

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning import Campaign

COLOURS, POLARISERS = ["red", "green", "blue"], ["pol_1", "pol_2"]
# The supply current, a sensor in front of the polarisers, and two behind them.
PARENTS = {"current": COLOURS, "ir_1": COLOURS, "ir_3": COLOURS + POLARISERS, "vis_3": COLOURS + POLARISERS}
REGIMES = {
    "reference": {},
    **{f"{colour}_mid": {colour: (86, 170)} for colour in COLOURS},
    **{f"{colour}_strong": {colour: (171, 255)} for colour in COLOURS},
    **{f"{polariser}_mid": {polariser: (25, 66)} for polariser in POLARISERS},
    **{f"{polariser}_strong": {polariser: (65, 106)} for polariser in POLARISERS},
}
MECHANISMS = {"gp": bwgp.GPMechanism, "bwgp": bwgp.BWGPMechanism}
POLICIES = {"ours": "Suggested", "random": "Random"}
NUM_OBSERVED, ROWS_PER_EXPERIMENT, HELD_OUT_PER_REGIME = 20, 5, 200
CHECKPOINTS = (4, 8, 12)


def read_regimes(folder: Path) -> dict[str, pd.DataFrame]:
    regimes = {}
    for name in REGIMES:
        paths = sorted(folder.glob(f"uniform_{name}.csv*"))
        if not paths:
            raise SystemExit(f"{folder} has no uniform_{name}.csv. Run with --help to see where to get the data.")
        regimes[name] = pd.read_csv(paths[0], usecols=[*COLOURS, *POLARISERS, *PARENTS], dtype=float, nrows=1000)
    return regimes


def held_out_error(model: gcm.ProbabilisticCausalModel, rows: pd.DataFrame) -> float:
    """The mean over the sensors of the squared error, as a share of the sensor's variance in these rows."""
    errors = []
    for sensor, parents in PARENTS.items():
        means = posterior_mean(model.causal_mechanism(sensor), rows[sorted(parents)])
        errors.append(np.mean((means - rows[sensor]) ** 2) / rows[sensor].var())
    return float(np.mean(errors))


def run(regimes: dict[str, pd.DataFrame], mechanism: str, policy: str, seed: int) -> dict[int, float]:
    gcm.util.general.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    unused = {name: rows.sample(frac=1, random_state=rng) for name, rows in regimes.items()}

    def take(name: str, size: int) -> pd.DataFrame:
        rows, unused[name] = unused[name][:size], unused[name][size:]
        return rows

    held_out = pd.concat([take(name, HELD_OUT_PER_REGIME) for name in REGIMES], ignore_index=True)
    data = take("reference", NUM_OBSERVED)
    graph = nx.DiGraph((parent, sensor) for sensor in PARENTS for parent in PARENTS[sensor])
    kinds = dict.fromkeys(data, "continuous")
    model = harness.assigned_model(graph, data, mechanism=MECHANISMS[mechanism](), kinds=kinds)
    names, candidates, errors = list(REGIMES), list(REGIMES.values()), {}
    if policy == "random":
        for done, checkpoint in itertools.pairwise((0, *CHECKPOINTS)):
            more = [take(name, ROWS_PER_EXPERIMENT) for name in rng.choice(names, checkpoint - done)]
            data = pd.concat([data, *more], ignore_index=True)
            bwgp.fit(model, data)  # Only roots are ever set, so every row trains every sensor.
            errors[checkpoint] = held_out_error(model, held_out)
        return errors

    # Which settings matter is known in advance; no reading is. These rows are apart from the held-out ones.
    settings = pd.concat([take(name, 25) for name in REGIMES])[COLOURS + POLARISERS]
    campaign = Campaign(model, data, candidates, rows=ROWS_PER_EXPERIMENT, domains=settings, num_samples=16)
    for checkpoint in CHECKPOINTS:
        campaign.budget = checkpoint
        while not campaign.finished:
            batch = campaign.suggest(batch_size=2)["intervention"]
            campaign.record_batch([(i, take(names[candidates.index(i)], ROWS_PER_EXPERIMENT)) for i in batch])
        errors[checkpoint] = held_out_error(model, held_out)
    return errors


def main(arguments: list[str] | None = None) -> None:
    parser = harness.command_line(__doc__, "data", "results")
    parser.add_argument("--mechanism", choices=MECHANISMS, default="gp")
    harness.add_seeds(parser, 10)
    options = parser.parse_args(arguments)
    harness.set_up()
    regimes = read_regimes(options.data)
    seeds, tables = range(options.first_seed, options.first_seed + options.seeds), {}
    for policy, name in POLICIES.items():
        paths = {seed: options.results / f"tunnel-{options.mechanism}-{policy}-{seed}.json" for seed in seeds}
        harness.resume_files({paths[seed]: partial(run, regimes, options.mechanism, policy, seed) for seed in seeds})
        tables[name] = 100 * pd.DataFrame(json.loads(path.read_text()) for path in paths.values())
    wins = (tables["Suggested"] < tables["Random"]).sum()
    lines = [
        {
            "Experiments": step,
            **{name: harness.mean_and_error(table[step], 2) + "%" for name, table in tables.items()},
            "Suggested is better in": f"{wins[step]} of {options.seeds}",
        }
        for step in tables["Random"]
    ]
    print(harness.markdown_table(lines))


if __name__ == "__main__":
    main()
