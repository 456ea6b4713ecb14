"""Held-out predictive scores on four real tables of mixed column types, against stock DoWhy.

    python examples/benchmarks/real_tables.py DATA_FOLDER

RAND's health insurance experiment ships with statsmodels. The folder holds the rest:

- auto-mpg.tsv and south-german-credit.tsv, from the UCI repository, as copied in
  github.com/cmu-phil/example-causal-datasets (CC0).
- sachs/1_cd3cd28.csv, the baseline condition of Sachs et al. (2005), from github.com/juangamella/gnies-paper
  (BSD-3-Clause), and sachs/edges.csv, their graph as given in example-causal-datasets, with columns source and target.

Only Sachs comes with a graph. The others are plausible, and serve to compare predictions.
"""

from dataclasses import dataclass, field
from pathlib import Path

import harness
import networkx as nx
import numpy as np
import pandas as pd
from dowhy import gcm
from scipy.stats import gmean
from statsmodels.datasets import randhie

import dowhy_bwgp as bwgp

NUM_SAMPLES = 200
MAX_TEST_ROWS = 2000


@dataclass
class Table:
    data: pd.DataFrame
    parents: dict[str, list[str]]
    # Integer codes that stand for classes. Both libraries get them as text, which is how DoWhy knows a class.
    classes: list[str] = field(default_factory=list)


def rand(folder: Path) -> Table:
    return Table(
        randhie.load_pandas().data,
        {"mdvis": ["lncoins", "idp", "lpi", "physlm", "disea", "hlthg", "hlthf", "hlthp"]},
    )


def auto_mpg(folder: Path) -> Table:
    parents = {
        "cylinders": ["modelyear", "origin", "weight"],
        "displacement": ["cylinders", "origin", "weight"],
        "horsepower": ["displacement", "modelyear", "weight"],
        "acceleration": ["horsepower", "weight"],
        "mpg": ["horsepower", "modelyear", "origin", "weight"],
    }
    return Table(pd.read_csv(folder / "auto-mpg.tsv", sep="\t").dropna(), parents, ["origin"])


def credit(folder: Path) -> Table:
    parents = {
        "job": ["age", "personal_status_sex"],
        "housing": ["age", "job", "personal_status_sex"],
        "amount": ["job", "purpose"],
        "duration": ["amount", "purpose"],
        "installment_rate": ["amount", "duration", "job"],
        "credit_risk": ["amount", "credit_history", "duration", "savings", "status"],
    }
    classes = ["personal_status_sex", "housing", "purpose", "credit_risk"]
    return Table(pd.read_csv(folder / "south-german-credit.tsv", sep="\t"), parents, classes)


def sachs(folder: Path) -> Table:
    edges = pd.read_csv(folder / "sachs" / "edges.csv")
    return Table(pd.read_csv(folder / "sachs" / "1_cd3cd28.csv"), edges.groupby("target").source.agg(list).to_dict())


TABLES = {"rand": rand, "auto-mpg": auto_mpg, "credit": credit, "sachs": sachs}


def score_node(model: gcm.ProbabilisticCausalModel, node: str, train: pd.DataFrame, test: pd.DataFrame) -> tuple:
    """Return each test row's score, and the share of samples that the column cannot take."""
    parents = np.repeat(test[sorted(model.graph.predecessors(node))].to_numpy(), NUM_SAMPLES, axis=0)
    samples = model.causal_mechanism(node).draw_samples(parents).reshape(len(test), NUM_SAMPLES)
    truth = test[node].to_numpy()
    if not pd.api.types.is_numeric_dtype(train[node]):
        # Summed over the classes' indicators, the CRPS is the Brier score.
        indicators = [(1.0 * (samples == label), 1.0 * (truth == label)) for label in train[node].unique()]
        return sum(harness.crps(*pair, unbiased=True) for pair in indicators), 0.0
    # Every numeric column here is non-negative.
    impossible = ~np.isin(samples, train[node]) if train[node].nunique() <= 10 else samples < 0
    return harness.crps(samples.astype(float), truth, unbiased=True) / train[node].std(), impossible.mean()


def run(table: Table, seed: int) -> list[dict]:
    graph = nx.DiGraph([(parent, node) for node, parents in table.parents.items() for parent in parents])
    data = table.data.astype(dict.fromkeys(table.classes, str))[list(graph)].sample(frac=1, random_state=seed)
    size = int(0.7 * len(data))
    train, test = data[:size], data[size : size + MAX_TEST_ROWS]
    results = []
    for method, assign in {"ours": bwgp.assign_causal_mechanisms, "DoWhy": gcm.auto.assign_causal_mechanisms}.items():
        gcm.util.general.set_random_seed(seed)
        model = gcm.StructuralCausalModel(graph.copy())
        assignment, seconds = harness.timed(assign, model, train)
        seconds += harness.timed(gcm.fit, model, train)[1]
        if method == "ours":
            kinds = assignment.table.kind
        for node in table.parents:
            scores, impossible = score_node(model, node, train, test)
            line = {"node": node, "kind": kinds[node], "method": method, "seed": seed}
            results.append({**line, "scores": scores, "impossible": impossible, "seconds": seconds})
    return results


def report(name: str, results: pd.DataFrame) -> str:
    rows, ratios = [], []
    for (node, kind), group in results.groupby(["node", "kind"], sort=False):
        ours, stock = (group[group.method == method] for method in ("ours", "DoWhy"))
        mine, theirs = np.concatenate(ours.scores.tolist()), np.concatenate(stock.scores.tolist())
        ratios.append(mine.mean() / theirs.mean())
        # The splits share rows, so the error is that of a single test set.
        error = (mine - theirs).std() / np.sqrt(len(mine) / len(ours)) / theirs.mean()
        rows.append(
            {
                "Table": name,
                "Node": node,
                "Kind": kind,
                "Ours": f"{mine.mean():.3f}",
                "DoWhy": f"{theirs.mean():.3f}",
                "Ratio": harness.plus_minus(ratios[-1], error, 2),
                "Impossible, ours": f"{ours.impossible.mean():.1%}",
                "Impossible, DoWhy": f"{stock.impossible.mean():.1%}",
            }
        )
    seconds = results.groupby("method").seconds.mean()
    return (
        f"{harness.markdown_table(rows)}\n\n{name}: geometric mean ratio {gmean(ratios):.2f}; "
        f"CPU seconds to assign and fit: ours {seconds['ours']:.0f}, DoWhy {seconds['DoWhy']:.0f}\n"
    )


def main(arguments: list[str] | None = None) -> None:
    parser = harness.command_line(__doc__, "folder")
    harness.add_subset(parser, "--tables", TABLES)
    parser.add_argument("--splits", type=int, default=3, help="the number of random training and test splits")
    options = parser.parse_args(arguments)
    harness.set_up()
    for name in options.tables:
        table = TABLES[name](options.folder)
        results = pd.DataFrame([line for seed in range(options.splits) for line in run(table, seed)])
        print(report(name, results), flush=True)


if __name__ == "__main__":
    main()
