"""Finding the limits that bind, by trying actions past them.

Under a forest or a yes-or-no rule the score can be flat right up to a limit, so the best attempt does not point to it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dowhy_bwgp.arrays import Flags, Floats
from dowhy_bwgp.recourse.action_space import ActionSpace
from dowhy_bwgp.recourse.limits import FARTHEST, NodeLimits
from dowhy_bwgp.recourse.proposals import Proposer
from dowhy_bwgp.recourse.search import Asking, DrawPlan

_MOST_WITNESSES = 8


def actions_past_limits(
    space: ActionSpace,
    limits: Sequence[NodeLimits],
    closest: Floats,
    leaves_data: bool,
    count: int,
    draws: DrawPlan,
    rng: np.random.Generator,
) -> Asking[Floats]:
    """Try ``count`` actions that ignore the limits, and return a few that work and keep every limit that they can."""
    wide = _widened(space, limits, leaves_data)
    allowed, beyond = Proposer(space, rng), Proposer(wide, rng)
    # Each is an allowed action, or none, with one node set freely; or else it is free in all, or at a corner.
    kind = rng.choice(5, (count, 1))
    actions = np.where(kind == 0, np.nan, np.where(kind == 1, closest, allowed.anywhere(count)))
    freed = rng.permutation(np.resize(wide.usable, count))[:, None] == np.arange(len(space.fact))
    free = beyond.anywhere(count)
    if leaves_data:
        free = wide.stretch(free, beyond.sizes(count, 0.5 / FARTHEST, 1.0)[:, 0])
    actions = np.where(kind == 3, free, np.where(freed & ~np.isnan(free), free, actions))
    corners = np.where(rng.random(actions.shape) < 0.5, wide.lower, wide.upper)
    actions = np.where((kind == 4) & np.isin(np.arange(len(space.fact)), wide.usable), corners, actions)
    actions = wide.prune(actions, rng)
    actions = actions[_breaches(space, actions).any(axis=1)]
    actions = actions[(yield from _work(actions, draws))]

    breaches, first = np.unique(_breaches(space, actions), axis=0, return_index=True)
    actions = actions[first[np.argsort(breaches.sum(axis=1), kind="stable")[:_MOST_WITNESSES]]]
    for node in np.flatnonzero(~np.isnan(actions).all(axis=0)):
        dropped, pulled_in = actions.copy(), actions.copy()
        dropped[:, node], pulled_in[:, node] = np.nan, space.nearest_allowed(actions)[:, node]
        can_drop, can_pull = np.split((yield from _work(np.vstack([dropped, pulled_in]), draws))[:, None], 2)
        actions = np.where(can_drop, dropped, np.where(can_pull, pulled_in, actions))
    return actions


def _work(actions: Floats, draws: DrawPlan) -> Asking[Flags]:
    margin, broken = yield actions, draws
    works: Flags = (margin >= 0) & (broken == 0).all(axis=1)
    return works


def _breaches(space: ActionSpace, actions: Floats) -> Flags:
    """Which nodes' limits each action breaks, and in a last column, whether it sets too many."""
    return np.column_stack([space.forbids(actions), (~np.isnan(actions)).sum(axis=1) > space.max_nodes])


def _widened(space: ActionSpace, limits: Sequence[NodeLimits], leaves_data: bool) -> ActionSpace:
    """The space that only the data's range, or else only the kinds of the columns, would limit."""
    lower, upper, choices = space.lower.copy(), space.upper.copy(), {}
    for node, (fact, own) in enumerate(zip(space.fact, limits, strict=True)):
        domain = own.domain
        if np.isnan(fact):
            continue
        if domain.levels is not None:
            choices[node] = domain.levels if own.values is None else np.union1d(domain.levels, own.values)
            lower[node], upper[node] = choices[node][[0, -1]]
            continue
        ends = [domain.low, domain.high, fact] + [lower[node], upper[node]] * bool(lower[node] <= upper[node])
        reach = leaves_data * FARTHEST * domain.span
        lower[node] = max(min(ends) - reach, domain.column.lower)
        upper[node] = min(max(ends) + reach, domain.column.upper)
    step = np.array([own.step or float(own.domain.is_whole and own.domain.levels is None) for own in limits])
    return replace(space, lower=lower, upper=upper, step=step, choices=choices, max_nodes=len(lower), swaps=())
