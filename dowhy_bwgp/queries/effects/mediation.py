"""How much of an effect passes through some mediators."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.checks import read_nodes
from dowhy_bwgp.graph.estimates import Estimate
from dowhy_bwgp.queries.effects.study import AsUnder, Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each part is one arm less another. The arms are the alternative, the reference, and the alternative with the
# reference's mediators.
_PARTS = {"total": (0, 1), "direct": (2, 1), "indirect": (0, 2)}


def mediation(
    causal_model: ProbabilisticCausalModel,
    target_node: Hashable,
    interventions_alternative: Mapping[Any, Any] | pd.DataFrame,
    interventions_reference: Mapping[Any, Any] | pd.DataFrame,
    mediators: Hashable | Iterable[Hashable],
    observed_data: pd.DataFrame | None = None,
    *,
    num_samples: int = 400,
    seed: int = 0,
) -> "Mediation":
    """Split an average effect into its natural direct and indirect parts (Pearl 2001).

    With a the alternative, r the reference and M the mediators, the direct part is E[Y(a, M(r)) - Y(r, M(r))], and the
    indirect part is the rest, E[Y(a, M(a)) - Y(a, M(r))].

    Args:
        mediators: One node or several, each on a path from the treatment to the target. The other arguments are those
            of `average_causal_effect`.
    """
    arms = {"interventions_alternative": interventions_alternative, "interventions_reference": interventions_reference}
    study = Study(causal_model, target_node, arms, observed_data, num_samples, seed)
    mediators = read_nodes(mediators, study.model.graph)
    between = [node for node in study.simulated if node != target_node and node not in study.treatments]
    if not mediators or not set(mediators) <= set(between):
        raise ValueError(
            f"mediators must name nodes on a path from {study.treatments} to {target_node!r}, but got {mediators}. "
            f"The nodes on such a path are {between}."
        )
    study.arms.append(study.arms[0] | dict.fromkeys(mediators, AsUnder(1)))
    return Mediation(study, mediators)


class Mediation:
    """The posterior of an effect's direct and indirect parts."""

    def __init__(self, study: Study, mediators: list[Hashable]) -> None:
        averages, (first, second) = study.averages(), np.transpose(list(_PARTS.values()))
        draws, plain = (arms[first, 0] - arms[second, 0] for arms in (averages.resampled, averages.plain))
        outside, index = averages.outside[-1].repeat(len(_PARTS)), pd.Index(list(_PARTS), name="part")
        self._parts = Estimate(draws, plain.mean(axis=-1), outside, index, study.labels)
        self._study, self._subject = study, f"{study.subject}, through {', '.join(map(str, mediators))}"

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The lines ``total``, ``direct`` and ``indirect``, with the effect's columns of `Effect.summary`.

        In each draw the two parts add up to the total.
        """
        return self._parts.summary(level)

    def plot(self, level: float = 0.95, ax: "Axes | None" = None) -> "Axes":
        """Draw the total and its parts, with their intervals."""
        from dowhy_bwgp.plots.effects import plot_effects

        return plot_effects([self.summary(level)], f"effect of {self._subject}", level, ax)

    def __repr__(self) -> str:
        return self._study.describe(f"Effect of {self._subject}", self.summary())
