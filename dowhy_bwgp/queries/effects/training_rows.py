"""The rows that a model was fitted to, put together from what its mechanisms keep."""

from collections.abc import Hashable

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.graph import get_ordered_predecessors

from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.graph.nodes import empirical_root, own_mechanism
from dowhy_bwgp.graph.tables import TRAINING_ROW, node_index, presented


def training_table(causal_model: ProbabilisticCausalModel, target: Hashable) -> tuple[pd.DataFrame, Floats]:
    """Return the target's training rows, with every column that can be lined up with them, and their weights.

    Each mechanism keeps only its own columns of the rows that were complete for it, in their order.
    """
    graph = causal_model.graph
    nodes = dict.fromkeys([target, *nx.bfs_tree(graph.to_undirected(as_view=True), target), *graph])
    kept = {node: own for node in nodes if (own := _kept_by(causal_model, node))}
    table, weights = next(iter(kept.values()), (pd.DataFrame(), np.zeros(0)))
    have_all_rows = all(len(other) == len(table) for other, _ in kept.values())
    for other, _ in kept.values():
        shared, new = other.columns.intersection(table.columns), other.columns.difference(table.columns, sort=False)
        if not len(new):
            continue
        is_same = len(other) == len(table) and (have_all_rows or len(shared))
        if is_same and (other[shared].to_numpy() == table[shared].to_numpy()).all():
            table = pd.concat([table, other[new]], axis=1)
        elif len(shared) and _are_identified(other, shared):
            table = table.merge(other[~other.duplicated(shared)], "left", on=list(shared))
    return presented(causal_model, table.infer_objects()).rename_axis(TRAINING_ROW), weights


def _kept_by(causal_model: ProbabilisticCausalModel, node: Hashable) -> tuple[pd.DataFrame, Floats] | None:
    if own := own_mechanism(causal_model, node):
        names = [node, *get_ordered_predecessors(causal_model.graph, node)]
        columns, weights = [own.training_targets, *own.training_parents.T], own.posteriors[0].weights.numpy()
    elif root := empirical_root(causal_model, node):
        names, columns, weights = [node], [np.ravel(root.data)], root.weights
    else:
        return None
    table = pd.DataFrame(dict(enumerate(columns))).infer_objects().set_axis(node_index(names).rename(None), axis=1)
    return table, weights


def _are_identified(table: pd.DataFrame, columns: pd.Index) -> bool:
    """Whether rows that agree in these columns nearly never occur, unless they agree in all."""
    distinct = table.drop_duplicates()
    return bool(distinct.duplicated(columns).mean() <= 0.01 and len(distinct) > len(table) / 2)
