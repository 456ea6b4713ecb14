"""The chance that a run succeeds at a setting, from where runs have succeeded and failed.

A failure is either a fluke, or lies in a zone in which most runs fail. A zone is a box round the failed setting: each
control may or may not matter to it, and along a numeric one it reaches some way in either direction. The success rate
inside has a beta prior, so each of a fixed sample of boxes has an exact evidence, and the chance is the posterior mean
over them. Of the accounts that the several failures give of a setting, the gloomiest is taken.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln, softmax

from dowhy_bwgp.arrays import Flags, Floats, Indices, row_chunks

# Pseudo-counts of successes and failures.
_IN_A_ZONE = (0.05, 0.95)
# Were this learnt, two zones would pass for a high rate of flukes. A truly high rate is read as one wide, mild zone.
_FLUKE_RATE = 0.05
# With these odds one failure leaves a setting worth another try, and a second one does not.
_FLUKE_ODDS = 3.0
_JUST_THE_SETTING, _SET_MATTERS, _UNSET_MATTERS, _OPEN_ENDED = 0.2, 0.7, 0.3, 0.4
_NUM_BOXES, _NUM_KEPT = 2048, 256
_MOST_FAILURES = 64


@dataclass(frozen=True)
class Controls:
    """Arrays of shape (settings, controls). A value is a range of no width, a label is a code, and unknown is NaN."""

    low: Floats
    high: Floats
    is_set: Flags
    is_numeric: Flags
    """Shape (controls,)."""

    @classmethod
    def of(
        cls, values: Sequence[Mapping[Hashable, Any]], observed: Sequence[bool], is_numeric: Mapping[Hashable, bool]
    ) -> "Controls":
        """Encode the values of some controls. Where ``observed``, they came about without being set."""
        ends = np.full((2, len(values), len(is_numeric)), np.nan)
        for axis, (node, numeric) in enumerate(is_numeric.items()):
            codes: dict[Any, int] = {}
            for index, setting in enumerate(values):
                if node in setting:
                    ends[:, index, axis] = setting[node] if numeric else codes.setdefault(setting[node], len(codes))
        is_set = ~np.isnan(ends[0]) & ~np.array(observed)[:, None]
        return cls(ends[0], ends[1], is_set, np.array(list(is_numeric.values()), dtype=bool))

    def __getitem__(self, rows: slice | Indices) -> "Controls":
        return Controls(self.low[rows], self.high[rows], self.is_set[rows], self.is_numeric)

    def __len__(self) -> int:
        return len(self.low)


def success_chances(settings: Controls, successes: Floats, failures: Floats, hints: Floats) -> Floats:
    """Return the chance at each of the ``settings`` that follow the first ones, which had these numbers of runs.

    ``hints`` weigh against a zone as successes do, but say nothing of the rate within it.
    """
    tried, asked = settings[: len(successes)], settings[len(successes) :]
    spans = np.nan_to_num(np.fmax.reduce(settings.high) - np.fmin.reduce(settings.low)) * settings.is_numeric
    chances = np.full(len(asked), 1 - _FLUKE_RATE)
    for failed in np.argsort(-failures, kind="stable")[: min(np.count_nonzero(failures), _MOST_FAILURES)]:
        boxes = _Boxes.round(tried[failed : failed + 1], spans)
        related = _related_failures(tried, successes + hints, failures, failed)
        inside, (hints_inside,) = np.split(boxes.count(tried, np.array([successes, related, hints])), [2])
        weights = _posterior(inside, hints_inside)
        # There may be 100,000 candidates, so they meet a systematic resample of the boxes.
        kept = np.searchsorted(weights.cumsum(), (np.arange(_NUM_KEPT) + 0.5) / _NUM_KEPT * weights.sum())
        kept, repeats = np.unique(kept, return_counts=True)
        rates = (_IN_A_ZONE[0] + inside[0, kept]) / (sum(_IN_A_ZONE) + inside[:, kept].sum(axis=0))
        losses = (1 - _FLUKE_RATE - rates) * weights.sum() * repeats / _NUM_KEPT
        for rows in row_chunks(len(asked), _NUM_KEPT // 2):
            chances[rows] = np.minimum(chances[rows], 1 - _FLUKE_RATE - losses @ boxes[kept].cover(asked[rows]))
    return chances


@dataclass(frozen=True)
class _Boxes:
    """Arrays of shape (boxes, controls). The ends are NaN for a control that has to be left alone."""

    matters: Flags
    low: Floats
    high: Floats

    @classmethod
    def round(cls, failed: Controls, spans: Floats) -> "_Boxes":
        """Draw boxes from the prior, the same ones at every call."""
        rng, shape = np.random.default_rng(0), (_NUM_BOXES, len(spans))
        exact = rng.uniform(size=(_NUM_BOXES, 1)) < _JUST_THE_SETTING
        matters = exact | (rng.uniform(size=shape) < np.where(failed.is_set, _SET_MATTERS, _UNSET_MATTERS))
        shares = np.where(rng.uniform(size=(2, *shape)) < _OPEN_ENDED, 2.0, rng.uniform(size=(2, *shape)))
        below, above = shares * spans * ~exact
        return cls(matters, failed.low - below, failed.high + above)

    def __getitem__(self, rows: Indices) -> "_Boxes":
        return _Boxes(self.matters[rows], self.low[rows], self.high[rows])

    def count(self, settings: Controls, runs: Floats) -> Floats:
        """Return how many of the (kinds, settings) runs fall in each box."""
        return np.asarray(
            sum(runs[:, rows] @ self.cover(settings[rows]).T for rows in row_chunks(len(settings), _NUM_KEPT // 2))
        )

    def cover(self, settings: Controls) -> Floats:
        """Return the (boxes, settings) share of each setting's rows that fall in each box."""
        covered = np.ones((len(self.low), len(settings)))
        for axis in range(self.low.shape[1]):
            boxes, low, high = self.matters[:, axis], settings.low[:, axis], settings.high[:, axis]
            if np.isnan(self.low[:, axis]).all():
                covered[boxes] *= ~settings.is_set[:, axis]
            else:
                overlap = np.minimum(self.high[boxes, axis, None], high) - np.maximum(self.low[boxes, axis, None], low)
                covered[boxes] *= np.divide(overlap.clip(min=0), high - low, out=1.0 * (overlap >= 0), where=high > low)
        return covered


def _related_failures(tried: Controls, successes: Floats, failures: Floats, failed: int) -> Floats:
    """Discount each failure by the successes between it and ``failed``, beyond which it is likely another zone's.

    Otherwise failures at both ends of a range would be taken for one zone, with the good middle in it.
    """
    where = np.flatnonzero(failures)
    one, others = tried[failed : failed + 1], tried[where]
    between = _Boxes(one.is_set & others.is_set, np.minimum(one.low, others.low), np.maximum(one.high, others.high))
    at_the_ends = successes[where] + successes[failed]
    related = failures.copy()
    related[where] *= np.exp(-(between.count(tried, successes[None])[0] - at_the_ends).clip(min=0))
    related[failed] = failures[failed]
    return related


def _posterior(inside: Floats, hints_inside: Floats) -> Floats:
    """The chance that each box is the zone, from the (2, boxes) runs in it. The rest is the chance of a fluke."""
    as_zone = (
        betaln(*(np.array(_IN_A_ZONE)[:, None] + inside)) - betaln(*_IN_A_ZONE) + hints_inside * np.log(_IN_A_ZONE[0])
    )
    as_flukes = np.log([1 - _FLUKE_RATE, _FLUKE_RATE]) @ inside
    return np.asarray(softmax(np.append(as_zone - as_flukes, np.log(_FLUKE_ODDS * _NUM_BOXES)))[:-1])
