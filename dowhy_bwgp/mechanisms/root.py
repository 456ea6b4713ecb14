"""The distribution of a root node."""

import numpy as np
from dowhy.gcm import EmpiricalDistribution
from numpy.typing import ArrayLike

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.kinds import widened
from dowhy_bwgp.storage import Plain, from_stored, to_stored


class RootDistribution(EmpiricalDistribution):
    """DoWhy's empirical distribution, which also knows its column, and holds checked values of a plain dtype."""

    def __init__(self, column: Column) -> None:
        super().__init__()
        self.column = column
        self._weights: Floats | None = None

    def fit(self, X: ArrayLike, *, weights: Floats | None = None) -> None:
        """Keep the values that are not missing, with their positive frequency ``weights`` if there are any."""
        values = np.ravel(X)
        column = widened(self.column, values)
        # Nothing rests on a root's bounds, so an experiment may go past them, or between its whole numbers.
        numbers = column.quantities(values) if column.levels is None else column.read(values)
        is_known = ~np.isnan(numbers)
        if not is_known.any():
            raise ValueError(f"Too few rows to fit {column.title}: it needs at least one value, but got none.")
        super().fit(column.write(numbers[is_known]))
        self.column, self._weights = column, None if weights is None else weights[is_known]

    def draw_samples(self, num_samples: int) -> Values:
        """Return (n, 1) values drawn from the training values."""
        if self.data is None:
            raise RuntimeError(
                f"The distribution of {self.column.title} is not fitted. Call `gcm.fit(causal_model, data)` first."
            )
        chances = None if self._weights is None else self._weights / self._weights.sum()
        return self.column.presented(np.random.choice(np.ravel(self.data), num_samples, p=chances))[:, None]

    def bootstrapped(self) -> "RootDistribution":
        """Return a draw of the Bayesian bootstrap (Rubin 1981): the same values under Dirichlet weights.

        They are sorted, so that two draws give similar samples under one seed.
        """
        values, weights = self.tally()
        twin = self.clone()
        twin.fit(values, weights=np.random.standard_gamma(weights) + 1e-300)
        return twin

    @property
    def weights(self) -> Floats:
        """The number of rows that each training value stands for."""
        return np.ones(len(self.data)) if self._weights is None else self._weights

    def tally(self) -> tuple[Values, Floats]:
        """Return the distinct training values in order, and the number of rows that each stands for."""
        values = np.ravel(self.data)
        numbers = self.column.quantities(values) if self.column.is_numeric else self.column.read(values)
        _, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
        return values[first], np.bincount(inverse, self.weights).astype(np.float64)

    def clone(self) -> "RootDistribution":
        """Return an unfitted distribution of the same column."""
        return RootDistribution(self.column)

    def __repr__(self) -> str:
        fitted = "not fitted" if self.data is None else f"fitted to {len(self.data)} rows"
        return f"RootDistribution({self.column.title}, {fitted})"

    __str__ = __repr__

    def __getstate__(self) -> Plain:
        return to_stored(column=self.column, data=self.data, weights=self._weights)

    def __setstate__(self, state: Plain) -> None:
        state = from_stored(state, "root")
        RootDistribution.__init__(self, state["column"])
        self._weights = state["weights"]
        if state["data"] is not None:
            super().fit(state["data"])
