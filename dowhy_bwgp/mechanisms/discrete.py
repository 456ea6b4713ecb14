"""The mechanisms of discrete nodes. `assign_causal_mechanisms` chooses among them."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import torch
from dowhy.gcm.causal_mechanisms import ClassifierFCM, PostNonlinearModel, ProbabilityEstimatorModel
from dowhy.gcm.ml import ClassificationModel
from numpy.typing import ArrayLike

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.kinds import choose_column
from dowhy_bwgp.columns.schema import UNNAMED_TARGET
from dowhy_bwgp.mechanisms.base import PosteriorMechanism
from dowhy_bwgp.mechanisms.options import Options


class DiscreteMechanism(PosteriorMechanism):
    """What the discrete mechanisms share: no options, and probabilities for their levels."""

    def __init__(self) -> None:
        super().__init__(Options())

    def estimate_probabilities(self, parent_samples: ArrayLike) -> Floats:
        """Return the (n, levels) posterior predictive probabilities, in the order of `levels`."""
        x = self._features(parent_samples)
        if self.levels is None:
            raise ValueError(f"Probabilities need a list of levels, but {self._title} is a count. Use `draw_samples`.")
        result, complete = np.full((len(x), len(self.levels)), np.nan), ~np.isnan(x).any(axis=1)
        if complete.any():
            # DoWhy asks about the same row thousands of times.
            unique, inverse = np.unique(x[complete], axis=0, return_inverse=True)
            table = self._fitted.model.probabilities(torch.from_numpy(unique), len(self.levels))
            result[complete] = table[inverse.ravel()]
        return result

    @property
    def classifier_model(self) -> ClassificationModel:
        """The mechanism as one of DoWhy's classifiers."""
        return _Classifier(self)

    def get_class_names(self, class_indices: ArrayLike) -> list[Hashable]:
        """Return the levels at these positions."""
        return list(self._fitted.schema.target.write(np.asarray(class_indices, dtype=np.float64)).tolist())


class OrderedMechanism(DiscreteMechanism):
    """A binary, ordinal or count node: a latent BW-GP value, cut into one interval for each level.

    The warp learns where the cuts lie. Abduction draws the latent value inside the fact's interval, so a unit keeps
    its rank, and a cause that raises the latent value never lowers the level.
    """

    def _has_warp(self, target: Column) -> bool:
        # With a single cut there is nothing for a warp to learn, which leaves a probit GP. A pair of labels that has
        # gained a third has one for each.
        return target.levels is None or (len(target.levels) > 2 and target.kind != "unordered")

    def _guess_target(self, targets: Values) -> Column:
        series = pd.Series(targets.ravel())
        column, _ = choose_column(series, UNNAMED_TARGET.title)
        if column.is_discrete and column.kind != "unordered":
            return column
        return choose_column(series, UNNAMED_TARGET.title, "ordinal" if column.is_discrete else "count")[0]


class OrderedLabelMechanism(OrderedMechanism, ClassifierFCM):
    """An `OrderedMechanism` whose levels are labels, which DoWhy's queries expect to come from a `ClassifierFCM`."""


class BooleanMechanism(OrderedMechanism, PostNonlinearModel, ProbabilityEstimatorModel):
    """An `OrderedMechanism` for True and False: y = [f(x) + u > 0].

    DoWhy takes booleans for labels, but under pandas 3 its `average_causal_effect` fails on a boolean `ClassifierFCM`.
    For a `PostNonlinearModel` its model evaluation predicts with zero noise, which here gives the likelier value.
    """

    def __str__(self) -> str:
        return repr(self)


class UnorderedMechanism(DiscreteMechanism, ClassifierFCM):
    """A node with unordered labels: the Gumbel-max mechanism (Oberst and Sontag 2019) over probit GPs.

    A unit changes its label only for one whose odds against the factual label have risen. That is an assumption,
    which no data can confirm. Each class costs one GP fit, and there can be up to 32.
    """

    def _has_warp(self, target: Column) -> bool:
        return False

    def _guess_target(self, targets: Values) -> Column:
        return choose_column(pd.Series(targets.ravel()), UNNAMED_TARGET.title, "unordered")[0]


class _Classifier(ClassificationModel):
    def __init__(self, mechanism: DiscreteMechanism) -> None:
        self._mechanism = mechanism

    def fit(self, X: ArrayLike, Y: ArrayLike) -> None:
        self._mechanism.fit(X, Y)

    def predict_probabilities(self, X: ArrayLike) -> Floats:
        return self._mechanism.estimate_probabilities(X)

    def predict(self, X: ArrayLike) -> Values:
        probabilities = self.predict_probabilities(X)
        positions = np.where(np.isnan(probabilities[:, 0]), np.nan, probabilities.argmax(axis=1))
        return pd.Series(self._mechanism.get_class_names(positions)).to_numpy()[:, None]  # type: ignore[no-any-return]

    @property
    def classes(self) -> list[Hashable]:
        return list(self._mechanism.levels or ())

    def clone(self) -> "_Classifier":
        return _Classifier(self._mechanism.clone())
