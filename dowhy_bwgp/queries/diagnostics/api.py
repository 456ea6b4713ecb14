"""Checks of a fitted graph on the user's own data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import validate_causal_dag
from dowhy.graph import get_ordered_predecessors

from dowhy_bwgp.arrays import Flags, Indices
from dowhy_bwgp.checks import check_count, read_nodes, require_causal_model
from dowhy_bwgp.graph.estimates import interval_ends
from dowhy_bwgp.graph.fitting import node_arrays, read_intervened, training_rows
from dowhy_bwgp.graph.nodes import causes_of, column_of, own_mechanism
from dowhy_bwgp.graph.tables import node_index, read_frame, read_table
from dowhy_bwgp.graph.tasks import next_seed, run_seeded, seeded
from dowhy_bwgp.queries.diagnostics.findings import TESTS_PER_NODE, Bar, judge
from dowhy_bwgp.queries.diagnostics.held_out import HeldOutScores, score_held_out
from dowhy_bwgp.queries.diagnostics.root_dependence import dependent_roots
from dowhy_bwgp.queries.diagnostics.wild_values import describe_wild_values, find_wild_cells

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FALSE_ALARM_RATE = 0.05
_ENOUGH_HELD_OUT_ROWS = 2000
_FEWEST_ROWS = 10
_ADVICE_ON_ROOTS = (
    "Simulations draw roots independently, so they make units that do not occur. Add an edge from the cause to the "
    "effect, or pass observed_data to gcm's queries in place of drawn samples."
)

_Split = tuple[Indices, Indices]  # The positions of training rows and of held-out rows.


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics:
    """The result of `diagnose`. Print it, plot it, or read its attributes.

    Attributes:
        table: A line per node. docs/diagnostics.md explains the columns.
        pit: For each node, the predictive CDF at each held-out row. It is uniform if the mechanism is calibrated.
        level: The probability of the interval whose ``coverage`` is reported.
        wild_values: The ``column`` and ``value`` of every wild cell, by row label.
        dependent_roots: A line for each pair of roots that depend on each other, strongest first.
    """

    table: pd.DataFrame
    pit: dict[Hashable, pd.Series]
    level: float
    wild_values: pd.DataFrame
    dependent_roots: pd.DataFrame

    def plot(self) -> "Figure":
        """Draw each node's PIT histogram, against the range that chance allows."""
        from dowhy_bwgp.plots.diagnostics import plot_diagnostics

        return plot_diagnostics(self.table, self.pit, self.level)

    def __repr__(self) -> str:
        numbers = self.table.drop(columns="problems").to_string(float_format="{:.3f}".format, na_rep="-")
        problems = [f"{node}: {text}" for node, text in self.table["problems"].items() if text]
        problems += [
            f"Roots {first} and {second} depend on each other ({measure} {strength:.2f})."
            for first, second, measure, strength, _ in self.dependent_roots.itertuples(index=False)
        ]
        if len(self.dependent_roots):
            problems.append(_ADVICE_ON_ROOTS)
        heading = f"Held-out checks, with the coverage of the {100 * self.level:g}% predictive interval"
        return "\n".join([heading, numbers, *(problems or ["No problem found."])])


def diagnose(
    causal_model: ProbabilisticCausalModel,
    data: pd.DataFrame,
    *,
    intervened: pd.DataFrame | None = None,
    test_data: pd.DataFrame | None = None,
    nodes: Sequence[Hashable] | None = None,
    num_folds: int = 5,
    level: float = 0.9,
    n_jobs: int | None = None,
) -> Diagnostics:
    """Check each mechanism on held-out rows: calibration, log score against a plain GP, independence and convergence.

    It also names wild values, a misfit confined to a few rows, and roots that depend on each other. This tests what
    the model predicts for new units. Counterfactuals also assume that units keep their ranks, which no data can test.
    The model is not changed.

    Args:
        causal_model: A fitted model. DoWhy's own mechanisms are checked too, but have no log score.
        data: The rows that the model was fitted to.
        intervened: The cells of ``data`` that were set, as for `fit`.
        test_data: Observed rows that the model has not seen. Without them, clones of each mechanism are
            cross-validated on ``data``.
        nodes: The nodes to check; by default all that have parents.
        num_folds: The number of folds. They are taken in turn until 2,000 rows have been held out.
        level: The probability of the interval whose coverage is reported.
        n_jobs: The number of worker processes; by default up to ``gcm.config.default_n_jobs``, if they pay.
    """
    require_causal_model(causal_model)
    graph, data = causal_model.graph, read_table(data, "data")
    validate_causal_dag(graph)
    interval_ends(level)
    check_count("num_folds", num_folds, 2)
    checks_all = nodes is None
    nodes = [node for node in graph if graph.in_degree(node)] if nodes is None else read_nodes(nodes, graph)
    if not nodes or not all(graph.in_degree(node) for node in nodes):
        raise ValueError(f"diagnose checks nodes that have parents, and needs at least one, but it got {nodes}.")
    frame = read_frame(causal_model, data, argument="data", allow_missing=True)
    was_set = read_intervened(causal_model, data, intervened)
    if test_data is not None:
        test = read_frame(causal_model, test_data, argument="test_data", allow_missing=True)
        frame = pd.concat([frame, test])
        was_set = {node: np.pad(mask, (0, len(test))) for node, mask in was_set.items()}
    is_test = None if test_data is None else np.arange(len(frame)) >= len(data)
    labels = [node for node in graph if _is_label(causal_model, node, frame)]
    splits = {node: _splits(causal_model, node, frame, was_set[node], labels, is_test, num_folds) for node in nodes}
    held_out = {node: np.concatenate([rows for _, rows in splits[node]]) for node in nodes}
    scores = _score(causal_model, frame, splits, is_test is None, n_jobs)

    rate = _FALSE_ALARM_RATE / (TESTS_PER_NODE * len(nodes) + 1)  # The roots count as one test.
    wild, groups = find_wild_cells(graph, frame, labels, was_set, held_out, scores, rate * len(nodes))
    lines = []
    for node, rows in held_out.items():
        parents, mechanism = get_ordered_predecessors(graph, node), own_mechanism(causal_model, node)
        converged = mechanism.converged if mechanism else None
        bar = Bar(rate, 1 if is_test is None else 1 + len(rows) / max(1, len(splits[node][0][0])))
        is_wild = np.any([wild[name][rows] for name in (node, *parents)], axis=0)
        suspects = replace(groups[node], rows=groups[node].rows[rows]) if node in groups else None
        with seeded(next_seed()):  # DoWhy's independence test reseeds the global generator.
            line, problems = judge(
                scores[node], frame[parents].iloc[rows], labels, is_wild, suspects, converged, level, bar
            )
        named = [describe_wild_values(name, frame[name][wild[name]]) for name in (node, *parents) if wild[name].any()]
        lines.append({**line, "problems": "; ".join(named + problems)})

    upstream = set(graph) if checks_all else causes_of(graph, nodes)
    roots = [node for node in graph if node in upstream and not graph.in_degree(node)]
    cells = [(row, name, frame[name].iloc[row]) for name, mask in wild.items() for row in np.flatnonzero(mask)]
    return Diagnostics(
        table=pd.DataFrame(lines, node_index(nodes)).astype({"converged": "boolean"}),
        pit={node: pd.Series(scores[node].pit, frame.index[rows], name=node) for node, rows in held_out.items()},
        level=level,
        wild_values=pd.DataFrame(
            [cell[1:] for cell in cells], frame.index[[cell[0] for cell in cells]], ["column", "value"]
        ),
        dependent_roots=dependent_roots({root: frame[root].mask(was_set[root]) for root in roots}, labels, rate),
    )


def _splits(
    causal_model: ProbabilisticCausalModel,
    node: Hashable,
    frame: pd.DataFrame,
    was_set: Flags,
    labels: list[Hashable],
    is_test: Flags | None,
    num_folds: int,
) -> list[_Split]:
    rows = np.flatnonzero(training_rows(causal_model, node, frame, was_set))
    if is_test is not None:
        splits = [(rows[~is_test[rows]], rows[is_test[rows]])]
    else:
        folds = np.random.permutation(len(rows)) % num_folds
        needed = min(num_folds, len(rows), -(-_ENOUGH_HELD_OUT_ROWS * num_folds // max(1, len(rows))))
        splits = [(rows[folds != fold], rows[folds == fold]) for fold in range(needed)]
        # A rare label that a fold's training rows lack cannot be predicted from.
        for name in (node, *causal_model.graph.predecessors(node)):
            if name in labels:
                codes, _ = pd.factorize(frame[name])
                splits = [(training, held[np.isin(codes[held], codes[training])]) for training, held in splits]
    count = sum(len(held) for _, held in splits)
    if count < _FEWEST_ROWS:
        raise ValueError(
            f"Checking node {node!r} needs at least {_FEWEST_ROWS} complete held-out rows, but got {count}."
        )
    return [(training, held) for training, held in splits if len(held)]


def _score(
    causal_model: ProbabilisticCausalModel,
    frame: pd.DataFrame,
    splits: dict[Hashable, list[_Split]],
    needs_fit: bool,
    n_jobs: int | None,
) -> dict[Hashable, HeldOutScores]:
    """Each node's scores, fold after fold."""
    tasks = [
        (
            causal_model.causal_mechanism(node),
            *(node_arrays(causal_model, node, frame.iloc[rows]) for rows in split),
            needs_fit,
        )
        for node in splits
        for split in splits[node]
    ]
    results = iter(run_seeded(score_held_out, tasks, n_jobs, "Scoring held-out rows"))
    folds = {node: [next(results) for _ in splits[node]] for node in splits}
    return {node: HeldOutScores(*map(np.concatenate, zip(*folds[node], strict=True))) for node in splits}


def _is_label(causal_model: ProbabilisticCausalModel, node: Hashable, frame: pd.DataFrame) -> bool:
    return frame[node].dtype.kind not in "iuf" or not column_of(causal_model, node).is_numeric
