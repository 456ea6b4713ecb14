"""How far a hidden common cause of the treatment and the target could move an effect."""

import math
from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import optimize

from dowhy_bwgp.checks import check_number, wrong_type
from dowhy_bwgp.graph.estimates import median_and_ends
from dowhy_bwgp.graph.tables import list_values, product_index
from dowhy_bwgp.queries.effects.study import Averages, Piece, Study, difference, summarise
from dowhy_bwgp.queries.effects.treatment import Treatment

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CORRELATIONS = np.arange(-6, 7) / 10
_STRONGEST = 0.99


class Sensitivity:
    """An effect against the correlation ρ between the treatment's and the target's normal noise scores.

    The observed data follow the fitted mechanisms whatever ρ is, so no data can tell it. A positive ρ means that units
    with more treatment than their parents predict would have had higher outcomes anyway.
    """

    def __init__(self, study: Study, unconfounded: Averages, correlations: Iterable[float] | None) -> None:
        listed = _CORRELATIONS.tolist() if correlations is None else list_values(correlations)
        if not listed:
            raise wrong_type("correlations", "a list of at least one, such as [-0.2, 0, 0.2]", correlations)
        needed = f"a number from -{_STRONGEST} to {_STRONGEST}"
        self._correlations = [
            check_number("A correlation", own, needed, lambda rho: abs(rho) <= _STRONGEST) for own in listed
        ]
        self._treatment = Treatment(study)
        self._study = self._treatment.study
        self._averages = {0.0: unconfounded if self._study is study else self._study.averages()}
        for correlation in self._correlations:
            self._at(correlation)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A line for each correlation, with the columns of `Effect.summary`."""
        return self._table(self._correlations, level)

    @cached_property
    def tipping_point(self) -> float:
        """The correlation nearest to zero at which the 95% interval reaches zero.

        It is 0 if the interval holds zero already, and NaN if no correlation up to ±0.99 brings it there. For ordered
        labels it is that of the highest one's chance.
        """
        lower, upper = self._ends(0.0)
        if lower <= 0 <= upper:
            return 0.0

        def margin(correlation: float) -> float:
            return self._ends(correlation)[0] if lower > 0 else -self._ends(correlation)[1]

        reached = [own for own in self._averages if margin(own) <= 0]
        further = (own for size in (0.3, 0.7, _STRONGEST) for own in (size, -size) if margin(own) <= 0)
        if (beyond := min(reached, key=abs) if reached else next(further, None)) is None:
            return math.nan
        before = max((own for own in self._averages if 0 <= own / beyond < 1 and margin(own) > 0), key=abs)
        return float(optimize.brentq(margin, before, beyond, xtol=1e-3))

    @cached_property
    def covariates(self) -> pd.Series:
        """For each observed common cause, strongest first, the correlation that it would leave if it were hidden."""
        return self._treatment.covariate_strengths()

    def plot(self, level: float = 0.95, ax: "Axes | None" = None) -> "Axes":
        """Draw the effect and its interval against the correlation, with the tipping point and the covariates."""
        from dowhy_bwgp.plots.effects import plot_sensitivity

        tipping_point = self.tipping_point
        table = self._table(list({*self._correlations, np.nan_to_num(tipping_point)}), level)
        return plot_sensitivity(table, tipping_point, self.covariates, self._study.subject, level, ax)

    def __repr__(self) -> str:
        lines = [self._study.describe(f"Effect of {self._study.subject} under hidden confounding", self.summary())]
        if math.isnan(self.tipping_point):
            lines.append(f"No correlation up to ±{_STRONGEST} brings the interval to zero.")
        else:
            lines.append(f"The interval reaches zero at a correlation of {self.tipping_point:.2f}.")
        if len(self.covariates):
            strongest = ", ".join(f"{name} {size:.2f}" for name, size in self.covariates.head(3).items())
            lines.append(f"Hiding an observed covariate would leave: {strongest}.")
        if added := self._treatment.added_parents:
            lines.append(
                f"{self._study.target!r} was fitted again with {added}, on which a confounder makes it depend."
            )
        return "\n".join(lines)

    def _table(self, correlations: list[float], level: float) -> pd.DataFrame:
        tables = [summarise(self._at(correlation), level) for correlation in correlations]
        index, labels = pd.Index(correlations, name="correlation"), self._study.labels
        return pd.concat(tables).set_axis(index if labels is None else product_index(index, labels))

    def _at(self, correlation: float) -> Averages:
        if correlation not in self._averages:
            pieces = self._study.pieces(self._study.twins())
            self._averages[correlation] = self._study.averages(
                pieces=map(partial(self._confounded, correlation), pieces)
            )
        return self._averages[correlation]

    def _confounded(self, correlation: float, piece: Piece) -> Piece:
        """The outcomes of the rows whose treatment an arm changes are found again. The others' stay as they are."""
        study, outcomes = self._study, piece.outcomes.copy()
        population, mechanism = study.population(piece.rows, study.twins()), study.model.causal_mechanism(study.target)
        for arm, states in zip(outcomes, study.traces(piece.rows, population), strict=True):
            confounding = self._treatment.confounding(correlation, piece.rows, population, states)
            is_moved = confounding.is_moved.view(len(arm), -1).any(1)
            if is_moved.any():
                units = is_moved.repeat_interleave(population.twins)
                parents = [states[parent].values[units.numpy()] for parent in population.parents[study.target]]
                moved = study.reported(
                    mechanism.expectations(parents, population.draws(study.target), confounding[units])
                )
                arm[is_moved.numpy()] = moved.reshape(-1, population.twins, *arm.shape[1:]).mean(axis=1)
        return piece._replace(outcomes=outcomes)

    def _ends(self, correlation: float) -> tuple[float, float]:
        _, lower, upper = median_and_ends(difference(self._at(correlation).resampled)[0, -1], 0.95)
        return lower, upper
