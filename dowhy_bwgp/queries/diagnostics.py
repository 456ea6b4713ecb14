"""Checks of a fitted graph on the user's own data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import validate_causal_dag
from dowhy.graph import get_ordered_predecessors
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from scipy.stats import binomtest, kstest

from dowhy_bwgp.mechanisms import PosteriorMechanism, column_of, read_frame
from dowhy_bwgp.queries.arguments import check_count, interval_ends, node_index, read_nodes
from dowhy_bwgp.queries.fitting import node_arrays, read_intervened, training_rows
from dowhy_bwgp.queries.held_out import HeldOutScores, independence_p_value, score_held_out
from dowhy_bwgp.queries.parallel import run_seeded
from dowhy_bwgp.queries.seeding import next_seed, seeded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FALSE_ALARM_RATE = 0.05
_TESTS_PER_NODE = 4
_ENOUGH_HELD_OUT_ROWS = 2000
_FEWEST_ROWS = 10
_SMALLEST_P_VALUE = 1e-15  # The kernel test cannot resolve less.
# Smaller gaps pass even where many rows make them significant.
_NEGLIGIBLE_GAIN = 0.01  # In nats a row.
_NEGLIGIBLE_COVERAGE_GAP = 0.03
_NEGLIGIBLE_CDF_GAP = 0.05

_Split = tuple[pd.DataFrame, pd.DataFrame]  # Training rows and held-out rows.


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics:
    """The result of `diagnose`. Print it, plot it, or read its attributes.

    Attributes:
        table: A line per node. docs/diagnostics.md explains the columns.
        pit: For each node, the predictive CDF at each held-out row. It is uniform if the mechanism is calibrated.
        level: The probability of the interval whose ``coverage`` is reported.
    """

    table: pd.DataFrame
    pit: dict[Hashable, pd.Series]
    level: float

    def plot(self) -> "Figure":
        """Draw each node's PIT histogram, against the range that chance allows."""
        from dowhy_bwgp.plots.diagnostics import plot_diagnostics

        return plot_diagnostics(self.table, self.pit, self.level)

    def __repr__(self) -> str:
        numbers = self.table.drop(columns="problems").to_string(float_format="{:.3f}".format, na_rep="-")
        problems = [f"{node}: {text}" for node, text in self.table["problems"].items() if text]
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

    This tests what the model predicts for new units. Counterfactuals also assume that units keep their ranks, which
    no data can test. The model is not changed.

    Args:
        causal_model: A fitted model. DoWhy's own mechanisms are checked too, but have no log score.
        data: The rows that the model was fitted to.
        intervened: The cells of ``data`` that were set, as for `fit`.
        test_data: Observed rows that the model has not seen. Without them, clones of each mechanism are
            cross-validated on ``data``.
        nodes: The nodes to check; by default all that have parents.
        num_folds: The number of folds. They are taken in turn until 2,000 rows have been held out.
        level: The probability of the interval whose coverage is reported.
        n_jobs: The number of worker processes; by default ``gcm.config.default_n_jobs``.
    """
    graph = causal_model.graph
    validate_causal_dag(graph)
    interval_ends(level)
    check_count("num_folds", num_folds, 2)
    nodes = [node for node in graph if graph.in_degree(node)] if nodes is None else read_nodes(nodes, graph)
    if not nodes or not all(graph.in_degree(node) for node in nodes):
        raise ValueError(f"diagnose checks nodes that have parents, and needs at least one, but it got {nodes}.")
    frame = read_frame(causal_model, data, argument="data", allow_missing=True)
    was_set = read_intervened(causal_model, data, intervened)
    test = None if test_data is None else read_frame(causal_model, test_data, argument="test_data", allow_missing=True)

    splits = {node: _splits(causal_model, node, frame, was_set[node], test, num_folds) for node in nodes}
    tasks = [
        (causal_model.causal_mechanism(node), *(node_arrays(causal_model, node, rows) for rows in split), test is None)
        for node in nodes
        for split in splits[node]
    ]
    scores = iter(run_seeded(score_held_out, tasks, n_jobs, "Scoring held-out rows"))
    lines, pits = [], {}
    for node in nodes:
        folds = [next(scores) for _ in splits[node]]
        held_out = pd.concat([rows for _, rows in splits[node]])
        pits[node] = pd.Series(np.concatenate([fold.pit for fold in folds]), held_out.index, name=node)
        threshold = _threshold(len(nodes), 0 if test is None else len(held_out) / max(1, len(splits[node][0][0])))
        with seeded(next_seed()):  # DoWhy's independence test reseeds the global generator.
            lines.append(_judge(causal_model, node, held_out, folds, level, threshold))
    return Diagnostics(pd.DataFrame(lines, node_index(nodes)).astype({"converged": "boolean"}), pits, level)


def _splits(
    causal_model: ProbabilisticCausalModel,
    node: Hashable,
    frame: pd.DataFrame,
    was_set: NDArray[np.bool_],
    test: pd.DataFrame | None,
    num_folds: int,
) -> list[_Split]:
    rows = frame[training_rows(causal_model, node, frame, was_set)]
    if test is not None:
        splits = [(rows, test[training_rows(causal_model, node, test, np.zeros(len(test), dtype=bool))])]
    else:
        folds = np.random.permutation(len(rows)) % num_folds
        needed = min(num_folds, len(rows), -(-_ENOUGH_HELD_OUT_ROWS * num_folds // max(1, len(rows))))
        splits = [(rows[folds != fold], rows[folds == fold]) for fold in range(needed)]
        # A rare label that a fold's training rows lack cannot be predicted from.
        for name in (node, *causal_model.graph.predecessors(node)):
            if _is_label(causal_model, name, frame):
                splits = [(training, held[held[name].isin(training[name])]) for training, held in splits]
    count = sum(len(held) for _, held in splits)
    if count < _FEWEST_ROWS:
        raise ValueError(
            f"Checking node {node!r} needs at least {_FEWEST_ROWS} complete held-out rows, but got {count}."
        )
    return [(training, held) for training, held in splits if len(held)]


def _threshold(num_nodes: int, test_rows_per_training_row: float) -> float:
    """The p-value under which a problem is named.

    Test rows all share the errors of one fit, which adds to each statistic's variance in proportion to their number.
    Across folds those errors cancel.
    """
    score = ndtri(_FALSE_ALARM_RATE / (_TESTS_PER_NODE * num_nodes) / 2)
    return max(2 * float(ndtr(score * np.sqrt(1 + test_rows_per_training_row))), _SMALLEST_P_VALUE)


def _is_label(causal_model: ProbabilisticCausalModel, node: Hashable, frame: pd.DataFrame) -> bool:
    return frame[node].dtype.kind not in "iuf" or not column_of(causal_model, node).is_numeric


def _judge(
    causal_model: ProbabilisticCausalModel,
    node: Hashable,
    held_out: pd.DataFrame,
    folds: list[HeldOutScores],
    level: float,
    threshold: float,
) -> dict[str, Any]:
    """One line of the table. A problem is named when a p-value is under ``threshold``."""
    pit = np.concatenate([fold.pit for fold in folds])
    log_score = np.concatenate([fold.log_score for fold in folds])
    gain = log_score - np.concatenate([fold.gp_log_score for fold in folds])
    gain_error = gain.std(ddof=1) / np.sqrt(len(gain))
    covered = np.abs(pit - 0.5) <= level / 2
    by_parent = {
        parent: independence_p_value(pit, held_out[parent].to_numpy(), _is_label(causal_model, parent, held_out))
        for parent in get_ordered_predecessors(causal_model.graph, node)
    }
    calibration = kstest(pit, "uniform")
    suspect = min(by_parent, key=by_parent.__getitem__)
    mechanism = causal_model.causal_mechanism(node)
    line = {
        "rows": len(pit),
        "coverage": covered.mean(),
        "calibration_p": calibration.pvalue,
        "independence_p": min(1.0, by_parent[suspect] * len(by_parent)),
        "log_score": log_score.mean(),
        "gain_over_gp": gain.mean(),
        "gain_error": gain_error,
        "converged": mechanism.converged if isinstance(mechanism, PosteriorMechanism) else None,
    }
    coverage_p = binomtest(covered.sum(), len(pit), level).pvalue
    width = "narrow" if covered.mean() < level else "wide"
    problems = {
        f"intervals too {width}": coverage_p < threshold and abs(covered.mean() - level) > _NEGLIGIBLE_COVERAGE_GAP,
        "noise has the wrong shape": calibration.pvalue < threshold and calibration.statistic > _NEGLIGIBLE_CDF_GAP,
        f"noise depends on {suspect}": line["independence_p"] < threshold,
        "worse than a plain GP": gain.mean() < min(-_NEGLIGIBLE_GAIN, ndtri(threshold) * gain_error),
        "fit did not converge": line["converged"] is not None and not line["converged"],
    }
    return {**line, "problems": "; ".join(text for text, found in problems.items() if found)}
