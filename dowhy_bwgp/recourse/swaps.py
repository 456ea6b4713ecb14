"""Groups of flags in which one can only go on if another goes off, such as one-hot columns under a feasibility rule.

Random changes to a dozen such flags are almost never allowed. The groups are read off the pairs of changes that the
user's rules allow, so nothing is assumed about the columns.
"""

from dataclasses import dataclass

import numpy as np

from dowhy_bwgp.arrays import Flags, Floats, Indices


@dataclass(frozen=True)
class Swap:
    """At most one of the nodes ``members`` may be raised, to its entry of ``on``, and then ``holder`` must go ``off``.

    Attributes:
        may_be_empty: Whether the holder may also go off alone.
    """

    holder: int
    off: float
    members: Indices
    on: Floats
    may_be_empty: bool

    def mend(self, actions: Floats, rng: np.random.Generator) -> Floats:
        """Keep one of the members that each action raises, and make the holder match."""
        is_raised = actions[:, self.members] == self.on
        is_chosen = is_raised.any(axis=1)
        mended = self._choose(actions, (is_raised * rng.random(is_raised.shape)).argmax(axis=1), is_chosen)
        mended[self.may_be_empty & (actions[:, self.holder] == self.off), self.holder] = self.off
        return mended

    def redraw(self, actions: Floats, rng: np.random.Generator) -> Floats:
        """Give each action a random member, or now and then leave the group as it is."""
        return self._choose(actions, rng.integers(len(self.members), size=len(actions)), rng.random(len(actions)) < 0.8)

    def _choose(self, actions: Floats, member: Indices, is_chosen: Flags) -> Floats:
        chosen = actions.copy()
        chosen[:, [self.holder, *self.members]] = np.nan
        chosen[is_chosen, self.holder] = self.off
        chosen[is_chosen, self.members[member[is_chosen]]] = self.on[member[is_chosen]]
        return chosen


def opposite_pairs(singles: Floats, fact: Floats) -> Floats:
    """Among the nodes that ``singles`` can change in just one way, every action that lowers one and raises another."""
    singles = np.unique(np.nan_to_num(singles, nan=np.inf), axis=0)
    is_set = np.isfinite(singles)
    flips = np.where(is_set, singles, np.nan)[is_set[:, is_set.sum(axis=0) == 1].any(axis=1)]
    lowered, raised = flips[(flips < fact).any(axis=1)], flips[(flips > fact).any(axis=1)]
    pairs: Floats = np.fmax(lowered[:, None], raised[None]).reshape(-1, len(fact))
    return pairs


def find_swaps(allowed_pairs: Floats, forbidden_singles: Floats, fact: Floats) -> tuple[Swap, ...]:
    """The groups in which a rise that is forbidden alone is allowed together with just one other node's fall."""
    is_forbidden = np.isfinite(forbidden_singles).sum(axis=0) > 0
    rises, falls = allowed_pairs > fact, allowed_pairs < fact
    needs_its_partner = rises @ (is_forbidden & (rises.sum(axis=0) == 1))
    swaps = []
    for holder in np.flatnonzero(falls[needs_its_partner].any(axis=0)).tolist():
        lines = np.flatnonzero(needs_its_partner & falls[:, holder])
        members = rises[lines].argmax(axis=1)
        off, on = allowed_pairs[lines[0], holder], allowed_pairs[lines, members]
        swaps.append(Swap(holder, off, members, on, may_be_empty=not is_forbidden[holder]))
    return tuple(swaps)
