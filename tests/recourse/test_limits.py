import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier

from dowhy_bwgp.recourse import Actionable


def test_a_bound_pushes_the_rest_onto_another_node(find):
    actions = find({"x": Actionable(upper=0.5), "z": Actionable()}).actions
    assert actions.x[0] <= 0.5
    np.testing.assert_allclose(actions.loc[0], [0.5, 2], rtol=0.02)


def test_random_limits_are_never_broken(find, scm):
    rng = np.random.default_rng(0)
    facts, noise = scm.sample(30, seed=0)
    upper, reach = facts.x + rng.uniform(-0.5, 2, 30), rng.uniform(0, 3, 30)
    limits = {
        "x": Actionable(upper=upper[::-1], step=0.25),
        "y": Actionable(values=[-1, 1.5, 2], lower=lambda d: d.y - 0.5),
        "z": Actionable(max_change=reach, direction="increase"),
    }
    result = find(limits, observed_data=facts, max_nodes=2)
    actions, found = result.actions, result.summary().found
    change = actions - facts
    assert actions.notna().any().all() and found.any() and not found.all()
    assert not (actions.x > upper).any()
    np.testing.assert_allclose(change.x.dropna() * 4, (change.x.dropna() * 4).round(), atol=1e-9)
    assert actions.y.dropna().isin([-1, 1.5, 2]).all() and not (change.y < -0.5).any()
    assert not ((change.z < 0) | (change.z > reach + 1e-12)).any()
    assert actions.notna().sum(axis=1).max() == 2
    truth = scm.counterfactuals(actions, noise)
    assert found.equals(truth.y + truth.z >= 3)


def test_actions_stay_in_the_data_unless_a_bound_lets_them_out(find):
    def far(frame):
        return expit(frame.z - 7)

    inside = find(["z"], classifier=far)
    assert inside.actions.z[0] == 5
    assert inside.summary().loc[0, ["found", "outside_data"]].tolist() == [False, False]
    assert inside.summary().blocked_by[0] == "z is at the edge of the data (state upper to go past it)"
    for upper in (8, np.inf):
        outside = find({"z": Actionable(upper=upper)}, classifier=far)
        assert outside.actions.z[0] == pytest.approx(7, rel=0.01)
        assert outside.summary().loc[0, ["found", "outside_data"]].tolist() == [True, True]


def test_a_protected_node_rejects_actions_and_is_not_clamped(find):
    np.testing.assert_allclose(find(["x", "z"], must_not_move=["y"]).actions.loc[0], [np.nan, 3], rtol=0.01)
    np.testing.assert_allclose(find(["x", "z"], must_not_move={"y": 1}).actions.loc[0], [0.5, 2], rtol=0.1)
    blocked = find(["x"], must_not_move=["y"])
    assert not blocked.summary().found[0]
    assert blocked.actions.isna().all(axis=None)
    assert "moves y" in blocked.summary().blocked_by[0]


def test_the_feasibility_rule_sees_knock_on_effects_and_other_columns(find, problem):
    facts = problem["observed_data"].assign(allowance=1.0)
    result = find(["x", "z"], observed_data=facts, feasible=lambda old, new: new.y - old.y <= old.allowance)
    assert result.actions.x[0] <= 0.5
    assert result.summary().cost[0] == pytest.approx(np.hypot(0.05, 0.2), rel=0.03)


def test_rules_see_each_individuals_own_label(find, problem):
    facts = pd.concat([problem["observed_data"]] * 2).set_axis([1, 0])
    caps = pd.Series({0: 4, 1: 2})
    result = find(["z"], observed_data=facts, feasible=lambda old, new: new.z <= old.index.map(caps))
    assert result.summary().found.to_dict() == {0: True, 1: False}


def test_a_rule_on_an_uncertain_effect_holds_in_nearly_all_draws(find):
    result = find(
        ["x", "z"], classifier=lambda d: expit(d.x + d.z - 3), feasible=lambda _, new: new.y < 4, noise_correlation=0
    )
    assert result.summary().found[0]
    assert 2 * result.actions.fillna(0).x[0] + 2.33 < 4  # y ~ N(2x, 1), and 2.33 is its 99% point.


@pytest.mark.parametrize(
    ("actionable", "options", "reason"),
    [
        ({"x": Actionable(upper=1), "z": Actionable(upper=2)}, {"max_nodes": 1}, "max_nodes is 1"),
        ({"z": Actionable(upper=-1, direction="increase")}, {}, "the limits allow no change in z"),
        ({"z": Actionable(step=6)}, {}, "the limits allow no change in z"),
        (["z"], {"classifier": lambda d: d.y > 1, "features": ["y"]}, "reads nothing that z can affect"),
        ({"z": Actionable(upper={0: 1})}, {}, "z is at its upper limit"),
        (["z"], {"feasible": lambda old, new: new.z < 1}, "breaks the feasibility rule"),
        ({"x": Actionable(upper=1.6)}, {"noise_correlation": 0}, "too uncertain"),
    ],
)
def test_failure_names_its_cause(find, actionable, options, reason):
    result = find(actionable, **options)
    assert not result.summary().found[0]
    assert reason in result.summary().blocked_by[0]
    assert reason in result.explain(0)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"lower": 2, "upper": 1}, "lower .* is above upper"),
        ({"lower": [2], "upper": [1]}, "'x' allow nothing: lower is above upper in row 0"),
        ({"values": []}, "at least one allowed value"),
        ({"values": [1, 2], "lower": 3}, "'x' allow nothing"),
        ({"values": [1], "step": 1}, "either step or values"),
        ({"max_change": -1}, "max_change is negative"),
        ({"direction": "up"}, "'increase', 'decrease'"),
        ({"step": 0}, "step must be a positive"),
        ({"weight": -1}, "weight must be a positive"),
        ({"upper": [1, 2]}, "one for each of the 1 rows"),
        ({"upper": pd.Series([1], index=[9])}, "upper of 'x' needs the data's row labels"),
        ({"upper": "high"}, "Expected numbers in column 'x'"),
    ],
)
def test_bad_limits(find, limits, message):
    with pytest.raises(ValueError, match=message):
        find({"x": Actionable(**limits)})


@pytest.mark.parametrize(
    ("actionable", "options", "message"),
    [
        ([], {}, "actionable is empty"),
        (["w"], {}, "no node 'w'"),
        ({"x": (0, 1)}, {}, "must be an Actionable"),
        (["x"], {"must_not_move": ["w"]}, "no node 'w'"),
        (["x"], {"must_not_move": ["x"]}, "both actionable and in must_not_move"),
        (["x"], {"confidence": 95}, "strictly between 0 and 1"),
        (["x"], {"confidence": 1 - 1e-7}, "too few to check"),
        (["x"], {"num_samples": 10**9}, "from 2 to 100,000"),
        (["x"], {"threshold": 50}, "threshold must be a score"),
        (["x"], {"noise_correlation": 2}, "noise_correlation"),
        (["x"], {"max_nodes": 0}, "max_nodes must be"),
        (["x"], {"cost": "l3"}, "'l2', 'l1' or a function"),
        (["x"], {"cost": lambda old, new: new.x - old.x}, "must not be negative"),
        (["x"], {"observed_data": pd.Series({"x": 0.0})}, "must be a pandas DataFrame"),
        (["x"], {"observed_data": pd.DataFrame({"x": [0.0], "y": [0.0]})}, "lacks 'z'"),
    ],
)
def test_bad_arguments(find, actionable, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        find(actionable, **options)


@pytest.mark.parametrize(
    ("actionable", "rule", "options", "reason"),
    [
        ({"x": Actionable(upper=1), "z": Actionable(upper=1)}, lambda d: d.z > 2, {}, "z is at its upper limit"),
        ({"x": Actionable(max_change=1), "z": Actionable()}, lambda d: d.y < -4, {}, "x is at its lower limit"),
        ({"z": Actionable(direction="increase")}, lambda d: d.z < -1, {}, "z is at its lower limit"),
        ({"x": Actionable(), "z": Actionable(upper=1)}, lambda d: (d.y > 4) & (d.z > 2), {}, "z is at its upper limit"),
        (
            dict.fromkeys("xz", Actionable(max_change=0.5)),
            lambda d: (d.x > 1) & (d.z < -1),
            {},
            "x is at its upper limit; z is at its lower limit",
        ),
        ({"z": Actionable(values=[-2, 4])}, lambda d: d.z.between(1, 3), {}, "z is limited to its values"),
        (["x", "z"], lambda d: (d.x > 1) & (d.z > 1), {"max_nodes": 1}, "max_nodes is 1"),
        (["x", "z"], lambda d: d.z > 7, {}, "z is at the edge of the data (state upper to go past it)"),
        (["z"], lambda d: d.y > 1, {}, "no allowed action that was tried raises the score enough"),
    ],
)
def test_a_flat_score_still_names_the_limits_that_bind(find, problem, actionable, rule, options, reason):
    facts = pd.concat([problem["observed_data"]] * 5, ignore_index=True)
    assert set(find(actionable, classifier=rule, observed_data=facts, **options).summary().blocked_by) == {reason}


def test_a_forest_names_the_limit_that_binds(find, scm):
    data = scm.sample(200, seed=0)[0][["x", "z"]]
    forest = RandomForestClassifier(5, max_features=None, random_state=0).fit(data, data.z > 1)
    summary = find({"x": Actionable(upper=0.5), "z": Actionable(upper=0.5)}, classifier=forest).summary()
    assert summary.blocked_by[0] == "z is at its upper limit"


def test_a_rule_need_not_be_defined_past_the_limits(find):
    summary = find({"z": Actionable(lower=-1)}, classifier=lambda d: 0.1 * np.sqrt(d.z + 1)).summary()
    assert not summary.found[0] and "z is at the edge of the data" in summary.blocked_by[0]


def test_two_limits_that_bind_together_are_named_under_a_yes_or_no_rule(find, scm):
    facts = scm.sample(60, seed=0)[0].query("x < 0 and z < 0")
    limits = dict.fromkeys("xz", Actionable(max_change=0.1))
    result = find(limits, classifier=lambda d: (d.x > 1.8) & (d.z > 1.8), observed_data=facts)
    assert set(result.summary().blocked_by) == {"x is at its upper limit; z is at its upper limit"}
