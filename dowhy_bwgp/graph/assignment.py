"""Choosing a mechanism for every node, from the kind of its column."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_mechanisms import ConditionalStochasticModel, StochasticModel
from dowhy.gcm.causal_models import CAUSAL_MECHANISM, PARENTS_DURING_FIT
from dowhy.graph import get_ordered_predecessors, validate_acyclic

from dowhy_bwgp.checks import require_causal_model
from dowhy_bwgp.columns.column import Column, is_number, listing, title_of
from dowhy_bwgp.columns.kinds import Declaration, choose_column
from dowhy_bwgp.graph.tables import node_index, read_table, select_columns
from dowhy_bwgp.mechanisms.base import PosteriorMechanism
from dowhy_bwgp.mechanisms.continuous import BWGPMechanism
from dowhy_bwgp.mechanisms.discrete import (
    BooleanMechanism,
    DiscreteMechanism,
    OrderedLabelMechanism,
    OrderedMechanism,
    UnorderedMechanism,
)
from dowhy_bwgp.mechanisms.gumbel import require_few_classes
from dowhy_bwgp.mechanisms.root import RootDistribution


@dataclass(frozen=True, repr=False, eq=False)
class AssignmentSummary:
    """What was chosen for each node, and why. Print it, or read ``table``.

    Attributes:
        table: A row for each node, with its ``kind``, the ``values`` that it can take, the ``reason`` for the kind,
            its ``mechanism``, the ``rows`` that are complete for it, and the number ``left_out`` for missing cells.
    """

    table: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.table.to_string()}\nTo overrule a kind, pass kinds={{node: kind}} and override_models=True."


def assign_causal_mechanisms(
    causal_model: ProbabilisticCausalModel,
    based_on: pd.DataFrame,
    *,
    mechanism: ConditionalStochasticModel | None = None,
    kinds: Mapping[Hashable, Declaration] | None = None,
    override_models: bool = False,
) -> AssignmentSummary:
    """Give every node a mechanism that suits its column: the twin of `gcm.auto.assign_causal_mechanisms`.

    Nothing is fitted, and after an error the model is as it was.

    Args:
        causal_model: The model, which is changed in place.
        based_on: A frame with a column for each node.
        mechanism: Cloned onto each continuous node that has parents. The default is `BWGPMechanism`.
        kinds: For any node, ``"continuous"``, ``"count"``, ``"binary"``, ``"ordinal"``, ``"unordered"``,
            `Bounded` or `Ordinal`, to overrule what its values suggest. It also sets how the node enters as a parent.
        override_models: Whether to replace the mechanisms that nodes already have.
    """
    require_causal_model(causal_model)
    based_on = read_table(based_on, "based_on")
    if kinds is not None and not isinstance(kinds, Mapping | pd.Series):
        raise TypeError(f"kinds must be a dict from node to kind, such as {{'visits': 'count'}}, but it is {kinds!r}.")
    graph, kinds = causal_model.graph, {} if kinds is None else dict(kinds)
    nodes = list(graph.nodes)
    validate_acyclic(graph)
    template = _template(mechanism)
    if unknown := [node for node in kinds if node not in graph.nodes]:
        raise ValueError(f"kinds names {listing(unknown)}, but the nodes are {listing(nodes, limit=10)}.")
    present = {node: None if override_models else graph.nodes[node].get(CAUSAL_MECHANISM) for node in nodes}
    if nodes and None not in present.values():
        raise ValueError("Every node already has a mechanism. Pass override_models=True to replace them.")

    series = dict(zip(nodes, select_columns(based_on, nodes, "based_on"), strict=True))
    choices = {node: choose_column(series[node], title_of(node), kinds.get(node)) for node in nodes}
    chosen, schemas, lines = {}, {}, []
    for node, (column, reason) in choices.items():
        parents = _sorted_parents(causal_model, node)
        kept = present[node]
        if kept is None:
            chosen[node] = _choose_mechanism(column, bool(parents), template, node in kinds)
        else:
            column, reason = _kept_column(kept, column, node in kinds), "already had a mechanism"
        name = type(chosen.get(node, kept)).__name__
        left_out = int(np.any([series[member].isna().to_numpy() for member in [node, *parents]], axis=0).sum())
        lines.append((column.kind, _describe_values(column), reason, name, len(based_on) - left_out, left_out))
        schemas[node] = column, [choices[parent][0] for parent in parents]

    for node, choice in chosen.items():
        causal_model.set_causal_mechanism(node, choice)
        graph.nodes[node].pop(PARENTS_DURING_FIT, None)
    for node, schema in schemas.items():
        assigned = causal_model.causal_mechanism(node)
        if isinstance(assigned, PosteriorMechanism) and (node in chosen or assigned.schema is None):
            assigned.set_columns(*schema)
    index = node_index(nodes)
    return AssignmentSummary(pd.DataFrame(lines, index, ["kind", "values", "reason", "mechanism", "rows", "left_out"]))


def _template(mechanism: ConditionalStochasticModel | None) -> ConditionalStochasticModel:
    if mechanism is None:
        return BWGPMechanism()
    if not isinstance(mechanism, ConditionalStochasticModel) or isinstance(mechanism, DiscreteMechanism):
        raise TypeError(f"mechanism must be one for continuous nodes, such as GPMechanism(), but got {mechanism!r}.")
    return mechanism


def _sorted_parents(causal_model: ProbabilisticCausalModel, node: Hashable) -> list[Hashable]:
    try:
        return list(get_ordered_predecessors(causal_model.graph, node))
    except TypeError as error:
        raise ValueError(
            f"DoWhy sorts a node's parents by name, but those of {node!r} cannot be compared: "
            f"{listing(causal_model.graph.predecessors(node), limit=10)}. Give them names of one type."
        ) from error


def _choose_mechanism(
    column: Column, has_parents: bool, template: ConditionalStochasticModel, declared: bool
) -> StochasticModel | ConditionalStochasticModel:
    if not has_parents:
        return RootDistribution(column)
    # DoWhy's `average_causal_effect` fails on a classifier of two numbers or booleans. A pair needs no order.
    is_coded_pair = len(column.levels or ()) == 2 and all(map(pd.api.types.is_number, column.levels or ()))
    if column.kind == "unordered" and not is_coded_pair:
        require_few_classes(column)
        return UnorderedMechanism()
    if column.levels is not None and all(isinstance(level, bool) for level in column.levels):
        return BooleanMechanism()
    if column.is_discrete:
        return OrderedMechanism() if all(map(is_number, column.levels or ())) else OrderedLabelMechanism()
    if declared and column != Column(column.title) and not isinstance(template, PosteriorMechanism):
        raise ValueError(
            f"{type(template).__name__} cannot keep the bounds declared for {column.title}. "
            "Use GPMechanism or BWGPMechanism."
        )
    return template.clone()


def _kept_column(kept: object, suggested: Column, declared: bool) -> Column:
    """Return the column that a mechanism set by the user works with, and refuse a declaration that it would ignore."""
    if isinstance(kept, StochasticModel):
        return suggested
    if isinstance(kept, PosteriorMechanism) and kept.schema is not None:
        column = replace(kept.schema.target, title=suggested.title)
    elif isinstance(kept, UnorderedMechanism):
        column = Column(suggested.title, "unordered", suggested.levels or ())
    elif isinstance(kept, OrderedMechanism):
        column = suggested if suggested.is_discrete else Column(suggested.title, "count", lower=0.0)
    elif isinstance(kept, PosteriorMechanism):
        column = suggested if not suggested.is_discrete else Column(suggested.title)
    else:
        column = suggested if suggested.is_discrete else Column(suggested.title)
    if declared and column != suggested:
        raise ValueError(
            f"kinds declares {suggested.title}, but it already has a {type(kept).__name__} that would ignore the "
            "declaration. Pass override_models=True to replace it."
        )
    return column


def _describe_values(column: Column) -> str:
    if column.levels is not None:
        return listing(column.levels, limit=4)
    return "any" if column.upper == -column.lower == np.inf else f"{column.lower:g} to {column.upper:g}"
