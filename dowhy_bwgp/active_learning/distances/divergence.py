"""The KL divergence of two causal models, as the mean log ratio of their mechanisms' likelihoods."""

import math
from collections.abc import Hashable

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.active_learning.distances.densities import density_of
from dowhy_bwgp.graph.fitting import node_arrays
from dowhy_bwgp.graph.interventions import Intervention
from dowhy_bwgp.graph.nodes import column_of, own_mechanism


class Divergence:
    """KL[reference ‖ estimate] under any intervention. The two graphs may differ."""

    def __init__(self, reference: ProbabilisticCausalModel, estimate: ProbabilisticCausalModel) -> None:
        self._models = reference, estimate
        # In this order a label that the estimate cannot give is met before a child of it would refuse the label.
        self._densities = {
            node: [density_of(model, node) for model in self._models] for node in nx.topological_sort(estimate.graph)
        }

    def __call__(self, intervention: Intervention, rows: pd.DataFrame) -> float:
        """Average over the reference's ``rows``. A node that is set has the same distribution in both, and cancels."""
        total = 0.0
        for node, densities in self._densities.items():
            if node in intervention:
                continue
            ours, theirs = (
                density(*node_arrays(model, node, rows)) for density, model in zip(densities, self._models, strict=True)
            )
            has_mass, has_density = ours.mass > -np.inf, ours.density > -np.inf
            # A probability is never compared with a density.
            by_mass = has_mass & ((theirs.mass > -np.inf) | ~has_density)
            # Only rounding can make the reference's own row impossible, or infinitely likely, under it.
            counted = by_mass | np.isfinite(ours.density)
            if not counted.any():
                raise ValueError(f"The KL divergence needs a likelihood for node {node!r}, but its mechanism has none.")
            our_scores, their_scores = (np.where(by_mass, *likelihood)[counted] for likelihood in (ours, theirs))
            their_scores[np.isneginf(their_scores) & by_mass[counted]] = _unseen_mass(self._models[1], node)
            if np.isneginf(their_scores).any():
                return math.inf
            total += float(np.mean(our_scores - their_scores))
        return max(total, 0.0)


def _unseen_mass(estimate: ProbabilisticCausalModel, node: Hashable) -> float:
    """The log probability of a heap that the estimate has not seen. If its column was guessed, one row in n has it."""
    if (mechanism := own_mechanism(estimate, node)) and column_of(estimate, node).has_guessed_limits:
        return -math.log1p(len(mechanism.training_targets))
    return -math.inf
