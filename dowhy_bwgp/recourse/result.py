"""What `find_recourse` returns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dowhy_bwgp.recourse.assessment import Assessment, Effect
from dowhy_bwgp.recourse.constraints import SuccessProbability
from dowhy_bwgp.recourse.individuals import Individuals
from dowhy_bwgp.recourse.problem import Problem
from dowhy_bwgp.recourse.tables import describe, nested_index, summary_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONFIDENCES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Recourse:
    """Advice for each individual: the cheapest action that works, and its alternatives, or else the best attempt."""

    def __init__(
        self,
        problem: Problem,
        individuals: Individuals,
        solve: Callable[[Problem, Individuals], list[list[Assessment]]],
    ) -> None:
        self._problem, self._individuals, self._solve = problem, individuals, solve
        self._index = individuals.observed.index
        self._advice = solve(problem, individuals)

    @property
    def actions(self) -> pd.DataFrame:
        """The values to set: a row per individual, a column per actionable node, missing where it is left alone.

        Where ``summary().found`` is False this is the best attempt, which keeps the limits but is not enough.
        """
        return self._action_table([advice[0] for advice in self._advice], self._index)

    def summary(self) -> pd.DataFrame:
        """A row per individual, with the columns that `evaluate_actions` describes."""
        return summary_table([advice[0] for advice in self._advice], self._index)

    def alternatives(self) -> pd.DataFrame:
        """Every action, indexed by row label and rank, with the column groups ``"action"`` and ``"summary"``."""
        counts = [len(advice) for advice in self._advice]
        index = nested_index(self._index, counts, [rank for count in counts for rank in range(count)], "rank")
        return self._side_by_side([item for advice in self._advice for item in advice], index)

    def effects(self) -> pd.DataFrame:
        """What each individual's first action does, indexed by row label and node, for the nodes that it moves.

        ``is_set`` tells the action from its knock-on effects. ``expected`` is the mean, with the central 90% interval
        from ``lower`` to ``upper``; for a node with levels it is the likeliest one, with its ``probability``.
        """
        effects = [effect for advice in self._advice for effect in advice[0].effects]
        counts = [len(advice[0].effects) for advice in self._advice]
        index = nested_index(self._index, counts, [effect.node for effect in effects], "node")
        columns = [field.name for field in fields(Effect) if field.name != "node"]
        return pd.DataFrame([asdict(effect) for effect in effects], index=index, columns=columns)

    def explain(self, row: Hashable | None = None) -> str:
        """The advice in words, for the individual with the index label ``row``, or for all."""
        positions = range(len(self._index)) if row is None else self._positions(row)
        return "\n".join(describe(self._index[position], self._advice[position]) for position in positions)

    def tradeoff(self, row: Hashable | None = None, confidences: Sequence[float] = _CONFIDENCES) -> pd.DataFrame:
        """One individual's cheapest action at each confidence, laid out like `alternatives`.

        This searches again, once per confidence. ``row`` is an index label; by default the first one who must act.
        """
        position = self._one_position(row)
        problems = [replace(self._problem, constraint=SuccessProbability(level)) for level in confidences]
        best = [self._solve(problem, self._individuals[position : position + 1])[0][0] for problem in problems]
        return self._side_by_side(best, pd.Index(confidences, name="confidence"))

    def plot(
        self, row: Hashable | None = None, confidences: Sequence[float] = _CONFIDENCES, ax: "Axes | None" = None
    ) -> "Axes":
        """Plot `tradeoff`: cost against confidence, marked by the nodes that each action sets."""
        from dowhy_bwgp.plots.recourse import plot_tradeoff

        return plot_tradeoff(self.tradeoff(row, confidences), self._index[self._one_position(row)], ax)

    def __repr__(self) -> str:
        found = [advice[0] for advice in self._advice if advice[0].found]
        accepted = sum(not item.effects for item in found)
        return (
            f"Recourse({len(found) - accepted} with an action, {accepted} already accepted, "
            f"{len(self._advice) - len(found)} with none found)"
        )

    def _action_table(self, assessments: Sequence[Assessment], index: pd.Index) -> pd.DataFrame:
        actions = np.reshape([item.action for item in assessments], (len(index), len(self._problem.actionable)))
        return pd.DataFrame(self._individuals.interventions(actions), index=index)

    def _side_by_side(self, assessments: Sequence[Assessment], index: pd.Index) -> pd.DataFrame:
        tables = {"action": self._action_table(assessments, index), "summary": summary_table(assessments, index)}
        return pd.concat(tables, axis=1)

    def _positions(self, row: Hashable) -> list[int]:
        if row not in self._index:
            raise KeyError(f"observed_data has no row with the index label {row!r}.")
        return [int(position) for position in np.atleast_1d(np.arange(len(self._index))[self._index.get_loc(row)])]

    def _one_position(self, row: Hashable | None) -> int:
        if row is None:
            return next((position for position, advice in enumerate(self._advice) if advice[0].effects), 0)
        positions = self._positions(row)
        if len(positions) > 1:
            raise ValueError(f"{len(positions)} rows have the label {row!r}. Give observed_data a unique index.")
        return positions[0]
