"""Solving a problem for many individuals: in blocks through joblib, and within a block in lockstep."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.graph.tasks import next_seed, run_seeded
from dowhy_bwgp.recourse.action_space import ActionSpace
from dowhy_bwgp.recourse.assessment import Assessment, assess
from dowhy_bwgp.recourse.gaps import Lacking, gaps_in_search, gaps_under_actions, no_value_for
from dowhy_bwgp.recourse.individuals import Individuals
from dowhy_bwgp.recourse.obstacles import name_obstacles
from dowhy_bwgp.recourse.problem import Problem
from dowhy_bwgp.recourse.proposals import Proposer
from dowhy_bwgp.recourse.relaxation import actions_past_limits
from dowhy_bwgp.recourse.search import SCREENING_DRAWS, ActionSearch, Asking, DrawPlan
from dowhy_bwgp.recourse.tester import ActionTester
from dowhy_bwgp.recourse.trials import Trials

_T = TypeVar("_T")

# Blocks have a fixed size and a seed each, which is why n_jobs cannot change the results.
_SEARCH_BLOCK = 10
_CHECK_BLOCK = 100
_MOST_CHECKS = 3
_PILOT_ACTIONS = 64


def solve(
    problem: Problem, individuals: Individuals, alternatives: int, budget: int | None, n_jobs: int | None
) -> list[list[Assessment]]:
    """For each individual, the actions that work, cheapest first, or else the best attempt."""
    starts = range(0, len(individuals), _SEARCH_BLOCK)
    tasks = [(problem, individuals[start : start + _SEARCH_BLOCK], alternatives, budget) for start in starts]
    return [advice for block in run_seeded(_solve_block, tasks, n_jobs, "Finding recourse") for advice in block]


def check(problem: Problem, individuals: Individuals, actions: Floats, n_jobs: int | None) -> list[Assessment]:
    """Assess one given action for each individual."""
    blocks = [slice(start, start + _CHECK_BLOCK) for start in range(0, len(individuals), _CHECK_BLOCK)]
    tasks = [(problem, individuals[block], actions[block]) for block in blocks]
    return [item for block in run_seeded(_check_block, tasks, n_jobs, "Evaluating actions") for item in block]


def _check_block(problem: Problem, individuals: Individuals, actions: Floats) -> list[Assessment]:
    tester = ActionTester(problem, individuals, next_seed())
    return _check_once(tester, actions, gaps_under_actions(tester, actions))


def _check_once(tester: ActionTester, actions: Floats, blocking: Lacking) -> list[Assessment]:
    nothing = np.full(actions.shape[1], np.nan)
    results = {row: Assessment(nothing, blocked_by=no_value_for(lacking)) for row, lacking in blocking.items()}
    rows = np.array([row for row in range(len(actions)) if row not in results], dtype=np.intp)
    results.update(zip(rows.tolist(), assess(tester, rows, actions[rows], sample=0), strict=True))
    return [results[row] for row in range(len(actions))]


def _solve_block(
    problem: Problem, individuals: Individuals, alternatives: int, budget: int | None
) -> list[list[Assessment]]:
    tester = ActionTester(problem, individuals, next_seed())
    nothing = np.full((len(individuals), len(problem.actionable)), np.nan)
    blocking, barring = gaps_in_search(tester)
    at_rest = _check_once(tester, nothing, blocking)
    advice = [[assessment] for assessment in at_rest]
    refused = np.flatnonzero([not item.found and not np.isnan(item.cost) for item in at_rest])

    spaces = {row: problem.action_space(individuals, row).without(barring.get(row, {})) for row in refused.tolist()}
    free = {row: space for row, space in spaces.items() if not space.is_frozen[space.usable].all()}
    rngs = {row: np.random.default_rng(next_seed()) for row in free}
    if free and tester.judge.learns:
        _learn_cutoffs(tester, free, rngs)
    margins = tester.margins(np.array(list(free), dtype=np.intp), nothing[list(free)], DrawPlan(0, 1))[0]
    searches = {
        row: ActionSearch(free[row], margin, alternatives, budget, rngs[row])
        for row, margin in zip(free, margins, strict=True)
    }

    tried: dict[int, Trials] = {}
    pending = _in_lockstep(tester, {row: search.shortlist(problem.num_samples) for row, search in searches.items()})
    for sample in range(_MOST_CHECKS):
        # An action that fails its check is settled again on the draws that it failed on, and checked on new ones.
        draws = DrawPlan(sample, problem.num_samples, caution=1.0 + 0.5 * sample)
        settled = _in_lockstep(tester, {row: searches[row].settle(pending[row], draws) for row in pending})
        if not settled:
            break
        rows = np.repeat(list(settled), [len(trials) for trials in settled.values()])
        assessments = assess(tester, rows, np.vstack([trials.actions for trials in settled.values()]), sample + 1)
        pending = {}
        for row, trials in settled.items():
            own = [item for owner, item in zip(rows, assessments, strict=True) if owner == row]
            if trials.works.any() and not all(item.found for item in own):
                pending[row] = trials.actions
            if any(item.found for item in own):
                advice[row] = [item for item in own if item.found]
            elif not advice[row][0].found:
                advice[row] = [own[0] if own[0].keeps_limits and _is_closer(own[0], at_rest[row]) else at_rest[row]]
                tried[row] = searches[row].screened + trials

    failed = [row for row in spaces if not advice[row][0].found]
    past_limits = _try_past_limits(tester, {row: searches[row] for row in failed if row in searches}, rngs)
    for row in failed:
        attempt, witnesses = advice[row][0], past_limits.get(row, nothing[:0])
        reason = name_obstacles(problem, individuals.limits, spaces[row], tried.get(row), attempt, witnesses)
        if lacking := dict.fromkeys(column for columns in barring.get(row, {}).values() for column in columns):
            reason = f"{no_value_for(lacking)}; {reason}"
        advice[row] = [replace(attempt, blocked_by=reason)]
    return advice


def _learn_cutoffs(
    tester: ActionTester, spaces: Mapping[int, ActionSpace], rngs: Mapping[int, np.random.Generator]
) -> None:
    """Show the classifiers a spread of actions, so that the search's first margins are on the scale of its last."""
    actions = [
        space.prune(Proposer(space, rngs[row]).anywhere(_PILOT_ACTIONS), rngs[row]) for row, space in spaces.items()
    ]
    tester.margins(np.repeat(list(spaces), _PILOT_ACTIONS), np.vstack(actions), DrawPlan(0, 1), verify=True)


def _try_past_limits(
    tester: ActionTester, searches: Mapping[int, ActionSearch], rngs: Mapping[int, np.random.Generator]
) -> dict[int, Floats]:
    """For those whose search failed, actions that would work but for the limits; within the data if there are any."""
    limits, draws = tester.individuals.limits, DrawPlan(0, min(SCREENING_DRAWS, tester.problem.num_samples))
    working: dict[int, Floats] = {}
    for leaves_data in (False, True):
        probes = {
            row: actions_past_limits(
                search.space,
                limits,
                search.screened.closest(1).actions,
                leaves_data,
                search.budget // 4,
                draws,
                rngs[row],
            )
            for row, search in searches.items()
            if not len(working.get(row, ()))
        }
        # The user's rules and mechanisms need not be defined past the limits, and only an explanation is at stake.
        with suppress(Exception), np.errstate(all="ignore"):
            working |= _in_lockstep(tester, probes)
    return working


def _is_closer(attempt: Assessment, at_rest: Assessment) -> bool:
    is_likelier = attempt.success_probability > at_rest.success_probability
    return is_likelier or attempt.expected_score > at_rest.expected_score


def _in_lockstep(tester: ActionTester, searches: Mapping[int, Asking[_T]]) -> dict[int, _T]:
    """Run the searches to their ends, simulating all requests for the same draws in one call."""
    results: dict[int, _T] = {}
    requests: dict[int, tuple[Floats, DrawPlan]] = {}
    replies: dict[int, Any] = dict.fromkeys(searches)
    while True:
        for row, reply in replies.items():
            try:
                requests[row] = searches[row].send(reply)
            except StopIteration as stop:
                results[row] = stop.value
        if not requests:
            return {row: results[row] for row in searches}
        # Those who are ahead wait, so that their requests share a call with the others'.
        draws = min((draws for _, draws in requests.values()), key=lambda draws: draws.count)
        batch = {row: requests.pop(row)[0] for row in sorted(requests) if requests[row][1] == draws}
        sizes = [len(actions) for actions in batch.values()]
        margin, broken = tester.margins(np.repeat(list(batch), sizes), np.vstack(list(batch.values())), draws)
        cuts = np.cumsum(sizes)[:-1]
        replies = dict(zip(batch, zip(np.split(margin, cuts), np.split(broken, cuts), strict=True), strict=True))
