"""The experiments on offer: what each one sets, how many rows it takes, and what it costs."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, pairwise, product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from scipy.stats import qmc

from dowhy_bwgp.checks import (
    ArgumentTypeError,
    check_amount,
    check_count,
    check_nodes,
    read_range,
    require_mapping,
    wrong_type,
)
from dowhy_bwgp.graph.interventions import Intervention, InterventionReader
from dowhy_bwgp.graph.tables import as_pandas, list_values

Candidates: TypeAlias = Iterable[Mapping[Any, Any]] | pd.DataFrame
ExperimentCost = float | Callable[[Intervention], float]
Sizes = int | Sequence[int] | Callable[[Intervention], int | Sequence[int]]
Pending: TypeAlias = Iterable[Mapping[Any, Any] | tuple[Mapping[Any, Any], int]] | pd.DataFrame

MAX_CANDIDATES = 100_000
_ROUNDS = 32


@dataclass(frozen=True)
class Experiment:
    """An intervention, the number of rows to take under it, and its prices: listed ones, or a cost of its own."""

    intervention: Intervention
    rows: int = 1
    setup_cost: float = 1.0
    row_cost: float = 0.0
    is_listed: bool = True

    @property
    def cost(self) -> float:
        """The whole cost."""
        return self.setup_cost + self.rows * self.row_cost


def make_candidates(
    settings: Mapping[Any, tuple[float, float] | Iterable[Any]],
    *,
    steps: int | None = None,
    max_nodes: int = 1,
    as_ranges: bool = False,
    observe: bool | None = None,
    together: bool = False,
    num_candidates: int | None = None,
) -> list[Intervention]:
    """List the interventions that some controls allow.

    Args:
        settings: For each node that can be set, a ``(low, high)`` tuple, or a list of its levels.
        steps: How many evenly spaced values a tuple gives, both ends included; by default 10.
        max_nodes: How many nodes one experiment may set.
        as_ranges: Cut each tuple into ``steps`` adjoining ranges, from which the experiment draws, instead.
        observe: Whether to offer ``{}``, which sets nothing. By default yes, unless all nodes are set together.
        together: Whether each candidate sets every node.
        num_candidates: Spread this many over the whole space, each setting every node, in place of a grid. A tuple
            then gives any value, unless there are ``steps``. A grid with no more points is listed whole.

    Returns:
        Every combination, up to a limit of 100,000.
    """
    require_mapping(settings, "settings", "from nodes to a (low, high) tuple or a list of levels")
    together, is_free = together or num_candidates is not None, steps is None and not as_ranges
    steps, observe = 10 if steps is None else steps, not together if observe is None else observe
    check_count("steps", steps, 1 if as_ranges else 2, MAX_CANDIDATES)
    check_count("max_nodes", max_nodes, 1)
    max_nodes = min(max_nodes, len(settings))
    options = {node: _options(node, setting, steps, as_ranges) for node, setting in settings.items()}
    if together:
        size = math.prod(map(len, options.values()))
        idle = [Intervention()] * observe
        if num_candidates is not None:
            count = check_count("num_candidates", num_candidates, 1, MAX_CANDIDATES)
            if count < size or (is_free and any(isinstance(own, tuple) for own in settings.values())):
                return idle + _fill_space(settings, options, count, is_free)
        _require_few(size)
        return idle + [dict(zip(options, values, strict=True)) for values in product(*options.values())]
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
    return list(map(InterventionReader(causal_model), list_candidates(causal_model, candidates)))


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
            check_count("rows", size, 1)
            experiments.append(priced(intervention, int(size), cost, row_cost))
    _require_few(len(experiments))
    return experiments


def priced(intervention: Intervention, rows: int, cost: ExperimentCost | None, row_cost: ExperimentCost) -> Experiment:
    """Return the experiment with its checked costs. Without any cost, each experiment costs 1."""
    per_row = row_cost(dict(intervention)) if callable(row_cost) else row_cost
    per_row = check_amount(f"The row_cost of {intervention}", per_row, allow_zero=True)
    if cost is None:
        return Experiment(intervention, rows, 0.0 if per_row else 1.0, per_row)
    setup = cost(dict(intervention)) if callable(cost) else cost
    return Experiment(
        intervention, rows, check_amount(f"The cost of {intervention}", setup, allow_zero=per_row > 0), per_row
    )


def read_pending(
    causal_model: ProbabilisticCausalModel, pending: Pending, offered: Sequence[Experiment]
) -> list[Experiment]:
    """Return the pending experiments. One without a size has the smallest at which it is on offer, or else one row."""
    experiments = []
    for entry in [pending] if isinstance(pending, Mapping) else _entries(causal_model, pending, "pending"):
        given, rows = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, None)
        intervention = InterventionReader(causal_model)(given)
        if rows is None:
            rows = min((other.rows for other in offered if other.intervention == intervention), default=1)
        check_count("The rows of a pending experiment", rows, 1)
        experiments.append(Experiment(intervention, int(rows)))
    return experiments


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


def _options(node: Hashable, setting: Any, steps: int, as_ranges: bool) -> list[Any]:
    if isinstance(setting, tuple):
        points = np.linspace(*read_range(f"The range of {node!r}", setting), steps + as_ranges).tolist()
        return list(dict.fromkeys(pairwise(points) if as_ranges else points))
    if not (levels := list_values(setting)):
        raise ArgumentTypeError(
            f"The setting of {node!r} must be a (low, high) tuple or a list of levels, not {setting!r}."
        )
    return levels


def _require_few(number: int) -> None:
    if number > MAX_CANDIDATES:
        raise ValueError(
            f"That makes {number:,} candidates, but the limit is {MAX_CANDIDATES:,}. Use fewer values, fewer nodes "
            "in one experiment, ranges, or num_candidates."
        )


def setting_key(intervention: Intervention) -> frozenset[Any]:
    """Return what equal interventions share, for sets and dicts of them."""
    return frozenset(intervention.items())


def distinct_interventions(experiments: Iterable[Experiment]) -> list[Intervention]:
    """Return each of the experiments' interventions once."""
    return list({setting_key(own.intervention): own.intervention for own in experiments}.values())


def _fill_space(
    settings: Mapping[Any, Any], options: dict[Any, list[Any]], count: int, is_free: bool
) -> list[Intervention]:
    """Settings of all nodes at the points of a scrambled Halton sequence. If ``is_free``, a range gives any value."""
    sequence, found = qmc.Halton(len(settings), seed=0), dict[tuple[Any, ...], None]()
    for _ in range(_ROUNDS):  # Points may fall on the same levels.
        columns = []
        for (node, setting), uniforms in zip(settings.items(), sequence.random(count).T, strict=True):
            if is_free and isinstance(setting, tuple):
                columns.append((setting[0] + uniforms * (setting[1] - setting[0])).tolist())
            else:
                columns.append([options[node][int(place)] for place in uniforms * len(options[node])])
        found |= dict.fromkeys(zip(*columns, strict=True))
        if len(found) >= count:
            break
    return [dict(zip(settings, values, strict=True)) for values in islice(found, count)]
