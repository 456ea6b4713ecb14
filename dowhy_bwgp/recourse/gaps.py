"""Telling the missing values that stand in the way of advice from those that nothing depends on."""

from collections.abc import Collection, Hashable
from functools import cached_property

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats, Indices
from dowhy_bwgp.recourse.probing import Rule, compares_gap, reads, takes_gap
from dowhy_bwgp.recourse.row_functions import ask_rows
from dowhy_bwgp.recourse.tester import ActionTester

Lacking = dict[int, list[Hashable]]

_PROBES = 256


def gaps_under_actions(tester: ActionTester, actions: Floats) -> Lacking:
    """For each individual who lacks values that their action's verdict or cost depends on, those columns."""
    blocking = {}
    for group in _groups(tester, actions):
        for row in group.rows.tolist():
            acted = [tester.problem.actionable[node] for node in np.flatnonzero(~np.isnan(actions[row])).tolist()]
            if lacking := group.in_order(group.needed(acted).union(acted)):
                blocking[row] = lacking
    _refuse_absent(tester, blocking)
    return blocking


def gaps_in_search(tester: ActionTester) -> tuple[Lacking, dict[int, Lacking]]:
    """The gaps of those who can get no advice; and of the others, the gaps that rule out each actionable node."""
    problem = tester.problem
    blocking: Lacking = {}
    barring: dict[int, Lacking] = {}
    for group in _groups(tester, np.full((len(tester.individuals), len(problem.actionable)), np.nan)):
        needs = [group.needed([node]) for node in problem.actionable]
        has_option = any(
            not needed and node in problem.simulated and node not in group.gaps
            for node, needed in zip(problem.actionable, needs, strict=True)
        )
        if any(needs) and not has_option:
            blocking |= dict.fromkeys(group.rows.tolist(), group.in_order(set().union(*needs)))
        else:
            barred = {node: group.in_order(needed) for node, needed in enumerate(needs) if needed}
            barring |= dict.fromkeys(group.rows.tolist(), barred)
    _refuse_absent(tester, blocking)
    return blocking, barring


def no_value_for(columns: Collection[Hashable]) -> str:
    """The reason that `blocked_by` gives."""
    return f"no value for {', '.join(map(str, columns))}"


def _refuse_absent(tester: ActionTester, blocking: Lacking) -> None:
    columns = list(tester.individuals.observed.columns)
    if absent := dict.fromkeys(node for lacking in blocking.values() for node in lacking if node not in columns):
        raise ValueError(
            f"observed_data lacks {', '.join(map(repr, absent))}, on which the advice depends. "
            f"Its columns are {columns}."
        )


def _groups(tester: ActionTester, actions: Floats) -> list["_Group"]:
    observed = tester.individuals.observed
    absent = [node for node in tester.problem.causal_model.graph if node not in observed.columns]
    patterns, pattern_of_row = np.unique(observed.isna().to_numpy(), axis=0, return_inverse=True)
    return [
        _Group(tester, np.flatnonzero(pattern_of_row.ravel() == number), gaps, actions)
        for number, is_missing in enumerate(patterns)
        if (gaps := [*observed.columns[is_missing], *absent])
    ]


class _Group:
    """The individuals ``rows``, who all lack the columns ``gaps``."""

    def __init__(self, tester: ActionTester, rows: Indices, gaps: list[Hashable], actions: Floats) -> None:
        self.rows, self.gaps = rows, gaps
        self._simulator, self._problem, self._actions = tester, tester.problem, actions
        self._facts = tester.individuals.observed.iloc[rows]
        self._is_read: dict[Hashable, bool] = {}

    def in_order(self, columns: Collection[Hashable]) -> list[Hashable]:
        return [column for column in self.gaps if column in columns]

    def needed(self, acted: Collection[Hashable]) -> set[Hashable]:
        """The gaps that leave some rule without a value that it needs, once the nodes ``acted`` are set."""
        unknown = self._problem.unknown_after(acted, self.gaps)
        return self._needed_at_rest.union(*(causes for node, causes in unknown.items() if self._matters(node)))

    def _matters(self, node: Hashable) -> bool:
        """Whether a rule reads the node. One that takes gaps is no help, since it would not see the node move."""
        if node not in self._is_read:
            rules: list[Rule] = [scorer.answer for scorer in self._problem.rule.scorers if node in scorer.columns]
            rules += [] if self._problem.feasible is None else [self._feasible]
            self._is_read[node] = node in self._facts.columns and any(self._reads(rule, node) for rule in rules)
        return self._is_read[node] or node in self._problem.must_not_move

    @cached_property
    def _needed_at_rest(self) -> set[Hashable]:
        """The gaps that some rule reads and cannot take, even if they stay as they are."""
        problem, needed = self._problem, set[Hashable]()
        present = self.in_order(self._facts.columns)
        for scorer in problem.rule.scorers:
            if given := self.in_order(scorer.columns):
                needed.update(self._stumbles_on(scorer.answer, given, scorer.score, scorer.is_function))
        if problem.feasible is not None:
            needed.update(self._stumbles_on(self._feasible, present, self._checked(self._feasible), True))
        if callable(cost := problem.cost):

            def price(frame: pd.DataFrame) -> object:
                return cost(frame, frame)

            needed.update(self._stumbles_on(price, present, self._checked(price), False))
            needed.update(column for column in present if compares_gap(price, self._facts, column))
        return needed

    def _stumbles_on(self, rule: Rule, gaps: list[Hashable], checked: Rule, needs_proof: bool) -> list[Hashable]:
        try:
            checked(self._facts)
        except (TypeError, ValueError):
            return [column for column in gaps if self._reads(rule, column)]
        if not needs_proof:
            return []
        # The model speaks of every node, so two scores, which may be a yes and a no, do not excuse a gap in one.
        graph = self._problem.causal_model.graph
        return [
            column
            for column in gaps
            if self._reads(rule, column) and not takes_gap(rule, self._probes, column, 3 if column in graph else 1)
        ]

    def _reads(self, rule: Rule, column: Hashable) -> bool:
        return reads(rule, self._facts, column) or reads(rule, self._probes, column)

    def _feasible(self, frame: pd.DataFrame) -> object:
        assert self._problem.feasible is not None
        return self._problem.feasible(frame, frame)

    @staticmethod
    def _checked(rule: Rule) -> Rule:
        return lambda frame: ask_rows(rule, [frame], "The rule")

    @cached_property
    def _probes(self) -> pd.DataFrame:
        """The rows under a spread of actions, since a gap may only start to matter once something has changed."""
        problem, individuals, rng = self._problem, self._simulator.individuals, np.random.default_rng(0)
        owners = np.repeat(self.rows, _PROBES)
        actions = self._actions[owners]
        for settings, limits in zip(actions.T, individuals.limits, strict=True):
            lower = np.where(np.isfinite(limits.lower), limits.lower, limits.domain.low)[owners]
            upper = np.where(np.isfinite(limits.upper), limits.upper, limits.domain.high)[owners]
            values = lower + (upper - lower) * np.clip(rng.uniform(-0.1, 1.1, len(owners)), 0, 1)
            if limits.values is not None:
                values = rng.choice(limits.values, len(owners))
            elif limits.domain.has_whole_steps:
                values = values.round()
            is_tried = (rng.random(len(owners)) < 0.7) & (lower <= upper) & ~np.isnan(limits.fact[owners])
            settings[is_tried] = values[is_tried]
        nodes = [node for node in problem.watched if node in problem.movable and node in self._facts.columns]
        worlds = self._simulator.worlds(0)
        moved = {}
        for node, draws in worlds.simulate(individuals.interventions(actions), owners, 1, nodes).items():
            moved[node] = np.where(pd.isna(draws[:, 0]), worlds.facts[node][owners], draws[:, 0])
        return individuals.frame(owners, {node: values for node, values in moved.items() if node not in self.gaps})
