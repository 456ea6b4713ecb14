"""The user's classifiers and functions, behind one way of scoring a frame."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass(frozen=True)
class _Scorer:
    score: Callable[[Any], Any]
    columns: list[Hashable]
    takes_array: bool = False
    class_position: int | None = None  # The column of predict_proba's result.
    class_label: Any = None  # The label to look for, where only predict exists.

    def __call__(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        try:
            answer = self._ask(frame[self.columns])
        except (KeyError, AttributeError) as error:
            raise ValueError(
                f"The classifier failed with {error!r}. If it reads a column that it was not given, add that to "
                f"observed_data, and to features if you passed them. It was given {self.columns}."
            ) from error
        if self.class_position is not None:
            answer = np.asarray(answer)[:, self.class_position]
        elif self.class_label is not None:
            answer = np.asarray(answer) == self.class_label
        scores = one_number_per_row(answer, len(frame), "The classifier")
        is_score = (scores >= -1e-9) & (scores <= 1 + 1e-9)
        if not is_score.all():
            raise ValueError(
                f"The classifier must return probabilities or booleans, but it returned {scores[~is_score][0]}. "
                "State a goal on a quantity as a comparison, such as `lambda d: d.revenue > 100`."
            )
        return scores

    def stumbles_on(self, row: pd.DataFrame, gaps: list[Hashable]) -> list[Hashable]:
        """Those of one row's missing cells that leave it without a true score."""
        gaps = [column for column in gaps if column in self.columns]
        if not gaps:
            return []
        try:
            self(row)
        except (TypeError, ValueError):
            return gaps
        if self.is_function and np.asarray(self._ask(row[self.columns])).dtype.kind != "f":
            # A comparison with a missing value quietly says no.
            return [column for column in gaps if self._reads(row, column)]
        return []

    def _reads(self, row: pd.DataFrame, column: Hashable) -> bool:
        try:
            self._ask(row[self.columns].drop(columns=[column]))
        except (AttributeError, KeyError, NameError, ValueError):
            return True
        return False

    def _ask(self, inputs: pd.DataFrame) -> Any:
        return self.score(inputs.to_numpy() if self.takes_array else inputs)

    @property
    def is_function(self) -> bool:
        return self.class_position is None and self.class_label is None


class DecisionRule:
    """One or several classifiers, each fed the columns that it needs.

    Attributes:
        columns: Every column that any of them reads.
    """

    def __init__(
        self, classifier: Any, available: Sequence[Hashable], features: Sequence[Hashable] | None, desired_class: Any
    ) -> None:
        members = list(classifier) if isinstance(classifier, list | tuple) else [classifier]
        if not members:
            raise ValueError("The list of classifiers is empty. Pass at least one.")
        if isinstance(features, str):
            features = [features]
        self._scorers = [_make_scorer(member, available, features, desired_class) for member in members]
        if desired_class is not None and all(scorer.is_function for scorer in self._scorers):
            raise ValueError("desired_class only applies to classifiers. A function returns the desired class's score.")
        self.columns = list(dict.fromkeys(column for scorer in self._scorers for column in scorer.columns))
        missing = [column for column in self.columns if column not in available]
        if missing:
            raise ValueError(
                f"The classifier needs the columns {missing}, which observed_data lacks: it has {list(available)}. "
                "Columns outside the graph belong in observed_data too."
            )

    def __len__(self) -> int:
        return len(self._scorers)

    def scores(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        """Each classifier's score for each row, (rows, classifiers)."""
        return np.column_stack([scorer(frame) for scorer in self._scorers])

    def stumbles_on(self, row: pd.DataFrame, gaps: list[Hashable]) -> list[Hashable]:
        """Those of one row's missing cells that some classifier reads and cannot cope with."""
        return list(dict.fromkeys(column for scorer in self._scorers for column in scorer.stumbles_on(row, gaps)))


def one_number_per_row(answer: Any, num_rows: int, source: str) -> NDArray[np.float64]:
    """Read what a user's function returned for a frame of ``num_rows``."""
    try:
        numbers = np.asarray(answer, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{source} must return numbers or booleans, but {error}.") from error
    if numbers.shape not in {(num_rows,), (num_rows, 1)}:
        raise ValueError(
            f"{source} gets a frame and must return one value for each of its rows, but for {num_rows} rows it "
            f"returned shape {numbers.shape}."
        )
    if np.isnan(numbers).any():
        raise ValueError(f"{source} returned a missing value. Check observed_data for gaps in the columns it reads.")
    return numbers.reshape(num_rows)


def _make_scorer(
    classifier: Any, available: Sequence[Hashable], features: Sequence[Hashable] | None, desired_class: Any
) -> _Scorer:
    name = type(classifier).__name__
    if not hasattr(classifier, "predict") and not hasattr(classifier, "predict_proba"):
        if not callable(classifier):
            raise TypeError(f"classifier must be a fitted classifier or a function of a frame, but it is a {name}.")
        return _Scorer(classifier, list(available if features is None else features))

    if not hasattr(classifier, "classes_"):
        raise ValueError(
            f"The {name} has no classes_, so it is unfitted or not a classifier. Fit it, or pass a function of a frame "
            "such as `lambda d: model.predict(d[columns]) > 100`."
        )
    has_names = hasattr(classifier, "feature_names_in_")
    if has_names:
        columns = list(classifier.feature_names_in_)
    elif features is not None:
        columns = list(features)
    else:
        raise ValueError(
            f"The {name} was fitted without column names. Pass features=[...] with its columns in order, or fit it on "
            "a frame whose column names are strings."
        )
    classes = np.asarray(classifier.classes_).tolist()
    position = _desired_position(classes, desired_class)
    if hasattr(classifier, "predict_proba"):
        return _Scorer(classifier.predict_proba, columns, not has_names, class_position=position)
    return _Scorer(classifier.predict, columns, not has_names, class_label=classes[position])


def _desired_position(classes: list[Any], desired_class: Any) -> int:
    if desired_class is None:
        # Of "approved" and "refused", scikit-learn's positive class is "refused", so only 1 and True go unsaid.
        if classes not in ([0, 1], [-1, 1]):
            raise ValueError(f"The classifier's classes are {classes}. Say which one is wanted with desired_class=...")
        return 1
    if desired_class not in classes:
        raise ValueError(f"desired_class is {desired_class!r}, but the classifier's classes are {classes}.")
    return classes.index(desired_class)
