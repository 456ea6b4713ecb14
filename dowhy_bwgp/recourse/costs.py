"""The cost of an action. Only the values that it sets count, not their knock-on effects."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.recourse.individuals import Individuals
from dowhy_bwgp.recourse.row_functions import ask_rows

RowFunction = Callable[[pd.DataFrame, pd.DataFrame], Any]
ActionCost = Literal["l2", "l1"] | RowFunction


def cost_function(cost: ActionCost, individuals: Individuals, row: int) -> Callable[[Floats], Floats]:
    """One individual's cost as a function of actions, (m, nodes) to (m,)."""
    fact = np.array([limits.fact[row] for limits in individuals.limits])
    unordered = np.array([limits.domain.unordered for limits in individuals.limits])
    unit = cost_units(individuals)

    def norm(actions: Floats) -> Floats:
        change = np.fmax(np.abs(actions - fact), 0)
        change = np.where(unordered, change > 0, change) / unit
        total: Floats = change.sum(axis=1) if cost == "l1" else np.sqrt((change**2).sum(axis=1))
        return total

    def users_own(function: RowFunction, actions: Floats) -> Floats:
        if not len(actions):
            return np.zeros(len(actions))
        rows = np.full(len(actions), row)
        new = individuals.frame(rows, individuals.interventions(np.where(np.isnan(actions), fact, actions)))
        costs = ask_rows(function, [individuals.frame(rows, {}), new], "The cost function")
        if (costs < 0).any():
            raise ValueError(f"The cost function must not be negative, but it returned {costs.min():g}.")
        return np.where(np.isnan(actions).all(axis=1), 0.0, costs)

    return partial(users_own, cost) if callable(cost) else norm


def cost_units(individuals: Individuals) -> Floats:
    """The change in each node that costs 1: its range in the data, over its weight."""
    return np.array([limits.domain.span / limits.weight for limits in individuals.limits])
