"""The result of `counterfactual_distribution`: its draws, and summaries for rows and groups."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.checks import check_nodes, read_nodes
from dowhy_bwgp.graph.estimates import interval_ends, median_and_ends
from dowhy_bwgp.graph.tables import node_index, product_index, read_groups, row_index
from dowhy_bwgp.queries.counterfactuals.node_draws import NodeDraws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BYTES_PER_VALUE = 8


class CounterfactualDistribution:
    """Posterior draws of the counterfactuals of some observed rows. Draw k is the same model for every row.

    Attributes:
        num_samples: The number of draws for each row.
        affected_nodes: The nodes that were set and their descendants. All others keep their facts.
        nodes_without_posterior: The affected nodes whose mechanisms add no uncertainty to the intervals.
    """

    def __init__(
        self,
        nodes: dict[Hashable, NodeDraws],
        observed_data: pd.DataFrame,
        num_samples: int,
        affected_nodes: list[Hashable],
        downstream_nodes: list[Hashable],
        nodes_without_posterior: list[Hashable],
        max_bytes: float,
    ) -> None:
        self._nodes, self._observed, self._downstream = nodes, observed_data, downstream_nodes
        self._max_bytes = max_bytes
        self.num_samples = num_samples
        self.affected_nodes = affected_nodes
        self.nodes_without_posterior = nodes_without_posterior

    @cached_property
    def samples(self) -> pd.DataFrame:
        """Every draw, indexed by row label and then draw, with a column per node."""
        check_memory(len(self._observed), self.num_samples, len(self._nodes), self._max_bytes)
        columns = [pd.Series(self.draws(node).ravel()).infer_objects() for node in self._nodes]
        frame = pd.concat(columns, axis=1).set_axis(node_index(self._nodes).rename(None), axis=1)
        return frame.set_axis(
            product_index(row_index(self._observed.index), pd.RangeIndex(self.num_samples, name="draw"))
        )

    def draws(self, node: Hashable) -> Values:
        """One node's draws as a read-only (rows, ``num_samples``) array, which costs no further memory."""
        check_nodes([node], self._nodes)
        return np.broadcast_to(
            self._nodes[node].presented(self._nodes[node].values), (len(self._observed), self.num_samples)
        )

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A line for each row and node, indexed by row label and then node.

        The columns are ``factual``, the counterfactual's ``mean`` and ``median``, the ends ``lower`` and ``upper`` of
        its central interval of probability ``level``, and ``outside_data``, which marks an answer that rests on
        parents outside the training data. Booleans count as 0 and 1, and times as days. Labels have no such statistics:
        if the graph has any, the columns ``mode`` and ``mode_probability`` give the likeliest one.
        """
        interval_ends(level)
        nodes = self._nodes.values()
        table = pd.DataFrame(
            np.stack([node.statistics(level) for node in nodes], axis=1).reshape(-1, 4),
            columns=["mean", "median", "lower", "upper"],
        )
        has_labels = any(node.is_label for node in nodes)
        facts = [node.facts if node.is_label else node.facts.astype(np.float64) for node in nodes]
        table.insert(0, "factual", np.column_stack(facts).ravel())
        if has_labels:
            modes, chances = zip(*map(_likeliest_labels, nodes), strict=True)
            table["mode"], table["mode_probability"] = np.column_stack(modes).ravel(), np.column_stack(chances).ravel()
        table["outside_data"] = np.column_stack([node.outside for node in nodes]).ravel()
        return table.set_axis(product_index(row_index(self._observed.index), node_index(self._nodes)))

    def probabilities(self, node: Hashable) -> pd.DataFrame:
        """The probability of each class of a discrete ``node``: a line per row, and a column per class."""
        check_nodes([node], self._nodes)
        if not self._nodes[node].is_discrete:
            raise ValueError(f"Node {node!r} is continuous, so it has no classes. Use summary() or draws({node!r}).")
        classes = self._nodes[node].classes()
        check_memory(len(self._observed), len(classes), 1, self._max_bytes, "classes")
        shares = self._nodes[node].probabilities(classes)
        return shares.set_axis(row_index(self._observed.index)).rename_axis(columns=[node])

    def average_effect(self, by: Any = None, level: float = 0.95) -> pd.DataFrame:
        """The counterfactual minus the fact, averaged over these rows, with a credible interval.

        That is no treatment effect, unless the intervention changes every row's treatment: see `average_causal_effect`.

        Args:
            by: Groups to average within: a column of the observed data (in the graph or not), a list of columns, or
                a Series or array with a value per row.
            level: The posterior probability of the interval.

        Returns:
            A line per node, or per group and node, with the ``factual`` average, the effect's ``mean``, ``median``,
            ``lower`` and ``upper``, the number of ``rows`` that had both a fact and an answer, and the share of them
            that lay ``outside_data``. An affected label node has a line ``node=label`` for the share of each label.
        """
        interval_ends(level)
        groups, group_index = read_groups(by, self._observed)
        num_groups = 1 if group_index is None else len(group_index)
        names: list[Hashable] = []
        lines = []
        for name, node in self._nodes.items():
            is_label = node.is_label
            if is_label and name not in self.affected_nodes:
                continue
            for label in node.classes() if is_label else [None]:
                factual, effects, counts = node.group_effects(groups, num_groups, label)
                outside = np.bincount(groups, node.outside, num_groups) / np.maximum(counts, 1)
                statistics = [effects.mean(axis=1), *median_and_ends(effects, level)]
                lines.append(np.column_stack([factual, *statistics, counts, outside]))
                names.append(f"{name}={label}" if is_label else name)
        columns = ["factual", "mean", "median", "lower", "upper", "rows", "outside_data"]
        cells = np.reshape(lines, (len(names), num_groups, len(columns))).swapaxes(0, 1).reshape(-1, len(columns))
        index = node_index(names) if group_index is None else product_index(group_index, node_index(names))
        return pd.DataFrame(cells, index, columns).astype({"rows": int})

    def plot(self, nodes: Sequence[Hashable] | None = None, level: float = 0.95) -> "Figure":
        """Draw facts and counterfactuals, with a panel for each of ``nodes``; by default those downstream."""
        from dowhy_bwgp.plots.counterfactuals import plot_counterfactuals

        if nodes is None:
            nodes = self._downstream or self.affected_nodes or list(self._nodes)
        chosen = {node: self._nodes[node] for node in read_nodes(nodes, self._nodes)}
        if not chosen:
            raise ValueError("nodes must name at least one node to plot, but it is empty.")
        return plot_counterfactuals(chosen, self._observed.index, level)

    def __repr__(self) -> str:
        text = f"Counterfactuals of {len(self._observed)} row(s), {self.num_samples} draws each"
        text += f"\nAffected nodes: {self.affected_nodes}"
        if self.nodes_without_posterior:
            text += f"\nTreated as exactly known, for want of a posterior: {self.nodes_without_posterior}"
        outside = np.logical_or.reduce([node.outside for node in self._nodes.values()]).sum()
        return text + (f"\nRows with an answer outside the training data: {outside}" if outside else "")


def check_memory(num_rows: int, width: int, num_nodes: int, max_bytes: float, unit: str = "draws") -> None:
    """Refuse to hold ``width`` values for each row and node, if they need more than ``max_bytes``."""
    size = num_rows * int(width) * num_nodes * _BYTES_PER_VALUE
    if size > max_bytes:
        raise MemoryError(
            f"{num_rows:,} rows × {width:,} {unit} × {num_nodes} node(s) need {size / 1e9:.3g} GB, and the limit "
            f"is {max_bytes / 1e9:.3g} GB. Pass fewer rows, a lower num_samples or a higher max_bytes to "
            "counterfactual_distribution."
        )


def _likeliest_labels(node: NodeDraws) -> tuple[Values, Floats]:
    modes, chances = np.full(len(node.facts), np.nan, dtype=object), np.full(len(node.facts), np.nan)
    if node.is_label and node.values.shape[1] == 1:
        modes[node.known], chances[node.known] = node.values[node.known, 0], 1.0
    elif node.is_label:
        shares = node.probabilities(node.classes())[node.known]
        modes[node.known], chances[node.known] = shares.idxmax(axis=1), shares.max(axis=1)
    return modes, chances
