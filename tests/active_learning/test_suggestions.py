import joblib
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning import expected_risk, make_candidates, plan, suggest_interventions

CANDIDATES = [{}, {"a": -3.0}, {"a": 1.5}, {"a": (1.0, 4.0)}, {"b": 3.0}, {"a": 2.0, "b": -2.5}]


def in_given_order(table, candidates):
    return table.iloc[[table["intervention"].tolist().index(candidate) for candidate in candidates]]


def risk_after(lab, observed, values_of_b, loss):
    """The risk of c, refitted with further rows. Their outcome does not matter."""
    more = pd.DataFrame({"a": 0.0, "b": values_of_b, "c": 0.0})
    return expected_risk(lab.model(pd.concat([observed, more])), **loss)["c"]


@pytest.mark.parametrize(("method", "rows"), [("sampling", 1), ("auto", 1), ("auto", 5), ("auto", 100)])
@pytest.mark.parametrize("value", [1.5, 4.7])
def test_gain_equals_a_brute_force_refit(lab, chain, observed, loss, method, rows, value):
    loss["weights"]["b"] = 0.0
    table = suggest_interventions(chain, [{"b": value}], rows=rows, method=method, num_samples=2, **loss)
    refitted = expected_risk(chain, **loss)["c"] - risk_after(lab, observed, [value] * rows, loss)
    assert table["risk_reduction"][0] == pytest.approx(refitted, rel=1e-3)


def test_gain_of_a_range_equals_the_mean_of_scikit_learn_refits(lab, chain, observed):
    grid = np.linspace(-4, 4, 60)

    def risk(extra):
        x = np.concatenate([observed["a"], extra])[:, None]
        gp = GaussianProcessRegressor(RBF(1.0), alpha=lab.noise_variance, optimizer=None).fit(x, np.zeros(len(x)))
        return np.mean(gp.predict(grid[:, None], return_std=True)[1] ** 2)

    refits = risk([]) - np.array([risk(np.random.uniform(1, 4, 3)) for _ in range(200)])
    options = {"domains": pd.DataFrame({"a": grid}), "weights": {"b": 1.0}, "target": "b"}
    line = suggest_interventions(chain, [{"a": (1, 4)}], rows=3, **options).iloc[0]
    assert abs(line["risk_reduction"] - refits.mean()) < 3 * np.hypot(line["standard_error"], refits.std() / 200**0.5)


def test_both_algorithms_agree_on_a_chain(chain, loss):
    exact = suggest_interventions(chain, CANDIDATES, **loss)
    sampled = suggest_interventions(chain, CANDIDATES, method="sampling", num_samples=1000, **loss)
    assert (exact.attrs["method"], sampled.attrs["method"]) == ("dynamic_programming", "sampling")
    exact, sampled = (in_given_order(table, CANDIDATES) for table in (exact, sampled))
    # Algorithm 2 integrates over 256 draws, so it has up to twice the error of 1,000 samples.
    error = sampled["standard_error"].to_numpy() * np.sqrt(1 + 1000 / 256)
    assert np.all(np.abs(exact["risk_reduction"].to_numpy() - sampled["risk_reduction"].to_numpy()) < 3 * error + 1e-12)
    assert np.all(error < 0.1 * exact["risk_reduction"].max())


def test_candidates_share_their_random_draws(chain, loss):
    table = suggest_interventions(chain, [{"a": 2.0}, {"a": 2.0001}], method="sampling", **loss)
    assert abs(table["risk_reduction"].diff()[1]) < 0.01 * table["standard_error"][0]


def test_doubling_a_cost_halves_the_value(chain):
    plain = in_given_order(suggest_interventions(chain, CANDIDATES), CANDIDATES)
    dear = suggest_interventions(chain, CANDIDATES, cost=lambda candidate: 2 if "b" in candidate else 1)
    assert dear["gain_per_cost"].is_monotonic_decreasing
    ratios = in_given_order(dear, CANDIDATES)["gain_per_cost"].to_numpy() / plain["gain_per_cost"].to_numpy()
    assert ratios == pytest.approx([1, 1, 1, 1, 0.5, 0.5])


def test_changing_a_unit_leaves_the_default_ranking_alone(lab, observed):
    def ranking(scale, shift):
        gcm.util.general.set_random_seed(0)
        model = lab.model(observed.assign(b=scale * observed["b"] + shift), bwgp.GPMechanism())
        candidates = [{}, {"a": -2.0}, {"a": 1.0}, {"b": 3 * scale + shift}, {"b": -scale + shift}]
        return in_given_order(suggest_interventions(model, candidates), candidates)

    plain, rescaled = ranking(1, 0), ranking(1000, 273)
    assert plain.index.tolist() == rescaled.index.tolist()
    assert plain["risk_reduction"].tolist() == pytest.approx(rescaled["risk_reduction"].tolist(), rel=1e-3)


@pytest.mark.parametrize("method", ["sampling", "dynamic_programming"])
def test_the_unit_of_a_parent_that_has_never_varied_does_not_matter(lab, observed, method):
    model = lab.model(observed.assign(a=0.0), bwgp.GPMechanism())

    def gains(unit):
        gcm.util.general.set_random_seed(0)
        candidates = [{"a": unit}, {"a": 5 * unit}, {"b": 2.0}]
        return in_given_order(suggest_interventions(model, candidates, method=method), candidates)["risk_reduction"]

    assert gains(1000).tolist() == pytest.approx(gains(0.001).tolist(), rel=1e-3)


@pytest.mark.parametrize("method", ["sampling", "dynamic_programming"])
def test_a_node_that_is_set_gains_nothing_and_upstream_nodes_still_learn(chain, method):
    candidates = [{"b": 1.0, "c": 0.0}, {"c": 0.0}, {"b": 1.0}]
    table = in_given_order(suggest_interventions(chain, candidates, method=method), candidates)
    assert table["teaches"].tolist() == [{}, {"b": 1.0}, {"c": 1.0}]
    assert table["risk_reduction"].iloc[0] == 0


@pytest.mark.parametrize("method", ["sampling", "dynamic_programming"])
def test_other_mechanisms_pass_samples_on_and_carry_no_risk(lab, observed, loss, method):
    data = observed.assign(b=2 * observed["a"] + np.random.normal(0, 1e-4, len(observed)))
    model = lab.model(data, fit=False)
    model.set_causal_mechanism("b", gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor()))
    gcm.fit(model, data)
    assert expected_risk(model)["b"] == 0
    gains = suggest_interventions(model, [{"a": 1.5}, {"b": 3.0}], method=method, **loss)["risk_reduction"]
    assert gains[0] == pytest.approx(gains[1], rel=0.01)


def test_a_node_with_two_parents_is_sampled(lab, observed):
    model = lab.model(observed, edges=[("a", "b"), ("a", "c"), ("b", "c")])
    assert suggest_interventions(model, CANDIDATES, num_samples=8).attrs["method"] == "sampling"
    assert suggest_interventions(model, CANDIDATES, target="b").attrs["method"] == "dynamic_programming"
    with pytest.raises(ValueError, match="node 'c' has 2 parents"):
        suggest_interventions(model, CANDIDATES, method="dynamic_programming")


def test_set_up_cost_decides_how_many_rows_to_take(chain, loss):
    def best(setup):
        options = {"rows": [1, 10], "cost": setup, "row_cost": 1, "num_samples": 16}
        return suggest_interventions(chain, [{"a": (-4, 4)}], **options, **loss).iloc[0]

    assert best(0)[["rows", "cost"]].tolist() == [1, 1]
    assert best(50)[["rows", "cost"]].tolist() == [10, 60]


def test_a_batch_spreads_out_and_its_gains_add_up_to_a_refit(lab, chain, observed, loss):
    loss["weights"]["b"] = 0.0
    candidates = make_candidates({"b": (-4, 4)}, steps=81, observe=False)
    batch = suggest_interventions(chain, candidates, batch_size=4, num_samples=4, **loss)
    values = [intervention["b"] for intervention in batch["intervention"]]
    assert np.diff(np.sort(values)).min() > 0.5
    refitted = expected_risk(chain, **loss)["c"] - risk_after(lab, observed, values, loss)
    assert batch["risk_reduction"].sum() == pytest.approx(refitted, rel=1e-3)


def test_a_pending_experiment_counts_as_done(lab, chain, observed, loss):
    loss["weights"]["b"] = 0.0
    table = suggest_interventions(chain, [{"b": 3.2}], pending=[({"b": 3.0}, 2)], num_samples=4, **loss)
    refitted = risk_after(lab, observed, [3.0, 3.0], loss) - risk_after(lab, observed, [3.0, 3.0, 3.2], loss)
    assert table["risk_reduction"][0] == pytest.approx(refitted, rel=1e-3)


def test_a_budget_limits_a_ranking_and_a_batch(chain):
    options = {"cost": lambda candidate: 1 + 2 * len(candidate), "num_samples": 8}
    assert suggest_interventions(chain, CANDIDATES, budget=3, **options)["cost"].max() == 3
    assert suggest_interventions(chain, CANDIDATES, budget=7, batch_size=6, **options)["cost"].sum() == 7


def test_a_run_sheet_keeps_to_the_budget_and_forecasts_the_refit(lab, chain, observed, loss):
    loss["weights"] = {"b": 0.0, "c": 4.0}
    candidates = [{"b": -3.0}, {"b": 3.0}]
    sheet = plan(chain, candidates, 1.5, rows=2, cost=0.1, row_cost=0.1, num_samples=4, **loss)
    assert list(sheet.columns) == ["b", "rows", "cost", "total_cost", "forecast_risk", "c_error", "intervention"]
    assert sheet["total_cost"].tolist() == pytest.approx([0.3, 0.6, 0.9, 1.2, 1.5])
    refitted = risk_after(lab, observed, sheet["b"].repeat(sheet["rows"]).to_numpy(), loss)
    assert sheet["forecast_risk"].iloc[-1] == pytest.approx(refitted, rel=1e-3)
    assert sheet["c_error"].iloc[-1] == pytest.approx(np.sqrt(refitted / 4), rel=1e-3)


def test_a_variable_named_like_a_column_of_the_run_sheet_is_kept(lab, observed):
    model = lab.model(observed.rename(columns={"a": "cost"}), edges=[("cost", "b")])
    sheet = plan(model, [{"cost": 3.0}], 2, cost=2)
    assert sheet[["do(cost)", "cost"]].iloc[0].tolist() == [3.0, 2.0]


def test_any_backend_gives_the_same_ranking(chain, monkeypatch):
    def rank(n_jobs):
        gcm.util.general.set_random_seed(3)
        return suggest_interventions(chain, CANDIDATES, method="sampling", num_samples=16, n_jobs=n_jobs)

    in_one_piece = rank(1)
    monkeypatch.setattr("dowhy_bwgp.active_learning.risk.sampling._FLOATS_PER_CHUNK", 2 * 16 * 256)
    for backend in ("threading", "loky"):
        with joblib.parallel_config(backend=backend):
            spread = rank(2)
        assert spread["intervention"].tolist() == in_one_piece["intervention"].tolist()
        assert spread["risk_reduction"].tolist() == pytest.approx(in_one_piece["risk_reduction"].tolist(), rel=1e-6)


def test_make_candidates():
    controls = {"heat": (0, 10), "mode": ["fast", "slow"]}
    singles = [{"heat": 0}, {"heat": 5}, {"heat": 10}, {"mode": "fast"}, {"mode": "slow"}]
    assert make_candidates(controls, steps=3) == [{}, *singles]
    pairs = make_candidates(controls, steps=2, max_nodes=2, as_ranges=True, observe=False)
    assert len(pairs) == 8
    assert pairs[-1] == {"heat": (5, 10), "mode": "slow"}
    with pytest.raises(ValueError, match="the limit is 100,000"):
        make_candidates(dict.fromkeys(range(40), (0, 1)), max_nodes=20)
    with pytest.raises(ValueError, match="setting of 'mode'"):
        make_candidates({"mode": "fast"})


@pytest.mark.parametrize(
    ("candidates", "options", "message"),
    [
        ([{"a": 1}], {"cost": lambda _: 0}, r"cost of \{'a': 1\} must be a positive"),
        ([{"a": 1}], {"cost": -1}, "must be a positive"),
        ([{"a": 1}], {"cost": lambda _: np.nan}, "must be a positive"),
        ([{"a": 1}], {"row_cost": -1}, "row_cost"),
        ([{"z": 1}], {}, "no node 'z'"),
        ([], {}, "no candidates"),
        ([{"a": (2, 1)}], {}, "range of 'a'"),
        ([{"a": np.nan}], {}, "leave it out"),
        ([{"a": np.inf}], {}, "finite"),
        ([{"a": "high"}], {}, "Expected numbers in the intervention on column 'a'"),
        ([{}], {"rows": 0}, "rows must be a whole number"),
        ([{}], {"batch_size": 0}, "batch_size"),
        ([{}], {"num_samples": 10**9}, "num_samples must be a whole number from 2 to 4,096"),
        ([{}], {"budget": 0.5}, "cheapest costs 1"),
        ([{}], {"method": "best"}, "method must be"),
    ],
)
def test_bad_input_is_named(chain, candidates, options, message):
    with pytest.raises(ValueError, match=message):
        suggest_interventions(chain, candidates, **options)


def test_an_unfitted_model_and_an_endless_plan_are_refused(lab, chain, observed):
    with pytest.raises(RuntimeError, match="not fitted"):
        suggest_interventions(lab.model(observed, fit=False), [{}])
    with pytest.raises(RuntimeError, match="not fitted"):
        expected_risk(lab.model(observed, fit=False))
    with pytest.raises(ValueError, match="more than 1,000 experiments"):
        plan(chain, [{}], 1e9)


def test_a_plan_too_large_for_memory_is_refused_at_once(lab, observed):
    with pytest.raises(ValueError, match=r"would take \d+.\d GB, but the limit is 2 GB"):
        plan(lab.model(observed, bwgp.GPMechanism()), [{"a": (-3, 3)}], 500, rows=30, num_samples=4096)
