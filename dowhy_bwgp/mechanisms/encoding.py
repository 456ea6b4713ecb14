"""A node's columns: from the arrays that DoWhy passes to the tensors that the core takes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import ArrayLike

from dowhy_bwgp.mechanisms.columns import Column, Floats, Values
from dowhy_bwgp.mechanisms.kinds import plain_column
from dowhy_bwgp.mechanisms.storage import Plain

UNNAMED_TARGET = Column("the target")


@dataclass(frozen=True)
class Schema:
    """The target's column, and the parents' in DoWhy's order, which is by sorted name."""

    target: Column
    parents: tuple[Column, ...]

    @classmethod
    def guess(cls, target: Column, parent_samples: ArrayLike) -> "Schema":
        """Describe parents that arrive without names."""
        parents = _split(parent_samples)
        if not parents:
            raise ValueError("A mechanism needs at least one parent, but got none. Give a root a distribution instead.")
        titles = (f"parent {index + 1} of {len(parents)} (in sorted name order)" for index in range(len(parents)))
        return cls(target, tuple(map(plain_column, parents, titles)))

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
        columns = tuple(column if column.is_numeric else column.including(values) for column, values in pairs)
        return Schema(self.target.including(targets), columns)

    def trained_on(self, parents: Sequence[Values]) -> "Schema":
        """Return the schema with a note of the parents' labels that these training values lack."""
        return Schema(self.target, tuple(map(Column.trained_on, self.parents, parents)))

    @property
    def has_levels(self) -> bool:
        """Whether any column has levels."""
        return any(column.levels is not None for column in (self.target, *self.parents))

    def encodes_like(self, other: "Schema") -> bool:
        """Whether both encode their columns alike."""
        return self.target == other.target and [c.levels for c in self.parents] == [c.levels for c in other.parents]

    def to_plain(self) -> Plain:
        return {"target": asdict(self.target), "parents": [asdict(column) for column in self.parents]}

    @classmethod
    def from_plain(cls, plain: Plain) -> "Schema":
        return cls(Column(**plain["target"]), tuple(Column(**column) for column in plain["parents"]))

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


def _split(parent_samples: ArrayLike) -> list[Values]:
    table = np.asarray(parent_samples)
    if table.ndim > 2:
        raise ValueError(f"Expected parents of shape (rows, parents), but got shape {table.shape}.")
    return list(table.T) if table.ndim == 2 else [table.reshape(-1)]
