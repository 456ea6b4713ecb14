"""The actions that a search has tried on one set of draws, and which of them lead."""

from dataclasses import dataclass, fields

import numpy as np

from dowhy_bwgp.arrays import Flags, Floats, Indices

_PRICE_OF_A_NODE = 0.003  # A further node has to save this share of the cost to be worth mentioning.
_MOST_SETS = 1000  # Sets are compared in pairs.


@dataclass(frozen=True)
class Trials:
    """Actions with their results.

    Attributes:
        actions: (m, nodes).
        cost: (m,).
        margin: (m,): how far past the constraint the action is; negative where it falls short.
        broken: (m, rules): the share of draws in which it breaks each of the user's rules on knock-on effects.
    """

    actions: Floats
    cost: Floats
    margin: Floats
    broken: Floats

    def __len__(self) -> int:
        return len(self.cost)

    def __getitem__(self, which: Indices | Flags | slice) -> "Trials":
        return Trials(*(getattr(self, field.name)[which] for field in fields(self)))

    def __add__(self, other: "Trials") -> "Trials":
        return Trials(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    @property
    def is_allowed(self) -> Flags:
        allowed: Flags = (self.broken == 0).all(axis=1) & np.isfinite(self.cost)
        return allowed

    @property
    def works(self) -> Flags:
        return self.is_allowed & (self.margin >= 0)

    def break_even_cost(self, margin_at_rest: float) -> Floats:
        """What each action would cost if stretched until it just works, by a secant through doing nothing."""
        gain = self.margin - margin_at_rest
        helps = self.is_allowed & (gain > 0)
        return np.where(helps, self.cost * -margin_at_rest / np.where(helps, gain, 1.0), np.inf)

    def cheapest(self, count: int, slack: float) -> "Trials":
        """The cheapest working action of each set of nodes that is among, or within ``slack`` of, the best."""
        working = self[self.works]
        return working[best_of_each_set(working.actions, working.cost, count, slack)]

    def closest(self, count: int) -> "Trials":
        """The actions nearest to working, one for each set of nodes; those that keep the rules come first."""
        order = np.lexsort((self.cost, -self.margin, self.broken.sum(axis=1), np.isinf(self.cost)))
        return self[_first_of_each_set(self.actions, order)[:count]]


def best_of_each_set(actions: Floats, cost: Floats, count: int, slack: float) -> Indices:
    """Positions of the cheapest action for each set of nodes, best first.

    A set that adds nodes to a cheaper set is no alternative to it, and is left out. The first ``count`` sets are
    kept, and any other that costs at most ``slack`` times the best.
    """
    is_set = ~np.isnan(actions)
    size = is_set.sum(axis=1)
    order = np.lexsort((size, cost * (1 + _PRICE_OF_A_NODE * size)))
    leaders = _first_of_each_set(actions, order[np.isfinite(cost[order])])[:_MOST_SETS]
    contains = ~(~is_set[leaders] @ is_set[leaders].T)
    leaders = leaders[~np.tril(contains, -1).any(axis=1)]
    return leaders[(np.arange(len(leaders)) < count) | (cost[leaders] / slack <= cost[leaders[:1]])]


def _first_of_each_set(actions: Floats, order: Indices) -> Indices:
    sets = np.ascontiguousarray(np.isnan(actions[order])).view(f"V{actions.shape[1]}").ravel()
    return order[np.sort(np.unique(sets, return_index=True)[1])]
