"""Abduction for invertible mechanisms that have no posterior, such as DoWhy's own."""

from collections.abc import Sequence

import numpy as np
from dowhy.gcm.causal_mechanisms import InvertibleFunctionalCausalModel
from scipy.special import ndtr, ndtri

from dowhy_bwgp.arrays import Indices, Values
from dowhy_bwgp.graph.tasks import seeded
from dowhy_bwgp.hashing import Keys, mix, uniforms
from dowhy_bwgp.mechanisms.node_model import blend

_REFERENCE_SIZE = 50_000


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
        self._mechanism = mechanism
        with seeded(seed):
            self._noise = np.reshape(mechanism.estimate_noise(targets, parents), (len(targets), 1))
            if noise_correlation != 1:
                reference = np.sort(np.ravel(mechanism.draw_noise_samples(_REFERENCE_SIZE)))
                self._noise = _correlated_noise(self._noise, reference, num_draws, noise_correlation, mix(keys, seed))

    def predict(self, parents: Sequence[Values], rows: Indices, num_draws: int) -> Values:
        """Values for facts ``rows`` under ``parents``, each (m, 1) or (m, k). It is (m, 1) if no input varies."""
        noise, *columns = np.broadcast_arrays(self._noise[rows, :num_draws], *parents)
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
