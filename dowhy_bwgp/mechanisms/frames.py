"""Reading a user's frame in the terms of a causal model."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from dowhy.gcm import EmpiricalDistribution, ProbabilisticCausalModel
from dowhy.gcm.causal_models import CAUSAL_MECHANISM
from dowhy.graph import get_ordered_predecessors

from dowhy_bwgp.mechanisms.base import PosteriorMechanism
from dowhy_bwgp.mechanisms.columns import (
    Column,
    Values,
    distinct,
    in_order,
    listing,
    read_numbers,
    require_single_values,
    title_of,
)
from dowhy_bwgp.mechanisms.kinds import holds_labels, widened
from dowhy_bwgp.mechanisms.root import RootDistribution
from dowhy_bwgp.mechanisms.times import time_of


def as_pandas(table: Any) -> Any:
    """Return a Polars or Arrow table or column as pandas', and anything else as it is, for the caller to check."""
    if isinstance(table, pd.DataFrame | pd.Series):
        return table
    wrapped = nw.from_native(table, eager_only=True, allow_series=True, pass_through=True)
    return wrapped.to_pandas() if isinstance(wrapped, nw.DataFrame | nw.Series) else table


def column_of(causal_model: ProbabilisticCausalModel, node: Hashable) -> Column:
    """Return a node's kind, levels and bounds. A node of which no mechanism knows more is continuous."""
    return _known_column(causal_model, node) or Column(title_of(node))


def training_values(causal_model: ProbabilisticCausalModel, node: Hashable) -> Values | None:
    """Return the values of a node that its own mechanism, or else a child's, was fitted to, if one keeps them."""
    graph = causal_model.graph
    mechanism = graph.nodes[node].get(CAUSAL_MECHANISM)
    if isinstance(mechanism, EmpiricalDistribution) and mechanism.data is not None:
        return np.ravel(mechanism.data)
    if isinstance(mechanism, PosteriorMechanism) and mechanism.is_fitted:
        return mechanism.training_targets
    for child in graph.successors(node):
        mechanism = graph.nodes[child].get(CAUSAL_MECHANISM)
        if isinstance(mechanism, PosteriorMechanism) and mechanism.is_fitted:
            return mechanism.training_parents[:, get_ordered_predecessors(graph, child).index(node)]
    return None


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
    frame, nodes = as_pandas(frame), list(causal_model.graph.nodes if nodes is None else nodes)
    columns = []
    for node, series in zip(nodes, select_columns(frame, nodes, argument), strict=True):
        if not allow_missing and series.isna().any():
            raise ValueError(
                f"{argument} has {series.isna().sum()} missing value(s) in {title_of(node)}, in the row(s) labelled "
                f"{listing(series.index[series.isna().to_numpy()])}. Fill them in, or drop those rows."
            )
        values = _plain_values(series.to_numpy(), _known_column(causal_model, node), title_of(node), allow_new_levels)
        columns.append(pd.Series(values, dtype=values.dtype))
    plain = pd.DataFrame(dict(enumerate(columns)), index=range(len(frame)))
    return plain.set_axis(pd.Index(nodes, tupleize_cols=False), axis=1).set_axis(frame.index, axis=0)


def presented(causal_model: ProbabilisticCausalModel, frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame of nodes, as `read_frame` gives it, with its days as dates and durations again."""
    frame = frame.copy(deep=False)
    for position, node in enumerate(frame.columns):
        if node in causal_model.graph and (column := column_of(causal_model, node)).time is not None:
            frame.isetitem(position, pd.Index(column.presented(frame.iloc[:, position].to_numpy())).array)
    return frame


def select_columns(frame: pd.DataFrame, nodes: list[Hashable], argument: str) -> list[pd.Series]:
    """Return each node's one column."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(
            f"{argument} must be a pandas DataFrame, or a Polars or Arrow table, with a column for each node, but got "
            f"{type(frame).__name__}. For a single row, use `frame.loc[[label]]`."
        )
    names = list(frame.columns)
    if absent := [node for node in nodes if node not in names]:
        raise ValueError(
            f"{argument} needs a column for each node, but lacks {listing(absent, limit=10)}. "
            f"Its columns are {listing(names, limit=10)}."
        )
    if repeated := [node for node in nodes if names.count(node) > 1]:
        raise ValueError(f"{argument} has more than one column named {listing(repeated)}. Keep one of each.")
    return [frame.iloc[:, names.index(node)] for node in nodes]


def _known_column(causal_model: ProbabilisticCausalModel, node: Hashable) -> Column | None:
    graph, title = causal_model.graph, title_of(node)
    mechanism = graph.nodes[node].get(CAUSAL_MECHANISM)
    if isinstance(mechanism, RootDistribution):
        return mechanism.column
    if isinstance(mechanism, PosteriorMechanism) and mechanism.schema is not None:
        return replace(mechanism.schema.target, title=title)
    if isinstance(mechanism, EmpiricalDistribution) and mechanism.data is not None and holds_labels(mechanism.data):
        levels = in_order(distinct(mechanism.data))
        return Column(title, "binary" if len(levels) == 2 else "unordered", levels)
    for child in graph.successors(node):
        mechanism, parents = graph.nodes[child].get(CAUSAL_MECHANISM), get_ordered_predecessors(graph, child)
        if isinstance(mechanism, PosteriorMechanism) and mechanism.schema is not None:
            columns = mechanism.schema.parents
            column: Column | None = columns[parents.index(node)] if len(columns) == len(parents) else None
            # After an edit of the graph, the column in that place may be another node's.
            if column is not None and (column.title == title or column.title.startswith("parent ")):
                # Another library's mechanism need not keep to the levels or bounds that the data suggested.
                free = column.is_numeric and graph.in_degree(node) > 0
                return (
                    Column(title, time=column.time, timezone=column.timezone)
                    if free
                    else replace(column, title=title, untrained=())
                )
    return None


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
