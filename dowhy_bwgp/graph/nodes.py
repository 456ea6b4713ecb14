"""What a causal model knows of each node."""

import warnings
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace

import networkx as nx
import numpy as np
from dowhy.gcm import EmpiricalDistribution, ProbabilisticCausalModel
from dowhy.gcm.causal_mechanisms import ClassifierFCM
from dowhy.gcm.causal_models import CAUSAL_MECHANISM, PARENTS_DURING_FIT
from dowhy.graph import get_ordered_predecessors, validate_acyclic

from dowhy_bwgp.arrays import Values
from dowhy_bwgp.checks import require_causal_model
from dowhy_bwgp.columns.column import Column, distinct, in_order, title_of
from dowhy_bwgp.columns.kinds import holds_labels
from dowhy_bwgp.mechanisms.base import PosteriorMechanism
from dowhy_bwgp.mechanisms.root import RootDistribution


def column_of(causal_model: ProbabilisticCausalModel, node: Hashable) -> Column:
    """Return a node's kind, levels and bounds. A node of which no mechanism knows more is continuous."""
    return known_column(causal_model, node) or Column(title_of(node))


def causes_of(graph: nx.DiGraph, nodes: Iterable[Hashable]) -> set[Hashable]:
    """Return every node that lies upstream of one of these."""
    return set().union(*(nx.ancestors(graph, node) for node in nodes))


def with_causes(graph: nx.DiGraph, nodes: Collection[Hashable]) -> list[Hashable]:
    """Return these nodes and all their causes, in the graph's order."""
    relevant = causes_of(graph, nodes).union(nodes)
    return [node for node in graph if node in relevant]


def training_values(causal_model: ProbabilisticCausalModel, node: Hashable) -> Values | None:
    """Return the values of a node that its own mechanism, or else a child's, was fitted to, if one keeps them."""
    graph = causal_model.graph
    mechanism = graph.nodes[node].get(CAUSAL_MECHANISM)
    if isinstance(mechanism, EmpiricalDistribution) and mechanism.data is not None:
        return np.ravel(mechanism.data)
    if isinstance(mechanism, PosteriorMechanism) and mechanism.is_fitted:
        return mechanism.training_targets
    for child in graph.successors(node):
        if (own := own_mechanism(causal_model, child)) and own.is_fitted:
            return own.training_parents[:, get_ordered_predecessors(graph, child).index(node)]
    return None


def known_column(causal_model: ProbabilisticCausalModel, node: Hashable) -> Column | None:
    graph, title = causal_model.graph, title_of(node)
    mechanism = graph.nodes[node].get(CAUSAL_MECHANISM)
    if isinstance(mechanism, RootDistribution):
        return mechanism.column
    if isinstance(mechanism, PosteriorMechanism) and mechanism.schema is not None:
        return replace(mechanism.schema.target, title=title)
    if isinstance(mechanism, EmpiricalDistribution) and mechanism.data is not None and holds_labels(mechanism.data):
        return _labelled(title, mechanism.data)
    for child in graph.successors(node):
        mechanism, parents = graph.nodes[child].get(CAUSAL_MECHANISM), get_ordered_predecessors(graph, child)
        if isinstance(mechanism, PosteriorMechanism) and mechanism.schema is not None:
            columns = mechanism.schema.parents
            column: Column | None = columns[parents.index(node)] if len(columns) == len(parents) else None
            # After an edit of the graph, the column in that place may be another node's.
            if column is not None and (column.title == title or column.title.startswith("parent ")):
                # Another library's mechanism need not keep to the levels or bounds that the data suggested.
                free = column.is_numeric and graph.in_degree(node) > 0
                return (
                    Column(title, time=column.time, timezone=column.timezone)
                    if free
                    else replace(column, title=title, untrained=())
                )
    if isinstance(mechanism := graph.nodes[node].get(CAUSAL_MECHANISM), ClassifierFCM) and (
        PARENTS_DURING_FIT in graph.nodes[node]
    ):
        return _labelled(title, np.array(mechanism.classifier_model.classes))
    return None


def _labelled(title: str, values: Values) -> Column:
    levels = in_order(distinct(values))
    return Column(title, "binary" if len(levels) == 2 else "unordered", levels)


def has_posterior(causal_model: ProbabilisticCausalModel, node: Hashable) -> bool:
    """Whether a fitted node carries uncertainty about its mechanism."""
    mechanism = own_mechanism(causal_model, node)
    return mechanism is not None and mechanism.has_posterior


def report_missing_posteriors(
    causal_model: ProbabilisticCausalModel, nodes: Iterable[Hashable], stacklevel: int = 3
) -> list[Hashable]:
    """Return those of ``nodes`` whose mechanisms have no posterior, and warn the caller of a query if there are any."""
    certain = [node for node in nodes if not has_posterior(causal_model, node)]
    if certain:
        warnings.warn(
            f"The mechanisms of {certain} have no posterior, so the intervals treat them as exactly known. "
            "Give those nodes a BWGPMechanism or a GPMechanism to include their uncertainty.",
            stacklevel=stacklevel,
        )
    return certain


def require_fitted(causal_model: ProbabilisticCausalModel, name: str = "causal_model") -> None:
    """Refuse a model with a node that has not been fitted to its present parents."""
    require_causal_model(causal_model, name)
    graph = causal_model.graph
    validate_acyclic(graph)
    for node, attributes in graph.nodes.items():
        own = own_mechanism(causal_model, node)
        if attributes.get(PARENTS_DURING_FIT) != get_ordered_predecessors(graph, node) or (own and not own.is_fitted):
            raise RuntimeError(
                f"The causal model is not fitted: node {node!r} has no fit to its present parents. Assign the "
                "mechanisms, then call `dowhy_bwgp.fit(causal_model, data)` or `gcm.fit(causal_model, data)`."
            )


def own_mechanism(causal_model: ProbabilisticCausalModel, node: Hashable) -> PosteriorMechanism | None:
    """Return a node's mechanism if it is one of this package's, or a subclass."""
    mechanism = causal_model.graph.nodes[node].get(CAUSAL_MECHANISM)
    return mechanism if isinstance(mechanism, PosteriorMechanism) else None


def holds_objects(causal_model: ProbabilisticCausalModel, node: Hashable, column: Column) -> bool:
    """Whether a node's values are labels. The column does not always know those of DoWhy's own classifiers."""
    return not column.is_numeric or (
        column.levels is None and isinstance(causal_model.causal_mechanism(node), ClassifierFCM)
    )


def empirical_root(causal_model: ProbabilisticCausalModel, node: Hashable) -> RootDistribution | None:
    """Return a root's distribution if it is that of its training values, as ours and DoWhy's default are."""
    mechanism = causal_model.causal_mechanism(node)
    if type(mechanism) is EmpiricalDistribution and np.size(mechanism.data) == len(mechanism.data):
        root = RootDistribution(column_of(causal_model, node))
        root.fit(mechanism.data)
        return root
    return mechanism if type(mechanism) is RootDistribution else None


def labels_of(causal_model: ProbabilisticCausalModel, node: Hashable) -> tuple[Hashable, ...] | None:
    """Return a node's labels, or None if it holds quantities. Booleans are labels."""
    column = column_of(causal_model, node)
    if not holds_objects(causal_model, node, column):
        return None
    return column.levels or tuple(causal_model.causal_mechanism(node).classifier_model.classes)
