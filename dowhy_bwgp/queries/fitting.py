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
from dowhy_bwgp.queries.arguments import align_rows, check_nodes, node_index, read_nodes
from dowhy_bwgp.queries.parallel import run_seeded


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
    ``n_jobs`` and any joblib backend.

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
    return _fit_nodes(causal_model, data, intervened, list(causal_model.graph), n_jobs, warm=False)


def refit(
    causal_model: ProbabilisticCausalModel,
    data: pd.DataFrame,
    *,
    intervened: pd.DataFrame | None = None,
    n_jobs: int | None = None,
    nodes: Iterable[Hashable] | None = None,
) -> pd.DataFrame:
    """Like `fit`, but only for ``nodes`` (by default all), and each posterior starts from its previous fit."""
    nodes = list(causal_model.graph) if nodes is None else read_nodes(nodes, causal_model.graph)
    return _fit_nodes(causal_model, data, intervened, nodes, n_jobs, warm=True)


def read_intervened(
    causal_model: ProbabilisticCausalModel, data: pd.DataFrame, intervened: pd.DataFrame | None
) -> dict[Any, NDArray[np.bool_]]:
    """Check an ``intervened`` frame, and return for each node the rows of ``data`` in which it was set."""
    masks = {node: np.zeros(len(data), dtype=bool) for node in causal_model.graph}
    if intervened is None:
        return masks
    if not isinstance(intervened, pd.DataFrame):
        raise TypeError(f"intervened must be a boolean DataFrame, but it is a {type(intervened).__name__}.")
    check_nodes([column for column in intervened.columns if column not in data.columns], masks)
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
    nodes: list[Hashable],
    n_jobs: int | None,
    warm: bool,
) -> pd.DataFrame:
    graph = causal_model.graph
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

    def task(node: Hashable) -> tuple[Any, ...]:
        arrays = node_arrays(causal_model, node, frame[usable[node]])
        return node, causal_model.causal_mechanism(node), *arrays, warm

    roots = [node for node in nodes if not graph.in_degree(node)]
    children = [node for node in nodes if graph.in_degree(node)]
    # A root is quicker to fit than to send to a worker.
    fitted = run_seeded(_fit_copy, [task(node) for node in roots], n_jobs=1)
    fitted += run_seeded(_fit_copy, [task(node) for node in children], n_jobs, "Fitting causal mechanisms")
    _warn_of_missing(counts["missing"], len(frame))
    _install(causal_model, dict(zip(roots + children, fitted, strict=True)))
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


def _fit_copy(node: Hashable, mechanism: Any, parents: NDArray[Any], targets: NDArray[Any], warm: bool) -> Any:
    mechanism = copy.deepcopy(mechanism)
    try:
        if not parents.shape[1]:
            mechanism.fit(targets)
        elif warm and isinstance(mechanism, PosteriorMechanism):
            mechanism.refit(parents, targets)
        else:
            mechanism.fit(parents, targets)
    except ValueError as error:
        raise ValueError(f"Could not fit node {node!r} on its {len(targets)} usable rows. {error}") from error
    return mechanism


def _warn_of_missing(missing: pd.Series, num_rows: int) -> None:
    left_out = [f"{count} for {node!r}" for node, count in missing.items() if count]
    if left_out:
        warnings.warn(f"Of {num_rows} rows, some were left out for missing cells: {', '.join(left_out)}.", stacklevel=4)


def _install(causal_model: ProbabilisticCausalModel, fitted: dict[Hashable, Any]) -> None:
    """Move fitted state into the user's own mechanism objects, which they may hold on to, as after ``gcm.fit``."""
    graph = causal_model.graph
    uses = Counter(id(attributes.get(CAUSAL_MECHANISM)) for attributes in graph.nodes.values())
    for node, mechanism in fitted.items():
        original = causal_model.causal_mechanism(node)
        if uses[id(original)] == 1:
            original.__dict__ = vars(mechanism)
        else:  # One object cannot hold the fits of several nodes.
            causal_model.set_causal_mechanism(node, mechanism)
        graph.nodes[node][PARENTS_DURING_FIT] = get_ordered_predecessors(graph, node)
