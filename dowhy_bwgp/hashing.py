"""Random numbers that are functions of their keys, so that a mechanism needs no state between calls."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dowhy_bwgp.arrays import Floats, Values

Keys = NDArray[np.uint64]

# Rows are hashed on this grid of standardised values, so that a change of units leaves their keys alone.
_GRID = 2.0**-16


def mix(keys: Values, other: Values | int) -> Keys:
    """Hash two broadcastable arrays of integers into one, with the finaliser of SplitMix64."""
    mixed = keys.astype(np.uint64) + (np.atleast_1d(other).astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> 31), dtype=np.uint64)


def uniforms(keys: Keys, count: int) -> Floats:
    """Return ``count`` uniform numbers in (0, 1) for each key, in a new last axis."""
    return ((mix(keys[..., None], np.arange(count)) >> 12).astype(np.float64) + 0.5) * 2.0**-52


def row_keys(standardised: Floats, salt: int, tell_copies_apart: bool = True) -> Keys:
    """Hash each row with the fit's salt and, to tell copies apart, with the number of equal rows before it.

    The same call then picks the same posterior draws, so that two calls can be subtracted, while the copies of a
    repeated row pick different ones, and so trace out a distribution.
    """
    cells = np.round(standardised / _GRID) + 0.0  # Adding zero turns -0.0 into 0.0.
    keys = np.full(len(cells), salt, dtype=np.uint64)
    for column in cells.T:
        keys = mix(mix(keys, 0) ^ np.ascontiguousarray(column).view(np.uint64), 1)
    return told_apart(keys) if tell_copies_apart else mix(keys, 0)


def told_apart(keys: Keys) -> Keys:
    """Hash each key with the number of equal keys before it."""
    return mix(keys, pd.Series(keys).groupby(keys).cumcount().to_numpy())
