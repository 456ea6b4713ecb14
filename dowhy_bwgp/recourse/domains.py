"""The values that each node can take, and the range of them that the data covers."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from dowhy import gcm

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.columns.column import Column, distinct, in_order
from dowhy_bwgp.columns.kinds import holds_labels, widened
from dowhy_bwgp.core import Stretches
from dowhy_bwgp.graph.nodes import column_of, training_values
from dowhy_bwgp.graph.tables import read_frame
from dowhy_bwgp.graph.tasks import seeded

_SAMPLED_ROWS = 1000


@dataclass(frozen=True)
class Domain:
    """One node's values as coordinates: a quantity is its own coordinate, and a label has its position.

    Attributes:
        low: With ``high``, the range of the data's coordinates.
        covered: The parts of that range that the data support.
        is_whole: Whether the data holds whole numbers only.
        unordered: Whether the values are names without an order.
        has_guessed_levels: Whether its levels are only the numbers that the data happened to hold.
    """

    node: Hashable
    column: Column
    low: float
    high: float
    covered: Stretches
    is_whole: bool = False
    unordered: bool = False
    has_guessed_levels: bool = False

    @property
    def span(self) -> float:
        """The size of a change across the data. It is 1 for a change of name, and where the data is constant."""
        return 1.0 if self.unordered else self.high - self.low or 1.0

    @property
    def has_whole_steps(self) -> bool:
        """Whether a fraction of a step is meaningless."""
        return self.column.kind == "count" or not self.column.is_numeric

    @property
    def levels(self) -> Floats | None:
        """The coordinates of the node's levels, if it has any."""
        if self.column.levels is None:
            return None
        known = [level for level in self.column.levels if level not in self.column.untrained]
        return self.encode(np.array(known, dtype=object))

    def can_take(self, value: float) -> bool:
        """Whether a coordinate is a possible value."""
        if self.levels is not None and not self.has_guessed_levels:
            return value in self.levels
        return self.column.lower <= value <= self.column.upper and not (self.has_whole_steps and value % 1)

    def encode(self, values: Values) -> Floats:
        """The coordinates of the user's values. Missing ones give NaN, and infinite ones stay as they are."""
        return _encode(self.column, values)

    def decode(self, coordinates: Floats) -> Values:
        """The user's values at these coordinates."""
        return coordinates if self.column.is_numeric else self.column.write(coordinates)


def read_domains(
    causal_model: gcm.ProbabilisticCausalModel,
    nodes: Iterable[Hashable],
    observed_data: pd.DataFrame,
    reference_data: pd.DataFrame | None,
) -> dict[Hashable, Domain]:
    """Each node's domain, with its range from ``reference_data``, or else from the model."""
    nodes = list(nodes)
    if reference_data is not None:
        reference = read_frame(causal_model, reference_data, argument="reference_data", nodes=nodes, allow_missing=True)
        data = {node: reference[node].to_numpy() for node in nodes}
    else:
        kept = {node: training_values(causal_model, node) for node in nodes}
        data = {node: values for node, values in kept.items() if values is not None}
        if len(data) < len(nodes):
            with seeded(0):  # The same model must give the same costs in every call.
                sample = gcm.draw_samples(causal_model, _SAMPLED_ROWS)
            data = {node: data[node] if node in data else sample[node].to_numpy() for node in nodes}
    return {node: _domain(node, column_of(causal_model, node), data[node], observed_data[node]) for node in nodes}


def _encode(column: Column, values: Values) -> Floats:
    if not column.is_numeric:
        return column.read(values)
    if column.time is not None:
        return column.quantities(values)
    is_infinite = pd.Index(values, dtype=object, tupleize_cols=False).isin([np.inf, -np.inf])
    numbers = column.quantities(np.where(is_infinite, np.nan, values))
    numbers[is_infinite] = values[is_infinite]
    return numbers


def _domain(node: Hashable, column: Column, data: Values, observed: pd.Series) -> Domain:
    data, dtype = data[~pd.isna(data)], observed.dtype
    if column.takes_new_labels:
        # Someone may hold a new label, but nobody is advised to take one.
        wider = widened(column, np.concatenate([observed.to_numpy(dtype=object), data]))
        column = replace(wider, untrained=tuple(set(wider.levels or ()).difference(distinct(data))))
    if not len(data):
        raise ValueError(f"reference_data has no values for {node!r}, so it gives no range. Pass the training data.")
    is_guessed = column.has_guessed_limits and column.is_numeric
    if is_guessed and column.levels is None:
        # The data's range and wholeness serve as defaults, which the user can lift.
        column = Column(column.title, time=column.time, timezone=column.timezone)
    if column.levels is None and holds_labels(data):
        column = replace(column, kind="unordered", levels=in_order(distinct(data)))
    is_ordered = column.is_numeric or column.kind == "ordinal" or column.levels == (False, True)
    if not is_ordered and isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        # DoWhy's own mechanisms do not record the order of labels, so it comes from the user's frame.
        levels = tuple(label for label in dtype.categories if label in (column.levels or ()))
        if len(levels) == len(column.levels or ()):
            column, is_ordered = replace(column, kind="ordinal", levels=levels), True
    coordinates = _encode(column, data)
    is_whole = not (coordinates % 1).any()
    low, high = float(coordinates.min()), float(coordinates.max())
    covered = Stretches.of(coordinates, np.ones(len(coordinates)))
    return Domain(node, column, low, high, covered, is_whole, not is_ordered, is_guessed and column.levels is not None)
