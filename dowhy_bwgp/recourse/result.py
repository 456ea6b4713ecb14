"""What `find_recourse` returns."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dowhy_bwgp.graph.tables import presented
from dowhy_bwgp.recourse.assessment import Assessment, NodeChange
from dowhy_bwgp.recourse.constraints import SuccessProbability
from dowhy_bwgp.recourse.individuals import Individuals
from dowhy_bwgp.recourse.problem import Problem
from dowhy_bwgp.recourse.tables import describe_advice, nested_index, own_labels, summary_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONFIDENCES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Query:
    """What it takes to search. The model, the classifier and the data's ranges all hold other people's data."""

    problem: Problem
    individuals: Individuals
    solve: Callable[[Problem, Individuals], list[list[Assessment]]]

    def action_table(self, assessments: Sequence[Assessment]) -> pd.DataFrame:
        actions = np.reshape([item.action for item in assessments], (len(assessments), len(self.problem.actionable)))
        return presented(self.problem.causal_model, pd.DataFrame(self.individuals.interventions(actions)))

    def only(self, position: int) -> "Query":
        return replace(self, individuals=self.individuals[position : position + 1])


class Recourse:
    """Advice for each individual: the cheapest action that works, and its alternatives, or else the best attempt.

    A pickle holds the advice alone, without the model, the classifier or the data. To send one person theirs, pickle
    `only`.
    """

    def __init__(self, query: Query) -> None:
        self._query: Query | None = query
        self._index = query.individuals.observed.index
        self._advice = query.solve(query.problem, query.individuals)
        self._best_actions = query.action_table([advice[0] for advice in self._advice])
        self._all_actions = query.action_table([item for advice in self._advice for item in advice])

    @property
    def actions(self) -> pd.DataFrame:
        """The values to set: a row per individual, a column per actionable node, missing where it is left alone.

        Where ``summary().found`` is False this is the best attempt, which keeps the limits but is not enough.
        """
        return self._best_actions.copy().set_axis(self._index)

    def summary(self) -> pd.DataFrame:
        """A row per individual, with the columns that `evaluate_actions` describes."""
        return summary_table([advice[0] for advice in self._advice], self._index)

    def alternatives(self) -> pd.DataFrame:
        """Every action, indexed by row label and rank, with the column groups ``"action"`` and ``"summary"``."""
        counts = [len(advice) for advice in self._advice]
        index = nested_index(self._index, counts, [rank for count in counts for rank in range(count)], "rank")
        return _side_by_side(self._all_actions, [item for advice in self._advice for item in advice], index)

    def effects(self) -> pd.DataFrame:
        """What each individual's first action does, indexed by row label and node, for the nodes that it moves.

        ``is_set`` tells the action from its knock-on effects. ``expected`` is the mean, beside the ``median`` and the
        central 90% interval from ``lower`` to ``upper``; for a node with levels it is the likeliest one, with its
        ``probability``.
        """
        effects = [effect for advice in self._advice for effect in advice[0].effects]
        counts = [len(advice[0].effects) for advice in self._advice]
        index = nested_index(self._index, counts, [effect.node for effect in effects], "node")
        columns = [field.name for field in fields(NodeChange) if field.name != "node"]
        return pd.DataFrame([asdict(effect) for effect in effects], index=index, columns=columns)

    def explain(self, row: Hashable | None = None) -> str:
        """The advice in words, for the individual with the index label ``row``, or for all."""
        positions = range(len(self._index)) if row is None else self._positions(row)
        labels = self._index.tolist()
        return "\n".join(describe_advice(labels[position], self._advice[position]) for position in positions)

    def only(self, row: Hashable) -> "Recourse":
        """The result of the individual with the index label ``row``, and of nobody else."""
        position, own = self._one_position(row), copy(self)
        start = sum(map(len, self._advice[:position]))
        own._query = self._query and self._query.only(position)
        own._index, own._advice = self._index[[position]], [self._advice[position]]
        own._best_actions = _own_rows(self._best_actions, position, 1)
        own._all_actions = _own_rows(self._all_actions, start, len(self._advice[position]))
        return own

    def tradeoff(self, row: Hashable | None = None, confidences: Sequence[float] = _CONFIDENCES) -> pd.DataFrame:
        """One individual's cheapest action at each confidence, laid out like `alternatives`.

        This searches again, once per confidence. ``row`` is an index label; by default the first one who must act.
        """
        if self._query is None:
            raise RuntimeError(
                "A pickled result holds no model or classifier, so it cannot search again. Call tradeoff or plot "
                "before pickling, or call find_recourse anew."
            )
        if not isinstance(confidences, Iterable):
            raise TypeError(f"confidences must be a list, such as [0.8, 0.95], but it is {confidences!r}.")
        query, levels = self._query.only(self._one_position(row)), list(confidences)
        problems = [replace(query.problem, constraint=SuccessProbability(level)) for level in levels]
        best = [query.solve(problem, query.individuals)[0][0] for problem in problems]
        return _side_by_side(query.action_table(best), best, pd.Index(levels, name="confidence"))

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

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_query": None, "_index": own_labels(self._index)}

    def __copy__(self) -> "Recourse":
        # A copy stays in the process, so unlike a pickle it can still search.
        twin = object.__new__(Recourse)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Recourse":
        return copy(self)  # Nothing that it holds is ever changed.

    def _positions(self, row: Hashable) -> list[int]:
        if not isinstance(row, Hashable):
            raise TypeError(f"row must be one label of observed_data's index, but it is a {type(row).__name__}.")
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


def _side_by_side(actions: pd.DataFrame, assessments: Sequence[Assessment], index: pd.Index) -> pd.DataFrame:
    return pd.concat({"action": actions.set_axis(index), "summary": summary_table(assessments, index)}, axis=1)


def _own_rows(table: pd.DataFrame, start: int, count: int) -> pd.DataFrame:
    return table.take(np.arange(start, start + count)).reset_index(drop=True)  # A slice would share its buffers.
