"""Which values a fitted mechanism can give at all."""

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Flags, Floats, Values
from dowhy_bwgp.columns.column import Column, distinct, is_number


def can_take(column: Column, values: Values) -> Flags:
    """Tell which values keep to the column's declared levels, bounds and wholeness. Guessed ones rule nothing out."""
    if column.time is not None or column.takes_new_labels:
        return np.ones(len(values), dtype=bool)
    if column.has_guessed_limits:
        return np.isfinite(as_numbers(values))
    if column.levels is not None:
        known = [value for value in distinct(values) if any(_same(value, level) for level in column.levels)]
        return np.asarray(pd.Series(values, dtype=object).isin(known))
    numbers = as_numbers(values)
    within = (numbers >= column.lower) & (numbers <= column.upper)
    within |= _close(numbers, column.lower) | _close(numbers, column.upper)
    return within & (numbers % 1 == 0) if column.kind == "count" else within


def as_numbers(values: Values) -> Floats:
    """Return floats, with NaN for text."""
    if values.dtype.kind in "biuf":
        return values.astype(float)
    return np.array([value if pd.api.types.is_number(value) else np.nan for value in values], dtype=float)


def _same(value: object, level: object) -> bool:
    return value == level or (is_number(value) and is_number(level) and bool(_close(np.array(value), level)))


def _close(numbers: Floats, decimal: object) -> Flags:
    """A decimal such as 0.1 may have passed through float32."""
    exact = np.array(decimal, dtype=float)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray((numbers.astype(np.float32) == exact.astype(np.float32)) & (exact % 1 > 0))
