"""One individual's search over both the set of nodes and their values.

All sets of nodes share one population of actions and one budget, so effort goes to the sets that are near the best
cost so far. Many actions are screened on a few draws, the leaders are refined on more, and the winners are settled on
all. The search is a generator: it yields the actions that it wants tried and is sent their results, so that a caller
can simulate the requests of many individuals in one go.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from dowhy_bwgp.arrays import Flags, Floats
from dowhy_bwgp.recourse.action_space import ActionSpace
from dowhy_bwgp.recourse.proposals import Proposer
from dowhy_bwgp.recourse.ray import PRECISION, Ray
from dowhy_bwgp.recourse.swaps import find_swaps, opposite_pairs
from dowhy_bwgp.recourse.trials import Trials, best_of_each_set

SCREENING_DRAWS = 16
_REFINING_DRAWS = 128
_SLACK = 1.3  # Sets of nodes that cost more than this multiple of the best are no longer pursued.
_MOST_STRETCHES = 7
_FEW_NODES = 4  # Random moves visit every node of an action this small many times over.
_TRIMS = np.array([np.nan, 0.3, 0.6, 0.85, 0.96])  # Shares of a change to keep; NaN leaves the node alone.


@dataclass(frozen=True)
class DrawPlan:
    """The first ``count`` draws of sample number ``sample``, and the standard errors to keep in hand on them."""

    sample: int
    count: int
    caution: float = 0.0


_T = TypeVar("_T")
Asking = Generator[tuple[Floats, DrawPlan], tuple[Floats, Floats], _T]
"""Yields actions and draws, is sent the actions' margins and broken rules, and returns a T."""


class ActionSearch:
    """The search for the ``count`` cheapest actions that differ in their nodes.

    Attributes:
        space: The actions that are open to the individual.
        budget: How many actions it screens.
        screened: Every action that was tried on the first few draws.
    """

    screened: Trials

    def __init__(
        self, space: ActionSpace, margin_at_rest: float, count: int, budget: int | None, rng: np.random.Generator
    ) -> None:
        self.space, self._margin_at_rest, self._count, self._rng = space, margin_at_rest, count, rng
        self.budget = 200 + 150 * len(space.usable) if budget is None else budget
        self._propose = Proposer(space, rng)
        self._pairs = opposite_pairs(self._propose.single_nodes(), space.fact)

    def shortlist(self, num_samples: int) -> Asking[Floats]:
        """Spend the budget on screening, refine the leaders, and return the few that deserve all the draws."""
        draws = DrawPlan(0, min(SCREENING_DRAWS, num_samples))
        singles = self._propose.single_nodes()
        trials = yield from self._try(self._rng.permutation(singles)[: self.budget // 2], draws)
        combined = self._propose.combinations(trials, self._margin_at_rest, self.budget // 8)
        trials += yield from self._try_pairs(trials, draws)
        trials += yield from self._try(np.vstack([combined, self._propose.anywhere(self.budget // 8)]), draws, trials)
        rounds = 12 + len(self.space.usable) // 2
        for_trimming = 2 * len(_TRIMS) * len(self.space.usable) * (len(self.space.usable) > _FEW_NODES)
        trials = yield from self._evolve(trials, draws, rounds, (self.budget - for_trimming - len(trials)) // rounds)
        self.screened = yield from self._trim(trials, draws)

        draws = DrawPlan(0, min(_REFINING_DRAWS, num_samples))
        trials = yield from self._calibrate(self._finalists(self.screened, 2, _SLACK), draws)
        trials = yield from self._evolve(trials, draws, rounds=3, population=12)
        return self._finalists(trials, 0, 1.03)

    def settle(self, actions: Floats, draws: DrawPlan) -> Asking[Trials]:
        """The cheapest actions near these that work on ``draws``, best first; failing that, the closest attempt."""
        trials = yield from self._calibrate(actions, draws)
        # Stretching is too coarse where values come in steps, and no help against a limit or a rule.
        if self.space.choices or self.space.step.any() or not trials.works.any():
            trials = yield from self._evolve(trials, draws, rounds=2, population=8)
        return trials.cheapest(self._count, 1.0)[: self._count] if trials.works.any() else trials.closest(1)

    def _try(self, actions: Floats, draws: DrawPlan, known: Trials | None = None) -> Asking[Trials]:
        """Simulate those of the actions that are not empty, repeated or ``known``."""
        actions = self.space.prune(self.space.snap(actions), self._rng)
        seen = set() if known is None else {action.tobytes() for action in known.actions}
        fresh = {action.tobytes(): line for line, action in enumerate(actions) if not np.isnan(action).all()}
        return (yield from self._simulate(actions[[line for key, line in fresh.items() if key not in seen]], draws))

    def _try_pairs(self, tried: Trials, draws: DrawPlan) -> Asking[Trials]:
        """Try turning one flag off and another on, and from then on keep to the pairs that the rules insist on."""
        if not len(self._pairs) or self.space.max_nodes < 2:
            return tried[:0]
        trials = yield from self._simulate(self._rng.permutation(self._pairs)[: self.budget // 3], draws)
        swaps = find_swaps(trials.actions[trials.is_allowed], tried.actions[~tried.is_allowed], self.space.fact)
        self.space = replace(self.space, swaps=swaps)
        self._propose = Proposer(self.space, self._rng)
        return trials

    def _simulate(self, actions: Floats, draws: DrawPlan) -> Asking[Trials]:
        margin, broken = yield actions, draws
        return Trials(actions, self.space.cost(actions), margin, broken)

    def _evolve(self, trials: Trials, draws: DrawPlan, rounds: int, population: int) -> Asking[Trials]:
        latest = trials
        for _ in range(rounds if population > 0 else 0):
            breed = self._cheaper_actions if trials.works.any() else self._stronger_actions
            latest = yield from self._try(breed(trials, latest, population), draws, trials)
            trials += latest
        return trials

    def _trim(self, trials: Trials, draws: DrawPlan) -> Asking[Trials]:
        """Cut back each change of a leader with many nodes in turn, then all at once as far as each could go alone."""
        fact = self.space.fact
        for _ in range(_MOST_STRETCHES):
            leader = trials.cheapest(1, 1.0)[:1]
            nodes = np.flatnonzero(~np.isnan(leader.actions))
            if len(nodes) <= _FEW_NODES:
                break
            joint = leader.actions[0].copy()
            cuts = np.tile(joint, (len(nodes), len(_TRIMS), 1))
            cuts[np.arange(len(nodes)), :, nodes] = fact[nodes, None] + np.outer((joint - fact)[nodes], _TRIMS)
            tried = yield from self._simulate(self.space.snap(cuts.reshape(-1, len(fact))), draws)
            is_better = (tried.works & (tried.cost <= leader.cost[0])).reshape(len(nodes), -1)
            for node, actions, flags in zip(nodes, tried.actions.reshape(cuts.shape), is_better, strict=True):
                joint[node] = actions[flags.argmax(), node] if flags.any() else joint[node]
            trials += tried
            trials += yield from self._try(joint[None], draws, trials)
            if trials.cheapest(1, 1.0).cost[0] >= leader.cost[0]:
                break
        return trials

    def _cheaper_actions(self, trials: Trials, latest: Trials, count: int) -> Floats:
        """Variations of the leaders, priced to beat them, and of recent trials that would lead if stretched."""
        leaders = trials.cheapest(self._count + 1, _SLACK)
        latest += leaders
        break_even = latest.break_even_cost(self._margin_at_rest)
        break_even[break_even > 1.2 * latest.cost] = np.inf  # A long stretch may well run into a limit.
        hopeful = best_of_each_set(latest.actions, break_even, 3, 1.0)[:3]
        hopeful = hopeful[break_even[hopeful] < _SLACK * leaders.cost.max()]
        pool = np.vstack([leaders.actions, latest.actions[hopeful]])
        worth = np.concatenate([leaders.cost, break_even[hopeful]])
        rank = np.argsort(np.argsort(worth))
        weights = 1 / (1 + np.maximum(rank - self._count + 1, 0))
        picks = self._rng.choice(len(pool), count, p=weights / weights.sum())

        # A hopeful is priced a little over its estimate, so that it works if the estimate is about right.
        gap = self._propose.sizes(count, PRECISION, 0.3)[:, 0]
        prices = worth[picks] * np.where(picks < len(leaders), 1 - gap, 1 + gap / 4)
        children, is_cheaper = self._vary(pool[picks], trials, others=count // 8)
        priced = self.space.stretch_to_cost(self._propose.pressed_to_limits(children), prices)
        return np.where(is_cheaper[:, None], children, priced)

    def _stronger_actions(self, trials: Trials, latest: Trials, count: int) -> Floats:
        """While nothing works: variations of the closest attempts at any cost, and fresh starts."""
        # What a forbidden mixture of flags would achieve says nothing about the allowed ones.
        margins = trials.margin[trials.is_allowed] if self.space.swaps else trials.margin
        if (margins == margins[:1]).all():
            return self._fresh_starts(count)  # Nothing is any closer than anything else.
        closest = trials.closest(3).actions
        picks = np.minimum(self._rng.geometric(0.6, count) - 1, len(closest) - 1)
        children, _ = self._vary(closest[picks], trials, others=count // 3)
        return self.space.stretch(children, np.exp(self._rng.normal(0.15, 0.3, count)))

    def _fresh_starts(self, count: int) -> Floats:
        """Random actions. Flags are seldom right by chance, so half of the actions change them in pairs."""
        actions, space = self._propose.anywhere(count), self.space
        if space.swaps:
            # With the other nodes at their limits, the right flags are the likeliest to show.
            actions[::2] = np.where(self._rng.random(actions[::2].shape) < 0.5, space.lower, space.upper)
            for swap in space.swaps:
                actions[::2] = swap.redraw(actions[::2], self._rng)
        elif len(self._pairs):  # The classifier itself may refuse other mixtures.
            is_flag = ~np.isnan(self._pairs).all(axis=0)
            actions[::2, is_flag] = self._rng.choice(self._pairs, len(actions[::2]))[:, is_flag]
        return actions

    def _vary(self, parents: Floats, trials: Trials, others: int) -> tuple[Floats, Flags]:
        """A child of each parent, but for ``others`` fresh starts; and which are cheaper as they stand."""
        move = self._rng.choice(5, len(parents), p=[0.15, 0.2, 0.25, 0.2, 0.2])  # Move 0 keeps the direction.
        move[:others] = 5
        forbidden = trials[(trials.margin >= 0) & ~trials.is_allowed]
        if len(forbidden):
            # The best action then tends to lie on the rule's edge, between a parent and something cheaper.
            move[((move == 1) | (move == 4)) & (self._rng.random(len(parents)) < 0.8)] = 6
        children = parents.copy()
        children[move == 1] = self._propose.turned(parents[move == 1])
        children[move == 2] = self._propose.with_other_nodes(parents[move == 2])
        children[move == 3] = self._propose.with_one_eased(parents[move == 3])
        children[move == 4] = self._propose.uphill(parents[move == 4], trials)
        children[move == 6] = self._propose.towards(
            parents[move == 6], forbidden.actions[np.argsort(forbidden.cost)[:8]]
        )
        children[move == 5] = self._propose.anywhere(others)
        for swap in self.space.swaps:
            is_redrawn = self._rng.random(len(parents)) < 0.4 / len(self.space.swaps)
            children[is_redrawn] = swap.redraw(parents[is_redrawn], self._rng)
        return self.space.prune(children, self._rng), (move == 3) | (move == 6)

    def _finalists(self, trials: Trials, spare: int, slack: float) -> Floats:
        """The leaders, and a dearer but safer action in case more draws show that they cannot work."""
        if not trials.works.any():
            return trials.closest(1 + spare).actions
        leaders = trials.cheapest(self._count + (spare > 0), slack)[: self._count + 1 + spare]
        safer = trials[trials.works & (trials.margin > leaders.margin[0]) & (trials.cost > 1.1 * leaders.cost[0])]
        return np.vstack([leaders.actions, safer.actions[np.argsort(safer.cost)[:1]]])

    def _calibrate(self, actions: Floats, draws: DrawPlan) -> Asking[Trials]:
        """Stretch or shrink each action until it just works on ``draws``."""
        trials = latest = yield from self._simulate(actions, draws)
        rays = [Ray(self.space, action, self._margin_at_rest) for action in actions]
        for _ in range(_MOST_STRETCHES):
            for ray, margin in zip(rays, latest.margin, strict=True):
                ray.advance(margin)
            rays = [ray for ray in rays if ray.point is not None]
            leaders = trials.cheapest(self._count, 1.0)
            if rays and len(leaders) >= self._count:
                costs = self.space.cost(np.array([ray.point for ray in rays]))
                rays = [ray for ray, cost in zip(rays, costs, strict=True) if cost <= 1.05 * leaders.cost.max()]
            if not rays:
                break
            latest = yield from self._simulate(np.array([ray.point for ray in rays]), draws)
            trials += latest
        return trials
