"""Who is accepted, and by how much.

A classifier's own `predict` decides. Its probabilities only say how near a row is to the cut-off, which is learnt from
those decisions, so that ties, tuned thresholds and wrappers of any make need nothing special.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Flags, Floats, Indices
from dowhy_bwgp.recourse.decision_rule import DecisionRule, Scorer


@dataclass(frozen=True)
class Verdicts:
    """What the classifiers make of some rows. The last axis runs over the classifiers.

    Attributes:
        scores: The score of the desired class.
        standings: Like the scores, but at or above ``cutoffs`` exactly where a row is accepted.
        cutoffs: (classifiers,).
    """

    scores: Floats
    standings: Floats
    cutoffs: Floats

    def __getitem__(self, rows: Indices) -> "Verdicts":
        return Verdicts(self.scores[rows], self.standings[rows], self.cutoffs)

    @property
    def is_accepted(self) -> Flags:
        return self.standings >= self.cutoffs


class Judge:
    """Passes verdicts by an explicit ``threshold`` on the score, or else as each classifier does itself."""

    def __init__(self, rule: DecisionRule, threshold: float | None) -> None:
        self._scorers, self._threshold = rule.scorers, 0.5 if threshold is None else threshold
        self._learnt = [
            _LearntCutoff(scorer) if threshold is None and scorer.has_probabilities else None for scorer in rule.scorers
        ]

    @property
    def learns(self) -> bool:
        """Whether some cut-off is learnt from the rows that are judged."""
        return any(self._learnt)

    def verdicts(self, frame: pd.DataFrame, verify: bool) -> Verdicts:
        """With ``verify``, nothing is inferred from earlier rows. Every reported number is computed so."""
        scores, standings = np.empty((2, len(frame), len(self._scorers)))
        for member, (scorer, learnt) in enumerate(zip(self._scorers, self._learnt, strict=True)):
            scores[:, member], shares = scorer.score(frame, verify)
            standings[:, member] = learnt.standings(frame, shares, verify) if learnt else scores[:, member]
        return Verdicts(
            scores, standings, np.array([learnt.cutoff if learnt else self._threshold for learnt in self._learnt])
        )


class _LearntCutoff:
    """The share of the probability, against the strongest rival class, at which a classifier starts to accept."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._best_refused, self._worst_accepted = -np.inf, np.inf

    @property
    def cutoff(self) -> float:
        """A half, until decisions on both sides show otherwise."""
        middle = (self._best_refused + self._worst_accepted) / 2
        if self._best_refused < 0.5 <= self._worst_accepted or not np.isfinite(middle):
            return 0.5
        return float(np.clip(middle, 1e-9, 1 - 1e-9))

    def standings(self, frame: pd.DataFrame, shares: Floats, verify: bool) -> Floats:
        is_accepted = shares >= self._worst_accepted
        # Asking about every row would double a forest's time. Once no cut-off fits the decisions, it has to be done.
        is_open = is_accepted == (shares <= self._best_refused)
        is_open |= verify or self._best_refused > self._worst_accepted
        if is_open.any():
            is_accepted[is_open] = self._scorer.accepts(frame if is_open.all() else frame[is_open])
            self._best_refused = float(shares[~is_accepted].max(initial=self._best_refused))
            self._worst_accepted = float(shares[is_accepted].min(initial=self._worst_accepted))
        # A row that the cut-off misjudges goes just across it, in a way that keeps such rows in order.
        cutoff = self.cutoff
        across = np.where(is_accepted, cutoff + 1e-3 * (1 - cutoff) * shares, cutoff * (1 - 1e-3 * (2 - shares)))
        return np.where(is_accepted == (shares >= cutoff), shares, across)
