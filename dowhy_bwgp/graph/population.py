"""Worlds whose units are new, with noise that is drawn. Any mechanism will do, invertible or not."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_mechanisms import FunctionalCausalModel
from scipy.special import ndtri

from dowhy_bwgp.arrays import Floats, Indices, Values, distinct_rows
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.graph.nodes import column_of, holds_objects, own_mechanism
from dowhy_bwgp.graph.tasks import seeded
from dowhy_bwgp.graph.worlds import Responder, Worlds
from dowhy_bwgp.hashing import mix, uniforms

# DoWhy's distributions have no quantile function, so quantiles are read off this many of their samples.
_POOL_SIZE = 8192

Restatement = Callable[[Sequence[Values]], Sequence[Values]]


class Population(Worlds):
    """New units, of which every node is simulated. Each unit's noise is a Latin hypercube over the draws.

    Args:
        causal_model: A fitted model.
        num_units, num_samples: n and K.
        seed: Fixes the draws.
        repeat: Populations that differ in this share their posterior draws and nothing else.
        restatements: For some nodes, a function that their parents pass through first.
    """

    _draws_noise = True

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        num_units: int,
        num_samples: int,
        seed: int,
        repeat: int = 0,
        restatements: Mapping[Hashable, Restatement] | None = None,
    ) -> None:
        is_label = {
            node: holds_objects(causal_model, node, column_of(causal_model, node)) for node in causal_model.graph
        }
        facts = {node: np.full(num_units, np.nan, dtype=object if own else float) for node, own in is_label.items()}
        super().__init__(causal_model, facts, mix(np.arange(num_units), repeat), num_samples, seed)
        self._restatements = restatements or {}

    def quantiles(self, node: Hashable) -> Floats:
        """(n, K) the quantile of each unit's noise in each draw."""
        keys = mix(mix(self._keys, 0), int(self._generator(node, 1).integers(2**31)))
        order, offsets = np.split(uniforms(keys, 2 * self.num_samples), 2, axis=1)
        return np.asarray(((order.argsort(axis=1) + offsets) / self.num_samples).clip(1e-12, 1 - 1e-12))

    def _find_noise(self, node: Hashable) -> Responder:
        quantiles, restate = self.quantiles(node), self._restatements.get(node, list)
        if own := own_mechanism(self._model, node):
            return _Distinct(own.with_noise(ndtri(quantiles), self.draws(node)), restate)
        return _Distinct(_Sampled(self._model.causal_mechanism(node), self.columns[node], quantiles), restate)


@dataclass(frozen=True)
class _Distinct:
    """Answers each distinct line once. Most interventions do not reach most nodes, and so repeat one another's."""

    responder: Responder
    restate: Restatement

    def predict(self, parents: Sequence[Values], rows: Indices, num_draws: int) -> Values:
        hashes = (pd.util.hash_array(values.ravel()).reshape(values.shape) for values in parents)
        first, inverse = distinct_rows([rows, *(mix(own, np.arange(own.shape[1])).sum(axis=1) for own in hashes)])
        return self.responder.predict(self.restate([own[first] for own in parents]), rows[first], num_draws)[inverse]


@dataclass(frozen=True)
class _Sampled:
    """A root or another library's mechanism, at these quantiles (n, K) of its noise if it has any."""

    mechanism: Any
    column: Column
    quantiles: Floats

    def predict(self, parents: Sequence[Values], rows: Indices, num_draws: int) -> Values:
        quantiles, *columns = (own.ravel() for own in np.broadcast_arrays(self.quantiles[rows, :num_draws], *parents))
        with seeded(int(self.quantiles[0, 0] * 2**31)):
            if not parents:
                values = _at_quantiles(self._in_days(self.mechanism.draw_samples(_POOL_SIZE)), quantiles)
            elif isinstance(self.mechanism, FunctionalCausalModel):
                noise = _at_quantiles(np.asarray(self.mechanism.draw_noise_samples(_POOL_SIZE)), quantiles)
                values = self.mechanism.evaluate(np.column_stack(columns), noise)
            else:
                values = self.mechanism.draw_samples(np.column_stack(columns))
        return self._in_days(values).reshape(len(rows), num_draws)

    def _in_days(self, values: Values) -> Values:
        return np.asarray(values) if self.column.time is None else self.column.quantities(np.asarray(values))


def _at_quantiles(pool: Values, quantiles: Floats) -> Values:
    ordered = np.sort(pool, axis=0) if pool.dtype.kind in "biuf" and pool.size == len(pool) else pool
    return ordered[(quantiles * len(pool)).astype(np.intp)]
