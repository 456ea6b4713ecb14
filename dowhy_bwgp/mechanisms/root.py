"""The distribution of a root node."""

from dataclasses import asdict

import numpy as np
from dowhy.gcm import EmpiricalDistribution
from numpy.typing import ArrayLike

from dowhy_bwgp.mechanisms.columns import Column, Values
from dowhy_bwgp.mechanisms.storage import Plain, require_known_format, stamped


class RootDistribution(EmpiricalDistribution):
    """DoWhy's empirical distribution, which also knows its column, and holds checked values of a plain dtype."""

    def __init__(self, column: Column) -> None:
        super().__init__()
        self.column = column

    def fit(self, X: ArrayLike) -> None:
        """Keep the values that are not missing."""
        values = np.ravel(X)
        column = self.column.including(values)
        # Nothing rests on a root's bounds, so an experiment may go past them, or between its whole numbers.
        numbers = (Column(column.title) if column.levels is None else column).read(values)
        numbers = numbers[~np.isnan(numbers)]
        if not len(numbers):
            raise ValueError(f"Too few rows to fit {column.title}: it needs at least one value, but got none.")
        super().fit(numbers if column.kind == "count" and np.any(numbers % 1) else column.write(numbers))
        self.column = column

    def draw_samples(self, num_samples: int) -> Values:
        """Return (n, 1) values drawn from the training values."""
        if self.data is None:
            raise RuntimeError(
                f"The distribution of {self.column.title} is not fitted. Call `gcm.fit(causal_model, data)` first."
            )
        return np.asarray(super().draw_samples(num_samples))

    def clone(self) -> "RootDistribution":
        """Return an unfitted distribution of the same column."""
        return RootDistribution(self.column)

    def __repr__(self) -> str:
        fitted = "not fitted" if self.data is None else f"fitted to {len(self.data)} rows"
        return f"RootDistribution({self.column.title}, {fitted})"

    __str__ = __repr__

    def __getstate__(self) -> Plain:
        return stamped({"column": asdict(self.column), "data": self.data})

    def __setstate__(self, state: Plain) -> None:
        require_known_format(state, type(self).__name__)
        RootDistribution.__init__(self, Column(**state["column"]))
        if state["data"] is not None:
            super().fit(state["data"])
