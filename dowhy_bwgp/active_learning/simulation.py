"""Rows that experiments may give, simulated from the posterior with the same random draws for every experiment."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_mechanisms import FunctionalCausalModel
from dowhy.graph import get_ordered_predecessors
from numpy.typing import NDArray
from scipy.special import ndtri

from dowhy_bwgp.active_learning.candidates import Intervention, values_of
from dowhy_bwgp.active_learning.risk.parent_units import ParentUnits
from dowhy_bwgp.arrays import Floats, Values, distinct_rows
from dowhy_bwgp.core import NUM_DRAWS
from dowhy_bwgp.graph.nodes import column_of
from dowhy_bwgp.graph.seeding import seeded
from dowhy_bwgp.mechanisms.base import PosteriorMechanism

# DoWhy's distributions have no quantile function, so quantiles are read off this many of their samples.
_POOL_SIZE = 8192


@dataclass(frozen=True)
class _Chance:
    """All the randomness of one node."""

    uniforms: Floats
    """Shape (outcomes, rows)."""
    draws: NDArray[np.int64]
    """The posterior draw of each outcome, which all of its rows share."""
    pool: Values | None
    """Samples of a root, or of the noise of one of DoWhy's mechanisms."""
    seed: int


class Simulator:
    """Ancestral sampling of the parents of the nodes in ``points`` (their Π), as a pure function of the intervention.

    Each of ``num_outcomes`` outcomes is one posterior draw of the graph with noise for up to ``num_rows`` rows. The
    noise is a Latin hypercube over the outcomes. Simulators with one ``seed`` and different ``repeat`` stand for
    separate runs in the same worlds: they share the posterior draws and nothing else.
    """

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        points: Mapping[Hashable, Values],
        num_outcomes: int,
        num_rows: int,
        seed: int,
        repeat: int = 0,
    ) -> None:
        graph = causal_model.graph
        needed = set().union(*(nx.ancestors(graph, node) for node in points))
        self.order = [node for node in nx.topological_sort(graph) if node in needed]
        self.parents = {node: get_ordered_predecessors(graph, node) for node in graph}
        self.num_outcomes = num_outcomes
        self._mechanisms = {node: causal_model.causal_mechanism(node) for node in self.order}
        self._columns = {node: column_of(causal_model, node) for node in self.order}
        self._units = {node: ParentUnits.of(self._mechanisms[node], points[node]) for node in points if node in needed}
        worlds, rng = np.random.default_rng(seed), np.random.default_rng([seed, repeat + 1])
        self._chance = {}
        for node in self.order:
            strata = rng.permuted(np.tile(np.arange(num_outcomes)[:, None], num_rows), axis=0)
            uniforms = ((strata + rng.uniform(size=strata.shape)) / num_outcomes).clip(1e-12, 1 - 1e-12)
            node_seed = int(rng.integers(2**31 - 1))
            draws = worlds.integers(NUM_DRAWS, size=num_outcomes)
            self._chance[node] = _Chance(uniforms, draws, self._pool(node, node_seed), node_seed)

    def run(self, interventions: Sequence[Intervention], num_rows: int) -> dict[Hashable, Values]:
        """Return each node's values, of shape (outcomes, interventions, rows)."""
        values: dict[Hashable, Values] = {}
        for node in self.order:
            free = [index for index, intervention in enumerate(interventions) if node not in intervention]
            blocks = {
                index: self.setting(node, intervention[node], num_rows)
                for index, intervention in enumerate(interventions)
                if node in intervention
            }
            if free:
                parents = [values[parent][:, free] for parent in self.parents[node]]
                left_alone = self.step(node, parents, (self.num_outcomes, len(free), num_rows))
                blocks.update(zip(free, left_alone.swapaxes(0, 1), strict=True))
            values[node] = np.stack([blocks[index] for index in range(len(interventions))], axis=1)
        return values

    def setting(self, node: Hashable, setting: object, num_rows: int) -> Values:
        """Return the (outcomes, rows) values of a node that is set."""
        return values_of(self._columns[node], setting, self._chance[node].uniforms[:, :num_rows])

    def step(self, node: Hashable, parents: list[Values], shape: tuple[int, int, int]) -> Values:
        """Return a node's values given its parents', all of ``shape`` (outcomes, interventions, rows)."""
        outcome, _, row = np.indices(shape).reshape(3, -1)
        # Most interventions do not reach most nodes, and so repeat one another's rows.
        first, inverse = distinct_rows([outcome, row, *(values.ravel() for values in parents)])
        mechanism, chance = self._mechanisms[node], self._chance[node]
        uniforms = chance.uniforms[outcome[first], row[first]]
        table = np.column_stack([values.ravel()[first] for values in parents]) if parents else None
        if table is not None and node in self._units:
            table = self._units[node](table)
        if isinstance(mechanism, PosteriorMechanism):
            result = mechanism.sample(table, ndtri(uniforms), chance.draws[outcome[first]])  # type: ignore[arg-type]
        elif chance.pool is None:
            with seeded(chance.seed):
                result = mechanism.draw_samples(table)
        else:
            noise = chance.pool[(uniforms * _POOL_SIZE).astype(np.intp)]
            result = noise if table is None else mechanism.evaluate(table, noise)
        result = self._in_days(node, np.ravel(result))
        return result.astype(float if result.dtype.kind in "iuf" else object)[inverse].reshape(shape)

    def transition(self, node: Hashable, grid: Floats) -> Floats:
        """Return (grid, outcomes) values of a numeric node whose only parent is at each point of ``grid``."""
        mechanism, chance = self._mechanisms[node], self._chance[node]
        if node in self._units and is_unbounded_continuous(mechanism):
            x = mechanism.encode_parents(self._units[node](grid[:, None]))
            noise = x.new_tensor(ndtri(chance.uniforms[:, :1].T))
            return np.asarray(mechanism.posterior.value(x, noise, x.new_tensor(chance.draws).long()[None]).numpy())
        shape = (self.num_outcomes, len(grid), 1)
        return self.step(node, [np.broadcast_to(grid[:, None], shape)], shape)[..., 0].T

    def _in_days(self, node: Hashable, values: Values) -> Values:
        column = self._columns[node]
        return values if column.time is None else column.quantities(values)

    def _pool(self, node: Hashable, seed: int) -> Values | None:
        mechanism = self._mechanisms[node]
        with seeded(seed):
            if not self.parents[node]:
                pool = self._in_days(node, np.asarray(mechanism.draw_samples(_POOL_SIZE)))
            elif isinstance(mechanism, FunctionalCausalModel) and not isinstance(mechanism, PosteriorMechanism):
                pool = np.asarray(mechanism.draw_noise_samples(_POOL_SIZE))
            else:
                return None
        return np.sort(pool, axis=0) if pool.dtype.kind in "biuf" and pool.size == _POOL_SIZE else pool


def is_unbounded_continuous(mechanism: object) -> bool:
    """Whether the mechanism's values are those of its core posterior, with no rounding or clipping."""
    if not isinstance(mechanism, PosteriorMechanism) or mechanism.schema is None:
        return False
    column = mechanism.schema.target
    return not column.is_discrete and mechanism.link.only_rounds
