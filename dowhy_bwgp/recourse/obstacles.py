"""Saying what stood in the way when no action works."""

from collections.abc import Sequence

import numpy as np

from dowhy_bwgp.recourse.action_space import ActionSpace
from dowhy_bwgp.recourse.assessment import Assessment
from dowhy_bwgp.recourse.limits import NodeLimits
from dowhy_bwgp.recourse.problem import Problem
from dowhy_bwgp.recourse.trials import Trials


def name_obstacles(
    problem: Problem, limits: Sequence[NodeLimits], space: ActionSpace, trials: Trials | None, attempt: Assessment
) -> str:
    """The reasons that the ``trials`` give for the best ``attempt`` falling short."""
    names = np.array([str(node) for node in problem.actionable])
    is_frozen = space.is_frozen
    reasons = [f"the limits allow no change in {', '.join(names[is_frozen])}"] if is_frozen.any() else []
    if is_frozen[space.usable].all() and not is_frozen.all():
        reasons.append(f"the classifier reads nothing that {', '.join(names[~is_frozen])} can affect")
    if trials is not None:
        would_work = trials[trials.margin >= 0]
        for name, is_broken in zip(problem.rule_names, (would_work.broken > 0).T, strict=True):
            if is_broken.any():
                reasons.append(f"an action would work, but it {name}")
        if np.isinf(would_work.cost).any():
            reasons.append("an action would work, but its cost is infinite")

    is_moved = ~np.isnan(attempt.action) & (attempt.action != space.fact) & ~space.unordered
    for side, limit in (("upper", space.upper), ("lower", space.lower)):
        at_limit = is_moved & (np.abs(attempt.action - limit) <= 0.01 * (space.upper - space.lower))
        for node in np.flatnonzero(at_limit | is_frozen).tolist():
            domain = limits[node].domain
            at_edge = limit[node] >= domain.high if side == "upper" else limit[node] <= domain.low
            if at_edge and side in limits[node].kept_in_data:
                reasons.append(f"{names[node]} is at the edge of the data (state {side} to go past it)")
            elif at_limit[node]:
                reasons.append(f"{names[node]} is at its {side} limit")
    if (~np.isnan(attempt.action)).sum() == space.max_nodes < len(space.usable):
        reasons.append(f"max_nodes is {space.max_nodes}")
    if attempt.success_probability > 0:
        reasons.append("the outcome is too uncertain")
    return "; ".join(reasons) or "no allowed action that was tried raises the score enough"
