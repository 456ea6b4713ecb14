"""The user's classifiers and functions, behind one way of scoring a frame."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Flags, Floats
from dowhy_bwgp.recourse.row_functions import ask_rows, one_number_per_row

_SOURCE = "The classifier"


@dataclass(frozen=True)
class Scorer:
    """A function of a frame, or a classifier with the ``position`` of the desired class, and the columns it gets."""

    rule: Any
    columns: list[Hashable]
    position: int | None = None
    takes_array: bool = False

    @property
    def is_function(self) -> bool:
        return self.position is None

    @property
    def has_probabilities(self) -> bool:
        return not self.is_function and hasattr(self.rule, "predict_proba")

    def answer(self, frame: pd.DataFrame) -> Any:
        """What the rule returns, unchecked: a function's result, each class's probability, or whether it accepts."""
        if self.is_function:
            return self.rule(self._inputs(frame))
        return self.rule.predict_proba(self._inputs(frame)) if self.has_probabilities else self.accepts(frame)

    def accepts(self, frame: pd.DataFrame) -> Flags:
        """Whether the classifier picks the desired class."""
        if not hasattr(self.rule, "predict"):
            return np.asarray(np.argmax(self.answer(frame), axis=1) == self.position)
        return np.asarray(np.ravel(self.rule.predict(self._inputs(frame))) == self.rule.classes_[self.position])

    def score(self, frame: pd.DataFrame, verify: bool = False) -> tuple[Floats, Floats]:
        """Each row's score, and its share of the sum with the strongest rival class's score."""
        try:
            answer = ask_rows(self.answer, [frame], _SOURCE, verify) if self.is_function else self.answer(frame)
        except (KeyError, AttributeError) as error:
            name = error.name if isinstance(error, AttributeError) else next(iter(error.args), None)
            raise ValueError(
                f"The classifier failed with {error!r}. It was given {self.columns}. If that lacks {name!r} or another "
                "column that it reads, add that to observed_data, and to features if you passed them."
            ) from error
        if not self.has_probabilities:
            scores = _as_scores(answer, len(frame))
            return scores, scores
        table = np.asarray(answer)
        scores = _as_scores(table[:, self.position], len(frame))
        if table.shape[1] <= 2:
            return scores, scores
        rivals = np.delete(table, self.position or 0, axis=1).max(axis=1)
        return scores, scores / np.maximum(scores + rivals, 1e-300)

    def _inputs(self, frame: pd.DataFrame) -> Any:
        return frame[self.columns].to_numpy() if self.takes_array else frame[self.columns]


class DecisionRule:
    """One or several classifiers, each fed the columns that it needs.

    Attributes:
        scorers: One for each classifier.
        columns: Every column that any of them is given.
    """

    def __init__(
        self, classifier: Any, observed_data: pd.DataFrame, features: Sequence[Hashable] | None, desired_class: Any
    ) -> None:
        members = list(classifier) if isinstance(classifier, list | tuple) else [classifier]
        if not members:
            raise ValueError("The list of classifiers is empty. Pass at least one.")
        available = list(observed_data.columns)
        scorers = [_make_scorer(member, available, features, desired_class) for member in members]
        if desired_class is not None and all(scorer.is_function for scorer in scorers):
            raise ValueError("desired_class only applies to classifiers. A function returns the desired class's score.")
        self.scorers = [_without_absent_columns(scorer, observed_data) for scorer in scorers]
        self.columns = list(dict.fromkeys(column for scorer in self.scorers for column in scorer.columns))

    def __len__(self) -> int:
        return len(self.scorers)


def _as_scores(answer: Any, num_rows: int) -> Floats:
    scores = one_number_per_row(answer, num_rows, _SOURCE)
    is_score = (scores >= -1e-9) & (scores <= 1 + 1e-9)
    if not is_score.all():
        raise ValueError(
            f"The classifier must return probabilities or booleans, but it returned {scores[~is_score][0]}. "
            "State a goal on a quantity as a comparison, such as `lambda d: d.revenue > 100`."
        )
    return scores


def _without_absent_columns(scorer: Scorer, observed_data: pd.DataFrame) -> Scorer:
    """A pipeline lists every column that it was fitted on, but does without those that it drops."""
    absent = [column for column in scorer.columns if column not in observed_data.columns]
    if not absent:
        return scorer
    scorer = replace(scorer, columns=[column for column in scorer.columns if column not in absent])
    fullest = np.argsort(observed_data[scorer.columns].isna().sum(axis=1).to_numpy())[:1]
    try:
        scorer.answer(observed_data.iloc[fullest])
    except Exception as error:  # Each library has errors of its own.
        raise ValueError(
            f"The classifier needs the columns {absent}, which observed_data lacks: it has {list(observed_data)}. "
            "Columns outside the graph belong in observed_data too."
        ) from error
    return scorer


def _make_scorer(
    classifier: Any, available: list[Hashable], features: Sequence[Hashable] | None, desired_class: Any
) -> Scorer:
    name = type(classifier).__name__
    if not hasattr(classifier, "predict") and not hasattr(classifier, "predict_proba"):
        if not callable(classifier):
            raise TypeError(f"classifier must be a fitted classifier or a function of a frame, but it is a {name}.")
        return Scorer(classifier, list(available if features is None else features))

    if not hasattr(classifier, "classes_"):
        raise ValueError(
            f"The {name} has no classes_, so it is unfitted or not a classifier. Fit it, or pass a function of a frame "
            "such as `lambda d: model.predict(d[columns]) > 100`."
        )
    position = _desired_position(np.asarray(classifier.classes_).tolist(), desired_class)
    # A threshold put round a classifier that is already fitted has no names of its own.
    for fitted in (classifier, getattr(classifier, "estimator", None)):
        if (names := getattr(fitted, "feature_names_in_", None)) is not None:
            return Scorer(classifier, _columns_named(list(names), available, features), position)
    if features is None:
        raise ValueError(
            f"The {name} was fitted without column names. Pass features=[...] with its columns in order, or fit it on "
            "a frame whose column names are strings."
        )
    return Scorer(classifier, list(features), position, takes_array=True)


def _columns_named(names: list[str], available: list[Hashable], features: Sequence[Hashable] | None) -> list[Hashable]:
    """The columns behind a classifier's names. LightGBM records them as text, with underscores for spaces."""
    for candidates in (features or [], available):
        recorded: dict[Hashable, Hashable] = {re.sub(r"\s", "_", str(column)): column for column in candidates}
        recorded |= {column: column for column in candidates}
        if all(name in recorded for name in names):
            break
    return [recorded.get(name, name) for name in names]


def _desired_position(classes: list[Any], desired_class: Any) -> int:
    if desired_class is None:
        # Of "approved" and "refused", scikit-learn's positive class is "refused", so only 1 and True go unsaid.
        if classes not in ([0, 1], [-1, 1]):
            raise ValueError(f"The classifier's classes are {classes}. Say which one is wanted with desired_class=...")
        return 1
    if np.ndim(desired_class) or desired_class not in classes:
        raise ValueError(f"desired_class is {desired_class!r}, but the classifier's classes are {classes}.")
    return classes.index(desired_class)
