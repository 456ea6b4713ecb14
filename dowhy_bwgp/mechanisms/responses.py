"""Units with their noise, and the rule that a missing cell gives a missing answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from dowhy_bwgp.arrays import Flags, Floats, Indices, Values, row_chunks
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.schema import Schema
from dowhy_bwgp.mechanisms.node_model import NoisyUnits


@dataclass(frozen=True)
class Responses:
    """How n units respond under K posterior draws. `PosteriorMechanism.abduct` and `with_noise` make it.

    Attributes:
        units: The model's own account of the complete ones, if there are any.
        is_complete: (n,) whether a unit's noise is known.
        new_labels: (n,) its factual label, if the fit never saw that, and otherwise None.
    """

    schema: Schema
    units: NoisyUnits | None
    is_complete: Flags
    new_labels: Values | None = None

    def predict(self, parents: Sequence[Values], rows: Indices, num_draws: int) -> Values:
        """Return the (m, k) values that the units ``rows`` would take at other parents, under the first k draws.

        ``parents`` holds one array for each parent, in DoWhy's order, each (m, 1) or (m, k). Every call uses the
        same noise. A label that the fit never saw stays as it is.
        """
        numbers = np.empty((len(rows), num_draws))
        # One-hot labels can be hundreds of times as large as the input, so the rows are encoded in pieces.
        for part in row_chunks(
            len(rows), max(values.shape[1] for values in parents) * len(self.schema.owners) // 8 + 1
        ):
            numbers[part] = self._numbers(self.schema.features([v[part] for v in parents]), rows[part], num_draws)
        values = self.schema.target.write(numbers)
        if self.new_labels is not None:
            is_new = pd.notna(self.new_labels[rows])
            values[is_new] = self.new_labels[rows[is_new], None]
        return values

    @cached_property
    def _positions(self) -> Indices:
        return np.cumsum(self.is_complete) - 1

    def _numbers(self, x: Floats, rows: Indices, num_draws: int) -> Floats:
        missing = np.isnan(x).any(axis=-1) | ~self.is_complete[rows, None]
        lines = ~missing.all(axis=1)
        numbers = np.full((len(rows), num_draws), np.nan)
        if self.units is not None and lines.any():
            known = np.nan_to_num(x[lines], copy=False) if missing.any() else x
            numbers[lines] = self.units.predict(torch.from_numpy(known), self._positions[rows[lines]], num_draws)
            numbers[np.broadcast_to(missing, numbers.shape)] = np.nan
        return numbers


def read_targets(column: Column, values: Values) -> tuple[Floats, Flags]:
    """Return the targets' numbers, and which hold a new label. The number of those is NaN."""
    is_new = column.is_unknown(values) if column.takes_new_labels else np.zeros(len(values), dtype=bool)
    return column.read(np.where(is_new, None, values) if is_new.any() else values), is_new  # type: ignore[call-overload]


def on_complete_rows(function: Callable[..., Floats], x: Floats, *columns: Values) -> Floats:
    """Apply ``function(x, *columns)`` to the rows without a missing cell, and give NaN for the others."""
    complete = ~np.isnan(x).any(axis=1)
    for column in columns:
        complete &= ~np.isnan(column)
    result = np.full(len(x), np.nan)
    if complete.any():
        result[complete] = function(torch.from_numpy(x[complete]), *(column[complete] for column in columns))
    return result
