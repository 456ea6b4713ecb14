"""A node's columns: from the arrays that DoWhy passes to the tensors that the core takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.columns.column import Column, distinct, require_single_values
from dowhy_bwgp.columns.kinds import holds_labels, plain_column, widened
from dowhy_bwgp.columns.times import time_of

UNNAMED_TARGET = Column("the target")
# A label with more levels than this shifts f by one effect for each, and they share a prior.
_MAX_SEPARATE_LEVELS = 50


@dataclass(frozen=True)
class Schema:
    """The target's column, and the parents' in DoWhy's order, which is by sorted name."""

    target: Column
    parents: tuple[Column, ...]

    def for_parents(self, parent_samples: ArrayLike) -> "Schema":
        """Return the schema, with a new description of any parent that is not what it was.

        DoWhy passes no names, so only the values can show that the graph was edited.
        """
        parents = _split(parent_samples)
        if not parents:
            raise ValueError("A mechanism needs at least one parent, but got none. Give a root a distribution instead.")
        is_aligned = len(parents) == len(self.parents)
        if is_aligned and all(map(_suits, self.parents, parents)):
            return self
        columns = []
        for index, values in enumerate(parents):
            title = f"parent {index + 1} of {len(parents)} (in sorted name order)"
            labelled = (column for column in self.parents if not column.is_numeric and _suits(column, values))
            columns.append(
                next(labelled, None) or plain_column(values, self.parents[index].title if is_aligned else title)
            )
        return Schema(self.target, tuple(columns))

    def split(self, parent_samples: ArrayLike) -> list[Values]:
        """Return one array for each parent, from DoWhy's (n, parents) array."""
        parents = _split(parent_samples)
        self._require_count(len(parents))
        return parents

    def features(self, parents: Sequence[Values]) -> Floats:
        """Encode one array for each parent, broadcast together, in a new last axis. Missing cells give NaN."""
        self._require_count(len(parents))
        blocks = [column.features(np.asarray(values)) for column, values in zip(self.parents, parents, strict=True)]
        shape = np.broadcast_shapes(*(block.shape[:-1] for block in blocks))
        return np.concatenate([np.broadcast_to(block, (*shape, block.shape[-1])) for block in blocks], axis=-1)

    def decode(self, x: Floats) -> Values:
        """Return the (n, parents) values that these (n, d) features encode."""
        parents, start = [], 0
        for column in self.parents:
            block, start = x[:, start : start + column.width], start + column.width
            numbers = block.argmax(axis=1).astype(np.float64) if column.kind == "unordered" else block[:, 0]
            parents.append(numbers if column.is_numeric else column.write(numbers).astype(object))
        return np.column_stack(parents)

    def including(self, targets: Values, parents: Sequence[Values]) -> "Schema":
        """Return the schema with any new levels among these training values."""
        # A quantity enters as it is, so as a parent its levels do not matter.
        pairs = zip(self.parents, parents, strict=True)
        columns = tuple(column if column.is_numeric else widened(column, values) for column, values in pairs)
        return Schema(widened(self.target, targets), columns)

    def trained_on(self, parents: Sequence[Values]) -> "Schema":
        """Return the schema with a note of the parents' labels that these training values lack."""
        return Schema(self.target, tuple(map(Column.trained_on, self.parents, parents)))

    @property
    def owners(self) -> list[int]:
        """The parent behind each feature."""
        return [index for index, column in enumerate(self.parents) for _ in range(column.width)]

    @property
    def pooled(self) -> tuple[int, ...]:
        """The features of the labels that have many levels."""
        has_many = [len(c.levels or ()) > _MAX_SEPARATE_LEVELS and c.kind == "unordered" for c in self.parents]
        return tuple(feature for feature, owner in enumerate(self.owners) if has_many[owner])

    @property
    def has_levels(self) -> bool:
        """Whether any column has levels."""
        return any(column.levels is not None for column in (self.target, *self.parents))

    def encodes_like(self, other: "Schema") -> bool:
        """Whether both encode their columns alike."""
        return self.target == other.target and [c.levels for c in self.parents] == [c.levels for c in other.parents]

    def _require_count(self, count: int) -> None:
        if count != len(self.parents):
            raise ValueError(
                f"The mechanism of {self.target.title} has {len(self.parents)} parent(s), but got {count}. Pass one "
                "column for each parent. If the graph has changed, assign and fit the mechanisms again."
            )


def one_column(samples: ArrayLike, num_rows: int, title: str) -> Values:
    """Return (n,) values from DoWhy's (n,) or (n, 1) array."""
    values = np.asarray(samples)
    if values.size != num_rows or values.shape not in {(), (num_rows,), (num_rows, 1)}:
        raise ValueError(
            f"Expected one value of {title} for each of the {num_rows} rows of parents, but got shape {values.shape}."
        )
    return values.reshape(-1)


def _suits(column: Column, values: Values) -> bool:
    """Whether the values can be the column's, if need be with a few new labels."""
    if not column.is_numeric:
        known = ~pd.isna(values) & ~column.is_unknown(values)
        return bool(known.any() or pd.isna(values).all()) and len(distinct(values[~known])) <= 10 + 3 * len(
            column.levels or ()
        )
    require_single_values(values, column.title)
    return time_of(values) == column.time if holds_labels(values) and values.dtype != bool else True


def _split(parent_samples: ArrayLike) -> list[Values]:
    table = np.asarray(parent_samples)
    if table.ndim > 2:
        raise ValueError(f"Expected parents of shape (rows, parents), but got shape {table.shape}.")
    return list(table.T) if table.ndim == 2 else [table.reshape(-1)]
