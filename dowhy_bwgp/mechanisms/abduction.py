"""Facts with their abducted noise, and the rule that a missing cell gives a missing answer."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from dowhy_bwgp.arrays import Draws, Flags, Floats, Indices, Values, row_chunks
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.schema import Schema
from dowhy_bwgp.hashing import Keys, mix
from dowhy_bwgp.mechanisms.node_model import NodeModel


class Abduction:
    """The noise of n facts under K posterior draws. `PosteriorMechanism.abduct` makes it."""

    def __init__(
        self,
        schema: Schema,
        model: NodeModel,
        x: Floats,
        targets: Values,
        draws: Draws,
        seed: int,
        correlation: float,
        keys: Keys,
    ) -> None:
        self._schema, self._num_draws, self._targets = schema, len(draws), targets
        numbers, self._has_new_label = read_targets(schema.target, targets)
        self._complete = ~(np.isnan(x).any(axis=1) | np.isnan(numbers))
        self._position = np.cumsum(self._complete) - 1
        facts = torch.from_numpy(x[self._complete]), numbers[self._complete]
        keys = mix(keys[self._complete], seed)
        self._facts = model.abduct(*facts, draws, seed, correlation, keys) if self._complete.any() else None

    def predict(self, parents: Sequence[Values], rows: Indices, num_draws: int | None = None) -> Values:
        """Return the (m, k) values that the facts ``rows`` would take at other parents, under the first k draws.

        ``parents`` holds one array for each parent, in DoWhy's order, each (m, 1) or (m, k). Every call uses the
        same noise. A label that the fit never saw stays as it is.
        """
        num_draws, rows = self._num_draws if num_draws is None else num_draws, np.asarray(rows)
        numbers = np.empty((len(rows), num_draws))
        # One-hot labels can be hundreds of times as large as the input, so the rows are encoded in pieces.
        for part in row_chunks(
            len(rows), max(values.shape[1] for values in parents) * len(self._schema.owners) // 8 + 1
        ):
            numbers[part] = self._numbers(self._schema.features([v[part] for v in parents]), rows[part], num_draws)
        values = self._schema.target.write(numbers)
        if (is_new := self._has_new_label[rows]).any():
            values[is_new] = self._targets[rows[is_new], None]
        return values

    def _numbers(self, x: Floats, rows: Indices, num_draws: int) -> Floats:
        missing = np.isnan(x).any(axis=-1) | ~self._complete[rows, None]
        lines = ~missing.all(axis=1)
        numbers = np.full((len(rows), num_draws), np.nan)
        if self._facts is not None and lines.any():
            known = np.nan_to_num(x[lines], copy=False) if missing.any() else x
            numbers[lines] = self._facts.predict(torch.from_numpy(known), self._position[rows[lines]], num_draws)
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
