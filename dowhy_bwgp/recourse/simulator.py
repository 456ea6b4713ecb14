"""Pushing actions through the causal model and on through the classifier."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dowhy_bwgp.queries.worlds import CounterfactualWorlds
from dowhy_bwgp.recourse.action_space import Floats
from dowhy_bwgp.recourse.decision_rule import one_number_per_row
from dowhy_bwgp.recourse.individuals import Individuals
from dowhy_bwgp.recourse.problem import Problem
from dowhy_bwgp.recourse.search import Draws

Rows = NDArray[np.intp]

_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Outcomes:
    """What m actions lead to. Arrays have k draws, or one where all draws agree.

    Attributes:
        values: Each requested node's values, (m, k).
        scores: (m, k, classifiers).
        broken: (m, rules): the share of draws that break each rule on knock-on effects.
    """

    values: dict[Hashable, NDArray[Any]]
    scores: Floats
    broken: Floats


class Simulator:
    """Tries actions for a few individuals, on any of several independent samples of draws."""

    def __init__(self, problem: Problem, individuals: Individuals, seed: int) -> None:
        self.problem, self.individuals = problem, individuals
        self._seed = seed
        self._worlds: dict[int, CounterfactualWorlds] = {}

    def worlds(self, sample: int) -> CounterfactualWorlds:
        """The draws of one sample. They are the same for every action, so that actions can be compared."""
        if sample not in self._worlds:
            problem, observed = self.problem, self.individuals.observed
            self._worlds[sample] = CounterfactualWorlds(
                problem.causal_model, observed, problem.num_samples, self._seed + sample, problem.noise_correlation
            )
        return self._worlds[sample]

    def margins(self, rows: Rows, actions: Floats, draws: Draws) -> tuple[Floats, Floats]:
        """For the individuals ``rows`` and their actions: the margins (m,) and the broken rules (m, rules)."""
        problem = self.problem
        margin, broken = np.empty(len(rows)), np.empty((len(rows), len(problem.rule_names)))
        nodes = [node for node in problem.watched if node in problem.movable]
        for lines, outcomes in self.outcomes(rows, actions, draws, nodes):
            margin[lines] = problem.constraint.margin(outcomes.scores, problem.threshold, draws.caution)
            broken[lines] = outcomes.broken
        return margin, broken

    def outcomes(
        self, rows: Rows, actions: Floats, draws: Draws, nodes: Sequence[Hashable]
    ) -> Iterator[tuple[slice, Outcomes]]:
        """The outcomes of the actions, in pieces of bounded size. ``nodes`` includes all watched ones that can move."""
        width = self.individuals.observed.shape[1] + len(self.problem.rule)
        size = max(_CELLS_AT_ONCE // (width * draws.count), 1)
        for start in range(0, len(rows), size):
            lines = slice(start, start + size)
            interventions = self.individuals.interventions(actions[lines])
            values = self.worlds(draws.sample).simulate(interventions, rows[lines], draws.count, nodes)
            yield lines, self._judge(rows[lines], values, draws.sample)

    def _judge(self, rows: Rows, values: dict[Hashable, NDArray[Any]], sample: int) -> Outcomes:
        problem = self.problem
        watched = {node: values[node] for node in problem.watched if node in problem.movable}
        # A line whose draws all agree goes to the classifier once.
        is_distinct = np.zeros((len(rows), max((array.shape[1] for array in watched.values()), default=1)), dtype=bool)
        for array in watched.values():
            is_distinct |= (array != array[:, :1]).any(axis=1, keepdims=True)
        is_distinct[:, 0] = True
        position = (np.cumsum(is_distinct) - 1).reshape(is_distinct.shape)
        owners = rows[np.nonzero(is_distinct)[0]]
        changed = {node: np.broadcast_to(array, is_distinct.shape)[is_distinct] for node, array in watched.items()}

        breaks = []
        for node, tolerance in problem.must_not_move.items():
            fact = self.worlds(sample).facts[node][owners]
            breaks.append(_has_moved(fact, changed.get(node, fact), tolerance))
        if problem.feasible is not None:
            verdict = problem.feasible(self.individuals.frame(owners, {}), self.individuals.frame(owners, changed))
            breaks.append(one_number_per_row(verdict, len(owners), "The feasibility rule") == 0)
        broken = np.reshape(breaks, (len(breaks), len(owners))).T[position].mean(axis=1)
        scores = problem.rule.scores(self.individuals.frame(owners, changed, problem.rule.columns))
        return Outcomes(values, scores[position], broken)


def _has_moved(fact: NDArray[Any], values: NDArray[Any], tolerance: float) -> NDArray[np.bool_]:
    if fact.dtype == object:
        return np.asarray(values != fact)
    return np.asarray(np.abs(values - fact) > tolerance)
