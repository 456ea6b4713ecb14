"""The rows that experiments may give. An outcome is one posterior draw, which all experiments share."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from dowhy_bwgp.arrays import Values
from dowhy_bwgp.graph.interventions import Intervention, values_of
from dowhy_bwgp.graph.population import Population


def simulate_rows(
    population: Population, interventions: Sequence[Intervention], num_rows: int, nodes: Iterable[Hashable]
) -> dict[Hashable, Values]:
    """Return the nodes' values in the population's first units, (outcomes, interventions, rows)."""
    settings = {}
    for node in dict.fromkeys(node for intervention in interventions for node in intervention):
        has_ranges = any(isinstance(intervention.get(node), tuple) for intervention in interventions)
        quantiles = population.quantiles(node)[:num_rows, : None if has_ranges else 1]
        values = np.full((len(interventions), *quantiles.shape), np.nan, dtype=population.facts[node].dtype)
        for own, intervention in zip(values, interventions, strict=True):
            if node in intervention:
                own[:] = values_of(population.columns[node], intervention[node], quantiles)
        settings[node] = values.reshape(-1, quantiles.shape[1])
    shape = population.num_samples, len(interventions), num_rows
    simulated = population.simulate(settings, np.tile(np.arange(num_rows), len(interventions)), nodes=nodes)
    return {node: np.broadcast_to(own.T.reshape(-1, *shape[1:]), shape) for node, own in simulated.items()}
