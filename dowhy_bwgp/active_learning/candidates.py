"""The experiments on offer: what each one sets, how many rows it takes, and what it costs."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, pairwise, product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from dowhy.gcm import ClassifierFCM, ProbabilisticCausalModel

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.checks import ArgumentTypeError, amount, check_nodes, require_count, require_mapping, wrong_type
from dowhy_bwgp.columns.column import Column, is_number
from dowhy_bwgp.columns.kinds import widened
from dowhy_bwgp.graph.nodes import column_of
from dowhy_bwgp.graph.tables import as_pandas

Intervention = dict[Hashable, Any]
"""For each node that is set, its value or a ``(low, high)`` tuple."""
Candidates: TypeAlias = Iterable[Mapping[Any, Any]] | pd.DataFrame
ExperimentCost = float | Callable[[Intervention], float]
Sizes = int | Sequence[int] | Callable[[Intervention], int | Sequence[int]]
Pending: TypeAlias = Iterable[Mapping[Any, Any] | tuple[Mapping[Any, Any], int]] | pd.DataFrame

MAX_CANDIDATES = 100_000


@dataclass(frozen=True)
class Experiment:
    """An intervention, with the number of rows to take under it and its prices."""

    intervention: Intervention
    rows: int = 1
    setup_cost: float = 1.0
    row_cost: float = 0.0

    @property
    def cost(self) -> float:
        """The whole cost."""
        return self.setup_cost + self.rows * self.row_cost


def make_candidates(
    settings: Mapping[Any, tuple[float, float] | Iterable[Any]],
    *,
    steps: int = 10,
    max_nodes: int = 1,
    as_ranges: bool = False,
    observe: bool = True,
) -> list[Intervention]:
    """List the interventions that some controls allow.

    Args:
        settings: For each node that can be set, a ``(low, high)`` tuple, or a list of its levels.
        steps: How many evenly spaced values a tuple gives, both ends included.
        max_nodes: How many nodes one experiment may set.
        as_ranges: Cut each tuple into ``steps`` adjoining ranges, from which the experiment draws, instead.
        observe: Whether to offer ``{}``, which sets nothing.

    Returns:
        Every combination, up to a limit of 100,000.
    """
    require_mapping(settings, "settings", "from nodes to a (low, high) tuple or a list of levels")
    require_count("steps", steps, 1 if as_ranges else 2, MAX_CANDIDATES)
    require_count("max_nodes", max_nodes, 1)
    max_nodes = min(max_nodes, len(settings))
    options = {node: _options(node, setting, steps, as_ranges) for node, setting in settings.items()}
    totals = [1] + [0] * max_nodes  # By the number of nodes set.
    for values in options.values():
        totals = [1] + [totals[size] + totals[size - 1] * len(values) for size in range(1, max_nodes + 1)]
    _require_few(sum(totals) - (not observe))
    return [
        dict(zip(nodes, values, strict=True))
        for size in range(0 if observe else 1, max_nodes + 1)
        for nodes in combinations(options, size)
        for values in product(*(options[node] for node in nodes))
    ]


def read_candidates(causal_model: ProbabilisticCausalModel, candidates: Candidates) -> list[Intervention]:
    """Return checked copies of the user's candidates."""
    listed = list_candidates(causal_model, candidates)
    columns = {node: column_of(causal_model, node) for node in set().union(*listed)}
    return [{node: _setting(causal_model, node, columns[node], value) for node, value in c.items()} for c in listed]


def read_performed(causal_model: ProbabilisticCausalModel, intervention: Mapping[Any, Any]) -> Intervention:
    """Return a checked copy of an intervention that has taken place. Its rows may bring a label that is new."""
    (given,) = list_candidates(causal_model, [intervention])
    checked = {}
    for node, value in given.items():
        column = column_of(causal_model, node)
        if not column.is_numeric and pd.api.types.is_scalar(value):
            column = widened(column, np.array([value], dtype=object))
        checked[node] = _setting(causal_model, node, column, value)
    return checked


def list_candidates(causal_model: ProbabilisticCausalModel, candidates: Candidates) -> list[Mapping[Any, Any]]:
    """Check all but the candidates' values, which needs no fit."""
    listed = _entries(causal_model, candidates, "The candidates")
    if not listed:
        raise ValueError("There are no candidates. Pass at least one, such as {'x': 1.0}, or {} to just observe.")
    _require_few(len(listed))
    for candidate in listed:
        require_mapping(candidate, "An intervention", "such as {'x': 1.0}")
    check_nodes(dict.fromkeys(node for candidate in listed for node in candidate), causal_model.graph)
    return listed


def offer(
    interventions: list[Intervention], rows: Sizes, cost: ExperimentCost | None, row_cost: ExperimentCost
) -> list[Experiment]:
    """Price each intervention at each of its sizes."""
    experiments = []
    if isinstance(rows, Iterator):
        rows = list(rows)
    for intervention in interventions:
        sizes = rows(dict(intervention)) if callable(rows) else rows
        listed = list_values(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
        if not listed:
            raise ValueError("rows must be a number of rows, or a list of them to choose from, but the list is empty.")
        for size in listed:
            require_count("rows", size, 1)
            experiments.append(priced(intervention, int(size), cost, row_cost))
    _require_few(len(experiments))
    return experiments


def priced(intervention: Intervention, rows: int, cost: ExperimentCost | None, row_cost: ExperimentCost) -> Experiment:
    """Return the experiment with its checked costs. Without any cost, each experiment costs 1."""
    per_row = row_cost(dict(intervention)) if callable(row_cost) else row_cost
    per_row = amount(per_row, f"The row_cost of {intervention}", allow_zero=True)
    if cost is None:
        return Experiment(intervention, rows, 0.0 if per_row else 1.0, per_row)
    setup = cost(dict(intervention)) if callable(cost) else cost
    return Experiment(intervention, rows, amount(setup, f"The cost of {intervention}", allow_zero=per_row > 0), per_row)


def read_pending(
    causal_model: ProbabilisticCausalModel, pending: Pending, offered: Sequence[Experiment]
) -> list[Experiment]:
    """Return the pending experiments. One without a size has the smallest at which it is on offer, or else one row."""
    experiments = []
    for entry in [pending] if isinstance(pending, Mapping) else _entries(causal_model, pending, "pending"):
        given, rows = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, None)
        (intervention,) = read_candidates(causal_model, [given])
        if rows is None:
            rows = min((other.rows for other in offered if other.intervention == intervention), default=1)
        require_count("The rows of a pending experiment", rows, 1)
        experiments.append(Experiment(intervention, int(rows)))
    return experiments


def read_range(ends: Sequence[Any], name: str) -> tuple[float, float]:
    """Return a checked ``(low, high)``."""
    if len(ends) != 2 or not all(is_number(end) and math.isfinite(end) for end in ends) or ends[0] > ends[1]:
        raise ValueError(f"{name} must be (low, high), two finite numbers with the lower first, but got {ends!r}.")
    return _python(ends[0]), _python(ends[1])


def list_values(values: Any) -> list[Any]:
    """Return the members of a collection, or of any library's column, as Python objects. Text and scalars have none."""
    values = values.to_pylist() if hasattr(values, "to_pylist") else as_pandas(values)
    return [] if isinstance(values, str) or not isinstance(values, Iterable) else list(map(_python, values))


def values_of(column: Column, setting: Any, uniforms: Floats) -> Values:
    """Return a setting's values at these quantiles. A whole-number column stays whole within a whole range."""
    if not isinstance(setting, tuple):
        return np.full(uniforms.shape, setting, dtype=float if is_number(setting) and column.is_numeric else object)
    low, high = setting
    if column.is_discrete and not np.any(np.array([low, high, *(column.levels or ())], dtype=float) % 1):
        return np.asarray(np.floor(low + uniforms * (high - low + 1)).clip(max=high))
    return np.asarray(low + uniforms * (high - low))


def _entries(causal_model: ProbabilisticCausalModel, given: Any, name: str) -> list[Any]:
    """The members of a list, or the interventions in a table."""
    given = as_pandas(given)
    if isinstance(given, pd.DataFrame):
        if "intervention" in given.columns and "intervention" not in causal_model.graph:
            return list(given["intervention"])
        if given.columns.has_duplicates:
            raise ValueError(f"{name} needs one column for each node that is set, but has {list(given.columns)}.")
        return [
            {node: cell for node, cell in zip(given.columns, row, strict=True) if pd.isna(cell) is not True}
            for row in given.astype(object).to_numpy()
        ]
    if isinstance(given, Mapping | str) or not isinstance(given, Iterable):
        needed = "a list of interventions such as [{'x': 1.0}, {'x': (2, 3)}], or a DataFrame with one in each row"
        raise wrong_type(name, needed, given, "`make_candidates` builds a list from ranges and levels.")
    # One more than the limit is enough to refuse an endless generator.
    return list(islice(given, MAX_CANDIDATES + 1))


def _setting(causal_model: ProbabilisticCausalModel, node: Hashable, column: Column, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if column.time is not None:
        value = column.quantities(np.array(value, dtype=object)).tolist()
    if isinstance(value, tuple | list):
        if not column.is_numeric:
            raise ValueError(f"Node {node!r} holds labels, so it needs one of {column.levels}, but got {value!r}.")
        return read_range(value, f"The range of {node!r}")
    if not pd.api.types.is_scalar(value) or pd.isna(value):
        raise ArgumentTypeError(
            f"An intervention must set {node!r} to a value or to a (low, high) range, but got {value!r}. "
            "To leave a node alone, leave it out."
        )
    # The labels of DoWhy's own classifiers are not always known here.
    if column.levels is not None or not isinstance(causal_model.causal_mechanism(node), ClassifierFCM):
        (column.quantities if column.is_numeric else column.read)(
            np.array([value], dtype=float if is_number(value) else object)
        )
    if column.kind == "count" and not column.has_guessed_limits and value % 1:
        raise ValueError(
            f"Node {node!r} is a count, so it needs a whole number, but got {value!r}. Give `make_candidates` a list "
            "of levels for it, or declare it 'continuous' with `kinds`."
        )
    return _python(value)


def _options(node: Hashable, setting: Any, steps: int, as_ranges: bool) -> list[Any]:
    if isinstance(setting, tuple):
        points = np.linspace(*read_range(setting, f"The range of {node!r}"), steps + as_ranges).tolist()
        return list(dict.fromkeys(pairwise(points) if as_ranges else points))
    if not (levels := list_values(setting)):
        raise ArgumentTypeError(
            f"The setting of {node!r} must be a (low, high) tuple or a list of levels, not {setting!r}."
        )
    return levels


def _python(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _require_few(number: int) -> None:
    if number > MAX_CANDIDATES:
        raise ValueError(
            f"That makes {number:,} candidates, but the limit is {MAX_CANDIDATES:,}. Use fewer values, fewer nodes "
            "in one experiment, or ranges."
        )
