"""The rows that a model was fitted to, put together from what its mechanisms keep."""

import warnings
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
    """Return the training rows, with every column that can be lined up, and their weights.

    Each mechanism keeps only its own columns of the rows that were complete for it, in their order. So rows without the
    target are taken from its parents' mechanisms, if those line up.
    """
    graph = causal_model.graph
    nodes = dict.fromkeys([target, *nx.bfs_tree(graph.to_undirected(as_view=True), target), *graph])
    if not (kept := [own for node in nodes if (own := _kept_by(causal_model, node))]):
        raise ValueError("The model's mechanisms keep no training rows to average over. Pass observed_data.")
    longest = sorted(kept, key=lambda own: -len(own[0]))
    most = len(longest[0][0])
    table, weights = _lined_up(kept, trusts_order=len(longest[-1][0]) == most)
    if len(table) < most:
        everyone, parents = _lined_up(longest, trusts_order=True), list(graph.predecessors(target))
        if _holds_rows(everyone[0], table, parents or [target]):
            table, weights = everyone
        else:
            warnings.warn(
                f"The population is the {len(table)} rows that were complete for {target!r}, of at least {most}, since "
                "the model cannot line the others up. Pass observed_data to average over more.",
                stacklevel=4,
            )
    return presented(causal_model, table.infer_objects()).rename_axis(TRAINING_ROW), weights


def _lined_up(kept: list[tuple[pd.DataFrame, Floats]], trusts_order: bool) -> tuple[pd.DataFrame, Floats]:
    """The first table, with the others' columns: by the columns that they share, or else by position if trusted."""
    table, weights = kept[0]
    for other, _ in kept:
        shared, new = other.columns.intersection(table.columns), other.columns.difference(table.columns, sort=False)
        if not len(new):
            continue
        is_same = len(other) == len(table) and (trusts_order or len(shared))
        if is_same and (other[shared].to_numpy() == table[shared].to_numpy()).all():
            table = pd.concat([table, other[new]], axis=1)
        elif len(shared) and _are_identified(other, shared):
            table = table.merge(other[~other.duplicated(shared)], "left", on=list(shared))
    return table, weights


def _holds_rows(table: pd.DataFrame, part: pd.DataFrame, columns: list[Hashable]) -> bool:
    if not all(name in table and name in part for name in columns):
        return False
    return len(part[columns].merge(table[columns].drop_duplicates())) == len(part)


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
