"""Goals, against closed forms in linear Gaussian models."""

import copy

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from gpytorch.kernels import LinearKernel
from scipy.stats import norm

import dowhy_bwgp as bwgp
from dowhy_bwgp import active_learning as al

KNOBS = ["u", "v"]
CORNERS = [{"u": 1.0, "v": 0.0}, {"u": 0.0, "v": 1.0}]


@pytest.fixture(scope="module")
def plane():
    """y and a side product are Bayesian linear regressions on two knobs, of which v has hardly moved."""
    u, v, *noise = np.random.default_rng(4).normal(size=(4, 12)) * [[1], [0.3], [1], [1]]
    data = pd.DataFrame({"u": u, "v": v, "y": u + v + noise[0], "side": 5 * u + noise[1]})

    def model():
        own = gcm.InvertibleStructuralCausalModel(nx.DiGraph({"u": ["y", "side"], "v": ["y", "side"]}))
        kernel = LinearKernel().double().initialize(variance=4.0)
        mechanism = bwgp.GPMechanism(kernel=kernel, noise_variance=1.0, fit_hyperparameters=False)
        bwgp.assign_causal_mechanisms(own, data, mechanism=mechanism)
        bwgp.fit(own, data)
        return own

    x = data[KNOBS].to_numpy()
    covariance = np.linalg.inv(x.T @ x + np.eye(2) / 4)
    return data, model, covariance @ x.T @ data.y.to_numpy(), covariance


def rows_of(table):
    return pd.DataFrame(list(table.intervention))[KNOBS].to_numpy()


@pytest.mark.parametrize(("goal", "sign"), [(al.Maximize, 1), (al.Minimize, -1)])
def test_the_best_setting_has_the_regressions_interval_and_chance(plane, goal, sign):
    data, model, mean, covariance = plane
    best = al.Campaign(model(), data, CORNERS, goal=goal("y"), num_samples=4096).best(0.9)
    x = rows_of(best)
    spreads, gap = np.sqrt(np.diag(x @ covariance @ x.T)), x[0] - x[1]
    assert sign * gap @ mean > 0
    np.testing.assert_allclose(best["mean"], x @ mean, atol=0.06)
    np.testing.assert_allclose(best.upper - best.lower, 2 * 1.645 * spreads, rtol=0.08)
    chance = norm.cdf(sign * gap @ mean / np.sqrt(gap @ covariance @ gap))
    np.testing.assert_allclose(best.probability_best, [chance, 1 - chance], atol=0.03)


def test_the_gain_is_the_knowledge_gradient(plane):
    _, model, mean, covariance = plane
    # In a close race, the error of 1,024 draws moves the gain by about 5%.
    rivals = [{"u": 0.9 * mean[1] / mean[0], "v": 0.0}, CORNERS[1]]
    table = al.suggest_interventions(model(), rivals, goal=al.Maximize("y"), rows=[1, 8], num_samples=1024)
    x, gap = rows_of(table), np.array([rivals[0]["u"], -1])
    moves = np.abs(x @ covariance @ gap) / np.sqrt(np.diag(x @ covariance @ x.T) + 1 / table.rows)
    scores = -abs(gap @ mean) / moves
    exact = moves * (scores * norm.cdf(scores) + norm.pdf(scores))
    np.testing.assert_allclose(table.risk_reduction, exact, rtol=0.15, atol=0.02 * exact.max())
    assert table.intervention[0] == CORNERS[1]


def test_a_bound_on_another_node_rules_the_highest_out(plane):
    data, model, *_ = plane
    candidates = [{"u": u, "v": 0.0} for u in (0.0, 1.0, 2.0, 3.0)]
    best = al.Campaign(model(), data, candidates, goal=al.Maximize("y", subject_to={"side": (None, 7.5)})).best()
    assert best.intervention[0] == candidates[1]
    assert best.probability_feasible.round().tolist() == [1, 1, 0, 0]
    hopeless = al.Campaign(model(), data, candidates, goal=al.Minimize("y", subject_to={"side": (50, None)}))
    with pytest.warns(UserWarning, match="No candidate is expected"):
        assert hopeless.best().intervention.tolist() == candidates[::-1]


def test_the_gain_is_the_fall_in_the_effects_variance(plane):
    _, model, _, covariance = plane
    goal, candidates = al.LearnEffect("y", {"v": 1.0}, {"v": -1.0}), [*CORNERS, {"u": 0.0, "v": 3.0}]
    table = al.suggest_interventions(model(), candidates, goal=goal)
    x = rows_of(table)
    exact = (x @ covariance @ [0, 2]) ** 2 / (np.diag(x @ covariance @ x.T) + 1)
    # 256 draws give a variance to within 9%.
    np.testing.assert_allclose(table.risk_reduction, exact, rtol=0.25, atol=0.02)
    assert table.teaches[0] == {"y": 1.0}


@pytest.mark.parametrize(
    "goal", [al.Maximize("y"), al.LearnEffect("y", {"v": 1.0}, {"v": 0.0})], ids=["best", "effect"]
)
def test_every_goal_counts_costs_and_pending_runs(plane, goal):
    model = plane[1]()

    def gains(**options):
        gcm.util.general.set_random_seed(0)
        table = al.suggest_interventions(model, CORNERS, goal=goal, **options)
        return table.gain_per_cost[table.intervention.tolist().index(CORNERS[1])]

    assert gains(cost=lambda own: 1 + 3 * own["v"]) == pytest.approx(gains() / 4)
    assert gains(pending=[(CORNERS[1], 20)]) < gains() / 5
    assert len(al.suggest_interventions(model, CORNERS, goal=goal, batch_size=2)) == 2
    sheet = al.plan(model, CORNERS, 6, goal=goal)
    assert sheet.forecast_risk.iloc[-1] < 0.7 * sheet.forecast_risk.iloc[0]


def test_watching_a_root_narrows_an_effect_that_depends_on_it(plane):
    data, model, mean, _ = plane
    goal = al.LearnEffect("y", {"u": 0.0}, {})
    (line,) = al.suggest_interventions(model(), [{"v": 0.0}], goal=goal, rows=12).itertuples()
    # Twice the rows halve the variance of u's mean.
    halved = mean[0] ** 2 * data.u.var(ddof=0) / 13 / 2
    assert line.risk_reduction * line.teaches["u"] == pytest.approx(halved, rel=0.25)


def test_a_campaign_stops_at_the_wanted_width(plane):
    data, model, *_ = plane
    goal = al.LearnEffect("y", {"v": lambda v: v + 1}, {}, width=1.0)
    campaign = copy.deepcopy(al.Campaign(model(), data, CORNERS, goal=goal, rows=4, budget=20))
    while not campaign.finished:
        setting = campaign.suggest().intervention[0]
        campaign.record(setting, pd.DataFrame({"y": 1 + np.random.normal(size=4), "side": np.random.normal(size=4)}))
    widths = campaign.history.upper - campaign.history.lower
    # A width of 1 takes a precision of 15.4, of which the first rows and the prior give about 1.
    assert len(widths) in (3, 4, 5)
    assert widths.iloc[-1] <= 1 < widths.iloc[-2]


def test_goals_work_through_discrete_nodes():
    rng = np.random.default_rng(0)
    dose = rng.uniform(0, 1, 150)
    cells = rng.poisson(1 + 8 * dose)
    data = pd.DataFrame({"dose": dose, "cells": cells, "cured": cells + rng.normal(size=150) > 5})
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("dose", "cells"), ("cells", "cured")]))
    campaign = al.Campaign(model, data, [{"dose": 0.1}, {"dose": 0.9}], goal=al.Maximize("cured"))
    cured = np.mean(rng.poisson(8.2, 10**5) + rng.normal(size=10**5) > 5)
    best = campaign.best(0.99).iloc[0]
    assert best.intervention == {"dose": 0.9}
    assert best.lower < cured < best.upper
    campaign.goal = al.LearnEffect("cured", {"dose": 0.9}, {"dose": 0.1})
    assert set(campaign.suggest(batch_size=2).teaches[0]) <= {"cells", "cured"}


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        (lambda: al.Maximize("u"), "has no parents"),
        (lambda: al.Maximize("y", subject_to={"side": (2, 1)}), "lower first"),
        (lambda: al.Maximize("y", subject_to={"typo": (0, 1)}), "no node 'typo'"),
        (lambda: al.LearnEffect("y", {"side": 1}, {"side": 0}), "must be its ancestors"),
        (lambda: "y", "a Maximize"),
    ],
)
def test_a_goal_that_makes_no_sense_is_named(plane, goal, message):
    with pytest.raises((ValueError, TypeError), match=message):
        al.suggest_interventions(plane[1](), CORNERS, goal=goal())


def test_candidates_set_every_knob_and_fill_the_space():
    assert al.make_candidates({"a": [1, 2], "b": ["x"]}, together=True) == [{"a": 1, "b": "x"}, {"a": 2, "b": "x"}]
    assert len(pd.DataFrame(al.make_candidates(dict.fromkeys("abc", range(4)), num_candidates=60)).value_counts()) == 60
    knobs = dict.fromkeys("abcdefgh", (10, 20)) | {"mode": ["slow", "fast"]}
    table = pd.DataFrame(al.make_candidates(knobs, num_candidates=500))
    assert table.shape == (500, 9)
    assert table["mode"].value_counts().min() >= 240
    for knob in "abcdefgh":
        # Random points would put 50 ± 7 into each tenth.
        assert np.abs(np.histogram(table[knob], 10, (10, 20))[0] - 50).max() <= 4
