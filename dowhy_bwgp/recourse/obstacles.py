"""Saying what stood in the way when no action works."""

from collections.abc import Sequence

import numpy as np

from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.recourse.action_space import ActionSpace
from dowhy_bwgp.recourse.assessment import Assessment
from dowhy_bwgp.recourse.limits import NodeLimits
from dowhy_bwgp.recourse.problem import Problem
from dowhy_bwgp.recourse.trials import Trials


def name_obstacles(
    problem: Problem,
    limits: Sequence[NodeLimits],
    space: ActionSpace,
    trials: Trials | None,
    attempt: Assessment,
    past_limits: Floats,
) -> str:
    """Why the best ``attempt`` falls short, going by the ``trials`` and by actions ``past_limits`` that would work."""
    names = np.array([str(node) for node in problem.actionable])
    is_frozen, is_free = space.is_frozen & ~np.isnan(space.fact), ~space.is_frozen
    reasons = [f"the limits allow no change in {', '.join(names[is_frozen])}"] if is_frozen.any() else []
    if not is_free[space.usable].any() and is_free.any():
        reasons.append(f"the classifier reads nothing that {', '.join(names[is_free])} can affect")
    if trials is not None:
        would_work = trials[trials.margin >= 0]
        for name, is_broken in zip(problem.rule_names, (would_work.broken > 0).T, strict=True):
            if is_broken.any():
                reasons.append(f"an action would work, but it {name}")
        if np.isinf(would_work.cost).any():
            reasons.append("an action would work, but its cost is infinite")

    is_moved = ~np.isnan(attempt.action) & (attempt.action != space.fact) & ~space.unordered
    is_barred = space.forbids(past_limits) & is_free
    is_above, is_below = (
        is_barred & ~space.unordered & past for past in (past_limits > space.upper, past_limits < space.lower)
    )
    for side, limit, is_past in (("upper", space.upper, is_above), ("lower", space.lower, is_below)):
        at_limit = is_moved & (np.abs(attempt.action - limit) <= 0.01 * (space.upper - space.lower))
        at_limit |= is_past.any(axis=0)
        for node in np.flatnonzero(at_limit | is_frozen).tolist():
            domain = limits[node].domain
            at_edge = limit[node] >= domain.high if side == "upper" else limit[node] <= domain.low
            if at_edge and side in limits[node].kept_in_data:
                reasons.append(f"{names[node]} is at the edge of the data (state {side} to go past it)")
            elif at_limit[node]:
                reasons.append(f"{names[node]} is at its {side} limit")
    reasons += [f"{name} is limited to its values" for name in names[(is_barred & ~is_above & ~is_below).any(axis=0)]]
    needs_more_nodes = ((~np.isnan(past_limits)).sum(axis=1) > space.max_nodes).any()
    if needs_more_nodes or (~np.isnan(attempt.action)).sum() == space.max_nodes < len(space.usable):
        reasons.append(f"max_nodes is {space.max_nodes}")
    if attempt.success_probability > 0:
        reasons.append("the outcome is too uncertain")
    return "; ".join(reasons) or "no allowed action that was tried raises the score enough"
