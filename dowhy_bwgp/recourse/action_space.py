"""The actions that are open to one individual, and what they cost.

An action is a row of coordinates, one for each actionable node: the number to set, or a label's position among the
node's levels. NaN leaves the node alone.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dowhy_bwgp.arrays import Flags, Floats, Indices
from dowhy_bwgp.recourse.swaps import Swap


@dataclass(frozen=True)
class ActionSpace:
    """Limits and costs for one individual. Arrays have an entry for each actionable node.

    Attributes:
        fact: Where the individual is.
        lower: The least that may be set; above ``upper`` if nothing may be.
        upper: The most that may be set.
        step: Changes are multiples of this; 0 where any change will do.
        choices: For nodes with a finite set of allowed values, those within the limits, sorted.
        unordered: Nodes whose values are names, where every change is the same size.
        unit: The change in each node that costs 1.
        max_nodes: How many nodes an action may set.
        leads_to: Entry (i, j) says that node i affects node j along a path through no other actionable node. A last
            column stands for the decision.
        cost: Maps actions (m, nodes) to their costs (m,).
        swaps: The groups of flags that the search has found to change only in pairs.
    """

    fact: Floats
    lower: Floats
    upper: Floats
    step: Floats
    choices: Mapping[int, Floats]
    unordered: Flags
    unit: Floats
    max_nodes: int
    leads_to: Flags
    cost: Callable[[Floats], Floats]
    swaps: tuple[Swap, ...] = ()

    @property
    def is_frozen(self) -> Flags:
        """The nodes that the limits allow no change in."""
        frozen: Flags = (self.lower > self.upper) | ((self.lower == self.fact) & (self.upper == self.fact))
        return frozen

    @property
    def usable(self) -> Indices:
        """The nodes that may be set and that can affect the decision."""
        matters = self._reach_decision(np.zeros((1, len(self.fact)), dtype=bool))[0]
        return np.flatnonzero(matters & (self.lower <= self.upper))

    def without(self, nodes: Collection[int]) -> "ActionSpace":
        """The space in which these nodes may not be set, as if their values were unknown."""
        is_out = np.isin(np.arange(len(self.fact)), list(nodes))
        return replace(
            self,
            fact=np.where(is_out, np.nan, self.fact),
            lower=np.where(is_out, 1.0, self.lower),
            upper=np.where(is_out, 0.0, self.upper),
            choices={node: values for node, values in self.choices.items() if node not in nodes},
        )

    def snap(self, actions: Floats) -> Floats:
        """Move each value that is set to the nearest allowed one."""
        snapped = np.clip(actions, self.lower, self.upper)
        stepped = self.step > 0
        if stepped.any():
            fact, step = self.fact[stepped], self.step[stepped]
            snapped[:, stepped] = fact + np.round((snapped[:, stepped] - fact) / step) * step
            snapped = np.clip(snapped, self.lower, self.upper)  # The limits lie on steps, up to rounding error.
        for node, values in self.choices.items():
            nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, snapped[:, node])]
            snapped[:, node] = np.where(np.isnan(snapped[:, node]), np.nan, nearest)
        return snapped

    def nearest_allowed(self, actions: Floats) -> Floats:
        """Like `snap`, but leave alone the nodes that may not be set at all."""
        return np.where(self.lower <= self.upper, self.snap(actions), np.nan)

    def forbids(self, actions: Floats) -> Flags:
        """Which of the values that are set break their node's limits."""
        is_allowed = np.abs(self.nearest_allowed(actions) - actions) <= 1e-9 * self.unit
        forbidden: Flags = ~np.isnan(actions) & ~is_allowed
        return forbidden

    def stretch(self, actions: Floats, factors: Floats) -> Floats:
        """Multiply each action's changes by its factor, as far as the limits allow."""
        stretched = self.fact + (actions - self.fact) * factors[:, None]
        return self.snap(np.where(self._is_rigid, actions, stretched))

    def stretch_to_cost(self, actions: Floats, costs: Floats) -> Floats:
        """Stretch or shrink each action, up to 16 times, until it costs just under its entry of ``costs``."""
        factors, ratio = np.full(len(actions), 1 / 16), 16.0
        for _ in range(12):
            factors = np.where(self.cost(self.stretch(actions, factors * ratio)) <= costs, factors * ratio, factors)
            ratio = np.sqrt(ratio)
        return self.stretch(actions, factors)

    def prune(self, actions: Floats, rng: np.random.Generator) -> Floats:
        """Drop settings that the graph shows to be idle, then random ones until ``max_nodes`` is kept."""
        for swap in self.swaps:
            actions = swap.mend(actions, rng)
        is_set = ~np.isnan(actions) & (self.lower <= self.upper)
        is_set &= self._reach_decision(is_set)
        # Setting a node to the value it has only matters if something upstream would have moved it.
        is_moved = is_set & (actions != self.fact)
        is_set &= is_moved | self._downstream_of(is_moved, is_set)
        if self.max_nodes < len(self.fact):
            turn = np.argsort(np.argsort(np.where(is_set, rng.random(is_set.shape), 2.0), axis=1), axis=1)
            is_set &= turn < self.max_nodes
        return np.where(is_set, actions, np.nan)

    @cached_property
    def _is_rigid(self) -> Flags:
        """The nodes whose changes have no size to stretch."""
        is_rigid = self.unordered.copy()
        for swap in self.swaps:
            is_rigid[[swap.holder, *swap.members]] = True
        return is_rigid

    def _reach_decision(self, is_set: Flags) -> Flags:
        """The nodes with a path to the decision that no node in ``is_set`` cuts."""
        reaches = np.broadcast_to(self.leads_to[:, -1], is_set.shape)
        while True:
            wider = reaches | ((reaches & ~is_set) @ self.leads_to[:, :-1].T)
            if (wider == reaches).all():
                return reaches
            reaches = wider

    def _downstream_of(self, is_moved: Flags, is_set: Flags) -> Flags:
        """The nodes that ``is_moved`` affects along a path that no node in ``is_set`` cuts."""
        reached = np.zeros_like(is_set)
        while True:
            wider = (is_moved | (reached & ~is_set)) @ self.leads_to[:, :-1]
            if (wider == reached).all():
                return reached
            reached = wider
