"""Telling the missing values that stand in the way of advice from those that nothing depends on."""

from collections.abc import Callable, Hashable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from dowhy_bwgp.recourse.action_space import Floats
from dowhy_bwgp.recourse.decision_rule import Scorer
from dowhy_bwgp.recourse.individuals import Individuals
from dowhy_bwgp.recourse.problem import Problem
from dowhy_bwgp.recourse.row_functions import ask_rows


def blocking_gaps(problem: Problem, individuals: Individuals, actions: Floats) -> dict[int, list[Hashable]]:
    """For each individual who lacks values that the verdict or the action's cost depends on, their columns."""
    observed = individuals.observed
    absent = [node for node in problem.causal_model.graph if node not in observed.columns]
    patterns, pattern_of_row = np.unique(observed.isna().to_numpy(), axis=0, return_inverse=True)
    blocking = {}
    for number, is_missing in enumerate(patterns):
        rows, gaps = np.flatnonzero(pattern_of_row.ravel() == number), [*observed.columns[is_missing], *absent]
        relied_on = _relied_on(problem, observed.iloc[rows], gaps) if gaps else set()
        for row in rows.tolist():
            changed = {problem.actionable[node] for node in np.flatnonzero(~np.isnan(actions[row])).tolist()}
            if lacking := [column for column in gaps if column in relied_on or column in changed]:
                blocking[row] = lacking
    if needed := [node for node in absent if any(node in lacking for lacking in blocking.values())]:
        raise ValueError(
            f"observed_data lacks {', '.join(map(repr, needed))}, on which the advice depends. "
            f"Its columns are {list(observed.columns)}."
        )
    return blocking


def _relied_on(problem: Problem, rows: pd.DataFrame, gaps: list[Hashable]) -> set[Hashable]:
    """The gaps, shared by ``rows``, that leave some rule without a value that it reads."""
    relied_on: set[Hashable] = set()
    cost, feasible = problem.cost, problem.feasible
    for node, causes in problem.unknown_without(gaps).items():
        can_move = node in problem.movable
        # A value that is missing and stays so is the business of a classifier, which may well accept gaps.
        readers: list[Callable[..., Any]] = [
            scorer.answer
            for scorer in problem.rule.scorers
            if node in scorer.columns and (can_move or scorer.is_function)
        ]
        readers += [] if feasible is None else [lambda frame: feasible(frame, frame)]
        is_read = node in rows.columns and any(_reads(reader, rows, node) for reader in readers)
        if is_read or (can_move and node in problem.must_not_move):
            relied_on |= causes
    if callable(cost):
        try:
            ask_rows(cost, [rows, rows], "The cost function")
        except (TypeError, ValueError):
            present = [column for column in gaps if column in rows.columns]
            relied_on.update(column for column in present if _reads(lambda frame: cost(frame, frame), rows, column))
    return relied_on.union(*(_stumbles_on(scorer, rows, gaps) for scorer in problem.rule.scorers))


def _stumbles_on(scorer: Scorer, rows: pd.DataFrame, gaps: list[Hashable]) -> list[Hashable]:
    """The gaps that leave the rows without a true score as they stand."""
    gaps = [column for column in gaps if column in scorer.columns]
    if not gaps:
        return []
    try:
        scorer.score(rows)
    except (TypeError, ValueError):
        return [column for column in gaps if _reads(scorer.answer, rows, column)]
    if scorer.is_function and np.asarray(scorer.answer(rows)).dtype.kind != "f":
        # A comparison with a missing value quietly says no.
        return [column for column in gaps if _reads(scorer.answer, rows, column)]
    return []


class _Untouchable:
    """A cell that fails on any use. Leaving the column out would also fail a rule that only drops it."""

    was_used = False  # pandas swallows the errors of a lookup.

    def _refuse(self, *_: object) -> NoReturn:
        self.was_used = True
        raise RuntimeError("This cell has no value.")

    __eq__ = __ne__ = __hash__ = __bool__ = __str__ = _refuse


def _reads(function: Callable[[pd.DataFrame], Any], rows: pd.DataFrame, column: Hashable) -> bool:
    """Whether the function uses the column's cells, or its answer or its error changes when they cannot be used."""
    spoilt, cell = rows.copy(), _Untouchable()
    spoilt[column] = np.full(len(rows), cell)
    return _outcome(function, spoilt) != _outcome(function, rows.copy()) or cell.was_used


def _outcome(function: Callable[[pd.DataFrame], Any], rows: pd.DataFrame) -> bytes | str:
    try:
        return np.asarray(function(rows), dtype=np.float64).round(9).tobytes()
    except Exception as error:  # Each library has errors of its own.
        return repr(error)
