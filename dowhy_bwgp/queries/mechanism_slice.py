"""Draws of one mechanism along one parent, with the other parents held still."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.arrays import Floats, Indices, Values
from dowhy_bwgp.checks import check_nodes, read_range, require_causal_model
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.graph.facts import CounterfactualWorlds
from dowhy_bwgp.graph.tables import read_table
from dowhy_bwgp.graph.tasks import next_seed
from dowhy_bwgp.queries.counterfactuals.node_draws import NodeDraws

_GRID_SIZE = 80
_NUM_DRAWS = 1000
_DRAWS_PER_DATA_POINT = 15
_MOST_DATA_POINTS = 1000


@dataclass(frozen=True)
class MechanismSlice:
    """What `plot_mechanism` draws. A parent's values are floats, or objects if they are labels."""

    parent: Hashable
    held: dict[Hashable, Any]
    column: Column
    grid: Values  # (g,)
    predictive: Floats  # (g, draws)
    counterfactual: Floats | None  # (g, draws)
    data_parent: Values
    data_values: Floats
    fact_parent: Values  # (1,), or (0,) without a fact
    fact_value: Floats


def slice_mechanism(
    causal_model: ProbabilisticCausalModel,
    node: Hashable,
    data: pd.DataFrame,
    parent: Hashable | None,
    fact: pd.DataFrame | pd.Series | None,
    span: tuple[float, float] | None,
    noise_correlation: float,
) -> MechanismSlice:
    """Sweep ``parent`` for a new unit and for ``fact``. The arguments are those of `plot_mechanism`."""
    require_causal_model(causal_model)
    check_nodes([node], causal_model.graph)
    span = None if span is None else read_range("span", span)
    data = read_table(data, "data")
    observed = CounterfactualWorlds(causal_model, data, _DRAWS_PER_DATA_POINT, next_seed())
    parents = observed.parents[node]
    parent = parents[0] if parent is None and len(parents) == 1 else parent
    if not isinstance(parent, Hashable) or parent not in parents:
        raise ValueError(f"parent must be one of the parents of node {node!r}, {parents}, but it is {parent!r}.")
    if NodeDraws(observed.facts[node], observed.columns[node]).is_label:
        raise ValueError(f"Node {node!r} holds labels, which have no curve. Plot a counterfactual_distribution of it.")
    rows = np.flatnonzero(~pd.isna(np.column_stack([observed.facts[name] for name in (node, *parents)])).any(axis=1))
    if not len(rows):
        raise ValueError(f"data has no row in which node {node!r} and its parents are all known.")

    unit = None if fact is None else _read_fact(causal_model, [node, *parents], fact, noise_correlation)
    fact_parent = observed.facts[parent][:0] if unit is None else unit.facts[parent]
    held = {
        name: _typical(observed.facts[name][rows], observed.columns[name]) if unit is None else unit.facts[name][0]
        for name in parents
        if name != parent
    }
    grid = _grid(np.concatenate([observed.facts[parent][rows], fact_parent]), observed.columns[parent], span)
    if span is not None and grid.dtype.kind != "O":
        rows = rows[(observed.facts[parent][rows] >= span[0]) & (observed.facts[parent][rows] <= span[1])]
    rows = rows[:: max(1, -(-len(rows) // _MOST_DATA_POINTS))]

    def setting(values: Values) -> dict[Hashable, Values]:
        fixed = {name: np.full(len(values), value, dtype=observed.facts[name].dtype) for name, value in held.items()}
        return {parent: values, **fixed}

    def sweep(worlds: CounterfactualWorlds, values: Values, facts: Indices) -> Floats:
        return worlds.simulate(setting(values), facts, nodes=[node])[node].astype(np.float64)

    shown = CounterfactualWorlds(causal_model, data.iloc[rows], _DRAWS_PER_DATA_POINT, next_seed())
    moved = sweep(shown, shown.facts[parent], np.arange(len(rows))) if held else shown.facts[node][:, None]
    mechanism = causal_model.causal_mechanism(node)
    # The same noise at every grid point keeps the bands smooth.
    noise = np.tile(np.ravel(mechanism.draw_noise_samples(_NUM_DRAWS)), len(grid))
    inputs = np.repeat(np.column_stack([setting(grid)[name] for name in parents]), _NUM_DRAWS, axis=0)
    return MechanismSlice(
        parent=parent,
        held=held,
        column=observed.columns[node],
        grid=grid,
        predictive=np.reshape(mechanism.evaluate(inputs, noise), (len(grid), -1)).astype(np.float64),
        counterfactual=None if unit is None else sweep(unit, grid, np.zeros(len(grid), dtype=np.intp)),
        data_parent=shown.facts[parent],
        data_values=np.median(moved.astype(np.float64), axis=1),
        fact_parent=fact_parent,
        fact_value=np.empty(0) if unit is None else unit.facts[node].astype(np.float64),
    )


def _read_fact(
    causal_model: ProbabilisticCausalModel,
    needed: list[Hashable],
    fact: pd.DataFrame | pd.Series,
    noise_correlation: float,
) -> CounterfactualWorlds:
    frame = fact.to_frame().T.infer_objects() if isinstance(fact, pd.Series) else read_table(fact, "fact")
    worlds = CounterfactualWorlds(causal_model, frame, _NUM_DRAWS, next_seed(), noise_correlation)
    if len(frame) != 1:
        raise ValueError(f"fact must be one row, but it has {len(frame)}.")
    missing = [name for name in needed if pd.isna(worlds.facts[name][0])]
    if missing:
        raise ValueError(f"The fact has no counterfactual curve, because it lacks {missing}.")
    return worlds


def _typical(values: Values, column: Column) -> Any:
    if values.dtype.kind == "O" or not column.is_numeric:
        return pd.Series(values).value_counts().index[0]
    return np.quantile(values, 0.5, method="lower")


def _grid(values: Values, column: Column, span: tuple[float, float] | None) -> Values:
    if values.dtype.kind == "O" or column.kind in ("binary", "unordered") or not column.is_numeric:
        present = set(values)
        return np.array(
            [label for label in column.levels or sorted(present, key=str) if label in present], dtype=object
        )
    low, high = (values.min(), values.max()) if span is None else span
    return np.linspace(low, high, _GRID_SIZE)
