"""Ways to come up with actions worth trying. They need no gradients, so forests and yes-or-no rules work too."""

import numpy as np

from dowhy_bwgp.arrays import Floats, Indices
from dowhy_bwgp.recourse.action_space import ActionSpace
from dowhy_bwgp.recourse.trials import Trials

_LADDER = np.array([0.001, 0.01, 0.04, 0.12, 0.3, 0.6, 1.0])


class Proposer:
    """Random actions for one individual. Moves are made in cost units, so that nodes are comparable."""

    def __init__(self, space: ActionSpace, rng: np.random.Generator) -> None:
        self._space, self._rng = space, rng
        self._usable = space.usable

    def single_nodes(self) -> Floats:
        """Each node alone: every label, or a ladder of changes up to each limit."""
        space, blocks = self._space, []
        for node in self._usable:
            if space.unordered[node]:
                values = space.choices[node]
            else:
                start = np.clip(space.fact[node], space.lower[node], space.upper[node])
                values = start + np.outer([space.lower[node] - start, space.upper[node] - start], _LADDER).ravel()
            block = np.full((len(values), len(space.fact)), np.nan)
            block[:, node] = values
            blocks.append(block)
        singles = space.snap(np.concatenate(blocks))
        changes: Floats = singles[(np.abs(singles - space.fact) > 0).any(axis=1)]
        return changes

    def anywhere(self, count: int) -> Floats:
        """Random sets of nodes at random values, some of them at their limits."""
        space, shape = self._space, (count, len(self._space.fact))
        overshoot = self._rng.choice([0.0, 0.0, 1.0], (count, 1))
        position = np.clip(self._rng.uniform(-overshoot, 1 + overshoot, shape), 0, 1)
        values = np.where(space.unordered, self._labels(count), space.lower + position * (space.upper - space.lower))
        values = np.where(self._random_sets(count), values, np.nan)
        return space.stretch(values, np.minimum(self._rng.uniform(0.1, 1.5, count), 1))

    def combinations(self, singles: Trials, margin_at_rest: float, count: int) -> Floats:
        """Sums of single changes that helped, each weighted as would be best if their effects added up."""
        space = self._space
        break_even = singles.break_even_cost(margin_at_rest)
        promise = np.where(np.isnan(singles.actions), np.inf, break_even[:, None])
        best, nodes = promise.argmin(axis=0), np.arange(len(space.fact))
        values, efficiency = singles.actions[best, nodes], 1 / np.maximum(promise[best, nodes], 1e-12)
        weights = efficiency * np.exp(self._rng.normal(size=(count, len(nodes))) * self.sizes(count, 0.02, 0.6))
        change = np.sign(values - space.fact) * weights * self._random_sets(count)
        # A node that adds nothing is left alone, and under max_nodes the weakest go first.
        rank = np.argsort(np.argsort(-np.abs(np.nan_to_num(change)), axis=1), axis=1)
        change = np.where((change != 0) & (rank < space.max_nodes), change, np.nan)
        change /= np.maximum(np.nansum(change**2, axis=1, keepdims=True), 1e-12)
        return np.where(space.unordered & ~np.isnan(change), values, space.fact + change * space.unit)

    def turned(self, parents: Floats) -> Floats:
        """Each parent with all of its changes nudged."""
        change, length = self._changes(parents)
        width = length * self.sizes(len(parents), 0.05, 0.8) / np.sqrt(self._num_set(parents))
        return self._actions(change + width * self._rng.normal(size=change.shape), parents)

    def with_other_nodes(self, parents: Floats) -> Floats:
        """Each parent with one node added, dropped, or swapped for another."""
        change, length = self._changes(parents)
        lines, nodes = np.arange(len(parents)), self._rng.choice(self._usable, len(parents))
        is_new = np.isnan(change[lines, nodes])
        is_full = self._num_set(parents)[:, 0] >= self._space.max_nodes
        is_swap = is_new & (is_full | (self._rng.random(len(parents)) < 0.3))
        change[lines[is_swap], self._one_set_node(parents)[is_swap]] = np.nan
        fresh = self._rng.normal(size=len(parents)) * length[:, 0] * np.where(is_swap, 0.8, 0.4)
        change[lines, nodes] = np.where(is_new, fresh, np.nan)
        return self._actions(change, np.where(np.isnan(parents), self._labels(len(parents)), parents))

    def with_one_eased(self, parents: Floats) -> Floats:
        """Each parent with one change made smaller, or one label redrawn. This finds the corners of tree rules."""
        change, _ = self._changes(parents)
        lines, nodes = np.arange(len(parents)), self._one_set_node(parents)
        change[lines, nodes] *= np.maximum(1 - self.sizes(len(parents), 0.02, 1.5)[:, 0], 0)
        labels = parents.copy()
        labels[lines, nodes] = self._labels(len(parents))[lines, nodes]
        return self._actions(change, labels)

    def towards(self, parents: Floats, targets: Floats) -> Floats:
        """Each parent moved part of the way to one of the ``targets``."""
        targets = self._rng.choice(targets, len(parents))
        start, end = np.nan_to_num(self._changes(parents)[0]), np.nan_to_num(self._changes(targets)[0])
        change = start + self.sizes(len(parents), 0.01, 0.7) * (end - start)
        either = np.where(np.isnan(parents), targets, parents)
        return self._actions(np.where(np.isnan(either), np.nan, change), either)

    def pressed_to_limits(self, actions: Floats) -> Floats:
        """Most actions with their values at a limit pushed past it, so that they stay there when the rest shrinks."""
        space = self._space
        at_limit = ((actions == space.lower) | (actions == space.upper)) & ~space.unordered
        is_pressed = at_limit & (self._rng.random((len(actions), 1)) < 0.7)
        return np.where(is_pressed, space.fact + 2 * (actions - space.fact), actions)

    def uphill(self, parents: Floats, trials: Trials) -> Floats:
        """Each distinct parent turned towards the slope of a plane fitted to nearby trials on the same nodes."""
        change, length = self._changes(parents)
        tried, _ = self._changes(trials.actions)
        slopes = change.copy()
        for parent in np.unique(np.nan_to_num(change, nan=np.inf), axis=0):
            is_set = np.isfinite(parent)
            alike = (np.isnan(tried) != is_set).all(axis=1)
            if 1 < is_set.sum() < alike.sum():
                offsets = (tried[alike] - parent)[:, is_set]
                reach = max(float(np.linalg.norm(parent[is_set])), 1e-12)
                weights = 1 / (0.1 + np.linalg.norm(offsets, axis=1) / reach) ** 2
                design = np.column_stack([offsets / reach, np.ones(len(offsets))]) * weights[:, None]
                slope = np.linalg.lstsq(design, trials.margin[alike] * weights, rcond=1e-4)[0][:-1]
                lines = (np.nan_to_num(change, nan=np.inf) == parent).all(axis=1)
                slopes[np.ix_(lines, is_set)] = slope * reach / max(float(np.linalg.norm(slope)), 1e-12)
        # Under an L2 cost the best action points along the slope; under L1 it loads the steepest nodes.
        steepness = np.abs(slopes) / np.nanmax(np.abs(slopes) + 1e-12, axis=1, keepdims=True)
        slopes *= steepness ** self._rng.choice([0, 0, 4], (len(parents), 1))
        slopes *= length / np.maximum(np.sqrt(np.nansum(slopes**2, axis=1, keepdims=True)), 1e-12)
        share = np.minimum(self.sizes(len(parents), 0.15, 2.0), 1)
        return self._actions(change + share * (slopes - change), parents)

    def _changes(self, actions: Floats) -> tuple[Floats, Floats]:
        """Changes in cost units, (m, nodes), and their lengths, (m, 1)."""
        change = (actions - self._space.fact) / self._space.unit
        change = np.where(self._space.unordered, np.sign(np.abs(change)) / self._space.unit, change)
        return change, np.sqrt(np.nansum(change**2, axis=1, keepdims=True))

    def _actions(self, change: Floats, labels: Floats) -> Floats:
        space = self._space
        return space.snap(np.where(space.unordered & ~np.isnan(change), labels, space.fact + change * space.unit))

    def _labels(self, count: int) -> Floats:
        labels = np.full((count, len(self._space.fact)), np.nan)
        for node, values in self._space.choices.items():
            labels[:, node] = self._rng.choice(values, count)
        return labels

    def _random_sets(self, count: int) -> Floats:
        """Sets of usable nodes, with small, large and complete sets all common."""
        chosen = np.zeros((count, len(self._space.fact)))
        density = self._rng.uniform(0.25, 1.1, (count, 1))
        chosen[:, self._usable] = self._rng.random((count, len(self._usable))) < density
        return chosen

    def sizes(self, count: int, least: float, most: float) -> Floats:
        """Step sizes spread over several scales, (count, 1), so that none has to be tuned."""
        return np.exp(self._rng.uniform(np.log(least), np.log(most), (count, 1)))

    def _one_set_node(self, actions: Floats) -> Indices:
        nodes: Indices = (self._rng.random(actions.shape) * ~np.isnan(actions)).argmax(1)
        return nodes

    @staticmethod
    def _num_set(actions: Floats) -> Floats:
        count: Floats = np.maximum((~np.isnan(actions)).sum(axis=1, keepdims=True), 1.0)
        return count
