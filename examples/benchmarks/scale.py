"""What do large tables, large graphs and large queries cost in time and memory?

    python examples/benchmarks/scale.py

Each measurement has a process of its own. Times are CPU seconds on one thread. Memory is the peak resident size of
the whole process, libraries included. Needs Linux or macOS.
"""

import sys
import time
from itertools import pairwise

import harness
import numpy as np
from accuracy_cases import NORMAL, one_mechanism
from dowhy import gcm

import dowhy_bwgp as bwgp
from dowhy_bwgp.datasets import Equation, KnownSCM

FOUR_PARENTS = one_mechanism(
    lambda u, a, b, c, d: np.sin(a) + 0.5 * b * np.tanh(c) + np.exp(0.3 * d - 0.7) * u, *[NORMAL] * 4
)
ROOTS = ["x1", "x2", "x3", "x4"]


def random_scm(num_nodes):
    """One root, then nodes with up to three parents among the five before them, and non-additive noise."""
    generator = np.random.default_rng(0)
    nodes = {"x1": NORMAL}
    while len(nodes) < num_nodes:
        parents = generator.choice(list(nodes)[-5:], size=min(len(nodes), 3), replace=False).tolist()
        nodes[f"x{len(nodes) + 1}"] = Equation(
            parents, lambda u, first, *rest: np.tanh(first) + 0.3 * sum(rest) + (0.5 + 0.2 * np.tanh(first)) * u, NORMAL
        )
    return KnownSCM(nodes)


def fit_sample(scm, num_rows):
    return harness.fitted_model(scm.graph, scm.sample(num_rows, seed=0)[0])


def counterfactual_scores(scm, model, roots, num_facts):
    """Mean scores over the other nodes when the roots of new facts are redrawn, and the query's time."""
    facts, noise = scm.sample(num_facts, seed=1)
    interventions = dict(scm.sample(num_facts, seed=2)[0][roots].items())
    truth = scm.counterfactuals(interventions, noise).drop(columns=roots)
    answer, seconds = harness.timed(bwgp.counterfactual_distribution, model, interventions, facts, num_samples=200)
    pairs = {node: (answer.samples[node].to_numpy().reshape(num_facts, -1), truth[node].to_numpy()) for node in truth}
    error = np.mean([harness.crps(*pair).mean() / facts[node].std() for node, pair in pairs.items()])
    covered = np.mean([harness.coverage(*pair) for pair in pairs.values()])
    return f"CRPS {error:.4f}, 90% coverage {covered:.0%}", seconds


def many_rows(num_rows):
    model, seconds = harness.timed(fit_sample, FOUR_PARENTS, num_rows)
    scores, _ = counterfactual_scores(FOUR_PARENTS, model, ROOTS, num_facts=1000)
    return f"Fit {num_rows:,} rows with four parents", seconds, scores


def many_nodes(num_nodes):
    scm = random_scm(num_nodes)
    model, seconds = harness.timed(fit_sample, scm, 250)
    scores, query_seconds = counterfactual_scores(scm, model, ["x1"], num_facts=50)
    outcome = f"50 facts × 200 draws take {query_seconds:.1f} s: {scores}"
    return f"Fit {num_nodes} nodes on 250 rows", seconds, outcome


def many_facts(num_facts):
    model = fit_sample(FOUR_PARENTS, 1000)
    facts, noise = FOUR_PARENTS.sample(num_facts, seed=1)
    interventions = {"x4": lambda x: x + 1}
    answer, seconds = harness.timed(gcm.counterfactual_samples, model, interventions, observed_data=facts)
    truth = FOUR_PARENTS.counterfactuals(interventions, noise).y
    outcome = f"mean error {(answer.y - truth).abs().mean():.3f}, mean change {(facts.y - truth).abs().mean():.3f}"
    return f"`gcm.counterfactual_samples` on {num_facts:,} rows, fitted on 1,000", seconds, outcome


def too_large(num_facts):
    model = fit_sample(FOUR_PARENTS, 100)
    facts, _ = FOUR_PARENTS.sample(num_facts, seed=1)
    start = time.process_time()
    try:
        bwgp.counterfactual_distribution(model, {"x1": 0.0}, facts, num_samples=100_000)
    except (ValueError, MemoryError) as refusal:
        return f"Ask for {num_facts:,} facts × 100,000 draws", time.process_time() - start, f"refused: {refusal}"
    raise RuntimeError("The request was not refused.")


def with_peak_memory(measurement, size):
    gcm.util.general.set_random_seed(0)
    task, seconds, outcome = measurement(size)
    peak = harness.peak_memory()
    return seconds, {"Task": task, "Time": f"{seconds:.1f} s", "Peak memory": f"{peak / 1e9:.2f} GB", "Result": outcome}


def measure(measurement, size):
    seconds, row = harness.in_own_process(with_peak_memory, measurement, size)
    print(row, file=sys.stderr)
    return seconds, row


def main(arguments=None):
    parser = harness.command_line(__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[1000, 10_000, 100_000], help="training sizes")
    parser.add_argument("--nodes", type=int, nargs="*", default=[50], help="graph sizes")
    parser.add_argument("--facts", type=int, nargs="*", default=[1_000_000], help="query sizes")
    parser.add_argument("--refused", type=int, nargs="*", default=[1_000_000], help="query sizes too large for memory")
    options = parser.parse_args(arguments)
    fits = {size: measure(many_rows, size) for size in options.rows}
    rows = [row for _, row in fits.values()]
    for measurement, sizes in ((many_nodes, options.nodes), (many_facts, options.facts), (too_large, options.refused)):
        rows += [measure(measurement, size)[1] for size in sizes]
    print(harness.markdown_table(rows), end="\n\n")
    for small, large in pairwise(fits):
        print(f"From {small:,} to {large:,} rows, the fit takes {fits[large][0] / fits[small][0]:.1f} times as long.")


if __name__ == "__main__":
    main()
