import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC


@pytest.fixture(scope="module")
def table(scm):
    data, noise = scm.sample(400, seed=0)
    data["branch"] = pd.Categorical(np.resize(["north", "south"], 400))
    return data, noise, data.y + data.z + 2 * (data.branch == "north") > 2


def encoded(classifier):
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["branch"]), remainder="passthrough"), classifier)


@pytest.mark.parametrize(
    "classifier",
    [
        encoded(LogisticRegression()),
        encoded(RandomForestClassifier(10, random_state=0)),
        encoded(LinearSVC()),
        HistGradientBoostingClassifier(max_iter=15, categorical_features="from_dtype"),
    ],
)
def test_advice_works_for_the_classifier_on_its_own_columns(find, scm, table, classifier):
    data, noise, labels = table
    columns = ["z", "branch", "y"]
    classifier.fit(data[columns], labels)
    facts = data[~classifier.predict(data[columns])].head(4)
    result = find(["x", "z"], classifier=classifier, observed_data=facts, threshold=0.51)
    truth = scm.counterfactuals(result.actions, noise.loc[facts.index]).assign(branch=facts.branch)
    assert result.summary().found.all()
    assert classifier.predict(truth[columns]).all()


def test_named_classes_need_the_desired_one(find, table):
    data = table[0]
    classifier = LogisticRegression().fit(data[["z"]], np.select([data.z > 1, data.z < -1], ["good", "bad"], "middle"))
    assert find(["z"], classifier=classifier, desired_class="good").actions.z[0] == pytest.approx(1, abs=0.2)
    assert find(["z"], classifier=classifier, desired_class="bad").actions.z[0] == pytest.approx(-1, abs=0.2)
    with pytest.raises(ValueError, match="Say which one is wanted"):
        find(["z"], classifier=classifier)
    with pytest.raises(ValueError, match="desired_class is 'best', but"):
        find(["z"], classifier=classifier, desired_class="best")


def test_a_classifier_fitted_on_an_array_needs_its_features(find, table):
    data = table[0]
    classifier = LogisticRegression().fit(data[["z", "x"]].to_numpy(), data.z > 1)
    assert find(["z"], classifier=classifier, features=["z", "x"]).actions.z[0] == pytest.approx(1, abs=0.2)
    with pytest.raises(ValueError, match="fitted without column names"):
        find(["z"], classifier=classifier)


def test_whole_numbers_reach_the_classifier_as_integers(find, problem):
    whole = pd.DataFrame({"z": [0, 12, 60]})
    facts = problem["observed_data"].astype({"z": int})
    result = find(["z"], classifier=lambda d: d.z.astype(str) == "60", observed_data=facts, reference_data=whole)
    assert result.actions.z[0] == 60


def test_a_gap_outside_the_graph_matters_only_to_a_rule_that_cannot_take_it(find, table):
    data = table[0][["z"]].assign(bureau=np.resize([0.0, 1.0], 400))
    facts = pd.DataFrame({"x": 0.0, "y": 0.0, "z": 0.0, "bureau": [np.nan, 0.0]})
    strict, tolerant = LogisticRegression(), HistGradientBoostingClassifier(max_iter=15)
    for classifier, reason in (
        ([strict.fit(data, data.z > 1), lambda d: d.z > 1], "no value for bureau"),
        (lambda d: d.z + d.bureau > 1, "no value for bureau"),
        (tolerant.fit(data, data.z > 1), ""),
        (lambda d: d.z > 1, ""),
    ):
        assert find(["z"], classifier=classifier, observed_data=facts).summary().blocked_by.tolist() == [reason, ""]


def test_a_missing_column_is_named(find, table):
    data, _, labels = table
    with pytest.raises(ValueError, match=r"needs the columns \['branch'\]"):
        find(["x"], classifier=encoded(LogisticRegression()).fit(data, labels))
    with pytest.raises(ValueError, match=r"'branch'.* observed_data"):
        find(["x"], classifier=lambda d: d["branch"] == "north")


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (LogisticRegression(), "unfitted or not a classifier"),
        (LinearRegression().fit([[0], [1]], [0, 1]), "unfitted or not a classifier"),
        (lambda d: d.y - 7, "probabilities or booleans, but it returned -7"),
        (lambda d: np.zeros((len(d), 2)), "one value for each of its rows"),
        (lambda d: d.y * np.nan, "missing value"),
        ([], "list of classifiers is empty"),
        ("y > 3", "function of a frame"),
    ],
)
def test_bad_classifiers(find, classifier, message):
    with pytest.raises((ValueError, TypeError), match=message):
        find(["x"], classifier=classifier)
