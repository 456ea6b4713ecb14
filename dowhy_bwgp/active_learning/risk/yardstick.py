"""What the risk measures: for each node a measure Π over its parents, and a weight α."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.graph import get_ordered_predecessors
from scipy.stats import qmc

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.checks import ArgumentTypeError, check_amount, check_nodes, read_range, require_mapping, wrong_type
from dowhy_bwgp.columns.column import Column, distinct, in_order, is_number
from dowhy_bwgp.graph.interventions import Intervention, InterventionReader, values_of
from dowhy_bwgp.graph.nodes import column_of, has_posterior, with_causes
from dowhy_bwgp.graph.tables import as_pandas, list_values, read_frame
from dowhy_bwgp.mechanisms.base import PosteriorMechanism

RiskDomains: TypeAlias = Mapping[Any, Any] | pd.DataFrame

_QUADRATURE_POINTS = 256
_MAX_FRAME_POINTS = 1024
# A value this many times the span of the central 80% beyond it is a slip, not a place where the function matters.
_WILD = 10.0


@dataclass(frozen=True)
class Yardstick:
    """The loss Σₙ αₙ ∫ (f̂ₙ - fₙ)² dΠₙ, over the nodes that count."""

    points: dict[Hashable, Values]
    """Πₙ, as equally weighted rows of the node's parents."""
    weights: dict[Hashable, float]
    """αₙ, which is positive."""


def make_yardstick(
    causal_model: ProbabilisticCausalModel,
    interventions: Sequence[Intervention],
    domains: RiskDomains | None,
    weights: Mapping[Any, float] | None,
    target: Hashable | None,
    rows: Mapping[Hashable, pd.DataFrame] | None = None,
) -> Yardstick:
    """Check the user's choices, and fill in the defaults that `expected_risk` describes.

    They come from each node's ``rows``; by default those of its fit.
    """
    check_measure(causal_model, domains, weights, target)
    alphas = _weights(causal_model, {} if weights is None else weights, target, rows)
    domains = as_pandas(domains)
    if isinstance(domains, pd.DataFrame):
        return Yardstick({node: _frame_points(causal_model, node, domains) for node in alphas}, alphas)
    given = {node: _read_domain(causal_model, node, domain) for node, domain in (domains or {}).items()}
    parents = {node: get_ordered_predecessors(causal_model.graph, node) for node in alphas}
    seen: dict[Hashable, list[Values]] = {}
    for node in alphas:
        table = rows[node][parents[node]].to_numpy() if rows else causal_model.causal_mechanism(node).training_parents
        for parent, values in zip(parents[node], table.T, strict=True):
            seen.setdefault(parent, []).append(values)
    columns = {parent: column_of(causal_model, parent) for parent in seen}
    for parent in seen.keys() - given.keys():
        settings = [intervention[parent] for intervention in interventions if parent in intervention]
        given[parent] = _default_domain(columns[parent], seen[parent], settings)
    points = {node: _quadrature([(columns[parent], given[parent]) for parent in parents[node]]) for node in alphas}
    return Yardstick(points, alphas)


def check_measure(causal_model: ProbabilisticCausalModel, domains: Any, weights: Any, target: Any) -> None:
    """Check what needs no fit."""
    if not isinstance(weights, pd.Series | None):
        require_mapping(weights, "weights", "from nodes to numbers")
    if not isinstance(target, Hashable):
        raise wrong_type("target", "the name of one node", target)
    weights = {} if weights is None else dict(weights)
    for node, weight in weights.items():
        check_amount(f"The weight of {node!r}", weight, allow_zero=True)
    check_nodes([*weights, *([] if target is None else [target])], causal_model.graph)
    if not isinstance(domains := as_pandas(domains), pd.DataFrame | None):
        if not isinstance(domains, Mapping):
            raise wrong_type("domains", "a mapping from variables to (low, high), or a DataFrame of points", domains)
        check_nodes(domains, causal_model.graph)
        for node, domain in domains.items():
            if isinstance(domain, tuple) and all(map(is_number, domain)) and column_of(causal_model, node).is_numeric:
                read_range(f"The domain of {node!r}", domain)


def target_variance(mechanism: PosteriorMechanism, values: Values | None = None) -> float:
    """The variance of a node's values, or its training values, in the units of its risk. Wild values do not count."""
    column = mechanism.schema.target  # type: ignore[union-attr]
    numbers = column.read(mechanism.training_targets if values is None else values)
    if not np.ptp(numbers):
        # A node that has not moved yet still may, and its size is the only hint of how far.
        return 1.0 if column.levels else float(numbers[0] ** 2) or 1.0
    if column.kind == "unordered":
        return float(1 - np.square(np.bincount(numbers.astype(np.intp)) / len(numbers)).sum())
    return float(_tame(numbers).var())


def _weights(
    causal_model: ProbabilisticCausalModel,
    given: Mapping[Any, float],
    target: Hashable | None,
    rows: Mapping[Hashable, pd.DataFrame] | None,
) -> dict[Hashable, float]:
    graph = causal_model.graph
    relevant = set(graph if target is None else with_causes(graph, [target]))
    weights = {}
    for node in graph:
        if node in relevant and has_posterior(causal_model, node):
            mechanism, values = causal_model.causal_mechanism(node), rows[node][node].to_numpy() if rows else None
            weights[node] = float(given[node]) if node in given else 1 / target_variance(mechanism, values)
    if not any(weights.values()):
        scope = "the model" if target is None else f"{target!r} and its ancestors"
        raise ValueError(
            f"There is nothing to learn: no node of {scope} has both a posterior and a positive weight. Only this "
            "package's mechanisms carry risk; `dowhy_bwgp.assign_causal_mechanisms` assigns them."
        )
    return {node: weight for node, weight in weights.items() if weight}


def _frame_points(causal_model: ProbabilisticCausalModel, node: Hashable, frame: pd.DataFrame) -> Values:
    parents = get_ordered_predecessors(causal_model.graph, node)
    points = read_frame(causal_model, frame, argument="domains", nodes=parents, allow_missing=True).dropna()
    if points.empty:
        raise ValueError(f"domains needs at least one row with a value for each of {parents}, but has none.")
    if len(points) > _MAX_FRAME_POINTS:
        points = points.sample(_MAX_FRAME_POINTS, random_state=0)
    return np.asarray(points.to_numpy())


def _read_domain(
    causal_model: ProbabilisticCausalModel, node: Hashable, domain: Any
) -> tuple[float, float] | list[Any]:
    """Return a range as a tuple, and levels as a list."""
    column = column_of(causal_model, node)
    if not (values := list_values(domain)):
        raise ArgumentTypeError(f"The domain of {node!r} must be (low, high) or a list of levels, but got {domain!r}.")
    if column.is_numeric and (isinstance(domain, tuple) or (len(values) == 2 and not column.is_discrete)):
        return read_range(f"The domain of {node!r}", tuple(values))
    read = InterventionReader(causal_model)
    return [read({node: value})[node] for value in values]


def _default_domain(column: Column, seen: list[Values], settings: list[Any]) -> tuple[float, float] | list[Any]:
    if column.levels is not None and not any(isinstance(setting, tuple) for setting in settings):
        return list(in_order({*distinct(np.concatenate(seen)), *settings}))
    values = np.hstack([*(_tame(values.astype(float)) for values in seen), *settings])
    return float(values.min()), float(values.max())


def _tame(numbers: Floats) -> Floats:
    low, high = np.quantile(numbers, [0.1, 0.9])
    reach = _WILD * (high - low) or np.inf
    return np.extract((numbers >= low - reach) & (numbers <= high + reach), numbers)


def _quadrature(domains: list[tuple[Column, tuple[float, float] | list[Any]]]) -> Values:
    """Fixed, evenly spread points of the product of uniform measures. For one parent this is the midpoint rule."""
    sobol = qmc.Sobol(len(domains), seed=0).random(_QUADRATURE_POINTS)
    uniforms = (np.floor(sobol * _QUADRATURE_POINTS) + 0.5) / _QUADRATURE_POINTS
    coordinates = []
    for (column, domain), quantiles in zip(domains, uniforms.T, strict=True):
        if isinstance(domain, tuple):
            coordinates.append(values_of(column, domain, quantiles))
        else:
            levels = np.array(domain, dtype=float if column.is_numeric else object)
            coordinates.append(levels[(quantiles * len(levels)).astype(np.intp)])
    return np.column_stack(coordinates)
