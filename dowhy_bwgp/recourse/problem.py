"""A recourse problem as the user stated it, checked once, apart from the individuals."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np
from dowhy.gcm import ProbabilisticCausalModel
from dowhy.gcm.causal_mechanisms import InvertibleFunctionalCausalModel

from dowhy_bwgp.arrays import Flags
from dowhy_bwgp.checks import check_count, check_number, check_score
from dowhy_bwgp.graph.facts import MAX_SAMPLES
from dowhy_bwgp.graph.nodes import with_causes
from dowhy_bwgp.recourse.action_space import ActionSpace
from dowhy_bwgp.recourse.constraints import Constraint, SuccessProbability
from dowhy_bwgp.recourse.costs import ActionCost, RowFunction, cost_function, cost_units
from dowhy_bwgp.recourse.decision_rule import DecisionRule
from dowhy_bwgp.recourse.individuals import Individuals


@dataclass(frozen=True)
class Problem:
    """The arguments of `find_recourse` that hold for every individual."""

    causal_model: ProbabilisticCausalModel
    rule: DecisionRule
    actionable: Sequence[Hashable]
    constraint: Constraint
    threshold: float | None
    noise_correlation: float
    cost: ActionCost
    max_nodes: int | None
    feasible: RowFunction | None
    must_not_move: Mapping[Hashable, float]
    requested_samples: int | None

    def __post_init__(self) -> None:
        if not isinstance(self.constraint, Constraint):
            raise TypeError(f"constraint must be an ExpectedScore or a LowerConfidenceBound, not {self.constraint!r}.")
        if self.threshold is not None:
            check_score("threshold", self.threshold)
        if not callable(self.cost) and not (isinstance(self.cost, str) and self.cost in ("l2", "l1")):
            raise ValueError(f"cost must be 'l2', 'l1' or a function of the old and new rows, but it is {self.cost!r}.")
        if self.feasible is not None and not callable(self.feasible):
            raise TypeError(f"feasible must be a function of the old and new rows, but it is {self.feasible!r}.")
        for node, tolerance in self.must_not_move.items():
            if node in self.actionable:
                raise ValueError(f"{node!r} is both actionable and in must_not_move. Take it out of one of them.")
            check_number(f"must_not_move for {node!r}", tolerance, "a tolerance of at least 0", lambda own: own >= 0)
        if self.max_nodes is not None:
            check_count("max_nodes", self.max_nodes, least=1)
        if self.requested_samples is not None:
            check_count("num_samples", self.requested_samples, least=2, most=MAX_SAMPLES)
        if self.num_samples * self._risk < (1 if self.requested_samples else 10) - 1e-6:
            raise ValueError(
                f"{self.num_samples:,} draws are too few to check a confidence of {1 - self._risk:g}. Lower the "
                f"confidence or raise num_samples, which can be up to {MAX_SAMPLES:,}."
            )

    @property
    def _risk(self) -> float:
        return 1 - self.constraint.confidence if isinstance(self.constraint, SuccessProbability) else 0.5

    @property
    def num_samples(self) -> int:
        """As requested, or else enough for about ten draws to fail at the bound, and at least 1,000."""
        return self.requested_samples or int(np.clip(round(10 / self._risk), 1000, MAX_SAMPLES))

    @cached_property
    def rule_names(self) -> list[str]:
        """What breaking each rule on knock-on effects means."""
        moves = [f"moves {node}" for node in self.must_not_move]
        return moves if self.feasible is None else [*moves, "breaks the feasibility rule"]

    @cached_property
    def watched(self) -> list[Hashable]:
        """The nodes that the classifier or a rule reads."""
        read = {*self.rule.columns, *self.must_not_move}
        return [node for node in self._graph if node in read or self.feasible is not None]

    @cached_property
    def movable(self) -> set[Hashable]:
        """The nodes that some action can change."""
        return set(self.actionable).union(*(nx.descendants(self._graph, node) for node in self.actionable))

    @cached_property
    def simulated(self) -> list[Hashable]:
        """The movable nodes on which the verdict depends."""
        return [node for node in with_causes(self._graph, self.watched) if node in self.movable]

    def unknown_after(self, acted: Collection[Hashable], gaps: Collection[Hashable]) -> dict[Hashable, set[Hashable]]:
        """The nodes that setting ``acted`` moves by an unknown amount, each with those of ``gaps`` to blame."""
        causes: dict[Hashable, set[Hashable]] = {}
        for node in nx.topological_sort(self._graph):
            parents = self._graph.pred[node]
            if node in acted:
                causes[node] = {node}.intersection(gaps)
            elif moved := [causes[parent] for parent in parents if parent in causes]:
                causes[node] = {node, *parents}.intersection(gaps).union(*moved)
        return {node: blamed for node, blamed in causes.items() if blamed}

    @cached_property
    def reported(self) -> list[Hashable]:
        """The nodes whose knock-on effects are shown: every movable one that has a counterfactual."""
        lacking: set[Hashable] = set()
        order = [node for node in nx.topological_sort(self._graph) if node in self.movable]
        for node in order:
            parents = self.movable.intersection(self._graph.pred[node])
            is_invertible = isinstance(self.causal_model.causal_mechanism(node), InvertibleFunctionalCausalModel)
            if parents & lacking or (parents and not is_invertible):
                lacking.add(node)
        return [node for node in order if node not in lacking or node in self.simulated]

    def action_space(self, individuals: Individuals, row: int) -> ActionSpace:
        """The actions that are open to one individual."""
        lower, upper, choices = zip(*(limits.allowed(row) for limits in individuals.limits), strict=True)
        return ActionSpace(
            fact=np.array([limits.fact[row] for limits in individuals.limits]),
            lower=np.array(lower),
            upper=np.array(upper),
            step=np.array([limits.step for limits in individuals.limits]),
            choices={node: values for node, values in enumerate(choices) if values is not None},
            unordered=np.array([limits.domain.unordered for limits in individuals.limits]),
            unit=cost_units(individuals),
            max_nodes=self.max_nodes or len(self.actionable),
            leads_to=self._leads_to,
            cost=cost_function(self.cost, individuals, row),
        )

    @property
    def _graph(self) -> nx.DiGraph:
        return self.causal_model.graph

    @cached_property
    def _leads_to(self) -> Flags:
        """See `ActionSpace.leads_to`."""
        rows = []
        for node in self.actionable:
            others = set(self.actionable) - {node}
            cut = nx.restricted_view(self._graph, [], list(self._graph.out_edges(others)))
            reached = nx.descendants(cut, node)
            rows.append(
                [*(other in reached for other in self.actionable), bool((reached - others | {node}) & {*self.watched})]
            )
        return np.array(rows)
