"""Pushing actions through the causal model and on through the classifier."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Flags, Floats, Indices, Values, row_chunks
from dowhy_bwgp.graph.facts import CounterfactualWorlds
from dowhy_bwgp.recourse.individuals import Individuals, with_every_node
from dowhy_bwgp.recourse.problem import Problem
from dowhy_bwgp.recourse.row_functions import ask_rows
from dowhy_bwgp.recourse.search import DrawPlan
from dowhy_bwgp.recourse.verdicts import Judge, Verdicts

_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Outcomes:
    """What m actions lead to. Arrays have k draws, or one where all draws agree.

    Attributes:
        values: Each requested node's values, (m, k).
        verdicts: (m, k, classifiers).
        broken: (m, rules): the share of draws that break each rule on knock-on effects.
    """

    values: dict[Hashable, Values]
    verdicts: Verdicts
    broken: Floats


class ActionTester:
    """Tries actions for a few individuals, on any of several independent samples of draws."""

    def __init__(self, problem: Problem, individuals: Individuals, seed: int) -> None:
        self.problem, self.individuals = problem, individuals
        self.judge = Judge(problem.rule, problem.threshold)
        self._seed = seed
        self._worlds: dict[int, CounterfactualWorlds] = {}

    def worlds(self, sample: int) -> CounterfactualWorlds:
        """The draws of one sample. They are the same for every action, so that actions can be compared."""
        if sample not in self._worlds:
            problem = self.problem
            observed = with_every_node(self.individuals.observed, problem.causal_model.graph)
            self._worlds[sample] = CounterfactualWorlds(
                problem.causal_model, observed, problem.num_samples, self._seed + sample, problem.noise_correlation
            )
        return self._worlds[sample]

    def margins(self, rows: Indices, actions: Floats, draws: DrawPlan, verify: bool = False) -> tuple[Floats, Floats]:
        """For the individuals ``rows`` and their actions: the margins (m,) and the broken rules (m, rules)."""
        problem = self.problem
        margin, broken = np.empty(len(rows)), np.empty((len(rows), len(problem.rule_names)))
        nodes = [node for node in problem.watched if node in problem.movable]
        for lines, outcomes in self.outcomes(rows, actions, draws, nodes, verify):
            margin[lines] = problem.constraint.margin(outcomes.verdicts, draws.caution)
            broken[lines] = outcomes.broken
        return margin, broken

    def outcomes(
        self, rows: Indices, actions: Floats, draws: DrawPlan, nodes: Sequence[Hashable], verify: bool
    ) -> Iterator[tuple[slice, Outcomes]]:
        """The outcomes of the actions, in pieces of bounded size. ``nodes`` includes all watched ones that can move.

        With ``verify`` the user's rules are asked about every row, and checked more closely for mixing them up.
        """
        width = self.individuals.observed.shape[1] + len(self.problem.rule)
        for lines in row_chunks(len(rows), width * draws.count, _CELLS_AT_ONCE) if len(rows) else ():
            interventions = self.individuals.interventions(actions[lines])
            values = self.worlds(draws.sample).simulate(interventions, rows[lines], draws.count, nodes)
            yield lines, self._judge(rows[lines], values, draws.sample, verify)

    def _judge(self, rows: Indices, values: dict[Hashable, Values], sample: int, verify: bool) -> Outcomes:
        problem = self.problem
        watched = {node: values[node] for node in problem.watched if node in problem.movable}
        # A line whose draws all agree goes to the classifier once.
        is_distinct = np.zeros((len(rows), max((array.shape[1] for array in watched.values()), default=1)), dtype=bool)
        for array in watched.values():
            is_distinct |= (array != array[:, :1]).any(axis=1, keepdims=True) & ~pd.isna(array[:, :1])
        is_distinct[:, 0] = True
        position = (np.cumsum(is_distinct) - 1).reshape(is_distinct.shape)
        owners = rows[np.nonzero(is_distinct)[0]]
        changed = {node: np.broadcast_to(array, is_distinct.shape)[is_distinct] for node, array in watched.items()}

        breaks = []
        for node, tolerance in problem.must_not_move.items():
            fact = self.worlds(sample).facts[node][owners]
            breaks.append(_has_moved(fact, changed.get(node, fact), tolerance))
        if problem.feasible is not None:
            frames = [self.individuals.frame(owners, {}), self.individuals.frame(owners, changed)]
            breaks.append(ask_rows(problem.feasible, frames, "The feasibility rule", verify) == 0)
        broken = np.reshape(breaks, (len(breaks), len(owners))).T[position].mean(axis=1)
        verdicts = self.judge.verdicts(self.individuals.frame(owners, changed, problem.rule.columns), verify)
        return Outcomes(values, verdicts[position], broken)


def _has_moved(fact: Values, values: Values, tolerance: float) -> Flags:
    if fact.dtype == object:
        return np.asarray((values != fact) & ~pd.isna(fact))
    return np.asarray(np.abs(values - fact) > tolerance)
