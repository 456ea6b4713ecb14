"""A campaign's first fit, and the mechanisms that it chooses. A few rows say little of a kind, so those are revised."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import CAUSAL_MECHANISM, PARENTS_DURING_FIT
from dowhy.graph import validate_acyclic

from dowhy_bwgp.active_learning.records.ledger import Ledger
from dowhy_bwgp.columns.column import is_number
from dowhy_bwgp.graph.assignment import assign_causal_mechanisms
from dowhy_bwgp.graph.fitting import fit_nodes, read_intervened
from dowhy_bwgp.graph.nodes import column_of, own_mechanism
from dowhy_bwgp.graph.tables import node_index, read_frame, read_table
from dowhy_bwgp.mechanisms.fitted_node import MIN_ROWS


def choose_mechanisms(
    causal_model: ProbabilisticCausalModel,
    nodes: Sequence[Hashable],
    rows: pd.DataFrame,
    candidates: Sequence[Mapping[Any, Any]],
) -> bool:
    """Give these nodes mechanisms that suit the rows and the candidates. Return whether any column has changed."""
    if not nodes:
        return False
    graph, fresh = causal_model.graph, ProbabilisticCausalModel(causal_model.graph.copy())
    for node in nodes:
        fresh.graph.nodes[node].pop(CAUSAL_MECHANISM, None)
    columns = [_known_values(causal_model, node, rows, candidates) for node in graph]
    assign_causal_mechanisms(fresh, pd.DataFrame(dict(enumerate(columns))).set_axis(node_index(graph), axis=1))
    if all(
        CAUSAL_MECHANISM in graph.nodes[node]
        and replace(column_of(causal_model, node), untrained=()) == column_of(fresh, node)
        for node in nodes
    ):
        return False
    for node in nodes:
        causal_model.set_causal_mechanism(node, fresh.causal_mechanism(node))
    return True


def _known_values(
    causal_model: ProbabilisticCausalModel, node: Hashable, rows: pd.DataFrame, candidates: Sequence[Mapping[Any, Any]]
) -> pd.Series:
    """A node's values, with the settings of a root, and any label that it may be set to."""
    settings = [own[node] for own in candidates if node in own]
    settings = [end for own in settings for end in (own if isinstance(own, tuple | list) else [own])]
    if causal_model.graph.in_degree(node):
        settings = [own for own in settings if not is_number(own)]
    elif (column := column_of(causal_model, node)).time is not None:
        settings = list(column.presented(column.quantities(np.array(settings))))
    values = [*(rows[node].dropna() if node in rows else ()), *dict.fromkeys(settings)]
    # Until a node has shown a value, it passes for continuous.
    return pd.Series(values or [0.5, 1.25, 2.125])


def first_ledger(
    causal_model: ProbabilisticCausalModel,
    data: Any,
    intervened: pd.DataFrame | None,
    assigned: Sequence[Hashable],
    candidates: Sequence[Mapping[Any, Any]],
    n_jobs: int | None,
) -> Ledger:
    """Give the nodes that lack one a mechanism, fit the rows at hand if they are enough, and start the log."""
    graph = causal_model.graph
    validate_acyclic(graph)
    no_rows = pd.DataFrame(columns=node_index(graph).rename(None), dtype=float)
    table = no_rows if data is None else read_table(data, "data")
    choose_mechanisms(causal_model, assigned, table, candidates)
    masks = read_intervened(causal_model, table, intervened)
    if is_too_short(causal_model, table):
        mark_unfitted(causal_model)
    else:
        # Only a fit tells the kinds of columns whose mechanisms were set by hand, so it comes before any other check.
        roots = [node for node in always_set_roots(causal_model, candidates) if masks[node].all()]
        fit_nodes(causal_model, table, intervened, n_jobs, stand_ins=roots)
    frame = read_frame(causal_model, table, argument="data", allow_missing=True) if len(table) else no_rows
    return Ledger(frame.reset_index(drop=True), np.column_stack([masks[node] for node in frame]))


def is_too_short(causal_model: ProbabilisticCausalModel, first: pd.DataFrame) -> bool:
    """Whether a campaign that starts from these rows must fill the space before it can fit."""
    mechanisms = (own_mechanism(causal_model, node) for node in causal_model.graph)
    return len(first) < (MIN_ROWS if any(own and own.learns_prior for own in mechanisms) else 1)


def mark_unfitted(causal_model: ProbabilisticCausalModel) -> None:
    """Keep queries from answering out of a fit that is not to the campaign's rows."""
    for attributes in causal_model.graph.nodes.values():
        attributes.pop(PARENTS_DURING_FIT, None)


def always_set_roots(causal_model: ProbabilisticCausalModel, candidates: Sequence[Mapping[Any, Any]]) -> list[Hashable]:
    """The roots that every candidate sets."""
    graph = causal_model.graph
    return [node for node in graph if not graph.in_degree(node) and all(node in own for own in candidates)]
