"""Fitting a whole graph, in parallel, on observed and experimental rows."""

import copy
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import CAUSAL_MECHANISM, PARENTS_DURING_FIT, validate_causal_model_assignment
from dowhy.graph import get_ordered_predecessors, validate_acyclic
from numpy.typing import NDArray

from dowhy_bwgp.mechanisms import PosteriorMechanism, read_frame
from dowhy_bwgp.queries.arguments import (
    align_rows,
    check_n_jobs,
    check_nodes,
    node_index,
    read_nodes,
    read_table,
    require_causal_model,
)
from dowhy_bwgp.queries.copying import copy_mechanisms, fitted_parts, restored_on_failure
from dowhy_bwgp.queries.parallel import run_here, run_seeded
from dowhy_bwgp.queries.seeding import next_seed


def fit(
    causal_model: ProbabilisticCausalModel,
    data: pd.DataFrame,
    *,
    intervened: pd.DataFrame | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Fit every mechanism in place, as ``gcm.fit`` does, but in parallel and on rows from experiments too.

    A row trains every node, roots included, except those that were set in it and those whose own cell or a parent's
    is missing. If any node fails, the model stays as it was. Under DoWhy's seed the result is the same for any
    ``n_jobs`` and any joblib backend. Only this package's own mechanisms go to workers: DoWhy's and yours, subclasses
    included, are fitted where they are.

    Args:
        causal_model: A model with a mechanism on every node.
        data: The training rows. Columns outside the graph are ignored.
        intervened: A boolean frame with the index of ``data``, True where an intervention set the cell. Absent columns
            are False.
        n_jobs: The number of worker processes; by default ``gcm.config.default_n_jobs``.

    Returns:
        For each node, the number of rows ``used``, and of those left out as ``intervened`` or ``missing``. Rows left
        out as missing are also reported in a warning.
    """
    return _fit_nodes(causal_model, data, intervened, None, n_jobs, warm=False)


def refit(
    causal_model: ProbabilisticCausalModel,
    data: pd.DataFrame,
    *,
    intervened: pd.DataFrame | None = None,
    n_jobs: int | None = None,
    nodes: Iterable[Hashable] | None = None,
) -> pd.DataFrame:
    """Like `fit`, but only for ``nodes`` (by default all), and each posterior starts from its previous fit."""
    return _fit_nodes(causal_model, data, intervened, nodes, n_jobs, warm=True)


def read_intervened(
    causal_model: ProbabilisticCausalModel, data: pd.DataFrame, intervened: pd.DataFrame | None
) -> dict[Any, NDArray[np.bool_]]:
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


def _fit_nodes(
    causal_model: ProbabilisticCausalModel,
    data: pd.DataFrame,
    intervened: pd.DataFrame | None,
    nodes: Iterable[Hashable] | None,
    n_jobs: int | None,
    warm: bool,
) -> pd.DataFrame:
    require_causal_model(causal_model)
    check_n_jobs(n_jobs)
    graph, data = causal_model.graph, read_table(data, "data")
    nodes = list(graph) if nodes is None else read_nodes(nodes, graph)
    validate_acyclic(graph)
    for node in nodes:
        validate_causal_model_assignment(graph, node)
    frame = read_frame(causal_model, data, argument="data", allow_missing=True, allow_new_levels=True)
    was_set = read_intervened(causal_model, data, intervened)
    usable = {node: training_rows(causal_model, node, frame, was_set[node]) for node in nodes}
    counts = pd.DataFrame(
        [(usable[node].sum(), was_set[node].sum(), (~usable[node] & ~was_set[node]).sum()) for node in nodes],
        index=node_index(nodes),
        columns=["used", "intervened", "missing"],
    )
    for node, used, num_set, missing in counts.itertuples():
        if not used:
            raise ValueError(
                f"Node {node!r} has no rows to learn from: of {len(frame)}, it was set in {num_set}, and {missing} "
                "lack its value or a parent's. Add complete rows in which it was left alone."
            )

    mechanisms = _unshared_mechanisms(causal_model, nodes)

    def task(node: Hashable) -> tuple[Any, ...]:
        return node, mechanisms[node], *node_arrays(causal_model, node, frame[usable[node]]), warm

    sent = [node for node in nodes if _survives_the_trip(mechanisms[node])]
    kept = [node for node in nodes if node not in sent]
    with restored_on_failure(mechanisms[node] for node in kept):
        for node in kept:
            run_here(next_seed(), _fit_in_place, task(node))
        fitted = run_seeded(_fit_copy, [task(node) for node in sent], n_jobs, "Fitting causal mechanisms")
        _warn_of_missing(counts["missing"], len(frame))
    for node, twin in zip(sent, fitted, strict=True):
        mechanisms[node].__dict__ = vars(twin)  # The user may hold on to the object, as after `gcm.fit`.
    for node, mechanism in mechanisms.items():
        causal_model.set_causal_mechanism(node, mechanism)
        graph.nodes[node][PARENTS_DURING_FIT] = get_ordered_predecessors(graph, node)
    return counts


def training_rows(
    causal_model: ProbabilisticCausalModel, node: Hashable, frame: pd.DataFrame, was_set: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The rows that show ``node``'s own mechanism at work: it was not set, and it and its parents are known."""
    complete: NDArray[np.bool_] = frame[[node, *causal_model.graph.predecessors(node)]].notna().all(axis=1).to_numpy()
    return complete & ~was_set


def node_arrays(
    causal_model: ProbabilisticCausalModel, node: Hashable, frame: pd.DataFrame
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A node's parents (n, d) and values (n,), as DoWhy hands them to a mechanism."""
    # A boolean column that had missing cells arrives as objects.
    columns = frame[[*get_ordered_predecessors(causal_model.graph, node), node]].infer_objects()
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


def _fit_copy(node: Hashable, mechanism: PosteriorMechanism, *arguments: Any) -> PosteriorMechanism:
    twin = copy.deepcopy(mechanism)
    _fit_in_place(node, twin, *arguments)
    return twin


def _fit_in_place(node: Hashable, mechanism: Any, parents: NDArray[Any], targets: NDArray[Any], warm: bool) -> None:
    try:
        if not parents.shape[1]:
            mechanism.fit(targets)
        elif warm and isinstance(mechanism, PosteriorMechanism):
            mechanism.refit(parents, targets)
        else:
            mechanism.fit(parents, targets)
    except ValueError as error:
        raise ValueError(f"Could not fit node {node!r} on its {len(targets)} usable rows. {error}") from error


def _warn_of_missing(missing: pd.Series, num_rows: int) -> None:
    left_out = [f"{count} for {node!r}" for node, count in missing.items() if count]
    if left_out:
        warnings.warn(f"Of {num_rows} rows, some were left out for missing cells: {', '.join(left_out)}.", stacklevel=4)
