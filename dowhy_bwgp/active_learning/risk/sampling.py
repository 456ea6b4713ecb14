"""Algorithm 1 of Rubenstein et al.: the value of experiments on any DAG, by simulating their rows."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from joblib import delayed

from dowhy_bwgp.active_learning.candidates import Experiment
from dowhy_bwgp.active_learning.objective import Effort, Gains
from dowhy_bwgp.active_learning.risk.beliefs import Belief
from dowhy_bwgp.active_learning.risk.information import Knowledge, PlannedRows
from dowhy_bwgp.active_learning.simulation import simulate_rows
from dowhy_bwgp.arrays import Floats, Indices, Values, distinct_rows
from dowhy_bwgp.graph.population import Population
from dowhy_bwgp.graph.tasks import run_calls

# A larger experiment is simulated by this many rows, each of which stands for several.
MAX_SIMULATED_ROWS = 32
_MAX_LANDMARKS = 256
_DEFAULT_ROWS_IN_ALL = 4096
_FLOATS_PER_CHUNK = 2**23
_FLOATS_KEPT = 2**26
_MAX_BYTES = 2e9

_State = dict[Hashable, list[Knowledge]]


class _Lesson(NamedTuple):
    """Which experiments leave a node alone, and their rows as each part of its belief sees them."""

    node: Hashable
    experiments: list[int]
    views: list[PlannedRows]


class LearntFunctions(Protocol):
    """An objective that is a weighted sum of the doubts about some nodes' functions."""

    effort: Effort
    weights: dict[Hashable, float]

    def belief(self, node: Hashable, landmarks: Values | None) -> Belief: ...

    def population(self, num_units: int, num_samples: int, repeat: int = 0) -> Population:
        """Those that differ in ``repeat`` share their posterior draws and nothing else."""

    def figures(self, risks: Floats) -> dict[str, float]:
        """Return a run sheet's figures, from each node's unweighted risk."""


class SampledForecast:
    """The value of each of ``experiments``, given the data and any experiments committed to so far.

    Each simulated outcome keeps its own account of what the committed experiments taught, since that depends on where
    their rows fall. ``upcoming`` lists the experiments that may be committed, ``num_commits`` at most.
    """

    def __init__(
        self,
        objective: LearntFunctions,
        experiments: Sequence[Experiment],
        upcoming: Sequence[Experiment],
        num_commits: int,
    ) -> None:
        effort = objective.effort
        self._experiments, self._weights, self._objective = experiments, objective.weights, objective
        sizes = np.array([_simulated_rows(experiment) for experiment in experiments])
        self._new_population = objective.population
        self._num_committed = 0
        landmarks = self._landmarks([*upcoming, *experiments]) if upcoming or sizes.max() > 1 else {}
        self._beliefs = {node: objective.belief(node, landmarks.get(node)) for node in self._weights}
        self._state = {node: belief.today() for node, belief in self._beliefs.items()}
        widths = [sum(len(part.spectrum) for part in parts) for parts in self._state.values()]
        committed_rows = num_commits * max(map(_simulated_rows, upcoming), default=0)
        num_outcomes = _num_outcomes(effort.num_samples, sizes, self._state, committed_rows)
        self._population = self._new_population(int(sizes.max()), num_outcomes)
        self._chunks = []
        for size in np.unique(sizes):
            members = np.flatnonzero(sizes == size)
            step = max(1, _FLOATS_PER_CHUNK // (num_outcomes * size * max(*widths, 256)))
            self._chunks += [members[start : start + step] for start in range(0, len(members), step)]
        self._keep = bool(upcoming) and num_outcomes * sizes.sum() * sum(widths) <= _FLOATS_KEPT
        self._kept: list[list[_Lesson]] = []

    def gains(self) -> Gains:
        """Return the value of each experiment, were it the next."""
        if self._kept:
            scores = [
                _score(lessons, self._state, self._weights, self._population.num_samples, len(chunk))
                for chunk, lessons in zip(self._chunks, self._kept, strict=True)
            ]
        else:
            evaluate = partial(delayed(_evaluate), self._population, self._beliefs, self._state, self._weights)
            calls = [evaluate([self._experiments[index] for index in chunk], self._keep) for chunk in self._chunks]
            results = run_calls(calls, self._objective.effort.n_jobs, "Ranking experiments")
            scores = [score for score, _ in results]
            self._kept = [lessons for _, lessons in results if self._keep]
        order = np.argsort(np.concatenate(self._chunks))
        by_node = np.concatenate([score.by_node for score in scores])
        return Gains(by_node[order], np.concatenate([score.standard_error for score in scores])[order])

    def commit(self, experiment: Experiment) -> None:
        """Count on an experiment's rows, in the same posterior draws but with noise of their own."""
        self._num_committed += 1
        population = self._new_population(
            _simulated_rows(experiment), self._population.num_samples, repeat=self._num_committed
        )
        for node, _, views in _lessons(population, self._beliefs, [experiment]):
            self._state[node] = [part.after(rows) for part, rows in zip(self._state[node], views, strict=True)]

    def figures(self) -> dict[str, float]:
        risks = [sum(part.risk().mean() for part in parts) for parts in self._state.values()]
        return self._objective.figures(np.array(risks))

    def _landmarks(self, experiments: list[Experiment]) -> dict[Hashable, Values]:
        """Some of the parents' values that the experiments lead to."""
        interventions = list({repr(other.intervention): other.intervention for other in experiments}.values())
        interventions = interventions[:: -(-len(interventions) // _MAX_LANDMARKS)]
        num_outcomes = min(MAX_SIMULATED_ROWS, _MAX_LANDMARKS // len(interventions))
        population = self._new_population(1, num_outcomes)
        values = simulate_rows(population, interventions, 1, _parents(population, self._weights))
        landmarks = {}
        for node in self._weights:
            columns = [values[parent].ravel() for parent in population.parents[node]]
            landmarks[node] = np.column_stack(columns)[distinct_rows(columns)[0]]
        return landmarks


def _parents(population: Population, nodes: Iterable[Hashable]) -> set[Hashable]:
    return {parent for node in nodes for parent in population.parents[node]}


def _simulated_rows(experiment: Experiment) -> int:
    return min(experiment.rows, MAX_SIMULATED_ROWS)


def _num_outcomes(requested: int | None, sizes: Indices, state: _State, committed_rows: int) -> int:
    """Choose how many outcomes to simulate, within the memory that cannot be split into chunks."""
    widths = [[len(part.spectrum) for part in parts] for parts in state.values()]
    remembered = sum(width * min(2 * width, committed_rows) for node in widths for width in node)
    # Working on one experiment takes about six copies of its rows' features.
    bytes_each = 8 * (remembered + 6 * int(sizes.max()) * max(256, *map(sum, widths)))
    most = int(_MAX_BYTES // bytes_each)
    num_outcomes = requested or max(2, min(most, int(np.clip(_DEFAULT_ROWS_IN_ALL // sizes.sum(), 8, 128))))
    if num_outcomes > most:
        raise ValueError(
            f"Simulating {num_outcomes:,} outcomes would take {num_outcomes * bytes_each / 1e9:.1f} GB, but the limit "
            f"is {_MAX_BYTES / 1e9:g} GB. Lower num_samples, plan fewer steps, or name a target."
        )
    return num_outcomes


def _evaluate(
    population: Population,
    beliefs: dict[Hashable, Belief],
    state: _State,
    weights: dict[Hashable, float],
    experiments: list[Experiment],
    keep: bool,
) -> tuple[Gains, list[_Lesson]]:
    lessons = _lessons(population, beliefs, experiments)
    if not keep:
        return _score(lessons, state, weights, population.num_samples, len(experiments)), []
    kept = list(lessons)
    return _score(kept, state, weights, population.num_samples, len(experiments)), kept


def _lessons(
    population: Population, beliefs: dict[Hashable, Belief], experiments: list[Experiment]
) -> Iterator[_Lesson]:
    """Simulate experiments of one size, and yield what they show of one node at a time."""
    size = _simulated_rows(experiments[0])
    values = simulate_rows(population, [own.intervention for own in experiments], size, _parents(population, beliefs))
    repeats = np.array([experiment.rows / size for experiment in experiments])
    for node, belief in beliefs.items():
        if free := [index for index, experiment in enumerate(experiments) if node not in experiment.intervention]:
            parents = [values[parent][:, free] for parent in population.parents[node]]
            yield _Lesson(node, free, belief.rows(parents, repeats[free]))


def _score(
    lessons: Iterable[_Lesson], state: _State, weights: dict[Hashable, float], num_outcomes: int, num_experiments: int
) -> Gains:
    gains, nodes = np.zeros((num_outcomes, num_experiments, len(weights))), list(weights)
    for node, free, views in lessons:
        gain = sum(part.gain(rows) for part, rows in zip(state[node], views, strict=True))
        gains[:, free, nodes.index(node)] = weights[node] * gain
    # An ensemble's estimate of no gain at all is as often below zero as above.
    return Gains(gains.mean(axis=0).clip(min=0), gains.sum(axis=2).std(axis=0, ddof=1) / np.sqrt(num_outcomes))
