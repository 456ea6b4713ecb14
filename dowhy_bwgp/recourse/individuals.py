"""The people who seek recourse: their rows, their limits, and frames of what they might become."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats, Indices, Values
from dowhy_bwgp.columns.times import from_days, time_of, timezone_of
from dowhy_bwgp.recourse.limits import NodeLimits


@dataclass(frozen=True)
class Individuals:
    """Rows of the user's frame, with the limits of each actionable node."""

    observed: pd.DataFrame
    limits: Sequence[NodeLimits]

    def __len__(self) -> int:
        return len(self.observed)

    def __getitem__(self, rows: slice) -> "Individuals":
        return Individuals(self.observed.iloc[rows], [limits[rows] for limits in self.limits])

    def interventions(self, actions: Floats) -> dict[Hashable, Values]:
        """Actions in the user's units and labels, missing where a node is left alone."""
        domains = [limits.domain for limits in self.limits]
        return {domain.node: domain.decode(column) for domain, column in zip(domains, actions.T, strict=True)}

    def frame(
        self,
        rows: Indices,
        changed: Mapping[Hashable, Values],
        columns: Sequence[Hashable] | None = None,
    ) -> pd.DataFrame:
        """The given rows with some columns replaced. The others, and the labels, are as the user passed them."""
        cells = {}
        for name in self.observed.columns if columns is None else columns:
            original = self.observed[name]
            cells[name] = _like(original, changed[name]) if name in changed else _take(original, rows)
        return pd.DataFrame(cells, copy=False).set_axis(self.observed.index[rows])


def with_every_node(observed: pd.DataFrame, nodes: Iterable[Hashable]) -> pd.DataFrame:
    """The frame with a column of missing values for each node that it lacks."""
    complete = observed.copy(deep=False)
    for node in nodes:
        if node not in observed.columns:
            complete[node] = np.nan
    return complete


def _take(column: pd.Series, rows: Indices) -> pd.Series:
    return pd.Series(column.array.take(rows), dtype=column.dtype, copy=False)


def _like(original: pd.Series, values: Values) -> Any:
    """Values in the kind of dtype that the user's column has, since an encoder may tell 12 from 12.0."""
    dtype = original.dtype
    if values.dtype.kind == "f" and (time := time_of(original.to_numpy())):
        return pd.Index(from_days(values, time, timezone_of(original.to_numpy()))).array
    if isinstance(dtype, pd.CategoricalDtype):
        absent = [label for label in pd.unique(values) if label not in dtype.categories and not pd.isna(label)]
        return pd.Categorical(values, categories=[*dtype.categories, *absent], ordered=dtype.ordered)
    if dtype.kind in "iu" and values.dtype.kind == "f" and ((values % 1 == 0) & (np.abs(values) < 2**63)).all():
        return values.astype(np.int64)
    is_label = values.dtype == object or dtype.kind == "b"
    return pd.Series(values, dtype=dtype) if is_label and not pd.isna(values).any() else values
