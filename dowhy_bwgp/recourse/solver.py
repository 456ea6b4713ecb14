"""Solving a problem for many individuals: in blocks through joblib, and within a block in lockstep."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from dowhy_bwgp.queries.parallel import run_seeded
from dowhy_bwgp.queries.seeding import next_seed
from dowhy_bwgp.recourse.action_space import Floats
from dowhy_bwgp.recourse.assessment import Assessment, assess, unanswerable
from dowhy_bwgp.recourse.individuals import Individuals
from dowhy_bwgp.recourse.obstacles import name_obstacles
from dowhy_bwgp.recourse.problem import Problem
from dowhy_bwgp.recourse.search import Asking, Draws, Search
from dowhy_bwgp.recourse.simulator import Simulator

T = TypeVar("T")

# Blocks have a fixed size and a seed each, which is why n_jobs cannot change the results.
_SEARCH_BLOCK = 10
_CHECK_BLOCK = 100
_MOST_CHECKS = 3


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
    return _check_once(Simulator(problem, individuals, next_seed()), actions)


def _check_once(simulator: Simulator, actions: Floats) -> list[Assessment]:
    results = unanswerable(simulator)
    rows = np.array([row for row in range(len(actions)) if row not in results], dtype=np.intp)
    results.update(zip(rows.tolist(), assess(simulator, rows, actions[rows], sample=0), strict=True))
    return [results[row] for row in range(len(actions))]


def _solve_block(
    problem: Problem, individuals: Individuals, alternatives: int, budget: int | None
) -> list[list[Assessment]]:
    simulator = Simulator(problem, individuals, next_seed())
    nothing = np.full((len(individuals), len(problem.actionable)), np.nan)
    at_rest = _check_once(simulator, nothing)
    advice = [[assessment] for assessment in at_rest]
    refused = np.flatnonzero([not item.found and not np.isnan(item.cost) for item in at_rest])

    searches = {}
    for row, margin in zip(refused.tolist(), simulator.margins(refused, nothing[refused], Draws(0, 1))[0], strict=True):
        space = problem.action_space(individuals, row)
        if not space.is_frozen[space.usable].all():
            searches[row] = Search(space, margin, alternatives, budget, np.random.default_rng(next_seed()))
        else:
            advice[row] = [
                replace(at_rest[row], blocked_by=name_obstacles(problem, individuals.limits, space, None, at_rest[row]))
            ]

    pending = _in_lockstep(simulator, {row: search.shortlist(problem.num_samples) for row, search in searches.items()})
    for sample in range(_MOST_CHECKS):
        # An action that fails its check is settled again on the draws that it failed on, and checked on new ones.
        draws = Draws(sample, problem.num_samples, caution=1.0 + 0.5 * sample)
        settled = _in_lockstep(simulator, {row: searches[row].settle(pending[row], draws) for row in pending})
        if not settled:
            break
        rows = np.repeat(list(settled), [len(trials) for trials in settled.values()])
        assessments = assess(simulator, rows, np.vstack([trials.actions for trials in settled.values()]), sample + 1)
        pending = {}
        for row, trials in settled.items():
            own = [item for owner, item in zip(rows, assessments, strict=True) if owner == row]
            if trials.works.any() and not all(item.found for item in own):
                pending[row] = trials.actions
            if any(item.found for item in own):
                advice[row] = [item for item in own if item.found]
            elif not advice[row][0].found:
                attempt = own[0] if own[0].keeps_limits and _is_closer(own[0], at_rest[row]) else at_rest[row]
                reason = name_obstacles(
                    problem, individuals.limits, searches[row].space, searches[row].screened + trials, attempt
                )
                advice[row] = [replace(attempt, blocked_by=reason)]
    return advice


def _is_closer(attempt: Assessment, at_rest: Assessment) -> bool:
    is_likelier = attempt.success_probability > at_rest.success_probability
    return is_likelier or attempt.expected_score > at_rest.expected_score


def _in_lockstep(simulator: Simulator, searches: Mapping[int, Asking[T]]) -> dict[int, T]:
    """Run the searches to their ends, simulating all requests for the same draws in one call."""
    results: dict[int, T] = {}
    requests: dict[int, tuple[Floats, Draws]] = {}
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
        margin, broken = simulator.margins(np.repeat(list(batch), sizes), np.vstack(list(batch.values())), draws)
        cuts = np.cumsum(sizes)[:-1]
        replies = dict(zip(batch, zip(np.split(margin, cuts), np.split(broken, cuts), strict=True), strict=True))
