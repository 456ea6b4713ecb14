"""The posterior distribution of counterfactuals for observed rows."""

from collections.abc import Hashable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.checks import check_count, check_number, require_causal_model
from dowhy_bwgp.graph.facts import CounterfactualWorlds
from dowhy_bwgp.graph.interventions import InterventionReader
from dowhy_bwgp.graph.nodes import report_missing_posteriors
from dowhy_bwgp.graph.tables import read_table
from dowhy_bwgp.queries.counterfactuals.distribution import CounterfactualDistribution, check_memory
from dowhy_bwgp.queries.counterfactuals.node_draws import NodeDraws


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
    check_number("max_bytes", max_bytes, "a positive number, such as 2e9", lambda size: size > 0)
    worlds = CounterfactualWorlds(
        causal_model, observed_data, num_samples, check_count("seed", seed, 0), noise_correlation
    )
    num_rows = len(observed_data)
    if not num_rows:
        raise ValueError("observed_data has no rows. Pass at least one fact.")
    given = InterventionReader(causal_model, observed_data.index, "interventions")(interventions)
    actions = {node: action for node, action in given.items() if callable(action) or not pd.isna(action).all()}
    downstream = {node for source in actions for node in nx.descendants(causal_model.graph, source)}
    check_memory(num_rows, num_samples, len(downstream), max_bytes)

    nodes = {node: NodeDraws(facts, worlds.columns[node]) for node, facts in worlds.facts.items()}
    responded: set[Hashable] = set()
    for rows, piece in worlds.pieces(len(downstream)):
        local = {node: action if callable(action) else action[rows] for node, action in actions.items()}
        states = piece.trace(local, lines := np.arange(rows.stop - rows.start), remember=False)
        outside = piece.outside(states, lines)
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
