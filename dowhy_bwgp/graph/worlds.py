"""The engine behind counterfactual queries: abduct once, then push many interventions through the graph."""

import copy
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_mechanisms import InvertibleFunctionalCausalModel
from dowhy.gcm.causal_models import validate_causal_dag
from dowhy.graph import get_ordered_predecessors

from dowhy_bwgp.arrays import Flags, Indices, Values
from dowhy_bwgp.checks import check_correlation, check_count, check_nodes, require_causal_model
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.kinds import widened
from dowhy_bwgp.core import NUM_DRAWS
from dowhy_bwgp.graph.nodes import column_of
from dowhy_bwgp.graph.point_abduction import PointAbduction
from dowhy_bwgp.graph.tables import read_frame, read_table
from dowhy_bwgp.hashing import told_apart
from dowhy_bwgp.mechanisms.abduction import Abduction
from dowhy_bwgp.mechanisms.base import PosteriorMechanism

_DRAWS_CHECKED = 15
MAX_SAMPLES = 100_000  # Each draw holds the weights of a whole function, however few the rows are.

SetValues = Values | Callable[[Any], Any]


class NodeState(NamedTuple):
    """One node on every line of a simulation."""

    values: Values  # (m, 1) or (m, k)
    reached: Flags  # (m,): the node is set, or lies downstream of one that is
    responds: Flags  # (m,): the value comes from the node's mechanism
    known: Flags  # (m,): the value is not missing
    varies: Flags  # (m,): the value may differ between draws


class CounterfactualWorlds:
    """``num_samples`` posterior draws of a causal model, each conditioned on every fact.

    Draw k is the same model for every row, and every call of `simulate` reuses the same draws and noise, so its
    results can be subtracted. A node is abducted when first needed; that takes memory for rows × ``num_samples``.

    Args:
        causal_model: A fitted model. Nodes that an intervention reaches need invertible mechanisms.
        facts: The observed rows, with a column for each node.
        num_samples: The number of draws, K.
        seed: Fixes the draws, and together with the facts their noise.
        noise_correlation: ρ in ρu + √(1-ρ²)ξ, the standardised noise of every node that an intervention reaches.

    Attributes:
        facts: Each node's observed values, (n,): float64 for numbers, objects for labels, NaN where missing.
        columns: Each node's kind and levels.
        parents: Each node's parents in DoWhy's order. The keys are in topological order.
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
        check_count("num_samples", num_samples, 1, MAX_SAMPLES)
        check_correlation(noise_correlation)
        graph = causal_model.graph
        self.num_samples = int(num_samples)
        self.parents = {node: get_ordered_predecessors(graph, node) for node in nx.topological_sort(graph)}
        frame = read_frame(causal_model, read_table(facts, "observed_data"), nodes=self.parents, allow_missing=True)
        self.facts = {node: _plain_values(column) for node, column in frame.items()}
        # A fact's open noise is keyed by its values, so it is the same whatever other rows come with it.
        hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(self.facts.values()))), index=False)
        self._keys = told_apart(hashes.to_numpy())
        self.columns = {node: _with_labels(column_of(causal_model, node), self.facts[node]) for node in self.parents}
        self._mechanisms = {node: causal_model.causal_mechanism(node) for node in self.parents}
        self._seed, self._noise_correlation = seed, float(noise_correlation)
        self._known = {node: ~pd.isna(values) for node, values in self.facts.items()}
        self._complete = {
            node: np.logical_and.reduce([self._known[member] for member in (node, *parents)])
            for node, parents in self.parents.items()
        }
        self._abductions: dict[Hashable, tuple[Abduction | PointAbduction, Indices]] = {}

    def piece(self, start: int, stop: int) -> "CounterfactualWorlds":
        """The same posterior draws for facts ``start:stop`` alone, so that a large frame can be taken in pieces."""
        piece = copy.copy(self)
        piece.facts = {node: values[start:stop] for node, values in self.facts.items()}
        piece._known = {node: known[start:stop] for node, known in self._known.items()}
        piece._complete = {node: complete[start:stop] for node, complete in self._complete.items()}
        piece._keys, piece._abductions = self._keys[start:stop], {}
        return piece

    def simulate(
        self,
        interventions: Mapping[Any, SetValues],
        rows: Indices,
        num_draws: int | None = None,
        nodes: Iterable[Hashable] | None = None,
    ) -> dict[Any, Values]:
        """Counterfactual values on m lines, where line j is fact ``rows[j]`` under its own intervention.

        A node that a line's intervention cannot reach keeps the fact exactly. A value that depends on a missing cell
        is NaN.

        Args:
            interventions: For each node, the values to set, (m,), missing where the line leaves it alone; or a DoWhy
                function of the node's recomputed value.
            rows: Positions in the facts, (m,).
            num_draws: Use only the first k draws.
            nodes: The nodes wanted; by default all. Only they and their ancestors are computed.

        Returns:
            For each wanted node an (m, k) array, or (m, 1) if every draw agrees.
        """
        return {node: state.values for node, state in self.trace(interventions, rows, num_draws, nodes).items()}

    def trace(
        self,
        interventions: Mapping[Any, SetValues],
        rows: Indices,
        num_draws: int | None = None,
        nodes: Iterable[Hashable] | None = None,
        remember: bool = True,
    ) -> dict[Any, NodeState]:
        """Like `simulate`, but also tell how each value came about.

        Without ``remember`` only one node's abduction is in memory at a time, and the next call has to repeat them.
        """
        rows = np.asarray(rows, dtype=np.intp)
        num_draws = self.num_samples if num_draws is None else num_draws
        check_count("num_draws", num_draws, 1, self.num_samples)
        wanted = list(self.parents if nodes is None else nodes)
        check_nodes([*interventions, *wanted], self.parents)
        needed = set(wanted)
        for node in reversed(self.parents):
            if node in needed:
                needed.update(self.parents[node])

        states: dict[Hashable, NodeState] = {}
        for node, parents in self.parents.items():
            if node in needed:
                inputs = [states[parent] for parent in parents]
                states[node] = self._advance(node, inputs, interventions.get(node), rows, num_draws)
                if not remember:
                    self._abductions.clear()
        return {node: states[node] for node in wanted}

    def _advance(
        self,
        node: Hashable,
        parents: list[NodeState],
        action: SetValues | None,
        rows: Indices,
        num_draws: int,
    ) -> NodeState:
        if action is None or callable(action):
            natural = self._respond(node, parents, np.ones(len(rows), dtype=bool), rows, num_draws)
            return natural if action is None else _apply_function(self.columns[node], action, natural, num_draws)
        is_set = ~pd.isna(action)
        natural = self._respond(node, parents, ~is_set, rows, num_draws)
        natural.values[is_set] = _as_values_of(self.columns[node], action[is_set], natural.values.dtype)[:, None]
        return natural._replace(reached=natural.reached | is_set, known=natural.known | is_set)

    def _respond(
        self, node: Hashable, parents: list[NodeState], free: Flags, rows: Indices, num_draws: int
    ) -> NodeState:
        """The node's own response to its parents, on the ``free`` lines."""
        values, known = self.facts[node][rows, None], self._known[node][rows]
        reached, varies = np.zeros((2, len(rows)), dtype=bool)
        for parent in parents:
            reached |= parent.reached & free
        if not reached.any():
            return NodeState(values, reached, reached, known, varies)

        answerable = reached & self._complete[node][rows] & np.logical_and.reduce([parent.known for parent in parents])
        values[reached] = np.nan
        parents_vary = np.logical_or.reduce([parent.varies for parent in parents])
        # Lines whose parents are the same in every draw are far cheaper, so they go in a call of their own.
        for lines, width in ((answerable & ~parents_vary, 1), (answerable & parents_vary, num_draws)):
            if lines.any():
                abduction, positions = self._abduction(node)
                inputs = [parent.values[lines, :width] for parent in parents]
                predicted = abduction.predict(inputs, positions[rows[lines]], num_draws)
                if predicted.shape[1] > values.shape[1]:
                    values = np.repeat(values, num_draws, axis=1)
                values[lines] = predicted
                varies[lines] = predicted.shape[1] > 1
        return NodeState(values, reached, answerable, np.where(reached, answerable, known), varies)

    def _abduction(self, node: Hashable) -> tuple[Abduction | PointAbduction, Indices]:
        """The node's abduction of its complete facts, and each fact's position among those."""
        if node not in self._abductions:
            complete = self._complete[node]
            self._abductions[node] = self._abduct(node, np.flatnonzero(complete)), np.cumsum(complete) - 1
        return self._abductions[node]

    def _abduct(self, node: Hashable, rows: Indices) -> Abduction | PointAbduction:
        mechanism, targets = self._mechanisms[node], self.facts[node][rows]
        parents = np.column_stack([self.facts[parent][rows] for parent in self.parents[node]])
        number = list(self.parents).index(node)
        seed = int(np.random.default_rng([self._seed, number, 1]).integers(2**31))
        if isinstance(mechanism, PosteriorMechanism):
            draws = np.random.default_rng([self._seed, number, 0]).integers(NUM_DRAWS, size=self.num_samples)
            return mechanism.abduct(targets, parents, draws, seed, self._noise_correlation, self._keys[rows])
        if isinstance(mechanism, InvertibleFunctionalCausalModel):
            return PointAbduction(
                mechanism, targets, parents, self.num_samples, seed, self._noise_correlation, self._keys[rows]
            )
        raise TypeError(
            f"The intervention reaches node {node!r}, so it needs an invertible mechanism, but it has a "
            f"{type(mechanism).__name__}. dowhy_bwgp.assign_causal_mechanisms gives one to every kind of column."
        )


def _with_labels(column: Column, facts: Values) -> Column:
    """The column with any new label that a fact holds, which an intervention may then set too."""
    if not column.takes_new_labels or not (is_new := column.is_unknown(facts)).any():
        return column
    return widened(column, facts[is_new])


def _plain_values(column: pd.Series) -> Values:
    is_number = column.dtype.kind in "iuf"
    values: Values = column.to_numpy(dtype=np.float64 if is_number else object, na_value=np.nan)
    return values


def _as_values_of(column: Column, values: Values, dtype: np.dtype[Any]) -> Values:
    """Cast an intervention's values to the node's ``dtype``, refusing unknown labels and what is not a number."""
    column = replace(column, title=f"the intervention on {column.title}")
    if not column.is_numeric:
        return column.write(column.read(values)).astype(dtype)
    return values.astype(object) if dtype.kind == "O" else column.quantities(values)


def _as_dowhy_passes(column: Column, values: Values) -> Values:
    """Booleans, whole numbers and dates as what they are, so that ``~flag`` and ``table[count]`` work."""
    if column.time is not None:
        return column.presented(values)
    if column.levels is not None and all(isinstance(level, bool) for level in column.levels):
        return values.astype(bool)
    is_whole = column.is_discrete and values.dtype.kind == "f" and not np.any(values % 1)
    return values.astype(np.int64) if is_whole else values


def _apply_function(column: Column, function: Callable[[Any], Any], natural: NodeState, num_draws: int) -> NodeState:
    """Call a DoWhy intervention on one scalar at a time, and anew for each draw, since it may be random."""
    known = natural.known  # `max(0, x)` would turn a missing value into a number.
    inputs = np.broadcast_to(_as_dowhy_passes(column, natural.values[known]), (known.sum(), num_draws))
    # np.where, a common way to write a rule, returns a scalar as an array with no axes.
    returned = (function(value) for value in inputs.flat)
    results = np.array([item[()] if isinstance(item, np.ndarray) else item for item in returned], dtype=object)
    if results.shape != (inputs.size,):
        raise ValueError(f"The intervention on {column.title} must return one value, but it returned {results[0]!r}.")
    if pd.isna(results).any():
        raise ValueError(f"The intervention on {column.title} returned a missing value. Return x to change nothing.")
    outputs = _as_values_of(column, results, natural.values.dtype).reshape(inputs.shape)
    varies = np.zeros_like(known)
    varies[known] = (outputs != outputs[:, :1]).any(axis=1)
    width = num_draws if varies.any() else 1
    values = np.full((len(known), width), np.nan, dtype=natural.values.dtype)
    values[known] = outputs[:, :width]
    return NodeState(values, np.ones_like(known), natural.responds, known, varies)


def is_outside(mechanism: Any, facts: Sequence[Values], draws: Sequence[Values]) -> Flags:
    """Tell on which lines the rows fail to support a node at the fact's parents, or at those of most draws.

    ``facts`` holds (m,) values for each parent, and ``draws`` (m, 1) or (m, k). Only a posterior knows its rows.
    """
    if not isinstance(mechanism, PosteriorMechanism):
        return np.zeros(len(facts[0]), dtype=bool)
    new = np.broadcast_arrays(*(values[:, :_DRAWS_CHECKED] for values in draws))
    by_draw = mechanism.outside_training(np.column_stack([values.ravel() for values in new])).reshape(new[0].shape)
    return np.asarray((by_draw.mean(axis=1) > 0.5) | mechanism.outside_training(np.column_stack(facts)))
