"""What to expect at given settings: for the mean, and for one new unit."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.arrays import Floats, Values, row_chunks
from dowhy_bwgp.checks import check_count, check_probability, read_nodes
from dowhy_bwgp.columns.column import listing
from dowhy_bwgp.graph.copying import copy_model
from dowhy_bwgp.graph.estimates import median_and_ends
from dowhy_bwgp.graph.facts import MAX_SAMPLES
from dowhy_bwgp.graph.interventions import Intervention, InterventionReader
from dowhy_bwgp.graph.nodes import column_of, labels_of, report_missing_posteriors
from dowhy_bwgp.graph.population import Population
from dowhy_bwgp.graph.tables import (
    align_rows,
    as_pandas,
    is_column,
    node_index,
    product_index,
    read_facts,
    read_table,
    row_index,
)
from dowhy_bwgp.graph.tasks import progress, seeded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Rows are simulated about this often in each draw, in all, but within these bounds for each.
_UNITS, _FEWEST_TWINS, _MOST_TWINS = 2048, 16, 256
_CELLS_PER_PIECE = 2**20
_COLUMNS = ["mean", "lower", "upper", "new_lower", "new_upper", "outside_data"]


def interventional_distribution(
    causal_model: ProbabilisticCausalModel,
    interventions: Mapping[Any, Any] | pd.DataFrame,
    observed_data: pd.DataFrame | None = None,
    *,
    num_samples: int = 400,
    seed: int = 0,
) -> "InterventionalDistribution":
    """The distribution of every node under each of some settings.

    Args:
        causal_model: A fitted model.
        interventions: One setting, as a dict from node to value, or a frame with one in each row. A missing value
            leaves its node alone.
        observed_data: Values to hold for any of the nodes that the setting does not reach: one row, or one for each
            setting, or several under one setting. All other nodes are simulated from their parents, and roots
            independently, so a given value says nothing about its ancestors.
        num_samples, seed: As for `average_causal_effect`.
    """
    model = copy_model(causal_model)
    given = None if observed_data is None else read_table(observed_data, "observed_data")
    if isinstance(table := as_pandas(interventions), pd.DataFrame) and len(table) == 1 and given is not None:
        interventions = {node: column.iloc[0] for node, column in table.items()}
    index = _rows_of(interventions, given)
    if not len(index):
        raise ValueError("There is no setting to answer for: interventions or observed_data has no rows.")
    settings, facts = InterventionReader(model, index, "interventions")(interventions), {}
    if given is not None:
        if not (nodes := [node for node in model.graph if node in given.columns]):
            raise ValueError(f"observed_data has no column for any node: it has {listing(given.columns, limit=10)}.")
        given = (
            given.iloc[np.zeros(len(index), dtype=int)]
            if len(given) == 1
            else align_rows(given, index, "observed_data")
        )
        facts = read_facts(model, given, nodes)
    num_samples, seed = check_count("num_samples", num_samples, 2, MAX_SAMPLES), check_count("seed", seed, 0)
    reached = set().union(*(nx.descendants(model.graph, node) for node in settings))
    held = {node: own for node, own in facts.items() if node not in reached} | settings
    free = [node for node in model.graph if callable(held.get(node)) or np.any(pd.isna(held.get(node)))]
    report_missing_posteriors(model, filter(model.graph.in_degree, free))
    return InterventionalDistribution(model, index, settings, facts, num_samples, seed)


class InterventionalDistribution:
    """The posterior of each node's mean under each setting, and of its value in one new unit."""

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        index: pd.Index,
        settings: Intervention,
        facts: dict[Hashable, Values],
        num_samples: int,
        seed: int,
    ) -> None:
        self._model, self._index, self._settings, self._facts = causal_model, index, settings, facts
        self._num_samples, self._seed = num_samples, seed
        self._summaries: dict[float, pd.DataFrame] = {}
        self.summary()

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A line for each row and node.

        The node's expected value has a ``mean``, and an interval from ``lower`` to ``upper``. One new unit falls
        between ``new_lower`` and ``new_upper``. ``outside_data`` marks answers that rest on parents outside the
        training data. Booleans count as 0 and 1, and times as days. A node of labels has a line ``node=label`` for each
        one's chance.
        """
        if (level := check_probability("level", level)) not in self._summaries:
            twins = int(np.clip(_UNITS // len(self._index) // 2 * 2, _FEWEST_TWINS, _MOST_TWINS))
            chunks = row_chunks(len(self._index), twins * self._num_samples, _CELLS_PER_PIECE)
            pieces = [self._piece(rows, twins, level) for rows in progress(chunks, "Simulating settings")]
            cells = np.concatenate([np.stack(list(piece.values()), axis=1) for piece in pieces])
            index = product_index(row_index(self._index), node_index(pieces[0]))
            table = pd.DataFrame(cells.reshape(len(index), -1), index, _COLUMNS)
            self._summaries[level] = table.astype({"outside_data": bool})
        return self._summaries[level].copy()

    def plot(self, nodes: Sequence[Hashable] | None = None, level: float = 0.95) -> "Figure":
        """Draw both intervals for each row, with a panel for each of ``nodes``; by default those downstream."""
        from dowhy_bwgp.plots.effects import plot_settings

        graph = self._model.graph
        reached = set().union(*(nx.descendants(graph, node) for node in self._settings))
        chosen = (
            [node for node in graph if node in reached] or list(graph) if nodes is None else read_nodes(nodes, graph)
        )
        values = {
            node: column_of(self._model, node).presented(own)
            for node, own in self._settings.items()
            if not callable(own)
        }
        lines = [line for node in chosen for line in self._lines(node)]
        return plot_settings(self.summary(level), lines, values, level)

    def __repr__(self) -> str:
        return f"Expected values and new units, with 95% intervals\n{self.summary()}"

    def _lines(self, node: Hashable) -> dict[Hashable, int]:
        """The names of a node's lines, with the position of each among its outcomes."""
        labels = labels_of(self._model, node)
        if labels is None or all(isinstance(label, bool | np.bool_) for label in labels):
            return {node: -1}
        return {f"{node}={label}": position for position, label in enumerate(labels)}

    def _piece(self, rows: slice, twins: int, level: float) -> dict[Hashable, Floats]:
        """(rows, columns) for each line. Every row has the same noise, so that settings can be compared."""
        given = {node: values[rows] for node, values in self._facts.items()}
        keys = np.zeros(rows.stop - rows.start, dtype=np.uint64)
        population = Population(
            self._model, keys, self._num_samples, self._seed, given, twins, bootstrapped=self._model.graph
        )
        settings = {node: own if callable(own) else own[rows].repeat(twins) for node, own in self._settings.items()}
        with seeded(self._seed % 2**31):  # A function may be random.
            states = population.trace(settings, population.units)
        lines, outside = {}, population.outside(states, population.units)
        for node, state in states.items():
            # A function acts on the value itself, after the node's own noise.
            is_computed = callable(settings.get(node))
            units = population.outcomes(node, state.values).reshape(len(keys), twins, self._num_samples, -1)
            means = units.mean(axis=1) if is_computed else population.expectations(node, states)
            is_discrete = population.columns[node].is_discrete or state.values.dtype == object
            for name, label in self._lines(node).items():
                new = median_and_ends(units[..., label].reshape(len(keys), -1), level, is_discrete)[1:]
                marks = outside[node].reshape(-1, twins).mean(axis=1) > 0.5
                own = means[..., label]
                lines[name] = np.column_stack([own.mean(axis=1), *median_and_ends(own, level)[1:], *new, marks])
        return lines


def _rows_of(interventions: Any, given: pd.DataFrame | None) -> pd.Index:
    """The rows of a frame of settings, or else of the given values, or of the first column among the settings."""
    if isinstance(table := as_pandas(interventions), pd.DataFrame):
        return table.index
    if given is not None and len(given) != 1:
        return given.index
    for value in interventions.values() if isinstance(interventions, Mapping) else ():
        if is_column(value):
            return as_pandas(value).index
        if np.ndim(value) == 1:
            return pd.RangeIndex(len(value))
    return pd.RangeIndex(1) if given is None else given.index
