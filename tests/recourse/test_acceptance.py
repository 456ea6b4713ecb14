"""Advice that is found is accepted by the classifier's own `predict`, and is as cheap as a grid search finds."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dowhy_bwgp.recourse import LowerConfidenceBound


class Strict(LogisticRegression):
    def predict(self, X):
        return self.predict_proba(X)[:, 1] > 0.8


class Lenient(LogisticRegression):
    def predict(self, X):
        return self.predict_proba(X)[:, 1] > 0.15


class ByGroup(LogisticRegression):
    def predict(self, X):
        return self.predict_proba(X)[:, 1] > np.where(X.x > 0, 0.9, 0.3)


def fixed(**options):
    return pytest.importorskip("sklearn", "1.5").model_selection.FixedThresholdClassifier(
        LogisticRegression(), **options
    )


def tuned():
    selection = pytest.importorskip("sklearn", "1.5").model_selection
    return selection.TunedThresholdClassifierCV(LogisticRegression(), scoring="precision", thresholds=10, cv=2)


@pytest.fixture(scope="module")
def table(scm):
    data, _ = scm.sample(300, seed=0)
    return data, data.z + 0.3 * data.x + 0.7 * np.random.default_rng(1).normal(size=300)


def least_changes(accepts, facts):
    """The smallest change in z that gets each row accepted, to within 0.005."""
    grid = np.linspace(-5, 5, 2001)
    tried = facts.loc[facts.index.repeat(len(grid))].assign(z=np.tile(grid, len(facts)))
    changes = np.abs(grid - facts.z.to_numpy()[:, None])
    return np.where(np.reshape(accepts(tried), changes.shape), changes, np.inf).min(axis=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: fixed(threshold=0.8),
        lambda: fixed(threshold=-1.5, response_method="decision_function"),
        lambda: make_pipeline(StandardScaler(), tuned()),
        lambda: GridSearchCV(Strict(), {"C": [1]}, cv=2),
        Lenient,
        ByGroup,
    ],
)
def test_a_classifiers_own_cutoff_decides(find, table, make):
    data, merit = table
    classifier = make().fit(data, merit > 0)
    facts = data[~classifier.predict(data)].head(6)
    result = find(["z"], classifier=classifier, observed_data=facts)
    assert result.summary().found.all() and classifier.predict(facts.assign(z=result.actions.z)).all()
    np.testing.assert_allclose(result.actions.z - facts.z, least_changes(classifier.predict, facts), 0.01, 0.005)


@pytest.mark.parametrize("classifier", [RandomForestClassifier(10, random_state=0), KNeighborsClassifier(2)])
@pytest.mark.parametrize("desired", [False, True])
def test_a_tie_goes_the_way_that_predict_breaks_it(find, evaluate, table, classifier, desired):
    data, merit = table
    classifier.fit(data, merit > 0)
    facts = data[classifier.predict(data) != desired].head(10)
    options = {"classifier": classifier, "observed_data": facts, "desired_class": desired}
    result = find(["z"], **options)
    assert result.summary().found.all()
    assert (classifier.predict(facts.assign(z=result.actions.z)) == desired).all()

    tied = data.assign(z=-data.z)[lambda d: classifier.predict_proba(d)[:, 1] == 0.5]
    options["observed_data"] = tied
    assert len(tied) > 5
    assert (evaluate({"z": np.nan}, **options).found == (not desired)).all()
    assert evaluate({"z": np.nan}, threshold=0.5, **options).found.all()


def test_the_desired_class_only_has_to_win(find, table):
    data, merit = table
    classifier = LogisticRegression(C=0.1).fit(data, pd.qcut(merit, 5, labels=list("abcde")))
    facts = data[classifier.predict(data) == "a"].head(10)
    least = least_changes(lambda d: classifier.predict(d) == "d", facts)
    summary = find(["z"], classifier=classifier, observed_data=facts, desired_class="d").summary()
    assert summary.found.tolist() == np.isfinite(least).tolist() and summary.found.sum() > 5
    assert (summary.expected_score < 0.5).all()
    np.testing.assert_allclose(10 * summary.cost[summary.found], least[summary.found], 0.01, 0.005)
    assert (
        not find(["z"], classifier=classifier, observed_data=facts, desired_class="d", threshold=0.5)
        .summary()
        .found.any()
    )


def test_an_explicit_threshold_overrides_the_cutoff(find, table):
    data, merit = table
    classifier = Strict().fit(data, merit > 0)
    summary = find(["z"], classifier=classifier, threshold=0.6).summary()
    assert summary.found[0] and 0.6 <= summary.expected_score[0] < 0.605


def test_a_lower_confidence_bound_is_held_to_each_cutoff(find, table):
    data = table[0]
    classifier = Strict().fit(data[["y"]], data.y + np.random.default_rng(0).normal(0, 3, 300) > 0)
    x = find(["x"], classifier=classifier, constraint=LowerConfidenceBound(2), noise_correlation=0).actions.x[0]
    scores = classifier.predict_proba(pd.DataFrame({"y": np.random.default_rng(0).normal(2 * x, 1, 100_000)}))[:, 1]
    # The bound's error on 1,000 draws is under sd × 0.08, and one such error is kept in hand.
    assert scores.mean() - 2 * scores.std() == pytest.approx(0.8, abs=4 * 0.08 * scores.std())


def test_each_of_several_classifiers_keeps_its_cutoff(find, table):
    data, merit = table
    members = [kind().fit(data, merit > 0) for kind in (Lenient, Strict)]
    facts = data[~members[0].predict(data)].head(3)
    for confidence, member in zip((0.5, 0.9), members, strict=True):
        actions = find(["z"], classifier=members, observed_data=facts, confidence=confidence).actions
        np.testing.assert_allclose(actions.z - facts.z, least_changes(member.predict, facts), 0.01, 0.005)


@pytest.mark.parametrize("features", [None, ["z", "years at work"]])
def test_lightgbm_with_spaces_in_names(find, table, features):
    data = table[0].assign(**{"years at work": np.resize([0.0, 1.0], 300)})
    inputs = data[["z", "years at work"]]
    classifier = LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(inputs, data.z > data["years at work"])
    facts = data[data.z < -0.5].head(4)
    actions = find(["z"], classifier=classifier, observed_data=facts, features=features).actions
    least = least_changes(lambda d: classifier.predict(d[list(inputs)]), facts)
    np.testing.assert_allclose(actions.z - facts.z, least, 0.03, 0.005)
