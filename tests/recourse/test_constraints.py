"""At noise_correlation=0, do(x) gives y ~ N(2x, 1), so every constraint has a known answer."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import norm

from dowhy_bwgp.recourse import Actionable, ExpectedScore, LowerConfidenceBound

NOISE = norm.ppf((np.arange(20_000) + 0.5) / 20_000)


@pytest.fixture
def crowd(problem):
    return pd.concat([problem["observed_data"]] * 20, ignore_index=True)


@pytest.mark.parametrize("confidence", [0.5, 0.8, 0.95])
def test_true_success_probability_matches_the_confidence(find, crowd, confidence):
    result = find(["x"], observed_data=crowd, confidence=confidence, noise_correlation=0)
    truth, summary = norm.cdf(2 * result.actions.x - 3), result.summary()
    error = np.sqrt(confidence * (1 - confidence) / 1000)
    assert summary.found.all()
    assert confidence < truth.mean() < confidence + 2.5 * error
    assert (summary.success_probability >= confidence - 2 * error).all()
    # Estimates from the search's own draws would all be the same; fresh ones scatter round the truth.
    scores = (summary.success_probability - truth) / summary.standard_error
    assert summary.success_probability.std() > 0.5 * error
    assert abs(scores.mean()) < 3 / np.sqrt(20) and 0.5 < scores.std() < 1.5


@pytest.mark.parametrize(
    ("constraint", "gap"),
    [(ExpectedScore(0.8), lambda h: h.mean() - 0.8), (LowerConfidenceBound(2), lambda h: h.mean() - 2 * h.std() - 0.5)],
)
def test_moment_constraints_match_quadrature(find, crowd, constraint, gap):
    result = find(["x"], observed_data=crowd, constraint=constraint, noise_correlation=0)
    assert result.summary().found.all()
    assert result.actions.x.mean() == pytest.approx(brentq(lambda x: gap(expit(2 * x + NOISE - 3)), 1.5, 5), abs=0.06)


def test_partial_noise_correlation(find, crowd):
    result = find(["x"], observed_data=crowd, noise_correlation=0.8)
    assert result.actions.x.mean() == pytest.approx((3 + 0.6 * norm.ppf(0.95)) / 2, abs=0.05)


def test_a_certain_action_wins_when_confidence_is_dear(find):
    def nodes_set(confidence):
        result = find(["x", "y"], confidence=confidence, noise_correlation=0, classifier=lambda d: expit(d.y - 1))
        return list(result.actions.loc[0].dropna().index)

    assert nodes_set(0.5) == ["x"]
    assert nodes_set(0.99) == ["y"]


def test_a_list_of_classifiers_is_doubt_about_the_rule(find):
    rules = [lambda d, cut=cut: d.z > cut for cut in (1, 2, 3, 4)]
    for confidence, cut in ((0.5, 2), (0.75, 3), (0.76, 4)):
        result = find(["z"], classifier=rules, confidence=confidence)
        assert result.actions.z[0] == pytest.approx(cut, rel=0.01)
        assert result.summary().success_probability[0] == cut / 4


def test_someone_accepted_does_nothing(find, problem):
    facts = problem["observed_data"].assign(z=4.0)
    result = find({"x": Actionable(lower=1)}, observed_data=facts, noise_correlation=0)
    assert result.actions.isna().all(axis=None)
    assert result.summary().loc[0, ["found", "cost", "success_probability"]].tolist() == [True, 0, 1]
    assert result.explain() == "Row 0: already accepted."


def test_evaluating_outside_advice(evaluate, crowd):
    facts = crowd.head(3).set_axis(["a", "b", "c"])
    actions = pd.DataFrame({"x": [np.nan, 3, 1.5], "z": [2, np.nan, np.nan]}, index=["c", "b", "a"])
    summary = evaluate(actions, observed_data=facts, noise_correlation=0)
    assert summary.found.to_dict() == {"a": False, "b": True, "c": False}
    np.testing.assert_allclose(summary.cost, [0.15, 0.3, 0.2])
    np.testing.assert_allclose(summary.success_probability, [0.5, norm.cdf(3), 0], atol=3.5 * 0.5 / np.sqrt(1000))


def test_evaluating_holds_advice_to_the_limits(evaluate):
    assert evaluate({"x": 6}).loc[0, ["found", "outside_data"]].tolist() == [True, True]
    for options, reason in (
        ({"actionable": {"x": Actionable(step=2), "z": Actionable()}}, "value of x is not allowed"),
        ({"max_nodes": 1}, "max_nodes is 1"),
        ({"must_not_move": ["y"]}, "moves y"),
    ):
        summary = evaluate({"x": 3, "z": 1}, **options)
        assert not summary.found[0] and summary.success_probability[0] == 1
        assert reason in summary.blocked_by[0]
    with pytest.raises(ValueError, match=r"set \['z'\], but actionable only lists"):
        evaluate({"z": 1}, actionable=["x"])
