"""From posterior draws to the numbers that are reported."""

from typing import Any

import numpy as np

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.checks import check_probability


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
