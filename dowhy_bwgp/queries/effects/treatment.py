"""The treatment's normal scores, which a hidden confounder would share with the target's."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_models import PARENTS_DURING_FIT
from dowhy.graph import get_ordered_predecessors
from scipy.special import ndtr, ndtri
from torch import Tensor

from dowhy_bwgp.arrays import Floats, Indices, Values
from dowhy_bwgp.columns.column import extended, listing
from dowhy_bwgp.core import Confounding
from dowhy_bwgp.graph.copying import copy_model
from dowhy_bwgp.graph.nodes import column_of, empirical_root, own_mechanism
from dowhy_bwgp.graph.population import Population
from dowhy_bwgp.graph.tables import node_index, read_frame
from dowhy_bwgp.graph.tasks import seeded
from dowhy_bwgp.graph.worlds import NodeState
from dowhy_bwgp.mechanisms.discrete import UnorderedMechanism
from dowhy_bwgp.queries.effects.study import Study
from dowhy_bwgp.queries.effects.training_rows import training_table

_COMPARED_ROWS, _COMPARED_DRAWS = 2000, 32


class Treatment:
    """A study's one treatment, with each row's observed value of it and of its parents.

    Attributes:
        added_parents: Those of these nodes that the target lacked. They tell of the treatment's noise, so under hidden
            confounding the target depends on them all.
        study: The study, with the target fitted to those too.
    """

    def __init__(self, study: Study) -> None:
        if len(study.treatments) != 1:
            raise ValueError(
                f"A sensitivity analysis needs one treatment node, but the interventions set {study.treatments}."
            )
        (self._node,), model = study.treatments, study.model
        if study.target not in nx.descendants(model.graph, self._node):
            raise ValueError(f"{self._node!r} cannot reach {study.target!r} in the graph, so it has no effect to move.")
        self._own, self._root = own_mechanism(model, self._node), empirical_root(model, self._node)
        for node, is_ours in (
            (self._node, self._own or self._root),
            (study.target, own_mechanism(model, study.target)),
        ):
            if not is_ours:
                raise ValueError(
                    f"A sensitivity analysis needs the noise scores of {node!r}, which its "
                    f"{type(model.causal_mechanism(node)).__name__} does not give. Use assign_causal_mechanisms."
                )
            column = column_of(model, node)
            if column.kind == "unordered" and (len(column.levels or ()) > 2 or isinstance(is_ours, UnorderedMechanism)):
                raise ValueError(
                    f"A correlation needs an order, but the labels of {node!r} have none. Declare one with Ordinal in "
                    "`kinds`, or group them into two."
                )
        self._parents = get_ordered_predecessors(model.graph, self._node)
        self.added_parents = [
            own for own in (self._node, *self._parents) if not model.graph.has_edge(own, study.target)
        ]
        if self.added_parents:
            study = study.under(_with_parents(model, study.target, self.added_parents))
        self.study, self._outcome = study, study.model.causal_mechanism(study.target)
        num_observed = len(self._own.training_targets if self._own else model.causal_mechanism(self._node).data)
        if (num_set := len(self._outcome.training_targets) - num_observed) > 0:
            raise ValueError(
                f"In {num_set} of the rows that trained {study.target!r}, an experiment set {self._node!r}, and "
                "nothing can confound those. For a sensitivity analysis, fit the model on the observed rows alone."
            )
        self._facts = study.read([self._node, *self._parents])
        if lacking := [node for node, values in self._facts.items() if pd.isna(values[study.answerable]).any()]:
            raise ValueError(
                f"A sensitivity analysis needs each row's treatment and its parents, but some lack {listing(lacking)}. "
                "Pass the rows that have them as observed_data."
            )

    def confounding(
        self, correlation: float, rows: Indices, population: Population, states: Mapping[Hashable, NodeState]
    ) -> Confounding:
        """How the target's noise moves for these rows' units, when the treatment takes the values in ``states``."""
        facts = {node: values[rows].repeat(population.twins)[:, None] for node, values in self._facts.items()}
        parents, draws = [facts[parent] for parent in self._parents], population.draws(self._node)
        observed, chosen = (
            self._own.scores(values, parents, draws) if self._own else self._root_scores(values)
            for values in (facts[self._node], states[self._node].values)
        )
        return Confounding(correlation, (*observed, *chosen))

    def covariate_strengths(self) -> pd.Series:
        """For each parent of both, E[ab] / √((1 + E[a²])(1 + E[b²])), where it adds a and b to their scores.

        Only the part of it counts that the others do not predict. So training rows swap it with their neighbours in its
        linear prediction, which changes the scores by √2 times a and b.
        """
        study, strengths = self.study, {}
        rows = np.random.default_rng(0).permutation(self._outcome.training_parents)[:_COMPARED_ROWS]
        population, nodes = study.population(study.answerable[:1]), (self._node, study.target)
        values = dict(zip(population.parents[study.target], rows.T[..., None], strict=True))
        features = {node: column_of(study.model, node).features(values[node][:, 0]) for node in self._parents}
        for covariate in (own for own in self._parents if own not in self.added_parents):
            others = np.column_stack(
                [np.ones(len(rows)), *(own for node, own in features.items() if node != covariate)]
            )
            fitted = others @ np.linalg.lstsq(others, features[covariate])[0]
            order = np.lexsort(
                (np.random.default_rng(0).random(len(rows)), fitted[:, fitted.var(axis=0).argmax()].round(9))
            )
            swapped = values[covariate].copy()
            swapped[order] = swapped[np.roll(order, 1)]
            a, b = (
                self._shifts(population, node, values, values | {covariate: swapped}) / math.sqrt(2) for node in nodes
            )
            strengths[covariate] = np.mean(a * b) / math.sqrt((1 + np.mean(a**2)) * (1 + np.mean(b**2)))
        series = pd.Series(list(strengths.values()), node_index(strengths), dtype=float, name="correlation")
        return series.sort_values(key=abs, ascending=False)

    def _shifts(
        self, population: Population, node: Hashable, before: dict[Hashable, Values], after: dict[Hashable, Values]
    ) -> Floats:
        """The score that a node's median under some parents has under others, on average over a few draws."""
        mechanism = self.study.model.causal_mechanism(node)
        old, new = (
            mechanism.encode_parents(np.column_stack([own[parent] for parent in population.parents[node]]))
            for own in (before, after)
        )
        draws = torch.from_numpy(population.draws(node)[None, :_COMPARED_DRAWS])
        medians = mechanism.posterior.value(old, old.new_zeros(1, 1), draws)
        return np.asarray(mechanism.posterior.noise(new, medians, draws).mean(1).numpy())

    def _root_scores(self, values: Values) -> tuple[Tensor, ...]:
        """From the shares of the training values below. A measurement's are smoothed, and run on beyond the data."""
        assert self._root is not None
        column, (seen, counts) = self._root.column, self._root.tally()
        known, numbers = (column.quantities(own) if column.is_numeric else column.read(own) for own in (seen, values))
        if len(known) < 2:
            raise ValueError(f"{self._node!r} never varied in the training rows, so nothing can be correlated with it.")
        below = np.append(0, counts.cumsum()) / counts.sum()
        if column.levels is not None or counts.max() > max(2, 0.05 * counts.sum()):
            sides: tuple[Any, ...] = ("left", "right")
            lower, upper = (ndtri(below[np.searchsorted(known, numbers, side)]) for side in sides)
            return torch.from_numpy(lower.clip(max=5)), torch.from_numpy(upper.clip(min=-5))
        knots = np.unique(np.searchsorted(below[1:], ndtr(np.linspace(-2, 2, 9))))
        scores = extended(numbers, known[knots], ndtri((below[knots] + below[knots + 1]) / 2))
        return (torch.from_numpy(scores),) * 2


def _with_parents(
    causal_model: ProbabilisticCausalModel, node: Hashable, added: list[Hashable]
) -> ProbabilisticCausalModel:
    """A copy in which a node is fitted again, to more parents."""
    model, (table, weights) = copy_model(causal_model), training_table(causal_model, node)
    model.graph.add_edges_from((parent, node) for parent in added)
    parents, mechanism = get_ordered_predecessors(model.graph, node), model.causal_mechanism(node).clone()
    if not all(own in table for own in (node, *parents)):
        raise ValueError(
            f"Under hidden confounding {node!r} depends on {listing(added, limit=10)} too, whose training values "
            "cannot be lined up with its own. Add those edges to the graph, and fit again."
        )
    target, *columns = (column_of(causal_model, own) for own in (node, *parents))
    rows = read_frame(causal_model, table, nodes=[node, *parents], allow_missing=True)
    mechanism.set_columns(target, columns)
    with seeded(0):
        mechanism.fit(rows.iloc[:, 1:].to_numpy(), rows.iloc[:, 0].to_numpy(), weights=weights)
    model.set_causal_mechanism(node, mechanism)
    model.graph.nodes[node][PARENTS_DURING_FIT] = parents
    return model
