"""The average effect of a treatment: overall, by group and for each row."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.graph.estimates import Estimate
from dowhy_bwgp.graph.nodes import column_of
from dowhy_bwgp.graph.tables import product_index, row_index
from dowhy_bwgp.queries.effects.sensitivity import Sensitivity
from dowhy_bwgp.queries.effects.study import Averages, Study, difference, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TWINS_PER_ROW = 16


def average_causal_effect(
    causal_model: ProbabilisticCausalModel,
    target_node: Hashable,
    interventions_alternative: Mapping[Any, Any] | pd.DataFrame,
    interventions_reference: Mapping[Any, Any] | pd.DataFrame,
    observed_data: pd.DataFrame | None = None,
    *,
    num_samples: int = 400,
    seed: int = 0,
) -> "Effect":
    """E[target | do(alternative)] - E[target | do(reference)] over a population: the twin of gcm's.

    The interval holds the doubt about the mechanisms and the population's sampling error. It assumes that nothing
    hidden drives both the treatment and the target; `Effect.sensitivity` drops that.

    Args:
        causal_model: A fitted model.
        target_node: The outcome. Booleans count as 0 and 1, two labels give the chance of the later in order, and more
            give a line for the chance of each.
        interventions_alternative, interventions_reference: Anything that `counterfactual_distribution` takes. ``{}``
            leaves things as they are.
        observed_data: The population; by default the training rows. The treated rows give the effect on the treated.
            It needs only the columns that the treatment cannot reach. A row that lacks one of those is left out.
        num_samples: The number of posterior draws.
        seed: Picks the draws. Calls with different seeds are independent, which shows the simulation error.
    """
    arms = {"interventions_alternative": interventions_alternative, "interventions_reference": interventions_reference}
    return Effect(Study(causal_model, target_node, arms, observed_data, num_samples, seed))


class Effect:
    """The posterior of a treatment's effect on a population."""

    def __init__(self, study: Study) -> None:
        self._study, self._overall = study, study.averages()

    def summary(
        self, level: float = 0.95, *, by: Any = None, scale: Literal["difference", "ratio"] = "difference"
    ) -> pd.DataFrame:
        """One line, or one for each group.

        Args:
            level: The posterior probability of the interval.
            by: Whatever pandas' ``groupby`` takes, over the population's columns.
            scale: Whether the effect is the arms' ``"difference"`` or their ``"ratio"``.

        Returns:
            The arms' means ``alternative`` and ``reference``, the effect's ``mean``, ``lower`` and ``upper``, the
            ``probability_positive`` that the alternative's mean is the higher, and the share of rows ``outside_data``.
        """
        if scale == "ratio" and column_of(self._study.model, self._study.target).time == "date":
            raise ValueError(f"A ratio has no meaning for the dates of {self._study.target!r}. Use scale='difference'.")
        return summarise(self._averages(by), level, scale)

    def contrast(self, by: Any, level: float = 0.95) -> pd.DataFrame:
        """Each further group's effect minus the first group's, from paired draws, with the columns of `summary`."""
        effects = self._averages(by).estimate(difference)
        if len(effects.index) < 2:
            raise ValueError(f"A contrast needs at least two groups, but by gives only {effects.index.tolist()}.")
        gaps = effects.draws[1:] - effects.draws[0], effects.means[1:] - effects.means[0]
        outside = np.maximum(effects.outside[1:], effects.outside[0])
        return Estimate(*gaps, outside, effects.index[1:], effects.labels).summary(level)

    def per_row(self, level: float = 0.95) -> pd.DataFrame:
        """Each row's expected effect, given the nodes that the treatment cannot reach, with the columns of `summary`.

        The row's own outcome plays no part. `counterfactual_distribution` answers that other question.
        """
        study, tables = self._study, []
        for rows, outcomes, outside in study.pieces(study.twins(_TWINS_PER_ROW)):
            arms = outcomes.swapaxes(2, 3)
            either = np.fmax.reduce(outside, keepdims=True)
            tables.append(summarise(Averages(arms, arms, either, pd.Index(rows), study.labels), level))
        positions, index = pd.RangeIndex(len(study.data)), study.data.index
        if study.labels is not None:
            positions, index = product_index(positions, study.labels), product_index(row_index(index), study.labels)
        return pd.concat(tables).reindex(positions).set_axis(index)

    def sensitivity(self, correlations: Iterable[float] | None = None) -> Sensitivity:
        """The effect if a hidden cause correlated the treatment's noise with the target's. Nothing is refitted.

        Args:
            correlations: Those of the two normal scores, from -0.99 to 0.99; by default thirteen from -0.6 to 0.6.
        """
        return Sensitivity(self._study, self._overall, correlations)

    def plot(self, by: Any = None, level: float = 0.95, ax: "Axes | None" = None) -> "Axes":
        """Draw the effect with its interval, overall and for each group of ``by``."""
        from dowhy_bwgp.plots.effects import plot_effects

        tables = [self.summary(level), *([] if by is None else [self.summary(level, by=by)])]
        return plot_effects(tables, f"effect of {self._study.subject}", level, ax)

    def __repr__(self) -> str:
        return self._study.describe(f"Effect of {self._study.subject}", self.summary())

    def _averages(self, by: Any) -> Averages:
        return self._overall if by is None else self._study.averages(by)
