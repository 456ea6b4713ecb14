"""Reading the tables, names and per-row values that users pass, whichever library they come from."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dowhy_bwgp.graph.tables import align_rows, as_pandas, read_table


def read_observed(observed_data: Any) -> pd.DataFrame:
    """The individuals' rows as a pandas frame of our own."""
    frame = read_table(observed_data, "observed_data")
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"observed_data has several columns named {repeated!r}. Keep one.")
    return frame.copy()


def read_names(names: Any, argument: str) -> list[Hashable]:
    """One name, or several, as a list."""
    listed = [names] if np.isscalar(names) else list(names) if isinstance(names, Iterable) else None
    if listed is None or not all(isinstance(name, Hashable) for name in listed):
        raise TypeError(f"{argument} must be a list of column names, but it is {names!r}.")
    return listed


def read_actions(actions: Any, index: pd.Index) -> dict[Hashable, NDArray[np.object_]]:
    """Each node's value for each row, missing where it is left alone."""
    table = as_pandas(actions)
    if not isinstance(table, pd.DataFrame | Mapping):
        raise TypeError(f"actions must be a frame or a mapping from nodes to values, not a {type(table).__name__}.")
    # Polars and Arrow have no row labels, unless an Arrow table kept those of the frame that it came from.
    by_position = table is not actions and pd.DataFrame(table).index.equals(pd.RangeIndex(len(table)))
    settings = {
        node: per_row(values.array if by_position else values, index, f"The action on {node!r}")
        for node, values in table.items()
    }
    if not settings:
        raise ValueError("actions names no node. To check doing nothing, give a node missing values.")
    return settings


def per_row(values: Any, index: pd.Index, name: str) -> NDArray[np.object_]:
    """One value, or one for each row. A pandas Series is matched by its labels, and anything else by position."""
    if callable(values) or isinstance(values, Iterator):
        raise TypeError(f"{name} must be a value, or a list or Series of them, but it is a {type(values).__name__}.")
    values = align_rows(values, index, name) if isinstance(values, pd.Series) else as_pandas(values)
    cells = np.asarray(values, dtype=object)
    if cells.shape not in {(), (len(index),)}:
        raise ValueError(f"{name} needs one value, or one for each of {len(index)} rows, but has {cells.size}.")
    return np.broadcast_to(np.where(pd.isna(cells), np.nan, cells), len(index))
