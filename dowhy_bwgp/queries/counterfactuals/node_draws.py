"""One node's counterfactual draws for many rows, and the statistics taken from them."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Flags, Floats, Indices, Values, row_chunks
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.graph.estimates import median_and_ends


class NodeDraws:
    """The facts of one node and their counterfactuals, which start out equal to the facts.

    Attributes:
        facts: The observed values, (n,): floats, or objects for labels and booleans.
        presented: Turns days into dates or durations, if the node holds those.
        values: The draws, (n, K), or (n, 1) while they all agree. A row is either complete or all NaN.
        outside: Whether each row's answer rests on parents outside the training data, (n,).
        is_discrete: Whether the node has classes, so that only values among the draws may stand as quantiles.
        is_label: Whether the values are neither quantities nor booleans, and so have no mean.
    """

    def __init__(self, facts: Values, column: Column) -> None:
        self.facts, self.presented = facts, column.presented
        self.values = facts[:, None].copy()
        self.outside = np.zeros(len(facts), dtype=bool)
        self.is_discrete = column.is_discrete or facts.dtype.kind == "O"
        self._levels: list[Any] = list(column.levels or ())
        is_boolean = pd.api.types.infer_dtype(self._levels or facts, skipna=True) == "boolean"
        self.is_label = (facts.dtype.kind == "O" or not column.is_numeric) and not is_boolean

    def store(self, rows: slice, values: Values, outside: Flags) -> None:
        """Record the draws of some rows."""
        if values.shape[1] > self.values.shape[1]:
            self.values = np.repeat(self.values, values.shape[1], axis=1)
        self.values[rows], self.outside[rows] = values, outside

    @property
    def known(self) -> Flags:
        """The rows that have an answer."""
        known: Flags = ~pd.isna(self.values[:, 0])
        return known

    def chunks(self) -> list[slice]:
        """Slices of rows that are small enough to copy."""
        return row_chunks(*self.values.shape)

    def classes(self) -> list[Any]:
        """The node's levels in their order, then any other value among the facts and the draws."""
        seen = set(pd.unique(self.facts)).union(*(pd.unique(self.values[rows].ravel()) for rows in self.chunks()))
        others = [value for value in seen.difference(self._levels) if not pd.isna(value)]
        if self.is_label or self.facts.dtype.kind == "O":
            return self._levels + sorted(others, key=str)
        return sorted(int(value) if value == round(value) else float(value) for value in self._levels + others)

    def probabilities(self, classes: list[Any]) -> pd.DataFrame:
        """The share of each row's draws in each of the node's `classes`, NaN for a row with no answer."""
        index = pd.Index(classes, dtype=self.values.dtype, tupleize_cols=False)
        shares = np.empty((len(self.values), len(index)))
        for rows in self.chunks():
            values = self.values[rows]
            codes = index.get_indexer(values.ravel()).reshape(values.shape)
            cells = (codes + len(index) * np.arange(len(values))[:, None])[codes >= 0]
            shares[rows] = np.bincount(cells, minlength=shares[rows].size).reshape(len(values), -1) / values.shape[1]
        shares[~self.known] = np.nan
        return pd.DataFrame(shares, columns=pd.Index(classes, tupleize_cols=False))

    def statistics(self, level: float) -> Floats:
        """Each row's mean, median and the ends of its interval: (n, 4), NaN for labels."""
        table = np.full((len(self.values), 4), np.nan)
        if not self.is_label:
            for rows in self.chunks():
                draws = self.values[rows].astype(np.float64)
                # Averaging differences returns an unchanged fact exactly.
                table[rows, 0] = draws[:, 0] + (draws - draws[:, :1]).mean(axis=1)
                table[rows, 1:] = median_and_ends(draws, level, self.is_discrete).T
        return table

    def group_effects(
        self, groups: Indices, num_groups: int, label: Hashable | None = None
    ) -> tuple[Floats, Floats, Indices]:
        """Average over each group's rows that have both a fact and an answer; with a ``label``, average its share.

        Returns:
            The factual average (groups,), the average effect in each draw (groups, K), and the number of rows.
        """

        def numbers(values: Values) -> Floats:
            return np.asarray(values if label is None else values == label, dtype=np.float64)

        usable = self.known & ~pd.isna(self.facts)
        facts = np.where(usable, numbers(self.facts), 0.0)
        totals = np.zeros((num_groups, self.values.shape[1]))
        for rows in self.chunks():
            effects = np.where(usable[rows, None], numbers(self.values[rows]) - facts[rows, None], 0.0)
            np.add.at(totals, groups[rows], effects)
        counts = np.bincount(groups[usable], minlength=num_groups)
        divisors = np.where(counts > 0, counts, np.nan)
        return np.bincount(groups, facts, num_groups) / divisors, totals / divisors[:, None], counts
