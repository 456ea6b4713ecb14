"""NumPy arrays by what they hold, and work on their rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
Values = NDArray[Any]
"""Numbers or labels, as the user holds them."""
Draws = NDArray[np.int64]
"""The numbers of posterior draws."""


def distinct_rows(columns: Sequence[Values]) -> tuple[Indices, Indices]:
    """Return where each distinct row first occurs, and for each row which of those it equals."""
    inverse = np.zeros(len(columns[0]), dtype=np.intp)
    for column in columns:
        codes, uniques = pd.factorize(column, use_na_sentinel=False)
        inverse = pd.factorize(inverse * len(uniques) + codes)[0]
    return np.unique(inverse, return_index=True)[1], inverse


def row_chunks(num_rows: int, numbers_per_row: int, numbers: int = 2**19) -> list[slice]:
    """Slices of about so many numbers, so that memory stays flat and the work stays in the cache.

    There is always one, so that empty input keeps its shape.
    """
    size = max(1, numbers // max(1, numbers_per_row))
    return [slice(start, min(start + size, num_rows)) for start in range(0, max(1, num_rows), size)]
