"""What the choice of experiments needs to know of a goal, under one fit."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dowhy_bwgp.active_learning.candidates import Experiment
from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.checks import check_amount, check_count, check_n_jobs


@dataclass(frozen=True)
class Gains:
    """The expected fall in risk for each experiment."""

    by_node: Floats
    """Shape (experiments, nodes of the objective)."""
    standard_error: Floats
    """Of the sum over the nodes."""

    def discounted(self, chances: Floats) -> "Gains":
        """Return the gains if each comes only with its chance. The error is taken to shrink as their sum does."""
        by_node, before = self.by_node * chances, self.by_node.sum(axis=1)
        kept = np.divide(by_node.sum(axis=1), before, out=np.ones(len(before)), where=before > 0)
        return Gains(by_node, self.standard_error * kept)


class Forecast(Protocol):
    """The value of some experiments, given the data and any that have been committed to."""

    def gains(self) -> Gains:
        """Return the value of each experiment, were it the next."""

    def commit(self, experiment: Experiment) -> None:
        """Count on an experiment's rows."""

    def figures(self) -> dict[str, float]:
        """Return a run sheet's figures once the committed experiments are in, with ``forecast_risk`` first."""


class Objective(Protocol):
    """A risk that experiments lower."""

    @property
    def nodes(self) -> Sequence[Hashable]:
        """The nodes that rows must show to lower it."""

    def forecast(self, experiments: Sequence[Experiment], upcoming: Sequence[Experiment], num_commits: int) -> Forecast:
        """``upcoming`` lists the experiments that may be committed, ``num_commits`` at most."""

    def standing(self) -> dict[str, float]:
        """Return the ``risk`` now, and if the goal is a number, its ``estimate`` from ``lower`` to ``upper``."""


@dataclass(frozen=True)
class Effort:
    """The options that every objective takes."""

    exploration: float
    num_samples: int | None
    seed: int
    n_jobs: int | None

    def __post_init__(self) -> None:
        check_amount("exploration", self.exploration, allow_zero=True)
        if self.num_samples is not None:
            check_count("num_samples", self.num_samples, 2, 4096)
        check_n_jobs(self.n_jobs)
