"""Worlds whose units are new, with noise that is drawn. Any mechanism will do, invertible or not."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_mechanisms import FunctionalCausalModel
from scipy.special import ndtri

from dowhy_bwgp.arrays import Draws, Flags, Floats, Indices, Values, distinct_rows
from dowhy_bwgp.columns.column import Column, read_numbers, title_of
from dowhy_bwgp.graph.interventions import Intervention
from dowhy_bwgp.graph.nodes import column_of, empirical_root, holds_objects, labels_of, own_mechanism
from dowhy_bwgp.graph.tasks import seeded
from dowhy_bwgp.graph.worlds import NodeState, Responder, Worlds
from dowhy_bwgp.hashing import Keys, mix, uniforms

# DoWhy's distributions have no quantile function, so quantiles are read off this many of their samples.
_POOL_SIZE = 8192
_MOST_BINS = 512

Restatement = Callable[[Sequence[Values]], Sequence[Values]]


class Population(Worlds):
    """New units. A node is simulated wherever it is not given. Each unit's noise is a Latin hypercube over the draws.

    Args:
        causal_model: A fitted model.
        keys: (n,) a number for each unit, on which alone its noise depends.
        num_samples, seed: The number of draws, and what fixes them.
        given: Some nodes' values, (n,) each.
        twins: Each unit stands so many times in a row: once, or an even number. Within a draw its twins' noise is
            stratified and mirrored, so that their average is close to its expected value.
        bootstrapped: The roots whose training values each draw reweighs.
        restatements: For some nodes, a function that their parents pass through first.
        draws: For some nodes, the posterior draws to take in place of the seed's.
    """

    _draws_noise = True

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        keys: Keys,
        num_samples: int,
        seed: int,
        given: Mapping[Hashable, Values] | None = None,
        twins: int = 1,
        bootstrapped: Collection[Hashable] = (),
        restatements: Mapping[Hashable, Restatement] | None = None,
        draws: Mapping[Hashable, Draws] | None = None,
    ) -> None:
        facts = {node: values.repeat(twins) for node, values in (given or {}).items()}
        self._given = {node for node, values in facts.items() if pd.notna(values).all()}
        for node in causal_model.graph.nodes - facts.keys():
            is_label = holds_objects(causal_model, node, column_of(causal_model, node))
            facts[node] = np.full(len(keys) * twins, np.nan, dtype=object if is_label else float)
        super().__init__(causal_model, facts, mix(keys[:, None], np.arange(twins)).ravel(), num_samples, seed)
        self.twins, self.units = twins, np.arange(len(keys) * twins)
        self._bootstrapped, self._restatements = bootstrapped, restatements or {}
        self._draws = draws or {}

    def draws(self, node: Hashable) -> Draws:
        return self._draws[node] if node in self._draws else super().draws(node)

    def quantiles(self, node: Hashable) -> Floats:
        """(n, K) the quantile of each unit's noise in each draw."""
        keys = mix(mix(self._keys[:: min(self.twins, 2)], 0), int(self._generator(node, 1).integers(2**31)))
        order, offsets = np.split(uniforms(keys, 2 * self.num_samples), 2, axis=1)
        quantiles = (order.argsort(axis=1) + offsets) / self.num_samples
        if self.twins > 1:
            order, sides = np.split(uniforms(~keys, 2 * self.num_samples), 2, axis=1)
            strata = order.reshape(-1, self.twins // 2, self.num_samples).argsort(axis=1).reshape(order.shape)
            offsets = np.where(sides < 0.5, 1, -1) * (strata + quantiles) / self.twins
            quantiles = 0.5 + np.stack([offsets, -offsets], axis=1).reshape(-1, self.num_samples)
        return np.asarray(quantiles.clip(1e-12, 1 - 1e-12))

    def outcomes(self, node: Hashable, values: Values) -> Floats:
        """A node's values (n, 1 or K) as (n, K, 1) numbers, or as (n, K, labels) indicators."""
        labels, values = labels_of(self._model, node), np.broadcast_to(values, (len(values), self.num_samples))
        if labels is None:
            return read_numbers(values, title_of(node))[..., None]
        return np.stack([values == label for label in labels], axis=-1).astype(np.float64)

    def expectations(self, node: Hashable, states: Mapping[Hashable, NodeState]) -> Floats:
        """A node's `outcomes` for all units, on average over each one's twins, from the states of a `trace`.

        One of our mechanisms integrates its own noise out, and needs only its parents' states.
        """
        own, parents = own_mechanism(self._model, node), self.parents[node]
        if own and (node not in states or states[node].responds.all()):
            # Twins differ in nothing but noise.
            step = 1 if any(states[parent].varies.any() for parent in parents) else self.twins
            values = own.expectations([states[parent].values[::step] for parent in parents], self.draws(node))
        else:
            values = self.outcomes(node, states[node].values)
            if own and (lines := states[node].responds).any():
                values[lines] = own.expectations([states[parent].values[lines] for parent in parents], self.draws(node))
        return np.asarray(values.reshape(len(self.units) // self.twins, -1, *values.shape[1:]).mean(axis=1))

    def expected(self, node: Hashable, intervention: Intervention) -> Floats:
        """A node's `expectations` under an intervention on all units."""
        is_exact = own_mechanism(self._model, node) and node not in intervention
        return self.expectations(
            node, self.trace(intervention, self.units, nodes=self.parents[node] if is_exact else [node])
        )

    def outside_for(self, node: Hashable, states: Mapping[Hashable, NodeState]) -> Flags:
        """For the same states, whether the answer lies outside the data for most of each unit's twins."""
        marks, parents = self.outside(states, self.units), self.parents[node]
        if node not in marks:
            draws = [states[parent].values for parent in parents]
            marks[node] = np.any([self.is_outside(node, draws, draws), *(marks[own] for own in parents)], axis=0)
        return np.asarray(marks[node].reshape(-1, self.twins).mean(axis=1) > 0.5)

    def _held(self, intervention: Intervention) -> set[Hashable]:
        reached = set().union(*(nx.descendants(self._model.graph, node) for node in intervention))
        return self._given - reached

    def _find_noise(self, node: Hashable) -> Responder:
        quantiles, restate = self.quantiles(node), self._restatements.get(node, list)
        if own := own_mechanism(self._model, node):
            return _Distinct(own.with_noise(ndtri(quantiles), self.draws(node)), restate)
        if root := empirical_root(self._model, node):
            return _Root(*root.tally(), quantiles, self._generator(node, 2) if node in self._bootstrapped else None)
        return _Distinct(_Sampled(self._model.causal_mechanism(node), self.columns[node], quantiles), restate)


class _Root:
    """A root's sorted values at these quantiles (n, K) of their weights.

    With a generator, each draw first moves the quantiles as a Bayesian bootstrap would, in bins of equal weight.
    """

    def __init__(
        self, values: Values, weights: Floats, quantiles: Floats, generator: np.random.Generator | None
    ) -> None:
        if generator is not None:
            size = int(np.clip(weights.sum(), 1, _MOST_BINS))
            shares = generator.dirichlet(np.full(size, weights.sum() / size), quantiles.shape[1])
            edges, even = np.pad(shares.cumsum(axis=1), ((0, 0), (1, 0))), np.linspace(0, 1, size + 1)
            quantiles = np.column_stack(list(map(partial(np.interp, fp=even), quantiles.T, edges)))
        self._values = values[np.searchsorted(weights.cumsum()[:-1], quantiles * weights.sum())]

    def predict(self, parents: Sequence[Values], rows: Indices, num_draws: int) -> Values:
        return np.asarray(self._values[rows, :num_draws])


@dataclass(frozen=True)
class _Distinct:
    """Answers each distinct line once. Most interventions do not reach most nodes, and so repeat one another's."""

    responder: Responder
    restate: Restatement

    def predict(self, parents: Sequence[Values], rows: Indices, num_draws: int) -> Values:
        if len(np.unique(rows)) == len(rows):
            return self.responder.predict(self.restate(parents), rows, num_draws)
        hashes = (pd.util.hash_array(values.ravel()).reshape(values.shape) for values in parents)
        first, inverse = distinct_rows([rows, *(mix(own, np.arange(own.shape[1])).sum(axis=1) for own in hashes)])
        return self.responder.predict(self.restate([own[first] for own in parents]), rows[first], num_draws)[inverse]


@dataclass(frozen=True)
class _Sampled:
    """Another library's mechanism, at these quantiles (n, K) of its noise if it has any."""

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
