"""Recourse on learnt mechanisms, on tables as users have them, and through joblib's backends."""

import joblib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from dowhy import gcm
from scipy.special import expit
from scipy.stats import norm

import dowhy_bwgp as bwgp
from dowhy_bwgp import recourse
from dowhy_bwgp.datasets import Equation, KnownSCM
from dowhy_bwgp.recourse import Actionable


def fitted(graph, data, **options):
    gcm.util.general.set_random_seed(0)
    model = gcm.InvertibleStructuralCausalModel(graph)
    bwgp.assign_causal_mechanisms(model, data, **options)
    gcm.fit(model, data)
    return model


@pytest.fixture(scope="module")
def learnt(scm):
    data, _ = scm.sample(60, seed=1)
    return fitted(scm.graph, data, mechanism=bwgp.GPMechanism()), data


def test_a_posterior_buys_a_safety_margin_that_dowhy_confirms(find, scm, learnt):
    model, data = learnt
    facts, noise = scm.sample(10, seed=2)
    result = find(["x"], causal_model=model, observed_data=facts, classifier=lambda d: d.y > 2, reference_data=None)
    acting = result.actions.x.notna()
    assert result.summary().found.all() and acting.sum() > 5
    np.testing.assert_allclose(result.summary().cost, (result.actions.x - facts.x).abs().fillna(0) / np.ptp(data.x))
    assert (scm.counterfactuals(result.actions, noise).y > 2).mean() >= 0.8

    row = acting.idxmax()
    draws = gcm.counterfactual_samples(model, {"x": lambda _: result.actions.x[row]}, facts.loc[[row] * 4000])
    assert (draws.y > 2).mean() == pytest.approx(0.955, abs=0.025)


def test_an_answer_beyond_a_mechanisms_data_is_marked(evaluate, learnt, problem):
    model, data = learnt
    facts = pd.concat([problem["observed_data"]] * 2, ignore_index=True)
    beyond = data.x.max() + 0.5
    assert beyond < problem["reference_data"].x.max()
    summary = evaluate({"x": [0.5, beyond]}, causal_model=model, observed_data=facts)
    assert summary.outside_data.tolist() == [False, True]


def test_the_warp_follows_noise_that_grows():
    scm = KnownSCM({"x": norm(0, 2), "y": Equation(["x"], lambda u, x: np.exp(0.4 * (x + u)), norm())})
    data, (facts, noise) = scm.sample(120, seed=0)[0], scm.sample(200, seed=1)
    needed = np.log(1.5) / 0.4 - noise.y
    # In units of x, log y is x + u. With sd(x) = 2, n rows give its slope to 1 / (2√n), and that of its log noise
    # scale to 1 / (2√(2n)), so a move of d leaves a variance of d² (1 + u²/2) / 4n. As much again is allowed for
    # learning the shapes. Advice at 95% adds 1.75 standard deviations, and the fit itself may be 2.5 off.
    most_overshoot = (1.75 + 2.5) * (needed - facts.x) * np.sqrt(2 * (1 + noise.y**2 / 2) / (4 * len(data)))
    is_unlucky = (facts.x < -1) & (noise.y < -0.5)  # Their bad luck grows with x, unlike additive noise.
    facts = facts[is_unlucky].head(10)

    def overshoot(mechanism):
        model, limits = fitted(scm.graph, data, mechanism=mechanism), {"x": Actionable(upper=10)}
        result = recourse.find_recourse(model, lambda d: d.y > 1.5, facts, limits)
        return (result.actions.x - needed[facts.index]).where(result.summary().found)

    warped = overshoot(bwgp.BWGPMechanism())
    assert warped.notna().all()
    assert (warped > 0).mean() >= 0.8
    assert warped.mean() < most_overshoot[facts.index].mean()
    assert (overshoot(bwgp.GPMechanism()) > 0).mean() <= 0.6  # Below any plausible count of 10 at a true 95%.


def test_dowhys_linear_model_goes_through_the_same_solver(find, scm):
    data, _ = scm.sample(200, seed=0)
    model = gcm.InvertibleStructuralCausalModel(scm.graph)
    for node in "xz":
        model.set_causal_mechanism(node, gcm.EmpiricalDistribution())
    model.set_causal_mechanism("y", gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor()))
    gcm.fit(model, data)
    slope = np.polyfit(data.x, data.y, 1)[0]
    assert find(["x"], causal_model=model, reference_data=None).actions.x[0] == pytest.approx(3 / slope, rel=0.005)
    # The model keeps no values of y, so its range is sampled, the same way each time.
    costs = [
        find({"y": Actionable(values=[3.5])}, causal_model=model, reference_data=None).summary().cost[0] for _ in "ab"
    ]
    assert costs[0] == costs[1] == pytest.approx(3.5 / np.ptp(data.y), rel=0.35)


@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_backends_give_the_same_results(find, scm, learnt, backend):
    def run(n_jobs):
        gcm.util.general.set_random_seed(3)
        facts = scm.sample(12, seed=4)[0]
        options = {"classifier": lambda d: expit(d.y + d.z - 3), "budget": 40, "num_samples": 100}
        return find(["x", "z"], causal_model=learnt[0], observed_data=facts, n_jobs=n_jobs, **options).alternatives()

    alone = run(1)
    if backend == "dask":
        with (
            Client(processes=False, n_workers=2, protocol="tcp", host="127.0.0.1", dashboard_address=None),
            joblib.parallel_config(backend="dask"),
        ):
            together = run(2)
    else:
        with joblib.parallel_config(backend=backend):
            together = run(2)
    pd.testing.assert_frame_equal(alone, together)


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(0)
    grades = ["school", "college", "doctorate"]
    level, sector, member = rng.integers(3, size=200), rng.choice(["arts", "bank", "care"], 200), rng.random(200) < 0.5
    pay = 2.0 * level + 4 * (sector == "bank") + member + 0.3 * rng.normal(size=200)
    data = pd.DataFrame(
        {
            "degree": pd.Categorical.from_codes(level, grades, ordered=True),
            "sector": pd.array(sector, dtype="string"),
            "member": member,
            "pay": pay.astype("float32"),
            "owner": np.where(pay + rng.normal(size=200) > 4, "yes", "no"),
            "loans": pd.array(rng.poisson(6, 200), dtype="Int64"),
            "opened": pd.date_range("2020-01-01", periods=200),
        },
        index=[f"id{number}" for number in range(200)],
    )
    graph = nx.DiGraph([("degree", "pay"), ("sector", "pay"), ("member", "pay"), ("pay", "owner")])
    graph.add_node("loans")
    model = fitted(graph, data, mechanism=bwgp.GPMechanism(), kinds={"loans": "count"})
    return model, data, data[(level == 0) & (sector == "arts") & ~member & (data.loans > 3)].head(1)


def test_acting_on_labels(mixed):
    model, data, fact = mixed

    def goal(frame):
        assert frame.dtypes[["degree", "sector", "member", "opened"]].equals(
            data.dtypes.drop(["pay", "owner", "loans"])
        )
        return frame.pay > fact.pay.item() + 3

    result = recourse.find_recourse(model, goal, fact, ["degree", "sector", "member"], alternatives=2, max_nodes=1)
    table = result.alternatives()
    assert {tuple(action.dropna()) for _, action in table["action"].iterrows()} == {("doctorate",), ("bank",)}
    assert table["summary"].cost.tolist() == [1, 1]
    assert recourse.evaluate_actions(model, goal, fact, result.actions).found.all()
    assert bwgp.counterfactual_distribution(model, result.actions, fact).samples.pay.min() > fact.pay.item() + 3

    limits = {"degree": Actionable(upper="college"), "sector": Actionable(values=["care"]), "member": Actionable()}
    action = recourse.find_recourse(model, lambda d: d.pay > fact.pay.item() + 2.5, fact, limits).actions.iloc[0]
    assert action.dropna().to_dict() == {"degree": "college", "member": True}


def test_a_goal_on_a_label_and_steps_on_a_count(mixed):
    model, _, fact = mixed
    result = recourse.find_recourse(model, lambda d: (d.owner == "yes") & (d.loans < 2.5), fact, ["pay", "loans"])
    assert result.summary().found.all()
    assert result.actions.loans.item() == 2
    assert 4 < result.actions.pay.item() < 8
    assert "owner goes from no to yes with probability 9" in result.explain()
    never = recourse.find_recourse(model, lambda d: d.loans < 0, fact, {"loans": Actionable(lower=-5)})
    assert not never.summary().found.any()


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"sector": Actionable(direction="increase")}, "have no order"),
        ({"sector": Actionable(values=["mining"])}, "'mining' in column 'sector'"),
        ({"loans": Actionable(step=0.5)}, "whole steps"),
        ({"loans": Actionable(values=[-1])}, "not a value that 'loans' can take"),
    ],
)
def test_limits_must_suit_the_column(mixed, limits, message):
    model, _, fact = mixed
    with pytest.raises(ValueError, match=message):
        recourse.find_recourse(model, lambda d: d.pay > 5, fact, limits)


def test_a_missing_value_gets_no_advice(mixed):
    model, _, fact = mixed
    facts = pd.concat([fact.assign(pay=np.nan), fact.assign(owner=None), fact])
    result = recourse.find_recourse(model, lambda d: d.pay > 3, facts, ["sector"], features=["pay"])
    summary = result.summary()
    assert summary.found.tolist() == [False, True, True]
    assert summary.blocked_by.iloc[0] == "no value for pay"
    assert summary.iloc[0][["cost", "success_probability"]].isna().all() and result.actions.iloc[0].isna().all()


def test_node_names_need_not_be_strings(scm, problem):
    data = scm.sample(60, seed=0)[0].set_axis([0, 1, 2], axis=1)
    model = fitted(nx.relabel_nodes(scm.graph, {"x": 0, "y": 1, "z": 2}), data, mechanism=bwgp.GPMechanism())
    result = recourse.find_recourse(
        model, lambda d: d[1] > 2, problem["observed_data"].set_axis([0, 1, 2], axis=1), [0]
    )
    assert result.actions.loc[0, 0] == pytest.approx(1.1, abs=0.25)
    assert "change 0 from" in result.explain()
