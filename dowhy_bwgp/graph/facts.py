"""Worlds whose units are observed rows, with noise that is abducted from them."""

from collections.abc import Hashable

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_mechanisms import InvertibleFunctionalCausalModel
from dowhy.gcm.causal_models import validate_causal_dag

from dowhy_bwgp.arrays import Indices, Values
from dowhy_bwgp.checks import check_count, check_number, require_causal_model
from dowhy_bwgp.graph.nodes import own_mechanism
from dowhy_bwgp.graph.point_abduction import PointAbduction
from dowhy_bwgp.graph.tables import read_frame
from dowhy_bwgp.graph.worlds import Responder, Worlds
from dowhy_bwgp.hashing import told_apart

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
        frame = read_frame(causal_model, facts, nodes=nx.topological_sort(causal_model.graph), allow_missing=True)
        values = {node: _floats_or_objects(column) for node, column in frame.items()}
        # A fact's open noise is keyed by its values, so it is the same whatever other rows come with it.
        hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(values.values()))), index=False)
        super().__init__(causal_model, values, told_apart(hashes.to_numpy()), num_samples, seed)

    def _find_noise(self, node: Hashable) -> tuple[Responder, Indices]:
        is_complete = self._is_complete(node, slice(None))
        mechanism, targets = self._model.causal_mechanism(node), self.facts[node][is_complete]
        parents = np.column_stack([self.facts[parent][is_complete] for parent in self.parents[node]])
        chance = int(self._generator(node, 1).integers(2**31)), self._correlation, self._keys[is_complete]
        if own := own_mechanism(self._model, node):
            return own.abduct(targets, parents, self.draws(node), *chance), np.cumsum(is_complete) - 1
        if isinstance(mechanism, InvertibleFunctionalCausalModel):
            return PointAbduction(mechanism, targets, parents, self.num_samples, *chance), np.cumsum(is_complete) - 1
        raise TypeError(
            f"The intervention reaches node {node!r}, so it needs an invertible mechanism, but it has a "
            f"{type(mechanism).__name__}. dowhy_bwgp.assign_causal_mechanisms gives one to every kind of column."
        )


def _floats_or_objects(column: pd.Series) -> Values:
    return np.asarray(column.to_numpy(dtype=np.float64 if column.dtype.kind in "iuf" else object, na_value=np.nan))
