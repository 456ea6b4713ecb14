"""Users' tables and columns, from any library: reading them in the terms of a causal model, and labelling results."""

import reprlib
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.arrays import Indices, Values
from dowhy_bwgp.checks import wrong_type
from dowhy_bwgp.columns.column import Column, as_python, listing, read_numbers, require_single_values, title_of
from dowhy_bwgp.columns.kinds import holds_labels, widened
from dowhy_bwgp.columns.times import time_of
from dowhy_bwgp.graph.nodes import column_of, known_column

# The name of an index whose labels are not known, so that other rows are matched to it by position.
TRAINING_ROW = "training row"


def as_pandas(table: Any) -> Any:
    """Return a Polars or Arrow table or column as pandas', and anything else as it is, for the caller to check."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table
    wrapped = nw.from_native(table, eager_only=True, allow_series=True, pass_through=True)
    return wrapped.to_pandas() if isinstance(wrapped, nw.DataFrame | nw.Series) else table


def read_frame(
    causal_model: ProbabilisticCausalModel,
    frame: pd.DataFrame,
    *,
    argument: str = "observed_data",
    nodes: Iterable[Hashable] | None = None,
    allow_missing: bool = False,
    allow_new_levels: bool = False,
) -> pd.DataFrame:
    """Return the graph's columns with the frame's index, checked, and in plain numpy dtypes.

    Quantities become float64, booleans bool, and other labels objects. Dates and durations are in days. A missing
    cell is NaN.

    Args:
        causal_model: The model whose nodes are read.
        frame: The user's frame. Other columns are ignored.
        argument: The frame's name in errors.
        nodes: The nodes to read, if not all.
        allow_missing: Whether cells may be missing.
        allow_new_levels: Whether declared labels may be new, as in training data. Guessed ones always may.
    """
    frame, nodes = read_table(frame, argument), list(causal_model.graph.nodes if nodes is None else nodes)
    columns = []
    for node, series in zip(nodes, select_columns(frame, nodes, argument), strict=True):
        if not allow_missing and series.isna().any():
            raise ValueError(
                f"{argument} has {series.isna().sum()} missing value(s) in {title_of(node)}, in the row(s) labelled "
                f"{listing(series.index[series.isna().to_numpy()])}. Fill them in, or drop those rows."
            )
        values = _plain_values(series.to_numpy(), known_column(causal_model, node), title_of(node), allow_new_levels)
        columns.append(pd.Series(values, dtype=values.dtype))
    plain = pd.DataFrame(dict(enumerate(columns)), index=range(len(frame)))
    return plain.set_axis(pd.Index(nodes, tupleize_cols=False), axis=1).set_axis(frame.index, axis=0)


def read_facts(causal_model: ProbabilisticCausalModel, table: Any, nodes: Iterable[Hashable]) -> dict[Hashable, Values]:
    """Return each node's values as `Worlds` holds them: floats or objects, with NaN where they are missing."""
    return {
        node: column.to_numpy(dtype=np.float64 if column.dtype.kind in "iuf" else object, na_value=np.nan)
        for node, column in read_frame(causal_model, table, nodes=nodes, allow_missing=True).items()
    }


def presented(causal_model: ProbabilisticCausalModel, frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame of nodes, as `read_frame` gives it, with its days as dates and durations again."""
    frame = frame.copy(deep=False)
    for position, node in enumerate(frame.columns):
        if node in causal_model.graph and (column := column_of(causal_model, node)).time is not None:
            frame.isetitem(position, pd.Index(column.presented(frame.iloc[:, position].to_numpy())).array)
    return frame


def select_columns(frame: pd.DataFrame, nodes: list[Hashable], argument: str) -> list[pd.Series]:
    """Return each node's one column."""
    names = list(frame.columns)
    if absent := [node for node in nodes if node not in names]:
        raise ValueError(
            f"{argument} needs a column for each node, but lacks {listing(absent, limit=10)}. "
            f"Its columns are {listing(names, limit=10)}."
        )
    if repeated := [node for node in nodes if names.count(node) > 1]:
        raise ValueError(f"{argument} has more than one column named {listing(repeated)}. Keep one of each.")
    return [frame.iloc[:, names.index(node)] for node in nodes]


def _plain_values(values: Values, column: Column | None, title: str, allow_new_levels: bool) -> Values:
    if column is None:
        require_single_values(values, title)
        if time_of(values):
            return values
        if not holds_labels(values):
            return read_numbers(values, title)
        return values if values.dtype == bool else np.where(pd.isna(values), np.nan, values.astype(object))
    if column.is_numeric:
        return replace(column, title=title).quantities(values)
    column = widened(column, values) if allow_new_levels or column.takes_new_labels else column
    return column.write(column.read(values))


def read_table(table: Any, argument: str) -> pd.DataFrame:
    """Return a pandas, Polars or Arrow table as pandas', and raise a TypeError for anything else."""
    frame = as_pandas(table)
    if not isinstance(frame, pd.DataFrame):
        is_row = isinstance(table, pd.Series)
        advice = "For a single row, use `frame.loc[[label]]`." if is_row else "`pd.DataFrame(list_of_rows)` makes one."
        raise wrong_type(argument, "a pandas DataFrame, or a Polars or Arrow table", table, advice)
    return frame


def is_column(values: Any) -> bool:
    """Whether this is a pandas, Polars or Arrow column."""
    return isinstance(as_pandas(values), pd.Series)


def align_rows(values: Any, index: pd.Index, name: str) -> pd.DataFrame | pd.Series:
    """Return the rows of a table or column in the order of ``index``, refusing labels that are absent or ambiguous.

    Polars and Arrow go by position, unless an Arrow table kept the labels of the frame that it came from.
    """
    is_foreign, values = not isinstance(values, pd.DataFrame | pd.Series), as_pandas(values)
    if index.name == TRAINING_ROW and not (
        values.index.is_monotonic_increasing or values.index.is_monotonic_decreasing
    ):
        raise ValueError(
            f"{name} has shuffled row labels, and the model keeps none to match them with. Pass the table as "
            "observed_data."
        )
    if index.name == TRAINING_ROW or (is_foreign and values.index.equals(pd.RangeIndex(len(values)))):
        if len(values) != len(index):
            raise ValueError(f"{name} needs a row for each of the data's {len(index)}, but it has {len(values)}.")
        return values.set_axis(index, axis=0)
    if values.index.equals(index):
        return values
    if not values.index.is_unique:
        raise ValueError(f"{name} repeats row labels, so it needs exactly the data's index, in the same order.")
    positions = values.index.get_indexer(index)
    if (positions < 0).any():
        absent = index[positions < 0].tolist()
        raise ValueError(f"{name} needs the data's row labels, but it lacks {len(absent)} of them: {absent[:5]}.")
    return values.iloc[positions]


def node_index(nodes: Iterable[Hashable]) -> pd.Index:
    """An index of nodes, in which a tuple stays one name."""
    return pd.Index(list(nodes), name="node", tupleize_cols=False)


def read_groups(by: Any, data: pd.DataFrame) -> tuple[Indices, pd.Index | None]:
    """Each row's group number, and the groups' labels, for whatever pandas' ``groupby`` takes.

    Rows with a missing key form a group of their own.
    """
    if by is None:
        return np.zeros(len(data), dtype=np.intp), None
    if isinstance(as_pandas(by), pd.DataFrame):
        by = [column for _, column in align_rows(by, data.index, "by").items()]
    if isinstance(by, list) and not by:
        raise ValueError("by needs at least one column, but it is empty. Leave it out to average over all rows.")
    keys = [_group_key(key, data) for key in (by if isinstance(by, list) else [by])]
    try:
        # pandas takes an unknown name in a list for the group of a table's only row.
        if pd.api.types.is_scalar(by) and by not in [*data.columns, *data.index.names]:
            raise KeyError(by)
        grouped = data.groupby(keys, dropna=False, observed=True)
        sizes = grouped.size()
    except (KeyError, ValueError, TypeError, AttributeError, AssertionError) as error:
        advice = " Pass observed_data to group by other columns." * (data.index.name == TRAINING_ROW)
        raise ValueError(
            f"by needs columns of observed_data ({list(data.columns)}), or a Series or array with a value for each of "
            f"its {len(data)} rows, but it got {reprlib.repr(by)}.{advice}"
        ) from error
    if sizes.index.nlevels == 1 and sizes.index.isna().all():
        raise ValueError(f"by puts no row into a group: {reprlib.repr(by)} is missing for each of them.")
    numbers, groups = np.unique(grouped.ngroup().to_numpy(), return_inverse=True)
    return groups, sizes.index if len(sizes) == len(numbers) else sizes.index[sizes > 0]


def _group_key(key: Any, data: pd.DataFrame) -> Any:
    if not is_column(key):
        return key
    column = as_pandas(key)
    # A copy of a training column is in their order, whatever its labels.
    if data.index.name == TRAINING_ROW and column.name in data and column.tolist() == data[column.name].tolist():
        return column.set_axis(data.index)
    return align_rows(key, data.index, "by")


def row_index(index: pd.Index) -> pd.Index:
    """The index with a name, for a level of a result's own."""
    return index.rename("row") if index.names == [None] else index


def product_index(outer: pd.Index, inner: pd.Index) -> pd.MultiIndex:
    """Every label of ``inner`` under each of ``outer``, which may repeat labels or have several levels itself."""
    if not isinstance(outer, pd.MultiIndex):
        outer = pd.MultiIndex.from_arrays([outer])
    codes = [np.repeat(level, len(inner)) for level in outer.codes]
    codes.append(np.tile(np.arange(len(inner), dtype=np.int32), len(outer)))
    return pd.MultiIndex([*outer.levels, inner], codes, names=[*outer.names, inner.name])


def list_values(values: Any) -> list[Any]:
    """Return the members of a collection, or of any library's column, as Python objects. Text and scalars have none."""
    values = values.to_pylist() if hasattr(values, "to_pylist") else as_pandas(values)
    return [] if isinstance(values, str) or not isinstance(values, Iterable) else list(map(as_python, values))
