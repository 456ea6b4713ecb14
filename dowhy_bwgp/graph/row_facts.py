"""What a table tells of its rows beyond one node's columns: their weights, their noise, and which are copies."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.arrays import Flags, Floats
from dowhy_bwgp.checks import check_nodes
from dowhy_bwgp.columns.column import listing, read_numbers
from dowhy_bwgp.columns.copies import find_copies
from dowhy_bwgp.graph.nodes import column_of, own_mechanism
from dowhy_bwgp.graph.tables import align_rows, is_column, read_table

_MAX_WITNESSES = 30


def read_weights(weights: Any, data: pd.DataFrame) -> Floats:
    """Return a checked frequency weight for each row, from a column of ``data``, a Series or a sequence."""
    if isinstance(weights, str) and weights in data.columns:
        weights = data[weights]
    values = np.asarray(align_rows(weights, data.index, "weights") if is_column(weights) else weights)
    if values.shape != (len(data),):
        raise ValueError(
            f"weights needs one number for each of the {len(data)} rows, or the name of a column, but got "
            f"{f'shape {values.shape}' if values.ndim else repr(weights)}."
        )
    numbers = read_numbers(values, "weights")
    if (is_wrong := ~(numbers >= 0)).any():
        raise ValueError(
            f"weights must be numbers of rows, neither negative nor missing, but are not in the row(s) labelled "
            f"{listing(data.index[is_wrong])}. A weight of 0 drops a row."
        )
    return numbers


def read_noise_variances(
    causal_model: ProbabilisticCausalModel, noise_variances: Any, data: pd.DataFrame
) -> dict[Hashable, Floats]:
    """Return the checked noise variances of some nodes, with NaN where a row's is not known."""
    check_nodes(read_table(noise_variances, "noise_variances").columns, causal_model.graph)
    variances = {}
    for node, values in align_rows(noise_variances, data.index, "noise_variances").items():
        if not own_mechanism(causal_model, node):
            raise ValueError(
                f"noise_variances names node {node!r}, but only a node with parents and one of this package's "
                "mechanisms can use them."
            )
        if column_of(causal_model, node).levels is not None:
            raise ValueError(
                f"noise_variances names node {node!r}, which has levels, so its noise has no units. If it is a "
                "measurement, declare it 'continuous' with `kinds`."
            )
        variances[node] = read_numbers(values.to_numpy(), f"the noise variances of {node!r}")
        if (is_wrong := variances[node] < 0).any():
            raise ValueError(
                f"The noise variances of {node!r} must not be negative, but are in the row(s) labelled "
                f"{listing(data.index[is_wrong])}. Mark an unknown one with NaN."
            )
    return variances


def copied_rows(frame: pd.DataFrame, data: pd.DataFrame) -> Flags:
    """Tell which rows are copies, as the graph's columns in ``frame`` reveal, or those and one more of ``data``."""
    table = np.column_stack([_codes(values) for _, values in frame.items()])
    is_copy = find_copies(table, any_may_be_derived=True)
    if is_copy.any() or not frame.duplicated().any():
        return is_copy
    others = [values for name, values in data.items() if name not in frame.columns and _is_plain(values)]
    for values in others[:_MAX_WITNESSES]:
        if (is_copy := find_copies(np.column_stack([table, _codes(values)]), any_may_be_derived=True)).any():
            break
    return is_copy


def _is_plain(values: pd.Series) -> bool:
    return values.dtype.kind in "iufM" or pd.api.types.infer_dtype(values) in ("string", "categorical")


def _codes(values: pd.Series) -> Floats:
    if values.dtype.kind in "iuf":
        return np.asarray(values.to_numpy(dtype=np.float64, na_value=np.nan).clip(-1e150, 1e150))
    return np.asarray(pd.factorize(values)[0], dtype=np.float64)
