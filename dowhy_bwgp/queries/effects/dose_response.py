"""The average outcome at each value of a treatment."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.arrays import Values
from dowhy_bwgp.checks import check_nodes, wrong_type
from dowhy_bwgp.columns.column import Column, distinct, in_order
from dowhy_bwgp.columns.kinds import holds_labels
from dowhy_bwgp.graph.estimates import Estimate, median_and_ends
from dowhy_bwgp.graph.nodes import column_of, labels_of, require_fitted, training_values
from dowhy_bwgp.graph.tables import list_values, read_facts
from dowhy_bwgp.queries.effects.study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NUM_VALUES, _MOST_VALUES = 21, 1000


def dose_response(
    causal_model: ProbabilisticCausalModel,
    target_node: Hashable,
    treatment_node: Hashable,
    values: Iterable[Any] | None = None,
    observed_data: pd.DataFrame | None = None,
    *,
    num_samples: int = 400,
    seed: int = 0,
) -> "DoseResponse":
    """E[target | do(treatment = value)] over a population, for each value.

    Args:
        values: Up to 1,000 values of the treatment. By default its levels, or its training values: of more than 21,
            a grid that spans all but the outer hundredths.
        causal_model, target_node, observed_data, num_samples, seed: As for `average_causal_effect`.
    """
    require_fitted(causal_model)
    check_nodes([treatment_node], causal_model.graph)
    column, seen = column_of(causal_model, treatment_node), training_values(causal_model, treatment_node)
    if seen is None and observed_data is not None:
        seen = read_facts(causal_model, observed_data, [treatment_node])[treatment_node]
    seen = np.zeros(0) if seen is None else seen[pd.notna(seen)]
    doses = _default_values(column, seen) if values is None else list_values(values)
    if not 0 < len(doses) <= _MOST_VALUES or any(not pd.api.types.is_scalar(dose) or pd.isna(dose) for dose in doses):
        raise wrong_type(
            "values", f"a list of 1 to {_MOST_VALUES:,} values of {treatment_node!r}, none missing", values
        )
    arms = {f"values[{number}]": {treatment_node: dose} for number, dose in enumerate(doses)}
    study = Study(causal_model, target_node, arms, observed_data, num_samples, seed)
    return DoseResponse(study, pd.Index(doses, name=treatment_node), column.presented(seen))


class DoseResponse:
    """The posterior of a dose-response curve."""

    def __init__(self, study: Study, values: pd.Index, seen: Values) -> None:
        averages, self._study, self._seen = study.averages(), study, seen
        curves, means = averages.resampled[:, 0], averages.plain[:, 0].mean(axis=-1)
        self._curve = Estimate(curves, means, averages.outside[:-1, 0], values, study.labels)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A line for each value, with the ``mean`` outcome and the share of rows ``outside_data``.

        From ``lower`` to ``upper`` holds the mean at that one value with probability ``level``. From
        ``simultaneous_lower`` to ``simultaneous_upper`` holds the whole curve: it is that band, stretched just enough.
        """
        draws, table = self._curve.draws, self._curve.summary(level, has_sign=False)
        median, lower, upper = median_and_ends(draws, level)[..., None]
        with np.errstate(invalid="ignore", divide="ignore"):
            stretches = np.nan_to_num(
                (draws - median) / (np.where(draws > median, upper, lower) - median), posinf=0, neginf=0
            )
        stretch = np.maximum(np.quantile(stretches.max(axis=0), level, axis=-1, method="weibull", keepdims=True), 1)
        for name, end in (("simultaneous_lower", lower), ("simultaneous_upper", upper)):
            table[name] = np.clip(median + stretch * (end - median), *self._limits()).ravel()
        return table

    def plot(self, level: float = 0.95, ax: "Axes | None" = None) -> "Axes":
        """Draw the curve with both bands, above a histogram of the treatment's training values."""
        from dowhy_bwgp.plots.effects import plot_dose_response

        return plot_dose_response(self.summary(level), self._seen, self._study.outcome, level, ax)

    def __repr__(self) -> str:
        return self._study.describe(f"Mean of {self._study.outcome} at each value", self.summary())

    def _limits(self) -> tuple[float, float]:
        column = column_of(self._study.model, self._study.target)
        if labels_of(self._study.model, self._study.target):
            return 0.0, 1.0
        levels = np.array(
            column.levels or ([-np.inf, np.inf] if column.has_guessed_limits else [column.lower, column.upper])
        )
        return float(levels.min()), float(levels.max())


def _default_values(column: Column, seen: Values) -> list[Any]:
    if column.levels is not None or holds_labels(seen):
        return [level for level in column.levels or in_order(distinct(seen)) if level not in column.untrained]
    if not len(seen):
        raise ValueError(f"The model keeps no training values of {column.title}. Pass values, or observed_data.")
    if len(few := np.unique(seen)) <= _NUM_VALUES:
        return list_values(column.presented(few))
    low, high = np.quantile(seen.astype(np.float64), [0.01, 0.99], method="nearest")
    grid = np.linspace(low, high, _NUM_VALUES)
    return list_values(column.presented(np.unique(grid.round() if column.kind == "count" else grid)))
