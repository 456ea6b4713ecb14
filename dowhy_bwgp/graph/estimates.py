"""From posterior draws to the numbers that are reported."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.checks import check_probability
from dowhy_bwgp.graph.tables import product_index


def interval_ends(level: object) -> tuple[float, float]:
    """The two quantiles that bound a central interval of probability ``level``."""
    probability = check_probability("level", level)
    return (1 - probability) / 2, (1 + probability) / 2


def median_and_ends(draws: Values, level: float, is_discrete: bool = False) -> Floats:
    """(3, ...) the median and the ends of the central interval, of draws (..., k).

    Quantile p lies at rank p(k + 1), so that a further draw falls inside with probability ``level``. NumPy's default
    rule would hold only 93% in a 95% interval from 100 draws. Discrete draws give values that are among them.
    """
    method: Any = "inverted_cdf" if is_discrete else "weibull"
    return np.asarray(np.quantile(draws, [0.5, *interval_ends(level)], axis=-1, method=method))


@dataclass(frozen=True)
class Estimate:
    """Posterior draws of a number for each line of a table.

    Attributes:
        draws: (lines, labels, k), NaN for a line with no answer. An outcome that is a quantity has one label.
        means: (lines, labels), which may have less simulation error than the draws' own.
        outside: (lines,) the share of each that rests on parents outside the data.
        labels: Those of the outcome, if each has its own line.
    """

    draws: Floats
    means: Floats
    outside: Floats
    index: pd.Index
    labels: pd.Index | None = None

    def summary(self, level: float, has_sign: bool = True, **first: Floats) -> pd.DataFrame:
        """The ``first`` columns, the mean and the interval, the chance to be positive, and the share outside."""
        columns = first | {"mean": self.means}
        _, columns["lower"], columns["upper"] = median_and_ends(self.draws, level)
        if has_sign:
            columns["probability_positive"] = np.where(np.isnan(self.means), np.nan, (self.draws > 0).mean(axis=-1))
        columns["outside_data"] = np.broadcast_to(self.outside[:, None], self.means.shape)
        index = self.index if self.labels is None else product_index(self.index, self.labels)
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
