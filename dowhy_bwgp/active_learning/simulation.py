"""The rows that experiments may give. An outcome is one posterior draw, which all experiments share."""

import warnings
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.arrays import Values
from dowhy_bwgp.columns.column import in_order, listing
from dowhy_bwgp.graph.interventions import Intervention, values_of
from dowhy_bwgp.graph.nodes import has_posterior, labels_of, with_causes
from dowhy_bwgp.graph.population import Population


def simulate_rows(
    population: Population, interventions: Sequence[Intervention], num_rows: int, nodes: Iterable[Hashable]
) -> dict[Hashable, Values]:
    """Return the nodes' values in the population's first units, (outcomes, interventions, rows)."""
    rows, shape = (
        np.tile(np.arange(num_rows), len(interventions)),
        (population.num_samples, len(interventions), num_rows),
    )
    simulated = population.simulate(on_lines(population, interventions, num_rows), rows, nodes=nodes)
    return {node: np.broadcast_to(own.T.reshape(-1, *shape[1:]), shape) for node, own in simulated.items()}


def on_lines(population: Population, interventions: Sequence[Intervention], num_rows: int) -> Intervention:
    """Return one intervention that holds each of these in turn on so many lines. A range is drawn from."""
    settings = {}
    for node in dict.fromkeys(node for intervention in interventions for node in intervention):
        has_ranges = any(isinstance(intervention.get(node), tuple) for intervention in interventions)
        quantiles = population.quantiles(node)[:num_rows] if has_ranges else np.zeros((num_rows, 1))
        values = np.full((len(interventions), *quantiles.shape), np.nan, dtype=population.facts[node].dtype)
        for own, intervention in zip(values, interventions, strict=True):
            if node in intervention:
                own[:] = values_of(population.columns[node], intervention[node], quantiles)
        settings[node] = values.reshape(-1, quantiles.shape[1])
    return settings


def uncertain_causes(causal_model: ProbabilisticCausalModel, nodes: Sequence[Hashable]) -> list[Hashable]:
    """Return those of a goal's nodes and their ancestors that have a posterior. Each of its own needs a number."""
    for node in nodes:
        if len(labels := labels_of(causal_model, node) or ()) > 2:
            raise ValueError(
                f"A goal needs a number, but {node!r} holds the labels {listing(labels)}. Give its column numbers, or "
                "add one that says whether it is the label that you want."
            )
        if labels and isinstance(labels[0], str) and labels == in_order(labels):
            warnings.warn(
                f"The goal takes {node!r} as the chance of {labels[-1]!r}, the later label when sorted. To say which "
                "one you mean, give it as a column of booleans.",
                stacklevel=2,
            )
    if not (causes := [node for node in with_causes(causal_model.graph, nodes) if has_posterior(causal_model, node)]):
        raise ValueError(
            f"There is nothing to learn: neither {nodes[0]!r} nor any ancestor has a posterior. Only this package's "
            "mechanisms have one; `dowhy_bwgp.assign_causal_mechanisms` assigns them."
        )
    return causes
