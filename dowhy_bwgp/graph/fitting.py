"""Fitting a whole graph, in parallel, on observed and experimental rows."""

import copy
import warnings
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import CAUSAL_MECHANISM, PARENTS_DURING_FIT, validate_causal_model_assignment
from dowhy.graph import get_ordered_predecessors, validate_acyclic

from dowhy_bwgp.arrays import Flags, Floats, Indices, Values
from dowhy_bwgp.checks import check_n_jobs, check_nodes, read_nodes, require_causal_model
from dowhy_bwgp.columns.column import title_of
from dowhy_bwgp.columns.schema import Schema
from dowhy_bwgp.graph.copying import copy_mechanisms, fitted_parts
from dowhy_bwgp.graph.nodes import column_of
from dowhy_bwgp.graph.rollback import all_or_nothing
from dowhy_bwgp.graph.row_facts import copied_rows, read_noise_variances, read_weights
from dowhy_bwgp.graph.tables import align_rows, node_index, presented, read_frame, read_table
from dowhy_bwgp.graph.tasks import next_seed, run_here, run_seeded
from dowhy_bwgp.mechanisms.base import PosteriorMechanism
from dowhy_bwgp.mechanisms.fitted_node import MAX_ROWS, wild_value_message
from dowhy_bwgp.mechanisms.root import RootDistribution

_SECONDS_PER_ROW = 1e-4


@dataclass(frozen=True)
class _Job:
    """One node's training rows, the keywords that go with them, and its columns if they have changed."""

    node: Hashable
    parents: Values
    targets: Values
    keywords: dict[str, Values]
    schema: Schema | None
    warm: bool


def fit(
    causal_model: ProbabilisticCausalModel,
    data: pd.DataFrame,
    *,
    intervened: pd.DataFrame | None = None,
    weights: Any = None,
    noise_variances: pd.DataFrame | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Fit every mechanism in place, as ``gcm.fit`` does, but in parallel and on rows from experiments too.

    A row trains every node, roots included, except those that were set in it and those whose own cell or a parent's
    is missing. If any node fails, the model stays as it was. Under DoWhy's seed the result is the same for any
    ``n_jobs`` and any joblib backend. Only this package's own mechanisms go to workers: DoWhy's and yours, subclasses
    included, are fitted where they are. For this package's own, rows that a join has copied count once.

    Args:
        causal_model: A model with a mechanism on every node.
        data: The training rows. Columns outside the graph are ignored.
        intervened: A boolean frame with the index of ``data``, True where an intervention set the cell. Absent columns
            are False.
        weights: A frequency weight for each row, or the name of a column that holds them. A weight of 3 counts as
            three independent rows, and 0 drops the row. With weights, no row is taken for a copy.
        noise_variances: A frame with the index of ``data``, and a column for each node whose rows have a known noise
            variance, in the node's units squared. NaN marks a row whose noise is to be learnt. New rows have the
            learnt noise, or if all were known, their mean variance.
        n_jobs: The number of worker processes; by default up to ``gcm.config.default_n_jobs``, if they pay.

    Returns:
        For each node, the number of rows ``used``, and of those left out as ``intervened`` or ``missing``. Rows left
        out as missing are also reported in a warning.
    """
    return fit_nodes(causal_model, data, intervened, n_jobs, weights=weights, noise_variances=noise_variances)


def read_intervened(
    causal_model: ProbabilisticCausalModel, data: pd.DataFrame, intervened: pd.DataFrame | None
) -> dict[Any, Flags]:
    """Check an ``intervened`` frame, and return for each node the rows of ``data`` in which it was set."""
    masks = {node: np.zeros(len(data), dtype=bool) for node in causal_model.graph}
    if intervened is None:
        return masks
    check_nodes([column for column in read_table(intervened, "intervened") if column not in data.columns], masks)
    for node, column in align_rows(intervened, data.index, "intervened").items():
        if node in masks:
            wrong = column[~column.astype(object).isin([True, False])]
            if len(wrong):
                raise ValueError(
                    f"intervened must hold only True and False, but column {node!r} holds {wrong.tolist()[0]!r}. "
                    "Mark the cells that were set with True, and all others with False."
                )
            masks[node] = column.to_numpy(dtype=bool)
    return masks


def fit_nodes(
    causal_model: ProbabilisticCausalModel,
    data: pd.DataFrame,
    intervened: pd.DataFrame | None,
    n_jobs: int | None,
    *,
    refitted: list[Hashable] | None = None,
    stand_ins: Collection[Hashable] = (),
    is_quiet: bool = False,
    weights: Any = None,
    noise_variances: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Like `fit`. If some nodes are ``refitted``, only those are, and each starts from its previous fit.

    The nodes among ``stand_ins`` are fitted to the values that they were set to as well. If ``is_quiet``, missing
    cells give no warning.
    """
    require_causal_model(causal_model)
    check_n_jobs(n_jobs)
    graph, data = causal_model.graph, read_table(data, "data")
    nodes, warm = list(graph) if refitted is None else read_nodes(refitted, graph), refitted is not None
    validate_acyclic(graph)
    for node in nodes:
        validate_causal_model_assignment(graph, node)
    frame = read_frame(causal_model, data, argument="data", allow_missing=True, allow_new_levels=True)
    was_set = read_intervened(causal_model, data, intervened)
    frequencies = None if weights is None else read_weights(weights, data)
    variances = {} if noise_variances is None else read_noise_variances(causal_model, noise_variances, data)
    is_dropped = np.zeros(len(frame), dtype=bool) if frequencies is None else frequencies == 0
    if frequencies is None:
        # An experiment repeats its settings by design.
        observed = ~_any_set(was_set, graph, len(frame))
        is_dropped[observed] = copied_rows(frame[observed], data[observed])
    usable, lines = {}, []
    for node in nodes:
        counted = ~is_dropped | (frequencies is None and not _screens_rows(causal_model.causal_mechanism(node)))
        is_set = was_set[node] & counted & (node not in stand_ins)
        usable[node] = training_rows(causal_model, node, frame, is_set) & counted
        lines.append((usable[node].sum(), is_set.sum(), (counted & ~usable[node] & ~is_set).sum()))
    counts = pd.DataFrame(lines, index=node_index(nodes), columns=["used", "intervened", "missing"])
    for node, used, num_set, missing in counts.itertuples():
        if not used:
            raise ValueError(
                f"Node {node!r} has no rows to learn from: of {len(frame)}, it was set in {num_set}, and {missing} "
                "lack its value or a parent's. Add complete rows in which it was left alone."
            )

    mechanisms = _unshared_mechanisms(causal_model, nodes)

    def task(node: Hashable) -> tuple[Any, _Job]:
        given = {"weights": frequencies, "noise_variances": variances.get(node)}
        keywords: dict[str, Values] = {
            name: values[usable[node]] for name, values in given.items() if values is not None
        }
        is_experimental = _any_set(was_set, nx.ancestors(graph, node), len(frame))[usable[node]]
        # A subclass's own `fit` may not take it.
        if is_experimental.any() and type(mechanisms[node]).fit is PosteriorMechanism.fit:
            keywords["is_experimental"] = is_experimental
        arrays = node_arrays(causal_model, node, frame[usable[node]])
        return mechanisms[node], _Job(node, *arrays, keywords, _edited_schema(causal_model, node), warm)

    sent = [node for node in nodes if _survives_the_trip(mechanisms[node])]
    kept = [node for node in nodes if node not in sent]

    def work() -> None:
        for node in kept:
            run_here(next_seed(), _fit_in_place, task(node))
        tasks, least_seconds = list(map(task, sent)), _SECONDS_PER_ROW * min(counts["used"], default=0)
        fitted = run_seeded(_fit_copy, tasks, n_jobs, "Fitting causal mechanisms", least_seconds)
        if not is_quiet:
            _warn_of_missing(counts["missing"], len(frame))
        for twin in fitted:
            if twin.wild_values and twin.schema:
                warnings.warn(wild_value_message(twin.schema.target, twin.wild_values), stacklevel=5)
        for node, twin in zip(sent, fitted, strict=True):
            mechanisms[node].adopt(twin)  # The user may hold on to the object, as after `gcm.fit`.
        for node, mechanism in mechanisms.items():
            causal_model.set_causal_mechanism(node, mechanism)
            graph.nodes[node][PARENTS_DURING_FIT] = get_ordered_predecessors(graph, node)

    all_or_nothing(causal_model, work)
    return counts


def training_rows(causal_model: ProbabilisticCausalModel, node: Hashable, frame: pd.DataFrame, was_set: Flags) -> Flags:
    """The rows that show ``node``'s own mechanism at work: it was not set, and it and its parents are known."""
    complete: Flags = frame[[node, *causal_model.graph.predecessors(node)]].notna().all(axis=1).to_numpy()
    return complete & ~was_set


def node_arrays(causal_model: ProbabilisticCausalModel, node: Hashable, frame: pd.DataFrame) -> tuple[Values, Values]:
    """A node's parents (n, d) and values (n,), as DoWhy hands them to a mechanism."""
    # A boolean column that had missing cells arrives as objects.
    columns = presented(
        causal_model, frame[[*get_ordered_predecessors(causal_model.graph, node), node]]
    ).infer_objects()
    return columns.iloc[:, :-1].to_numpy(), columns.iloc[:, -1].to_numpy()


def _unshared_mechanisms(causal_model: ProbabilisticCausalModel, nodes: list[Hashable]) -> dict[Hashable, Any]:
    """Each node's mechanism, or a copy if it shares a part with another's: one object cannot hold two fits."""
    parts = {node: fitted_parts(mechanism) for node, mechanism in causal_model.graph.nodes(data=CAUSAL_MECHANISM)}
    uses = Counter(id(part) for own in parts.values() for part in own)
    mechanisms = {node: causal_model.causal_mechanism(node) for node in nodes}
    for node in nodes:
        if any(uses[id(part)] > 1 for part in parts[node]):
            (mechanisms[node],) = copy_mechanisms([mechanisms[node]])
    return mechanisms


def _survives_the_trip(mechanism: Any) -> bool:
    """Whether the stored form is all there is to a mechanism, so that a worker's copy can stand in for it."""
    kind = type(mechanism)
    is_ours = isinstance(mechanism, PosteriorMechanism) and kind.__module__.startswith("dowhy_bwgp.")
    return is_ours and vars(mechanism).keys() == vars(kind()).keys()


def _any_set(was_set: dict[Any, Flags], nodes: Iterable[Hashable], num_rows: int) -> Flags:
    return np.asarray(np.any([np.zeros(num_rows, dtype=bool), *(was_set[node] for node in nodes)], axis=0))


def _screens_rows(mechanism: Any) -> bool:
    return (
        mechanism.learns_prior if isinstance(mechanism, PosteriorMechanism) else isinstance(mechanism, RootDistribution)
    )


def _edited_schema(causal_model: ProbabilisticCausalModel, node: Hashable) -> Schema | None:
    """The node's columns, if its mechanism was assigned to other parents than it has now."""
    mechanism, parents = causal_model.causal_mechanism(node), get_ordered_predecessors(causal_model.graph, node)
    if not isinstance(mechanism, PosteriorMechanism) or mechanism.schema is None:
        return None
    is_named = mechanism.schema.target.title == title_of(node)
    if not is_named or [column.title for column in mechanism.schema.parents] == list(map(title_of, parents)):
        return None
    return Schema(mechanism.schema.target, tuple(column_of(causal_model, parent) for parent in parents))


def _fit_copy(mechanism: PosteriorMechanism, job: _Job) -> PosteriorMechanism:
    twin = copy.deepcopy(mechanism)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Set .* wild value")  # The caller warns, since a worker cannot.
        _fit_in_place(twin, job)
    return twin


def _fit_in_place(mechanism: Any, job: _Job) -> None:
    arrays, keywords = [job.parents, job.targets] if job.parents.shape[1] else [job.targets], job.keywords
    try:
        if keywords and not isinstance(mechanism, PosteriorMechanism | RootDistribution):
            repeats = _repeats(keywords["weights"], mechanism)
            arrays, keywords = [array.repeat(repeats, axis=0) for array in arrays], {}
        if job.schema is not None:
            mechanism.set_columns(job.schema.target, job.schema.parents)
        (mechanism.refit if job.warm and isinstance(mechanism, PosteriorMechanism) else mechanism.fit)(
            *arrays, **keywords
        )
    except ValueError as error:
        raise ValueError(f"Could not fit node {job.node!r} on its {len(job.targets)} usable rows. {error}") from error


def _repeats(weights: Floats, mechanism: Any) -> Indices:
    if (weights % 1).any() or weights.sum() > 10 * MAX_ROWS:
        raise ValueError(
            f"Its {type(mechanism).__name__} takes no weights, so its rows are repeated. That needs whole weights, "
            f"which add up to at most {10 * MAX_ROWS:,}."
        )
    return weights.astype(np.intp)


def _warn_of_missing(missing: pd.Series, num_rows: int) -> None:
    left_out = [f"{count} for {node!r}" for node, count in missing.items() if count]
    if left_out:
        warnings.warn(f"Of {num_rows} rows, some were left out for missing cells: {', '.join(left_out)}.", stacklevel=6)
