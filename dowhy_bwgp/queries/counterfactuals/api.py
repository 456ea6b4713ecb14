"""The posterior distribution of counterfactuals for observed rows."""

from collections.abc import Hashable, Iterator, Mapping, Set
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.arrays import Flags
from dowhy_bwgp.checks import check_count, check_nodes, require_causal_model
from dowhy_bwgp.graph.nodes import column_of, report_missing_posteriors
from dowhy_bwgp.graph.tables import align_rows, as_pandas, is_column, read_table
from dowhy_bwgp.graph.tasks import progress
from dowhy_bwgp.graph.worlds import CounterfactualWorlds, NodeState, SetValues, is_outside
from dowhy_bwgp.queries.counterfactuals.distribution import CounterfactualDistribution, check_memory
from dowhy_bwgp.queries.counterfactuals.node_draws import NodeDraws

_VALUES_PER_PIECE = 2_000_000
_VALUES_PER_FACT = 250  # Conditioning keeps a vector of weights for each fact, beside its draws.


def counterfactual_distribution(
    causal_model: ProbabilisticCausalModel,
    interventions: Mapping[Any, Any] | pd.DataFrame,
    observed_data: pd.DataFrame,
    *,
    num_samples: int = 1000,
    noise_correlation: float = 1.0,
    max_bytes: float = 2e9,
    seed: int = 0,
) -> CounterfactualDistribution:
    """What each observed row would have been under ``interventions``, with the model's uncertainty.

    Each of ``num_samples`` posterior draws is conditioned on each fact, and draw k is the same model for every row,
    so averages over rows have honest intervals too. The intervals assume that a unit keeps its rank in each node's
    noise distribution. No data can test that; ``noise_correlation`` shows how much it matters.

    Draw k is also the same model in every call, whatever DoWhy's seed, so the draws of two calls can be subtracted.

    Args:
        causal_model: A fitted model. The nodes downstream of an intervention need invertible mechanisms.
        interventions: For each node a DoWhy function of its value, a constant, or one value per row. A missing value
            leaves that row's node alone. A Series is matched to the rows by label, and so is a frame with a column
            per node, such as the ``actions`` of a recourse result.
        observed_data: The facts. An answer that depends on a missing cell is missing.
        num_samples: The number of posterior draws.
        noise_correlation: ρ. Downstream of an intervention, standardised noise u becomes ρu + √(1-ρ²)ξ with fresh ξ.
            At 1 this is the counterfactual. At 0 it is the outcome for a new unit that shares only the unaffected
            values (the CATE variant).
        max_bytes: The most memory that the draws may take. A larger request is refused before any work is done.
        seed: Picks the draws. Calls with different seeds are independent, which shows the simulation error.
    """
    require_causal_model(causal_model)
    observed_data = read_table(observed_data, "observed_data")
    check_count("seed", seed, 0)
    if not isinstance(max_bytes, Real) or not float(max_bytes) > 0:
        raise ValueError(f"max_bytes must be a positive number, such as 2e9, but it is {max_bytes!r}.")
    worlds = CounterfactualWorlds(causal_model, observed_data, num_samples, int(seed), noise_correlation)
    num_rows = len(observed_data)
    if not num_rows:
        raise ValueError("observed_data has no rows. Pass at least one fact.")
    actions = _read_interventions(causal_model, interventions, observed_data.index)
    downstream = {node for source in actions for node in nx.descendants(causal_model.graph, source)}
    check_memory(num_rows, num_samples, len(downstream), max_bytes)

    nodes = {node: NodeDraws(facts, worlds.columns[node]) for node, facts in worlds.facts.items()}
    responded: set[Hashable] = set()
    rows_per_piece = max(1, _VALUES_PER_PIECE // ((num_samples + _VALUES_PER_FACT) * max(1, len(downstream))))
    for start in progress(range(0, num_rows, rows_per_piece), "Drawing counterfactuals"):
        rows = slice(start, min(start + rows_per_piece, num_rows))
        piece = worlds.piece(rows.start, rows.stop)
        local = {node: action if callable(action) else action[rows] for node, action in actions.items()}
        states = piece.trace(local, np.arange(rows.stop - rows.start), remember=False)
        outside = _outside_training(causal_model, piece, states)
        responded.update(node for node, state in states.items() if state.responds.any())
        for node, state in states.items():
            if state.values.shape[1] > nodes[node].values.shape[1]:
                # A random function makes even the node that it sets differ between draws.
                check_memory(num_rows, num_samples, len(downstream | {node}), max_bytes)
            nodes[node].store(rows, state.values, outside[node])

    without_posterior = report_missing_posteriors(causal_model, [node for node in nodes if node in responded])
    affected = [node for node in nodes if node in downstream or node in actions]
    effects = [node for node in nodes if node in downstream]
    return CounterfactualDistribution(
        nodes, observed_data.copy(), num_samples, affected, effects, without_posterior, max_bytes
    )


def _read_interventions(
    causal_model: ProbabilisticCausalModel, interventions: Mapping[Any, Any] | pd.DataFrame, index: pd.Index
) -> dict[Hashable, SetValues]:
    if not isinstance(interventions, pd.DataFrame) and isinstance(as_pandas(interventions), pd.DataFrame):
        interventions = align_rows(interventions, index, "interventions")
    if not isinstance(interventions, Mapping | pd.DataFrame):
        raise TypeError(
            "interventions must be a dict from node to function, constant or values, or a frame with a column per "
            f"node, but it is a {type(interventions).__name__}."
        )
    check_nodes(interventions.keys(), causal_model.graph)
    if isinstance(interventions, pd.DataFrame) and not interventions.columns.is_unique:
        raise ValueError(f"interventions needs one column per node, but it has {list(interventions.columns)}.")
    actions: dict[Hashable, SetValues] = {}
    for node, action in interventions.items():
        if callable(action):
            actions[node] = action
            continue
        if isinstance(action, Mapping | Set | Iterator):
            raise TypeError(
                f"The intervention on node {node!r} must be a function, a constant, or a list or Series with a value "
                f"per row, but it is a {type(action).__name__}."
            )
        if is_column(action):
            action = align_rows(action, index, f"The intervention on node {node!r}")
        values = np.asarray(action, dtype=None if np.asarray(action).dtype.kind in "iufMm" else object)
        if (column := column_of(causal_model, node)).time is not None:
            values = column.quantities(values)
        if values.shape not in ((), (len(index),)):
            raise ValueError(
                f"The intervention on node {node!r} needs one value, or one for each of the {len(index)} rows, "
                f"but it has shape {values.shape}."
            )
        if not pd.isna(values.ravel()).all():
            actions[node] = np.broadcast_to(values, len(index))
    return actions


def _outside_training(
    causal_model: ProbabilisticCausalModel, worlds: CounterfactualWorlds, states: Mapping[Hashable, NodeState]
) -> dict[Hashable, Flags]:
    """Mark the answers that the rows do not support, at the node itself or further upstream."""
    outside: dict[Hashable, Flags] = {}
    for node, parents in worlds.parents.items():
        lines = states[node].responds
        outside[node] = np.zeros_like(lines)
        for parent in parents:
            outside[node] |= outside[parent] & lines
        if lines.any():
            facts, draws = [worlds.facts[p][lines] for p in parents], [states[p].values[lines] for p in parents]
            outside[node][lines] |= is_outside(causal_model.causal_mechanism(node), facts, draws)
    return outside
