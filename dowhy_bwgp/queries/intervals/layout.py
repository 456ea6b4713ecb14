"""Turning whatever a gcm query returns into one vector of numbers, and back, with its labels kept."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats


def flatten(result: Any, template: Any) -> Floats:
    """The numbers in ``result``, in the order of the labels of ``template``, another result of the same query."""
    if isinstance(template, Mapping | tuple | list):
        keys = _keys(template)
        if not isinstance(result, Mapping | tuple | list) or set(_keys(result)) != set(keys):
            raise _layouts_differ(result, template)
        return np.concatenate([np.empty(0), *(flatten(result[key], template[key]) for key in keys)])
    if np.shape(result) != np.shape(template):
        raise _layouts_differ(result, template)
    if isinstance(template, pd.Series | pd.DataFrame):
        for axis, expected in enumerate(template.axes):
            labels = result.axes[axis]
            if not labels.equals(expected):
                if not labels.is_unique or set(labels) != set(expected):
                    raise _layouts_differ(result, template)
                result = result.reindex(expected, axis=axis)
    cells = np.ravel(result)
    if cells.dtype.kind not in "biuf":
        for cell in cells.tolist():
            if not isinstance(cell, int | float | np.number | np.bool_):
                raise TypeError(
                    f"The query must return numbers, alone or in dicts, tuples, arrays or frames, but it returned "
                    f"{cell!r}. Select the numeric part, or turn a label into a share, as in (frame.y == 'yes').mean()."
                )
    return cells.astype(np.float64)


def unflatten(numbers: Floats, template: Any) -> Any:
    """Put ``numbers`` into the shape and labels of ``template``: the inverse of `flatten`."""
    return _fill(iter(numbers), template)


def cell_labels(template: Any) -> list[tuple[Hashable, ...]]:
    """For each number of ``template``, the keys, labels and positions that lead to it."""
    if isinstance(template, Mapping | tuple | list):
        return [(key, *rest) for key in _keys(template) for rest in cell_labels(template[key])]
    if isinstance(template, pd.Series | pd.DataFrame):
        return list(product(*template.axes))
    return list(np.ndindex(np.shape(template)))


def _fill(numbers: Iterator[float], template: Any) -> Any:
    if isinstance(template, Mapping):
        return {key: _fill(numbers, value) for key, value in template.items()}
    if isinstance(template, tuple | list):
        items = [_fill(numbers, value) for value in template]
        return tuple(items) if isinstance(template, tuple) else items
    cells = np.fromiter(numbers, np.float64, count=np.size(template)).reshape(np.shape(template))
    if isinstance(template, pd.DataFrame):
        return pd.DataFrame(cells, index=template.index, columns=template.columns)
    if isinstance(template, pd.Series):
        return pd.Series(cells, index=template.index, name=template.name)
    return cells if cells.ndim else float(cells)


def _keys(container: Mapping[Any, Any] | tuple[Any, ...] | list[Any]) -> list[Any]:
    return list(container) if isinstance(container, Mapping) else list(range(len(container)))


def _layouts_differ(result: Any, template: Any) -> ValueError:
    first, second = cell_labels(template), cell_labels(result)
    odd = sorted(set(first) ^ set(second), key=repr)[:5]
    return ValueError(
        f"The query must return the same shape and labels for every model, but it returned {len(first)} numbers once "
        f"and {len(second)} another time, and the labels {odd} were not in both. Reindex its result to fixed labels."
    )
