import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from joblib import parallel_config
from scipy.stats import linregress, norm

import dowhy_bwgp as bwgp

FACT = pd.DataFrame({"x": [0.0], "m": [0.2]})


@pytest.fixture(scope="module")
def pair(fitted, chain_data):
    return fitted([("x", "m")], chain_data)


def slope(model):
    """The effect of x from 0 to 1, with no simulation noise."""
    return np.diff(model.causal_mechanism("m").evaluate(np.array([[0.0], [1.0]]), np.zeros(2)).ravel()).item()


def test_a_drawn_model_is_deterministic_and_leaves_the_original_alone(pair, chain_data):
    drawn = bwgp.draw_causal_model(pair)

    answers = gcm.counterfactual_samples(drawn, {"x": lambda _: 1}, observed_data=FACT.iloc[[0] * 20]).m

    assert type(drawn) is type(pair)
    np.testing.assert_allclose(answers, 0.2 + slope(drawn))
    assert slope(drawn) != slope(bwgp.draw_causal_model(pair))
    gcm.fit(drawn, chain_data[:20] + 5)
    assert len(pair.causal_mechanism("x").data) == len(pair.causal_mechanism("m").training_targets) == 150


def test_the_central_model_and_the_spread_of_draws_agree_with_least_squares(pair, chain_data):
    line = linregress(chain_data.x, chain_data.m)

    result = bwgp.credible_intervals(pair, slope, num_draws=200)

    assert slope(bwgp.central_causal_model(pair)) == pytest.approx(line.slope, abs=line.stderr)
    assert result.median == pytest.approx(line.slope, abs=line.stderr)
    # The GP also doubts that the function is a line.
    assert 0.8 < (result.upper - result.lower) / (2 * 1.96 * line.stderr) < 2


def test_simulation_noise_neither_widens_nor_shifts_the_interval(pair):
    def noisy(model):
        return gcm.average_causal_effect(model, "m", {"x": lambda _: 1}, {"x": lambda _: 0}, num_samples_to_draw=10)

    gcm.util.general.set_random_seed(0)
    exact = bwgp.credible_intervals(pair, slope)
    gcm.util.general.set_random_seed(0)
    result = bwgp.credible_intervals(pair, noisy)

    one_run_error = 0.5 * np.sqrt(2 / 10)
    assert exact.upper - exact.lower < 1.5 * one_run_error
    assert result.upper - result.lower == pytest.approx(exact.upper - exact.lower, rel=0.05)
    shift_error = np.sqrt(result.simulation_error**2 - exact.simulation_error**2)
    assert shift_error == pytest.approx(one_run_error / 5, rel=0.4)
    assert result.median == pytest.approx(exact.median, abs=3 * shift_error)


@pytest.mark.parametrize(
    "query",
    [slope, lambda model: (slope(model) - 2) * np.random.normal(1, 0.3)],
    ids=["few draws", "a seed that stretches the answers"],
)
def test_the_simulation_error_is_how_far_the_ends_wander(pair, query):
    results = [bwgp.credible_intervals(pair, query) for _ in range(20)]

    wander = np.std([[result.lower, result.upper] for result in results], axis=0, ddof=1).max()
    stated = np.sqrt(np.mean([result.simulation_error**2 for result in results]))
    # Twenty calls measure a spread to 16%.
    assert wander / stated == pytest.approx(1, abs=0.4)


@pytest.fixture(scope="module", params=["binary", "unordered", "count"])
def coin(fitted, request):
    """At x = 0, y is 0 with probability ½. Raising x by 0.7 then changes it about half of the time."""
    x, noise = np.random.default_rng(1).normal(size=(2, 300))
    y = np.ceil(x + noise).clip(0, None if request.param == "count" else 1).astype(int)
    return fitted([("x", "y")], pd.DataFrame({"x": x, "y": y}), kinds={"y": request.param})


def changed(model, facts):
    return gcm.counterfactual_samples(model, {"x": lambda x: x + 0.7}, observed_data=facts).y != 0


def test_an_open_discrete_counterfactual_varies_between_drawn_models(coin):
    copies = pd.DataFrame({"x": [0.0] * 100, "y": 0})

    result = bwgp.credible_intervals(coin, lambda model: changed(model, copies))

    assert (result.lower == 0).all() and (result.upper == 1).all()
    assert result.draws[0].mean() == pytest.approx(2 * norm.cdf(0.7) - 1, abs=0.2)  # 0.05 of it is from 100 draws.
    assert result.draws.mean(axis=1).std() < 0.15  # Equal rows are different units, with a coin each.


def test_the_central_model_gives_equal_rows_one_answer(coin):
    facts = pd.DataFrame({"x": np.tile(np.linspace(-0.1, 0.1, 100), 3), "y": 0})

    answers = changed(bwgp.central_causal_model(coin), facts)

    assert (answers.groupby(facts.x).nunique() == 1).all()
    assert answers.mean() == pytest.approx(2 * norm.cdf(0.7) - 1, abs=0.2)


def test_a_query_that_refits_is_told_that_its_interval_is_too_narrow(pair, chain_data):
    def on_a_clone(model):
        clone = model.clone()
        gcm.fit(clone, chain_data[:20])
        return {"kept": slope(model), "refitted": gcm.draw_samples(clone, 5).m.mean(), "fact": 1.0}

    def in_place(model):
        before = slope(model)
        gcm.fit(model, chain_data[:20])
        return slope(model) + before

    with pytest.warns(UserWarning, match="same answer for 'refitted', so.*gcm.confidence_intervals"):
        assert "no width" in repr(bwgp.credible_intervals(pair, on_a_clone, num_draws=2))
    with pytest.warns(UserWarning, match=r"refits \['m'\]"):
        bwgp.credible_intervals(pair, in_place, num_draws=2)
    with pytest.warns(UserWarning, match="same answer, so the interval has no width"):
        bwgp.credible_intervals(pair, lambda model: 1.0, num_draws=2)


def test_results_keep_their_shapes_and_labels(pair):
    def query(model):
        value = slope(model)
        series = pd.Series({"a": value, "b": -value})
        frame = pd.DataFrame({"up": [value, 1], "sure": [True, False]}, index=["p", "q"])
        return (
            {("x", "m"): value, "array": np.array([[value, 0]])},
            series.sample(frac=1, random_state=int(1e6 * value)),
            frame,
        )

    result = bwgp.credible_intervals(pair, query, num_draws=12, level=0.5)

    mapping, series, frame = result.upper
    upper = mapping[("x", "m")]
    assert upper > result.median[0][("x", "m")]
    np.testing.assert_allclose(mapping["array"], [[upper, 0]])
    assert [series["a"], result.lower[1]["b"]] == pytest.approx([upper, -upper])
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"up": [upper, 1], "sure": [1.0, 0.0]}, index=["p", "q"]))
    assert result.draws.shape == (12, 9)
    assert list(result.summary().index) == list(result.draws.columns)


def test_a_stock_query_gives_a_labelled_table_on_any_backend(pair):
    def run(n_jobs):
        gcm.util.general.set_random_seed(0)
        return bwgp.credible_intervals(
            pair,
            lambda model: gcm.arrow_strength(model, "m", num_samples_conditional=100, max_num_runs=5, n_jobs=2),
            num_draws=4,
            n_jobs=n_jobs,
        ).summary()

    with parallel_config(backend="threading"):
        threaded = run(n_jobs=2)

    assert list(threaded.index) == [("x", "m")]
    pd.testing.assert_frame_equal(threaded, run(n_jobs=1))


def test_a_query_that_ignores_the_seed_is_reported(pair):
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="two answers for one model and one seed"):
        bwgp.credible_intervals(pair, lambda model: slope(model) + rng.normal(), num_draws=4)


def test_bad_requests_name_their_cause(pair, chain_scm):
    with pytest.raises(TypeError, match=r"must return numbers.*'high'"):
        bwgp.credible_intervals(pair, lambda model: {"answer": "high"})
    with pytest.raises(ValueError, match="same shape and labels"):
        bwgp.credible_intervals(pair, lambda model: {slope(model): 1}, num_draws=4)
    with pytest.raises(ValueError, match="num_draws must be"):
        bwgp.credible_intervals(pair, slope, num_draws=1)
    for certain in (chain_scm.causal_model(), bwgp.central_causal_model(pair)):
        with pytest.raises(ValueError, match="No mechanism of this model has a posterior"):
            bwgp.credible_intervals(certain, slope)
