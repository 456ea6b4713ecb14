"""What it means for an action to work, when its outcome is uncertain.

Each constraint reads verdicts of shape (actions, draws, classifiers), with one draw where the outcome is certain.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from dowhy_bwgp.arrays import Flags, Floats
from dowhy_bwgp.checks import check_amount, check_probability, check_score
from dowhy_bwgp.recourse.verdicts import Verdicts

TOLERATED_ERRORS = 2.0
"""An estimate may fall this many Monte Carlo standard errors short of its bound and still count as meeting it."""


class Constraint(ABC):
    """A bound on the distribution of the classifier's score after an action."""

    @abstractmethod
    def margin(self, verdicts: Verdicts, caution: float) -> Floats:
        """How far each action is past the bound, after ``caution`` standard errors are taken off. It works if >= 0."""

    def is_met(self, verdicts: Verdicts) -> Flags:
        """Whether each action meets the bound within Monte Carlo error."""
        return self.margin(verdicts, -TOLERATED_ERRORS) >= 0


@dataclass(frozen=True)
class SuccessProbability(Constraint):
    """P(accepted) >= ``confidence``: the default, set through ``find_recourse(confidence=...)``."""

    confidence: float

    def __post_init__(self) -> None:
        check_probability("confidence", self.confidence)

    def margin(self, verdicts: Verdicts, caution: float) -> Floats:
        standings = verdicts.standings
        num_actions, num_draws, num_classifiers = standings.shape
        is_random = (standings != standings[:, :1]).any(axis=(1, 2))
        error = is_random * np.sqrt(self.confidence * (1 - self.confidence) / num_draws)
        size = num_draws * num_classifiers
        share = np.clip(self.confidence + caution * error, 1e-9, 1) - 1e-12

        # The lead that just enough draws reach keeps changing where their share is stuck at 0 or 1.
        leads = np.sort(_log_odds_gap(standings, verdicts.cutoffs).reshape(num_actions, size), axis=1)
        deciding = leads[np.arange(num_actions), size - np.ceil(share * size).astype(np.intp)]
        # For rules that only say yes or no, the share is all there is to go by.
        is_yes_or_no = ((standings == 0) | (standings == 1)).all(axis=(1, 2))
        shortfall = 1 - standings.mean(axis=(1, 2)) / share
        margin: Floats = np.where(is_yes_or_no, shortfall * _log_odds_gap(0.0, verdicts.cutoffs.mean()), deciding)
        return margin


@dataclass(frozen=True)
class ExpectedScore(Constraint):
    """E[score] >= ``at_least``.

    Where the decision is drawn at random with the score as its probability, this bounds the chance of acceptance.
    """

    at_least: float

    def __post_init__(self) -> None:
        check_score("at_least", self.at_least)

    def margin(self, verdicts: Verdicts, caution: float) -> Floats:
        scores = verdicts.scores
        return _log_odds_gap(scores.mean(axis=(1, 2)) - caution * standard_error(scores), self.at_least)


@dataclass(frozen=True)
class LowerConfidenceBound(Constraint):
    """mean(score) - λ·sd(score) >= the cut-off, with λ = ``num_sd``, as in Karimi et al. (2020)."""

    num_sd: float = 2.0

    def __post_init__(self) -> None:
        check_amount("num_sd", self.num_sd, allow_zero=True)

    def margin(self, verdicts: Verdicts, caution: float) -> Floats:
        threshold = float(verdicts.cutoffs.mean())
        scores = verdicts.standings + (threshold - verdicts.cutoffs)
        mean, sd = scores.mean(axis=(1, 2), keepdims=True), scores.std(axis=(1, 2), keepdims=True)
        influence = scores - self.num_sd * (scores - mean) ** 2 / (2 * np.maximum(sd, 1e-12))  # The delta method.
        bound = (mean - self.num_sd * sd).ravel() - caution * standard_error(influence)
        # The bound can be negative, and must not read as worse there than a hopeless score that is certain.
        return _log_odds_gap(np.maximum(bound, 0.01 * scores.min(axis=(1, 2), initial=threshold)), threshold)


def standard_error(values: Floats) -> Floats:
    """The Monte Carlo error of each action's mean. Only the draws are random; every classifier is always asked."""
    error: Floats = values.mean(axis=2).std(axis=1) / np.sqrt(values.shape[1])
    return error


def _log_odds_gap(score: Floats | float, bound: Floats | float) -> Floats:
    """``score - bound`` on the log-odds scale, where most classifiers are near linear, with its exact sign."""
    edge = 1e-9
    gap = np.abs(logit(np.clip(score, edge, 1 - edge)) - logit(np.clip(bound, edge, 1 - edge)))
    signed: Floats = np.where(np.asarray(score) >= bound, gap, -gap - edge)
    return signed
