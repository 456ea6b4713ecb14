"""Finding the step and offset to which a column was rounded."""

import math

import numpy as np

from dowhy_bwgp.arrays import Flags, Floats

# Rounding finer than this share of the spread is lost in any noise.
_FINEST = 1 / 200
_STRAY_ROWS, _STRAY_VALUES = 0.02, 0.1
_ENOUGH_VALUES, _FEWEST_VALUES = 8, 4


def find_grid(values: Floats, counts: Floats) -> tuple[float, float] | None:
    """Return the coarsest step, and a value on its grid, that holds nearly all of a column's sorted distinct values.

    A few rows may stray from it. So may the two ends, which may be codes such as 99,999.
    """
    if len(values) < _FEWEST_VALUES:
        return None
    gaps = np.diff(values)
    lower, upper = values[np.searchsorted(np.cumsum(counts), counts.sum() * np.array([0.16, 0.84]))]
    finest = _FINEST * ((upper - lower) / 2 or float(np.median(gaps)))
    typical = np.quantile(gaps, [0, 0.1, 0.5], method="lower")
    candidates = [
        *(typical[:, None] / np.arange(1, 6)).ravel(),
        *10.0 ** (math.floor(math.log10(typical[-1])) - np.arange(3)),
    ]
    for guess in sorted({step for step in candidates if step >= finest}, reverse=True):
        step = _refined(guess, gaps[1:-1])
        for origin in values[np.argsort(-counts[1:-1], kind="stable")[:2] + 1]:
            is_on = is_on_grid(values, step, origin)
            strays = counts[1:-1][~is_on[1:-1]]
            is_evident = is_on.sum() >= (_FEWEST_VALUES if counts.sum() >= 3 * len(values) else _ENOUGH_VALUES)
            if is_evident and len(strays) <= _STRAY_VALUES * len(values) and strays.sum() <= _STRAY_ROWS * counts.sum():
                return step, float(origin)
    return None


def is_on_grid(values: Floats, step: float, origin: float) -> Flags:
    """Tell which values lie on a grid, up to the error of a trip through float32."""
    steps = (values - origin) / step
    tolerance = np.minimum(1e-3, 1e-6 + 3e-7 * (np.abs(values) + abs(origin)) / step)
    return np.asarray(np.abs(steps - np.round(steps)) <= tolerance)


def _refined(step: float, gaps: Floats) -> float:
    """Average out the rounding error of one gap, which would add up over many steps."""
    multiples = np.round(gaps / step)
    fits = (multiples > 0) & (np.abs(gaps / step - multiples) < 0.01)
    step = float(gaps[fits].sum() / multiples[fits].sum()) if fits.any() else step
    short = float(f"{step:.4g}")
    return short if abs(short - step) < 3e-5 * step else step
