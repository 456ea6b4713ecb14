"""Worlds whose units are observed rows, with noise that is abducted from them."""

from collections.abc import Hashable, Sequence

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_mechanisms import InvertibleFunctionalCausalModel
from dowhy.gcm.causal_models import validate_causal_dag
from scipy.special import ndtr, ndtri

from dowhy_bwgp.arrays import Indices, Values
from dowhy_bwgp.checks import check_count, check_number, require_causal_model
from dowhy_bwgp.graph.nodes import own_mechanism
from dowhy_bwgp.graph.tables import read_facts
from dowhy_bwgp.graph.tasks import seeded
from dowhy_bwgp.graph.worlds import Responder, Worlds
from dowhy_bwgp.hashing import Keys, mix, told_apart, uniforms
from dowhy_bwgp.mechanisms.node_model import blend

_REFERENCE_SIZE = 50_000
MAX_SAMPLES = 100_000  # Each draw holds the weights of a whole function, however few the rows are.


class CounterfactualWorlds(Worlds):
    """Each posterior draw, conditioned on each fact in turn. A value that depends on a missing cell is NaN.

    Args:
        causal_model: A fitted model. Nodes that an intervention reaches need invertible mechanisms.
        facts: The observed rows, with a column for each node.
        num_samples: The number of draws, K.
        seed: Fixes the draws, and together with the facts their noise.
        noise_correlation: ρ in ρu + √(1-ρ²)ξ, the standardised noise of every node that an intervention reaches.
    """

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        facts: pd.DataFrame,
        num_samples: int,
        seed: int,
        noise_correlation: float = 1.0,
    ) -> None:
        require_causal_model(causal_model)
        validate_causal_dag(causal_model.graph)
        num_samples = check_count("num_samples", num_samples, 1, MAX_SAMPLES)
        self._correlation = check_number(
            "noise_correlation", noise_correlation, "a number from -1 to 1", lambda r: abs(r) <= 1
        )
        values = read_facts(causal_model, facts, nx.topological_sort(causal_model.graph))
        # A fact's open noise is keyed by its values, so it is the same whatever other rows come with it.
        hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(values.values()))), index=False)
        super().__init__(causal_model, values, told_apart(hashes.to_numpy()), num_samples, seed)

    def _find_noise(self, node: Hashable) -> Responder:
        mechanism, targets = self._model.causal_mechanism(node), self.facts[node]
        parents = np.column_stack([self.facts[parent] for parent in self.parents[node]])
        chance = int(self._generator(node, 1).integers(2**31)), self._correlation, self._keys
        if own := own_mechanism(self._model, node):
            return own.abduct(targets, parents, self.draws(node), *chance)
        if isinstance(mechanism, InvertibleFunctionalCausalModel):
            return PointAbduction(mechanism, targets, parents, self.num_samples, *chance)
        raise TypeError(
            f"The intervention reaches node {node!r}, so it needs an invertible mechanism, but it has a "
            f"{type(mechanism).__name__}. dowhy_bwgp.assign_causal_mechanisms gives one to every kind of column."
        )


class PointAbduction:
    """The noise that a mechanism infers for each fact, ready to be replayed under other parents.

    Below a ``noise_correlation`` of 1, each fact gets ``num_draws`` noise values, tied to its own by a Gaussian copula
    on the mechanism's noise distribution.
    """

    def __init__(
        self,
        mechanism: InvertibleFunctionalCausalModel,
        targets: Values,
        parents: Values,
        num_draws: int,
        seed: int,
        noise_correlation: float,
        keys: Keys,
    ) -> None:
        is_complete = pd.notna(targets) & pd.notna(parents).all(axis=1)
        targets, parents, keys = targets[is_complete], parents[is_complete], keys[is_complete]
        self._mechanism, self._positions = mechanism, np.cumsum(is_complete) - 1
        with seeded(seed):
            self._noise = np.reshape(mechanism.estimate_noise(targets, parents), (len(targets), 1))
            if noise_correlation != 1:
                reference = np.sort(np.ravel(mechanism.draw_noise_samples(_REFERENCE_SIZE)))
                self._noise = _correlated_noise(self._noise, reference, num_draws, noise_correlation, mix(keys, seed))

    def predict(self, parents: Sequence[Values], rows: Indices, num_draws: int) -> Values:
        """Values for facts ``rows`` under ``parents``, each (m, 1) or (m, k). It is (m, 1) if no input varies."""
        noise, *columns = np.broadcast_arrays(self._noise[self._positions[rows], :num_draws], *parents)
        values = self._mechanism.evaluate(np.column_stack([column.ravel() for column in columns]), noise.ravel())
        return np.reshape(values, noise.shape)


def _correlated_noise(noise: Values, reference: Values, num_draws: int, correlation: float, keys: Keys) -> Values:
    """Move the normal score of each ``noise`` (n, 1) among the sorted ``reference`` to ρu + √(1-ρ²)ξ: (n, draws)."""
    slots = len(reference) + 1
    # The fact takes a slot of its own, anywhere among its ties, so an outlier keeps its value as ρ nears 1.
    first, last = np.searchsorted(reference, noise), np.searchsorted(reference, noise, side="right")
    own = first + (uniforms(keys, num_draws) * (last + 1 - first)).astype(np.intp)
    score = blend(ndtri((own + 0.5) / slots), correlation, keys)
    slot = np.minimum((ndtr(score) * slots).astype(np.intp), slots - 1)
    others = reference[np.minimum(slot - (slot > own), len(reference) - 1)]
    return np.where(slot == own, noise, others)
