"""Keeping whatever was handed to a call that failed, in a form that cannot keep the campaign from being saved."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.checks import wrong_type
from dowhy_bwgp.graph.tables import as_pandas, list_values
from dowhy_bwgp.storage import frame_from_plain, frame_to_plain

# A generator may be endless, and a container may hold itself.
_MOST_DRAWN = 10_000
_DEEPEST = 5
# Wherever a campaign opens, these can be imported. The user's own classes and functions may not be.
_EVERYWHERE = {"builtins", "datetime", "decimal", "fractions", "numpy", "pandas"}


def collect_results(results: Any, entries: list[Any]) -> None:
    """Append a copy of each ``(intervention, rows)`` pair to ``entries``, which keeps them if a later one fails."""
    if isinstance(as_pandas(results), pd.DataFrame | Mapping | str) or not isinstance(results, Iterable):
        entries.append(_copied(results))
        raise wrong_type("results", "a list of (intervention, rows) pairs", results, "`record` takes one experiment.")
    for entry in results:
        # A generator may fill the same frame again for its next result.
        entries.append(tuple(map(_copied, entry)) if _is_pair(entry) else _copied(entry))
    if not entries:
        raise ValueError("Expected at least one result, but got none.")
    for entry in entries:
        if not _is_pair(entry):
            raise wrong_type("Each result", "a pair (intervention, rows)", entry)


def kept(entry: Any) -> tuple[Any, Any]:
    """Return an entry as `Campaign.refused` lists it. Rows in a generator are drawn, since it cannot be stored."""
    intervention, rows = _as_pair(entry)
    if not isinstance(rows, Iterator):
        return intervention, rows
    drawn: list[Any] = []
    with suppress(Exception):
        for row in islice(rows, _MOST_DRAWN):
            drawn.append(_copied(row))
    return intervention, drawn


def storable_refusal(entry: Any) -> tuple[Any, Any]:
    """Return an entry in which any object that is not plain data gives way to a description."""
    intervention, rows = _as_pair(entry)
    return _plain(intervention, _DEEPEST), _plain(rows, _DEEPEST)


def _is_pair(entry: object) -> bool:
    return isinstance(entry, tuple | list) and len(entry) == 2


def _as_pair(entry: Any) -> tuple[Any, Any]:
    """Anything that is no pair is taken for rows."""
    return (entry[0], entry[1]) if _is_pair(entry) else (None, entry)


def _copied(value: Any) -> Any:
    """A copy that the user's later edits do not reach, or the thing itself where it cannot be copied."""
    try:
        return copy.deepcopy(as_pandas(value))
    except Exception:
        return value


def _plain(value: Any, depth: int) -> Any:
    if pd.api.types.is_scalar(value) and type(value).__module__.partition(".")[0] in _EVERYWHERE:
        return value
    if depth:
        with suppress(Exception):
            return _plain_contents(as_pandas(value), depth - 1)
    try:
        return repr(value)
    except Exception:
        return object.__repr__(value)


def _plain_contents(value: Any, depth: int) -> Any:
    if isinstance(value, pd.DataFrame):
        plain = frame_to_plain(value)
        arrays = [_plain_contents(array, depth) for array in plain["arrays"]]
        columns = [_plain_key(name) for name in plain["columns"]]
        return frame_from_plain({"index": _plain_contents(plain["index"], depth), "columns": columns, "arrays": arrays})
    if isinstance(value, pd.Series):
        return _plain_contents(value.to_frame(), depth).iloc[:, 0].rename(_plain_key(value.name))
    if isinstance(value, np.ndarray):
        if value.dtype != object:
            return _plain(value.tolist(), depth) if value.dtype.hasobject else np.asarray(value)
        return np.fromiter((_plain(cell, depth) for cell in value.ravel()), dtype=object).reshape(value.shape)
    if isinstance(value, Mapping):
        return {_plain_key(key): _plain(member, depth) for key, member in value.items()}
    if isinstance(value, tuple):
        return tuple(_plain(member, depth) for member in value)
    if not isinstance(value, Iterator) and hasattr(value, "__len__") and not isinstance(value, str):
        return [_plain(member, depth) for member in list_values(value)]
    return _plain(value, 0) if callable(value) or isinstance(value, str) else _plain_contents(vars(value), depth)


def _plain_key(key: Any) -> Any:
    return tuple(map(_plain_key, key)) if isinstance(key, tuple) else _plain(key, 0)
