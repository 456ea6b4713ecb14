"""The search against optima that are known in closed form or by enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.tree import DecisionTreeClassifier

from dowhy_bwgp import recourse
from dowhy_bwgp.datasets import Equation, KnownSCM
from dowhy_bwgp.recourse import Actionable


def test_l2_optimum_uses_the_knock_on_effect(find):
    result = find(["x", "y", "z"])
    assert result.summary().cost[0] == pytest.approx(0.3 / np.sqrt(5), rel=0.01)
    np.testing.assert_allclose(result.actions.loc[0], [1.2, np.nan, 0.6], atol=0.15)


def test_l1_optimum_changes_only_the_strongest_node(find):
    np.testing.assert_allclose(find(["x", "y", "z"], cost="l1").actions.loc[0], [1.5, np.nan, np.nan], rtol=0.01)


def test_weights_shift_the_effort(find):
    result = find({"x": Actionable(weight=4), "z": Actionable()})
    assert result.summary().cost[0] == pytest.approx(0.3 / np.hypot(2 / 4, 1), rel=0.01)


def test_own_cost_with_a_fixed_charge(find):
    def cost(old, new):
        return 10 * (new.x != old.x) + (new.z - old.z) ** 2

    result = find(["x", "z"], cost=cost)
    np.testing.assert_allclose(result.actions.loc[0], [np.nan, 3], rtol=0.01)
    assert result.summary().cost[0] == pytest.approx(result.actions.z[0] ** 2)


def test_an_infinite_cost_forbids_an_action(find):
    result = find(["x"], cost=lambda old, new: np.where(new.x > 1, np.inf, abs(new.x)))
    assert not result.summary().found[0] and result.actions.x[0] <= 1
    assert "its cost is infinite" in result.summary().blocked_by[0]


def test_a_goal_that_can_be_overshot(find):
    assert find(["x"], classifier=lambda d: d.y.between(2, 2.4)).actions.x[0] == pytest.approx(1, rel=0.01)


def test_a_wild_value_in_the_data_does_not_blunt_the_search(find):
    wild = pd.DataFrame({"x": [-5, 0.1, 10_000]})
    assert find(["x"], classifier=lambda d: d.y > 3, reference_data=wild).actions.x[0] == pytest.approx(1.5, rel=0.01)


def test_yes_or_no_goal_on_a_node(find):
    result = find(["x", "z"], classifier=lambda d: d.y > 3)
    np.testing.assert_allclose(result.actions.loc[0], [1.5, np.nan], rtol=0.01)


def test_holding_a_node_blocks_a_harmful_knock_on_effect(find):
    result = find({"x": Actionable(), "y": Actionable(max_change=0)}, classifier=lambda d: expit(d.x - d.y / 2 - 1))
    np.testing.assert_allclose(result.actions.loc[0], [1, 0], rtol=0.01)
    assert "hold y at 0" in result.explain()


def test_tree_corner_needs_two_nodes_at_once(find):
    points = pd.DataFrame(itertools.product(np.arange(-4.5, 5), repeat=2), columns=["x", "z"])
    tree = DecisionTreeClassifier(random_state=0).fit(points, (points.x > 1) & (points.z < -2))
    summary = find(["x", "z"], classifier=tree).summary()
    assert summary.found[0]
    assert summary.cost[0] == pytest.approx(np.hypot(0.1, 0.2), rel=0.04)


def test_steps_match_enumeration(find):
    result = find({"x": Actionable(step=0.7), "z": Actionable(values=[-1, 0.4, 0.9, 2.5])})
    grid = itertools.product(0.7 * np.arange(8), [0, -1, 0.4, 0.9, 2.5])
    assert result.summary().cost[0] == pytest.approx(min(np.hypot(x, z) / 10 for x, z in grid if 2 * x + z >= 3))


def test_alternatives_differ_in_their_nodes_and_are_each_cheapest(find):
    table = find(["x", "y", "z"], alternatives=4).alternatives().loc[0]
    sets = ["".join(action.dropna().index) for _, action in table["action"].iterrows()]
    assert sets == ["xz", "x", "yz", "y"] or sets == ["xz", "x", "yz", "z"]
    np.testing.assert_allclose(table["summary"].cost, 0.3 / np.sqrt([5, 4, 2, 1]), rtol=0.02)
    assert table["summary"].found.all()


def test_twelve_nodes_take_fewer_tries_than_there_are_sets():
    slopes = np.random.default_rng(0).normal(size=12)
    scm = KnownSCM({f"x{i}": norm() for i in range(12)})
    data, _ = scm.sample(500, seed=0)
    rows_scored = []

    def classifier(frame):
        rows_scored.append(len(frame))
        return expit(frame.to_numpy() @ slopes - 4)

    facts = pd.DataFrame(np.zeros((3, 12)), columns=data.columns)
    summary = recourse.find_recourse(scm.causal_model(), classifier, facts, list(data), reference_data=data).summary()
    np.testing.assert_allclose(summary.cost, 4 / np.linalg.norm(slopes * (data.max() - data.min())), rtol=0.04)
    assert sum(rows_scored) / len(facts) < 2**12 / 2


def test_advice_on_many_nodes_holds_no_idle_change():
    names = list("abcdefghijkl")
    model = KnownSCM(dict.fromkeys(names, norm())).causal_model()
    facts = pd.DataFrame(0.0, index=range(3), columns=names)
    limits = dict.fromkeys(names, Actionable(lower=0, upper=3))
    actions = recourse.find_recourse(model, lambda d: (d[names[:6]] > 1).all(axis=1), facts, limits).actions
    np.testing.assert_allclose(actions[names[:6]], 1, rtol=0.05)
    assert actions[names[6:]].isna().all(axis=None)


def test_nodes_that_cannot_matter_are_never_tried():
    scm = KnownSCM({"a": norm(), "b": Equation.additive(["a"], np.positive, norm()), "idle": norm()})
    tried = []

    def cost(old, new):
        tried.append((new.idle != old.idle).any())
        return (new - old).abs().sum(axis=1)

    facts = pd.DataFrame({"a": [0.0], "b": [0.0], "idle": [0.0]})
    result = recourse.find_recourse(
        scm.causal_model(), lambda d: d.b > 1, facts, list(facts), features=["b"], cost=cost
    )
    assert result.summary().found[0]
    assert tried and not any(tried)


def test_budget_bounds_a_hopeless_search(find):
    rows_scored = []

    def never(frame):
        rows_scored.append(len(frame))
        return np.zeros(len(frame))

    result = find(["x", "y", "z"], classifier=never, budget=50)
    assert not result.summary().found[0]
    assert result.actions.isna().all(axis=None)
    assert sum(rows_scored) < 50 + 100  # Refining and settling add a fixed number.
