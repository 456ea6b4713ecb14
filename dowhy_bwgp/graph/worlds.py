"""The one walk through the graph: many interventions on the same units, under the same posterior draws."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.graph import get_ordered_predecessors

from dowhy_bwgp.arrays import Draws, Flags, Indices, Values, row_chunks
from dowhy_bwgp.checks import check_count, check_nodes
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.kinds import widened
from dowhy_bwgp.core import NUM_DRAWS
from dowhy_bwgp.graph.interventions import Intervention, apply_function, as_values_of
from dowhy_bwgp.graph.nodes import column_of, own_mechanism
from dowhy_bwgp.graph.tasks import progress
from dowhy_bwgp.hashing import Keys

_DRAWS_CHECKED = 15
_VALUES_PER_PIECE = 2_000_000
_VALUES_PER_UNIT = 250  # Conditioning keeps a vector of weights for each fact, beside its draws.


class Responder(Protocol):
    """One node of some units, whose noise is fixed."""

    def predict(self, parents: Sequence[Values], rows: Indices, num_draws: int) -> Values:
        """The values (m, 1 or k) of the units ``rows``, at parents that are each (m, 1 or k)."""


class NodeState(NamedTuple):
    """One node on every line of a simulation."""

    values: Values  # (m, 1) or (m, k)
    reached: Flags  # (m,): the node is set, or lies downstream of one that is
    responds: Flags  # (m,): the value comes from the node's mechanism
    known: Flags  # (m,): the value is not missing
    varies: Flags  # (m,): the value may differ between draws


class Worlds(ABC):
    """n units under K posterior draws of a causal model. A subclass says where their noise comes from.

    Draw k is one model for every unit, and in all worlds with the same seed. Every call reuses the same noise, so
    results can be subtracted. A node's noise is found when first needed, and takes memory for n × K numbers.

    Attributes:
        facts: Each node's values, (n,): float64 for numbers, objects for labels, NaN where missing.
        columns: Each node's kind and levels.
        parents: Each node's parents in DoWhy's order. The keys are in topological order.
    """

    # If so, a node needs no fact to respond, and is simulated where it has none.
    _draws_noise = False

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        facts: dict[Hashable, Values],
        keys: Keys,
        num_samples: int,
        seed: int,
    ) -> None:
        graph = causal_model.graph
        self.parents = {node: get_ordered_predecessors(graph, node) for node in nx.topological_sort(graph)}
        self.facts, self.num_samples = {node: facts[node] for node in self.parents}, num_samples
        self.columns = {node: _with_labels(column_of(causal_model, node), facts[node]) for node in self.parents}
        self._model, self._keys, self._seed = causal_model, keys, seed
        self._responders: dict[Hashable, Responder] = {}

    def draws(self, node: Hashable) -> Draws:
        """(K,) the numbers of a node's posterior draws."""
        return self._generator(node, 0).integers(NUM_DRAWS, size=self.num_samples)

    def pieces(self, num_nodes: int) -> Iterator[tuple[slice, "Worlds"]]:
        """The same worlds for some units at a time, few enough for the draws of so many nodes to be held."""
        per_unit = (self.num_samples + _VALUES_PER_UNIT) * max(1, num_nodes)
        for rows in progress(row_chunks(len(self._keys), per_unit, _VALUES_PER_PIECE), "Drawing counterfactuals"):
            piece = copy.copy(self)
            piece.facts = {node: values[rows] for node, values in self.facts.items()}
            piece._keys, piece._responders = self._keys[rows], {}
            yield rows, piece

    def simulate(
        self,
        intervention: Intervention,
        rows: Indices,
        num_draws: int | None = None,
        nodes: Iterable[Hashable] | None = None,
    ) -> dict[Any, Values]:
        """Each wanted node's values on m lines, (m, k), or (m, 1) if every draw agrees.

        Line j is unit ``rows[j]`` under its own intervention. A node that this cannot reach keeps the fact exactly.

        Args:
            intervention: For each node, the values to set, (m,) or (m, k), missing where the line leaves it alone; or
                a DoWhy function of the node's recomputed value.
            rows: Positions among the units, (m,).
            num_draws: Use only the first k draws.
            nodes: The nodes wanted; by default all. Only they and their ancestors are computed.
        """
        wanted = list(self.parents if nodes is None else nodes)
        states = self.trace(intervention, rows, num_draws, wanted)
        return {node: states[node].values for node in wanted}

    def trace(
        self,
        intervention: Intervention,
        rows: Indices,
        num_draws: int | None = None,
        nodes: Iterable[Hashable] | None = None,
        remember: bool = True,
    ) -> dict[Any, NodeState]:
        """Like `simulate`, but tell how each value came about, for the ancestors that it took too.

        Without ``remember`` only one node's noise is in memory at a time, and the next call has to find it again.
        """
        rows, wanted = np.asarray(rows, dtype=np.intp), list(self.parents if nodes is None else nodes)
        num_draws = check_count("num_draws", self.num_samples if num_draws is None else num_draws, 1, self.num_samples)
        check_nodes([*intervention, *wanted], self.parents)
        tables = {
            node: own.reshape(len(rows), -1) for node, own in intervention.items() if not callable(own) and len(rows)
        }
        is_free = {node: pd.isna(table[:, 0]) for node, table in tables.items()}
        needed, states = set(wanted), dict[Hashable, NodeState]()
        cut_off = {node for node, free in is_free.items() if not free.any()} | self._held(intervention)
        for node in reversed(self.parents):
            if node in needed and node not in cut_off:
                needed.update(self.parents[node])
        for node in filter(needed.__contains__, self.parents):
            free = is_free.get(node, np.ones(len(rows), dtype=bool))
            inputs = [states[parent] for parent in self.parents[node]] if node not in cut_off else []
            state = self._respond(node, inputs, free, rows, num_draws)
            if callable(function := intervention.get(node)):
                # `max(0, x)` would turn a missing value into a number.
                outputs = apply_function(self.columns[node], function, state.values[state.known], num_draws)
                state = _with_values(state, state.known, outputs)._replace(reached=np.ones_like(free))
            elif not free.all():
                outputs = as_values_of(self.columns[node], tables[node][~free], state.values.dtype == object)
                state = _with_values(state, ~free, outputs)
            states[node] = state
            if not remember:
                self._responders.clear()
        return states

    def outside(self, states: Mapping[Hashable, NodeState], rows: Indices) -> dict[Hashable, Flags]:
        """For the states of a `trace`, mark the lines that the data do not support, at the node or further upstream."""
        outside: dict[Hashable, Flags] = {}
        for node, state in states.items():
            lines, parents = state.responds, self.parents[node]
            outside[node] = np.zeros_like(lines)
            if lines.any() and parents:
                facts, draws = [self.facts[p][rows[lines]] for p in parents], [states[p].values[lines] for p in parents]
                upstream = np.any([outside[parent][lines] for parent in parents], axis=0)
                outside[node][lines] = upstream | self.is_outside(node, facts, draws)
        return outside

    def is_outside(self, node: Hashable, facts: Sequence[Values], draws: Sequence[Values]) -> Flags:
        """Tell on which lines the data fail to support a node at the fact's parents, or at those of most draws.

        ``facts`` holds (m,) values for each parent, and ``draws`` (m, 1) or (m, k). Only a posterior knows its rows,
        and a fact's parents matter only where its noise is abducted.
        """
        if not (mechanism := own_mechanism(self._model, node)):
            return np.zeros(len(facts[0]), dtype=bool)
        new = np.broadcast_arrays(*(values[:, :_DRAWS_CHECKED] for values in draws))
        by_draw = mechanism.outside_training(np.column_stack([values.ravel() for values in new])).reshape(new[0].shape)
        at_facts = not self._draws_noise and mechanism.outside_training(np.column_stack(facts))
        return np.asarray((by_draw.mean(axis=1) > 0.5) | at_facts)

    @abstractmethod
    def _find_noise(self, node: Hashable) -> Responder:
        """The node's responder, for all units."""

    def _held(self, intervention: Intervention) -> set[Hashable]:
        """Nodes that keep their facts, and whose ancestors are not worth computing."""
        return set()

    def _generator(self, node: Hashable, stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, list(self.parents).index(node), stream])

    def _respond(
        self, node: Hashable, parents: list[NodeState], free: Flags, rows: Indices, num_draws: int
    ) -> NodeState:
        """The node's own response to its parents, on the ``free`` lines."""
        values, nowhere = self.facts[node][rows, None], np.zeros_like(free)
        is_missing = pd.isna(values[:, 0])
        reached = free & np.logical_or.reduce([nowhere, *(own.reached for own in parents)])
        is_open = reached | (free & is_missing & self._draws_noise)
        state = NodeState(values, reached, nowhere, ~is_missing & ~reached, nowhere)
        if not is_open.any():
            return state
        values[is_open] = np.nan
        needed = [] if self._draws_noise else [pd.notna(self.facts[own][rows]) for own in (node, *self.parents[node])]
        responds = np.logical_and.reduce([is_open, *needed, *(parent.known for parent in parents)])
        parents_vary = np.logical_or.reduce([nowhere, *(parent.varies for parent in parents)])
        # Lines whose parents are the same in every draw are far cheaper, so they go in a call of their own.
        for lines, width in ((responds & ~parents_vary, 1), (responds & parents_vary, num_draws)):
            if lines.any():
                if node not in self._responders:
                    self._responders[node] = self._find_noise(node)
                inputs = [parent.values[lines, :width] for parent in parents]
                predicted = self._responders[node].predict(inputs, rows[lines], num_draws)
                state = _with_values(state, lines, predicted, predicted.shape[1] > 1)
        # Only an intervention displaces a fact downstream. A node that is simulated for want of one does not.
        return state._replace(reached=reached, responds=responds)


def _with_values(state: NodeState, lines: Flags, new: Values, varies: bool | None = None) -> NodeState:
    """The state with new values (lines, 1 or k) on some lines. Unless told, it looks whether they vary."""
    own = (new != new[:, :1]).any(axis=1) if varies is None else varies
    values, all_vary = state.values, state.varies.copy()
    all_vary[lines] = own
    width = max(new.shape[1], values.shape[1]) if all_vary.any() else 1
    values = values.repeat(width, axis=1) if values.shape[1] < width else values[:, :width]
    values = values.astype(object, copy=False) if new.dtype.kind in "OUS" else values
    values[lines] = new[:, :width]
    return NodeState(values, state.reached | lines, state.responds, state.known | lines, all_vary)


def _with_labels(column: Column, facts: Values) -> Column:
    """The column with any new label that a fact holds, which an intervention may then set too."""
    if not column.takes_new_labels or not (is_new := column.is_unknown(facts)).any():
        return column
    return widened(column, facts[is_new])
