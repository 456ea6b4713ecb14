"""The rows that come back from an experiment: whether they match it, and how well they were predicted."""

import pickle
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.graph import get_ordered_predecessors

from dowhy_bwgp.checks import check_amount, check_nodes, wrong_type
from dowhy_bwgp.columns.column import distinct, listing
from dowhy_bwgp.columns.possible import can_take
from dowhy_bwgp.graph.fitting import node_arrays, training_rows
from dowhy_bwgp.graph.interventions import Intervention
from dowhy_bwgp.graph.nodes import column_of, holds_objects, own_mechanism
from dowhy_bwgp.graph.tables import list_values, read_frame, read_table

Tolerance = float | Mapping[Any, float]

_DEFAULT_TOLERANCE = 0.01
# A column that only looks discrete may be a dial with a little play, but one whole number is not another.
_MOST_PLAY = 0.25
_INTERVAL = (0.05, 0.95)


def read_tolerances(
    causal_model: ProbabilisticCausalModel,
    tolerance: Tolerance | None,
    data: pd.DataFrame,
    interventions: Sequence[Intervention],
) -> dict[Hashable, float]:
    """Return how far each numeric node may miss its setting: by default 1% of its span, or 0 if declared discrete."""
    columns = {node: column_of(causal_model, node) for node in causal_model.graph}
    numeric = [node for node, column in columns.items() if not holds_objects(causal_model, node, column)]
    if not isinstance(tolerance, Mapping | None):
        return dict.fromkeys(numeric, check_amount("tolerance", tolerance, allow_zero=True))
    given = tolerance or {}
    check_nodes(given, columns)
    tolerances = {}
    for node in numeric:
        if node in given:
            tolerances[node] = check_amount(f"The tolerance of {node!r}", given[node], allow_zero=True)
        elif columns[node].is_discrete and not columns[node].has_guessed_limits:
            tolerances[node] = 0.0
        else:
            settings = [intervention[node] for intervention in interventions if node in intervention]
            values = np.hstack([data[node].astype(float).quantile([0.1, 0.9]).dropna(), *settings])
            span = float(np.ptp(values)) if len(values) else 0.0
            tolerances[node] = min(_DEFAULT_TOLERANCE * span, _MOST_PLAY if columns[node].is_discrete else np.inf)
    return tolerances


def read_costs(costs: Any, num_results: int) -> list[float | None]:
    """Return a cost, or None, for each result of a batch."""
    if costs is None:
        return [None] * num_results
    if isinstance(costs, str | Mapping) or not isinstance(costs, Iterable):
        raise wrong_type("costs", "a list with a cost, or None, for each result", costs)
    listed = list_values(costs)
    if len(listed) != num_results:
        raise ValueError(f"Expected a cost for each of the {num_results} result(s), but got {len(listed)}.")
    return listed


def read_rows(
    causal_model: ProbabilisticCausalModel,
    intervention: Intervention,
    rows: pd.DataFrame,
    tolerances: Mapping[Hashable, float],
) -> tuple[pd.DataFrame, tuple[Hashable, ...]]:
    """Return the graph's columns, checked against the intervention, and the nodes that were not measured.

    Those come without a column. So may a node that was set to one value.
    """
    rows = read_table(rows, "rows").copy()
    for node, setting in intervention.items():
        if node not in list(rows.columns) and not isinstance(setting, tuple):
            rows[node] = setting
    unmeasured = _unmeasured(causal_model, intervention, list(rows.columns))
    for node in unmeasured:
        rows[node] = np.nan
    frame = read_frame(causal_model, rows, argument="rows", allow_missing=True, allow_new_levels=True)
    if frame.empty:
        raise ValueError(f"An experiment needs at least one row, but {intervention} came with none.")
    _require_storable(frame)
    for node, setting in intervention.items():
        values = frame[node]
        # A run that failed may not have logged its setting either.
        outcomes = [other for other in nx.descendants(causal_model.graph, node) if other not in intervention]
        is_failed = frame[[node, *outcomes]].isna().all(axis=1).to_numpy()
        if not outcomes:
            is_failed = frame.isna().all(axis=1).to_numpy()
        if node in tolerances:
            low, high = setting if isinstance(setting, tuple) else (setting, setting)
            # A value may have passed through float32 or a text file.
            slack = tolerances[node] + 1e-7 * max(abs(low), abs(high))
            wrong = ~values.between(low - slack, high + slack).to_numpy()
            advice = f"The tolerance is {tolerances[node]:g}; change it in `campaign.tolerance`, or record"
        else:
            wrong, advice = (values != setting).to_numpy(), "Record"
        wrong = wrong & ~is_failed
        if values[wrong].isna().all():
            advice = "Fill in the value that was set, or record"
        if wrong.any():
            raise ValueError(
                f"The experiment set {node!r} to {setting!r}, but {wrong.sum()} of its {len(frame)} rows hold "
                f"{listing(values[wrong]) or 'no value'} there (row labels {listing(frame.index[wrong])}). "
                f"{advice} them under the intervention that took place."
            )
    return frame, unmeasured


def score_rows(
    causal_model: ProbabilisticCausalModel, intervention: Intervention, frame: pd.DataFrame
) -> dict[str, float]:
    """Return the log predictive density of a row, and the share of values inside their central 90% interval.

    Both are over the nodes that have a posterior and were left alone, each given its parents.
    """
    scores: list[float] = []
    ranks: list[float] = []
    for node in causal_model.graph:
        if node in intervention or not (mechanism := own_mechanism(causal_model, node)):
            continue
        usable = training_rows(causal_model, node, frame, np.zeros(len(frame), dtype=bool))
        for parent in get_ordered_predecessors(causal_model.graph, node):
            # Nothing was predicted for a parent's new label.
            if not (column := column_of(causal_model, parent)).is_numeric:
                usable = usable & frame[parent].isin(column.levels).to_numpy()
        # A value beyond what was declared had probability 0.
        if (unforeseen := usable & ~can_take(column_of(causal_model, node), frame[node].to_numpy())).any():
            scores.append(-np.inf)
            ranks += [1.0] * int(unforeseen.sum())
        usable = usable & ~unforeseen
        if usable.any():
            parents, targets = node_arrays(causal_model, node, frame[usable])
            scores.append(mechanism.log_likelihood(targets, parents).mean())
            ranks.extend(mechanism.pit(targets, parents))
    known = pd.Series(ranks, dtype=float).dropna()
    return {"log_score": float(sum(scores)) if scores else np.nan, "coverage": float(known.between(*_INTERVAL).mean())}


def _unmeasured(
    causal_model: ProbabilisticCausalModel, intervention: Intervention, names: list[Any]
) -> tuple[Hashable, ...]:
    """The free nodes that have no column. A misnamed one must not pass for that, since its values would be lost."""
    free = [node for node in causal_model.graph if node not in intervention]
    absent = tuple(node for node in free if node not in names)
    if absent and (others := [name for name in names if name not in causal_model.graph]):
        raise ValueError(
            f"rows lacks {listing(absent, limit=10)}, but has a column {listing(others, limit=10)} that is no node. "
            "Rename it, or if a node was not measured, pass only the nodes' columns."
        )
    if absent and len(absent) == len(free):
        raise ValueError(
            f"rows lacks {listing(absent, limit=10)}, and so holds no measurement. Its columns are "
            f"{listing(names, limit=10)}. For a run that gave none, use `record_failure`."
        )
    return absent


def _require_storable(frame: pd.DataFrame) -> None:
    """A label becomes part of the model, so one that cannot be pickled would keep the campaign from being saved."""
    for node, values in frame.items():
        for label in distinct(values.to_numpy()) if values.dtype == object else ():
            try:
                pickle.dumps(label)
            except Exception as error:
                raise wrong_type(f"A label in column {node!r}", "a plain value such as text", label) from error
