"""The one reader of interventions, for counterfactuals, recourse and experiments."""

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.checks import (
    ArgumentTypeError,
    check_nodes,
    read_range,
    require_causal_model,
    require_mapping,
    wrong_type,
)
from dowhy_bwgp.columns.column import Column, as_python, is_number
from dowhy_bwgp.columns.kinds import widened
from dowhy_bwgp.graph.nodes import column_of, holds_objects
from dowhy_bwgp.graph.tables import align_rows, as_pandas, is_column
from dowhy_bwgp.graph.tasks import global_generators

Intervention = dict[Hashable, Any]
"""What each node is set to: values, a function of its own value, or for an experiment a ``(low, high)`` range."""
_PROBES, _PROBES_PER_ROW = 20_000, 24


class InterventionReader:
    """Checks interventions against a model, and puts dates and durations into days.

    Args:
        causal_model: The model.
        index: The rows that are acted on. A node then takes a function, a constant or a value for each row, and is
            left alone where that is missing. Without rows, as in an experiment, it takes one value or a range.
        argument: The intervention's name in errors.
    """

    def __init__(
        self, causal_model: ProbabilisticCausalModel, index: pd.Index | None = None, argument: str = "An intervention"
    ) -> None:
        require_causal_model(causal_model)
        self._model, self._index, self._argument = causal_model, index, argument
        self._column = cache(partial(column_of, causal_model))

    def __call__(self, intervention: Any, allow_new_labels: bool = False) -> Intervention:
        """Return a checked copy. Values for rows come as an array (n,), whose labels `Worlds` checks."""
        if self._index is None:
            require_mapping(intervention, self._argument, "such as {'x': 1.0}")
        elif isinstance(table := as_pandas(intervention), pd.DataFrame):
            if not table.columns.is_unique:
                raise ValueError(f"{self._argument} needs one column per node, but it has {list(table.columns)}.")
            intervention = align_rows(intervention, self._index, self._argument)
        elif not isinstance(intervention, Mapping):
            needed = "a dict from node to function, constant or values, or a frame with a column per node"
            raise wrong_type(self._argument, needed, intervention)
        check_nodes(intervention.keys(), self._model.graph)
        if self._index is None:
            return {node: self._setting(node, value, allow_new_labels) for node, value in intervention.items()}
        return {node: value if callable(value) else self._by_row(node, value) for node, value in intervention.items()}

    def _by_row(self, node: Hashable, value: Any) -> Values:
        values, column = per_row(value, self._index, f"The intervention on node {node!r}"), self._column(node)
        return values if column.time is None else column.quantities(values)

    def _setting(self, node: Hashable, value: Any, allow_new_labels: bool) -> Any:
        column, value = self._column(node), value.tolist() if isinstance(value, np.ndarray) else value
        if column.time is not None:
            value = column.quantities(np.array(value, dtype=object)).tolist()
        if isinstance(value, tuple | list):
            if not column.is_numeric:
                raise ValueError(f"Node {node!r} holds labels, so it needs one of {column.levels}, but got {value!r}.")
            return read_range(f"The range of {node!r}", value)
        if not pd.api.types.is_scalar(value) or pd.isna(value):
            raise ArgumentTypeError(
                f"An intervention must set {node!r} to a value or to a (low, high) range, but got {value!r}. "
                "To leave a node alone, leave it out."
            )
        values = np.array([value], dtype=float if is_number(value) else object)
        if allow_new_labels and not column.is_numeric:
            column = widened(column, values.astype(object))
        as_values_of(column, values, holds_objects(self._model, node, column))
        if column.kind == "count" and not column.has_guessed_limits and value % 1:
            raise ValueError(
                f"Node {node!r} is a count, so it needs a whole number, but got {value!r}. Give `make_candidates` a "
                "list of levels for it, or declare it 'continuous' with `kinds`."
            )
        return as_python(value)


def shown(causal_model: ProbabilisticCausalModel, interventions: Iterable[Intervention]) -> list[Intervention]:
    """Return copies of experiments' interventions, with their days as dates and durations again."""
    column = cache(partial(column_of, causal_model))

    def setting(node: Hashable, value: Any) -> Any:
        if column(node).time is None:
            return value
        ends = tuple(pd.Index(column(node).presented(np.ravel(value).astype(float))))
        return ends if isinstance(value, tuple) else ends[0]

    return [{node: setting(node, value) for node, value in own.items()} for own in interventions]


def per_row(value: Any, index: pd.Index, name: str) -> Values:
    """(n,) from one value, or one for each row. A pandas Series is matched by its labels, and all else by position."""
    if callable(value) or isinstance(value, Mapping | Set | Iterator):
        raise wrong_type(name, "a constant, or a list or Series with a value per row", value)
    value = align_rows(value, index, name) if is_column(value) else value
    values = np.asarray(value, dtype=None if np.asarray(value).dtype.kind in "iufMm" else object)
    if values.shape not in ((), (len(index),)):
        raise ValueError(
            f"{name} needs one value, or one for each of the {len(index)} rows, but it has shape {values.shape}."
        )
    return np.broadcast_to(np.where(pd.isna(values), np.nan, values) if values.dtype == object else values, len(index))


def as_values_of(column: Column, values: Values, as_objects: bool) -> Values:
    """Cast an intervention's values to the node's floats or objects, refusing unknown labels and what is no number."""
    column = replace(column, title=f"the intervention on {column.title}")
    if not column.is_numeric:
        return column.write(column.read(values)).astype(object if as_objects else np.float64)
    return values.astype(object) if as_objects else column.quantities(values)


def apply_function(column: Column, function: Callable[[Any], Any], values: Values, num_draws: int) -> Values:
    """(m, 1 or k) from values (m, 1 or k). As in DoWhy the function sees one scalar at a time.

    It may be random, so it is called anew in each draw, unless its first thousands of calls all repeat themselves
    and leave the global generators alone.
    """
    inputs = np.broadcast_to(_as_dowhy_passes(column, values), (len(values), num_draws))

    def call(cells: Values) -> Values:
        returned = map(function, cells.flat)
        # np.where, a common way to write a rule, returns a scalar as an array with no axes.
        results = np.array([item[()] if isinstance(item, np.ndarray) else item for item in returned], dtype=object)
        if results.shape != (cells.size,):
            raise ValueError(
                f"The intervention on {column.title} must return one value, but it returned {results[0]!r}."
            )
        if pd.isna(results).any():
            raise ValueError(
                f"The intervention on {column.title} returned a missing value. Return x to change nothing."
            )
        return as_values_of(column, results, values.dtype == object).reshape(cells.shape)

    states = pickle.dumps(global_generators())
    first = call(inputs[:, : max(_PROBES_PER_ROW, _PROBES // max(1, len(values)))])
    if values.shape[1] == 1 and (first == first[:, :1]).all() and pickle.dumps(global_generators()) == states:
        return first[:, :1]
    return np.hstack([first, call(inputs[:, first.shape[1] :])])


def values_of(column: Column, setting: Any, uniforms: Floats) -> Values:
    """Return a setting's values at these quantiles. A whole-number column stays whole within a whole range."""
    if not isinstance(setting, tuple):
        return np.full(uniforms.shape, setting, dtype=float if is_number(setting) and column.is_numeric else object)
    low, high = setting
    if column.is_discrete and not np.any(np.array([low, high, *(column.levels or ())], dtype=float) % 1):
        return np.asarray(np.floor(low + uniforms * (high - low + 1)).clip(max=high))
    return np.asarray(low + uniforms * (high - low))


def _as_dowhy_passes(column: Column, values: Values) -> Values:
    """Booleans, whole numbers and dates as what they are, so that ``~flag`` and ``table[count]`` work."""
    if column.time is not None:
        return column.presented(values)
    if column.levels is not None and all(isinstance(level, bool) for level in column.levels):
        return values.astype(bool)
    is_whole = column.is_discrete and values.dtype.kind == "f" and not np.any(values % 1)
    return values.astype(np.int64) if is_whole else values
