"""What follows from a campaign's terms and ledger: the fit, the goal's standing, and the history's figures."""

import copy
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress, groupby, takewhile
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.active_learning.candidates import Experiment, read_candidates
from dowhy_bwgp.active_learning.choice import ExperimentChoice, objective_of
from dowhy_bwgp.active_learning.goals import LearnEffect, arms_of, measured_nodes
from dowhy_bwgp.active_learning.objective import Objective
from dowhy_bwgp.active_learning.records.assignment import (
    always_set_roots,
    choose_mechanisms,
    is_too_short,
    mark_unfitted,
)
from dowhy_bwgp.active_learning.records.failures import Failures
from dowhy_bwgp.active_learning.records.ledger import Entry, Ledger
from dowhy_bwgp.active_learning.records.rows import read_tolerances, score_rows
from dowhy_bwgp.active_learning.records.stored_model import fingerprint
from dowhy_bwgp.active_learning.records.terms import PriceList, Terms
from dowhy_bwgp.active_learning.risk.yardstick import Yardstick, check_measure, make_yardstick
from dowhy_bwgp.active_learning.space_filling import SpaceFilling
from dowhy_bwgp.arrays import Flags
from dowhy_bwgp.columns.kinds import widened
from dowhy_bwgp.graph.copying import copy_model
from dowhy_bwgp.graph.fitting import fit_nodes, training_rows
from dowhy_bwgp.graph.interventions import Intervention, InterventionReader
from dowhy_bwgp.graph.nodes import column_of, with_causes
from dowhy_bwgp.graph.tables import presented
from dowhy_bwgp.graph.tasks import progress, seeded
from dowhy_bwgp.mechanisms.fitted_node import MIN_ROWS
from dowhy_bwgp.mechanisms.root import RootDistribution


class Progress:
    """A campaign at one moment. A method that returns another fits the model, in place, for that one.

    Attributes:
        fingerprint: Of the model when it was fitted for this moment.
    """

    def __init__(
        self,
        causal_model: ProbabilisticCausalModel,
        terms: Terms,
        ledger: Ledger,
        fingerprint: dict[Hashable, int] | None = None,
    ) -> None:
        self.model, self.terms, self.ledger, self.fingerprint = causal_model, terms, ledger, fingerprint or {}

    def fitted(self, first_new_row: int | None = None) -> "Progress":
        """Fit every node afresh, or only those that the new rows teach, each from its present fit."""
        model, ledger, taught = self.model, self.ledger, None
        table = presented(model, ledger.data)
        is_new = self.assign(table, self.terms.price_list.candidates)
        if self.lacking:
            mark_unfitted(model)
            return self
        if first_new_row is not None and not is_new:
            taught = [node for node, rows in self.usable.items() if rows[first_new_row:].any()]
        if taught != []:
            n_jobs = self.terms.effort.n_jobs
            fit_nodes(
                model, ledger.data, ledger.intervened, n_jobs, refitted=taught, stand_ins=self.stand_ins, is_quiet=True
            )
        for node in model.graph:
            # A root is not fitted to what it is set to, but must know of any new label, so that it can be offered.
            if isinstance(root := model.causal_mechanism(node), RootDistribution) and not root.column.is_numeric:
                root.column = widened(root.column, ledger.data[node].to_numpy())
        return Progress(model, self.terms, ledger, fingerprint(model))

    def after(self, entries: Sequence[Entry]) -> "Progress":
        """Learn from one batch, and give its entries their figures."""
        before = {"risk_before": self.standing["risk"]}
        scores = [
            {} if self.lacking else score_rows(self.model, own.experiment.intervention, own.data) for own in entries
        ]
        ledger = replace(self.ledger, entries=(*self.ledger.entries, *entries))
        later = Progress(self.model, self.terms, ledger).fitted(None if self.lacking else len(self.ledger.data))
        figured = (replace(own, figures=s | before | later.standing) for own, s in zip(entries, scores, strict=True))
        later.ledger = replace(ledger, entries=(*self.ledger.entries, *figured))
        return later

    def replayed(self) -> Ledger:
        """The ledger with the figures that edits have outdated, from learning those batches again on a copy."""
        entries = self.ledger.entries
        kept = tuple(takewhile(lambda own: own.figures is not None, entries))
        if self.lacking:
            return self.ledger
        batches = [list(own) for _, own in groupby(entries[len(kept) :], lambda own: own.batch)]
        with seeded(self.terms.effort.seed), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They were given when the rows were recorded.
            past = Progress(copy_model(self.model), self.terms, replace(self.ledger, entries=kept)).fitted()
            for batch in progress(batches, "Replaying the history"):
                past = past.after(batch)
        done, last = past.ledger.entries, batches[-1][0].batch
        now = (replace(own, figures=(own.figures or {}) | self.standing) if own.batch == last else own for own in done)
        return replace(self.ledger, entries=tuple(now))

    def noting(self, ledger: Ledger) -> "Progress":
        """The same moment, with other pending experiments or figures."""
        twin = copy.copy(self)
        twin.ledger = ledger
        return twin

    def offering(
        self, candidates: list[Mapping[Any, Any]], price: Callable[[list[Intervention]], PriceList]
    ) -> "Progress":
        """The same rows with other candidates."""
        model = self.model
        is_new = self.assign(presented(model, self.ledger.data), candidates)
        terms = replace(self.terms, price_list=price(read_candidates(model, candidates)), yardstick=None)
        later = Progress(model, terms, self.ledger, self.fingerprint)
        return later.fitted() if is_new or later.stand_ins != self.stand_ins else later

    def assign(self, rows: pd.DataFrame, candidates: Sequence[Mapping[Any, Any]]) -> bool:
        """`choose_mechanisms`, which must also know the labels that running experiments have set."""
        settings = [*candidates, *(own.intervention for own in self.ledger.pending)]
        return choose_mechanisms(self.model, self.terms.assigned, rows, settings)

    def check(self) -> None:
        """Refuse terms that cannot be served, now and not when rows come in."""
        self.tolerances()
        check_measure(self.model, self.terms.domains, self.terms.weights, self.terms.target)
        for arm in arms_of(self.terms.goal):
            InterventionReader(self.model)({node: own for node, own in arm.items() if not callable(own)})
        for node in self.lacking:
            if node not in self.stand_ins and all(node in own.intervention for own in self.terms.price_list.offered):
                raise ValueError(
                    f"Every candidate sets {node!r}, so its mechanism could never be learnt. Take the edges into it "
                    "out of the graph, or offer a candidate that leaves it alone."
                )
        _ = self.standing

    def tolerances(self) -> dict[Hashable, float]:
        """How far each numeric node may miss its setting."""
        return read_tolerances(self.model, self.terms.tolerance, self.ledger.first, self.terms.price_list.candidates)

    def choice(self) -> ExperimentChoice:
        """The choice of the next experiments."""
        offered = self.terms.price_list.offered
        return ExperimentChoice(self.model, self.objective, offered, self.ledger.pending, self.failures.chances)

    @cached_property
    def lacking(self) -> dict[Hashable, int]:
        """For a campaign that began with too few rows, how many more each node needs before the first fit."""
        counts = {node: needed - int(self.usable[node].sum()) for node, needed in self.needed.items()}
        return {node: count for node, count in counts.items() if count > 0}

    @cached_property
    def stand_ins(self) -> list[Hashable]:
        """The roots that every row and candidate sets. Their settings stand in for a distribution of their own."""
        ledger, roots = self.ledger, always_set_roots(self.model, self.terms.price_list.candidates)
        return [node for node in roots if (ledger.intervened[node] | ledger.data[node].isna()).all()]

    @cached_property
    def yardstick(self) -> Yardstick:
        """It comes from the rows of the first fit, so that the history keeps one measure."""
        terms, data = self.terms, self.ledger.data
        ends = (np.flatnonzero(self.usable[node])[needed - 1] + 1 for node, needed in self.needed.items())
        is_early = np.arange(len(data)) < max(ends, default=len(self.ledger.first))
        rows = {node: data[usable & is_early] for node, usable in self.usable.items()}
        arguments = terms.price_list.candidates, terms.domains, terms.weights, terms.target
        return terms.yardstick or make_yardstick(self.model, *arguments, rows)

    @cached_property
    def objective(self) -> Objective:
        """The goal's, or until the rows can guide it, that of filling the space."""
        terms, entries = self.terms, self.ledger.entries
        if self.lacking or self.is_flat:
            tried = [own.experiment.intervention for own in entries]
            return SpaceFilling(terms.price_list.offered, tried, self.failures.nodes)
        effort = replace(terms.effort, seed=(terms.effort.seed + len(entries)) % 2**31)
        arguments = self.model, terms.goal, terms.price_list.offered, lambda: self.yardstick, effort
        return objective_of(*arguments, self.stand_ins, self._unworkable())

    @cached_property
    def standing(self) -> dict[str, float]:
        """See `Objective.standing`. There is none while a label that would be set has not been seen."""
        labelled = {node: column for node in self.model.graph if not (column := column_of(self.model, node)).is_numeric}
        for setting in [*self.terms.price_list.candidates, *arms_of(self.terms.goal)] if labelled else ():
            labels = ((node, own) for node, own in setting.items() if node in labelled and not callable(own))
            if any(own not in (labelled[node].levels or ()) for node, own in labels):
                return {"risk": math.nan}
        return self.objective.standing()

    @property
    def failures(self) -> Failures:
        """A run fails if it cannot teach a node that has risk, or that the goal depends on."""
        graph, goal = self.model.graph, self.terms.goal
        nodes: Iterable[Hashable]
        if goal is not None:
            nodes = filter(graph.in_degree, with_causes(self.model.graph, measured_nodes(goal)))
        else:
            nodes = filter(graph.in_degree, graph) if self.lacking else self.yardstick.weights
        needs = {node: [node, *graph.predecessors(node)] for node in nodes}
        return Failures(self.model, self.ledger, needs, is_joint=goal is not None)

    @cached_property
    def is_flat(self) -> bool:
        """Whether the goal's node has shown one value only. A fit would be sure that it can show no other."""
        goal = self.terms.goal
        return goal is not None and self.ledger.data[measured_nodes(goal)[0]].nunique() < 2

    def _unworkable(self) -> list[Experiment]:
        """In the search for a setting, the experiments that are not expected to give the goal's node any value."""
        goal, offered = self.terms.goal, self.terms.price_list.offered
        if goal is None or isinstance(goal, LearnEffect):
            return []
        node = measured_nodes(goal)[0]
        return list(compress(offered, Failures(self.model, self.ledger, {node: [node]}).chances(offered)[:, 0] == 0))

    @cached_property
    def usable(self) -> dict[Hashable, Flags]:
        """The rows that teach each node."""
        data, was_set = self.ledger.data, self.ledger.intervened
        return {
            node: training_rows(self.model, node, data, was_set[node].to_numpy() & (node not in self.stand_ins))
            for node in self.model.graph
        }

    @cached_property
    def needed(self) -> dict[Hashable, int]:
        """A node needs a row more than a plane over its upstream roots takes."""
        graph = self.model.graph
        roots = {node for node in graph if not graph.in_degree(node)}
        return {
            node: 1 if node in roots else max(MIN_ROWS, len(roots & nx.ancestors(graph, node)) + 2)
            for node in (graph if is_too_short(self.model, self.ledger.first) else ())
        }
