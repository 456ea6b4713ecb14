"""Rounding, heaps, top codes and detection limits, against SCMs whose counterfactuals are known."""

import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy import stats

import dowhy_bwgp as bwgp

X, U, CHANCE = np.random.default_rng(0).normal(size=(3, 400))
RECORDINGS = {
    "forty hours": lambda v: 40 + np.where(np.abs(5 * v) < 4, 0, 5 * v),
    "heap among close values": lambda v: 7 + v - np.clip(v, 0.2, 0.8),
    "tens": lambda v: np.round(60 + 3 * v) * 10,
    "halves": lambda v: np.round(60 + 3 * v) / 2,
    "prices that end in 9": lambda v: np.round(np.round(30 + 3 * v) * 5 - 0.01, 2),
    "detection limit": lambda v: np.where(v < -0.7, np.exp(-0.35) / 2, np.exp(v / 2)),
    "top code off the grid": lambda v: np.where(v > 1, 99_999, np.round(70 + 8 * v) * 1000),
    "bound far from zero": lambda v: np.maximum(v, 0) + 1e9 + 0.5,
    "count heaped at fives": lambda v: np.where(
        np.abs((20 + 4 * v + 2.5) % 5 - 2.5) < 1.5, 5 * np.round(4 + 0.8 * v), np.round(20 + 4 * v)
    ),
}


@pytest.fixture(scope="module", params=RECORDINGS)
def case(request, fitted):
    record = RECORDINGS[request.param]
    data = pd.DataFrame({"x": X, "y": record(X + 0.7 * U)})
    return record, data, fitted([("x", "y")], data, mechanism=None)


def test_samples_reproduce_the_heaps_and_the_grid(case):
    _, data, model = case
    samples = gcm.draw_samples(model, 20_000).y
    shares = data.y.value_counts(normalize=True)
    for value, share in shares[shares > 0.08].items():
        assert np.mean(samples == value) == pytest.approx(share, abs=3 * np.sqrt(share * (1 - share) / len(data)))
    assert samples.isin(data.y).mean() > 0.9 * shares[shares > 1 / len(data)].sum()


def test_counterfactuals_cover_the_recorded_truth(case):
    record, data, model = case
    truth = record(X + 0.3 + 0.7 * U)
    answer = bwgp.counterfactual_distribution(model, {"x": X + 0.3}, data, num_samples=300)
    lower, median, upper = np.quantile(answer.draws("y"), [0.05, 0.5, 0.95], axis=1, method="inverted_cdf")
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.8
    assert np.abs(median - truth).mean() < 0.15 * data.y.std()


def test_every_fact_comes_back_even_off_the_grid_or_beyond_a_bound(case):
    _, data, model = case
    odd = data.y.quantile([0, 0.3, 0.5, 1]).to_numpy() + data.y.std() * np.array([-1.01, 0.0123, 0.0234, 1.01])
    facts = pd.concat([data.head(50), pd.DataFrame({"x": 0.0, "y": np.repeat(odd, 10)})], ignore_index=True)
    for variant in (model, bwgp.central_causal_model(model), bwgp.draw_causal_model(model)):
        same = gcm.counterfactual_samples(variant, {}, observed_data=facts).y
        np.testing.assert_allclose(same, facts.y, atol=1e-6 * data.y.std(), rtol=0)
        draws = bwgp.counterfactual_distribution(model, {"x": facts.x}, facts, num_samples=200).draws("y")
        np.testing.assert_allclose(draws, np.tile(facts[["y"]], 200), atol=1e-6 * data.y.std(), rtol=0)


def test_the_pit_of_samples_is_uniform(case):
    mechanism, x = case[2].causal_mechanism("y"), np.random.normal(size=1000)
    assert stats.kstest(mechanism.pit(mechanism.draw_samples(x), x), "uniform").pvalue > 1e-3


def test_a_few_rows_escape_a_top_code(fitted):
    def earnings(x):
        true = 20 + 5 * (x + 0.7 * U)
        return np.where(CHANCE > 1.7, true, np.minimum(true, 24))

    data = pd.DataFrame({"x": X, "y": earnings(X)})
    assert 3 <= np.sum(data.y > 24) <= 8
    model = fitted([("x", "y")], data, mechanism=None)
    samples = gcm.draw_samples(model, 40_000).y
    assert np.mean(samples == 24) == pytest.approx(np.mean(data.y == 24), abs=0.04)
    assert np.mean(samples > 24) == pytest.approx(np.mean(data.y > 24), rel=0.5)
    draws = bwgp.counterfactual_distribution(model, {"x": X + 0.5}, data).draws("y")
    assert (np.median(draws[data.y == 24], axis=1) == 24).all()
    # Few rows show the response above the code, so the answers there are judged by their own spread.
    escaped, truth = draws[data.y > 24], earnings(X + 0.5)[data.y > 24]
    assert (np.abs(escaped.mean(1) - truth) < 3 * escaped.std(1)).all()
    assert (np.quantile(escaped, 0.05, axis=1) > data.y[data.y > 24]).all()


def test_a_count_in_the_millions_is_as_sharp_as_a_continuous_column(fitted):
    data = pd.DataFrame({"x": X, "y": np.append(0, np.round(1e6 * (X + 5) + 1e5 * U).astype(int)[1:])}).head(200)
    widths = []
    for kinds in (None, {"y": "continuous"}):
        model = fitted([("x", "y")], data, mechanism=None, kinds=kinds)
        draws = bwgp.counterfactual_distribution(model, {"x": data.x / 2 + 1}, data).draws("y")
        widths.append(np.median(draws.std(axis=1)))
    assert widths[0] == pytest.approx(widths[1], rel=0.3)


def test_an_exact_formula_of_whole_parents_is_not_rounded(fitted):
    data = pd.DataFrame({"x": np.arange(80), "y": 0.37 * np.arange(80)})
    answer = gcm.counterfactual_samples(fitted([("x", "y")], data), {"x": lambda x: x + 0.5}, observed_data=data)
    np.testing.assert_allclose(answer.y, data.y + 0.185, atol=0.01)


def test_a_heap_that_units_choose_whatever_their_parents(fitted):
    data = pd.DataFrame({"x": X, "y": np.where(CHANCE > 0.5, 40, 40 + 8 * X + 3 * U)})
    samples = gcm.draw_samples(fitted([("x", "y")], data, mechanism=None), 20_000).y
    assert np.mean(samples == 40) == pytest.approx(np.mean(data.y == 40), abs=0.06)


def test_facts_beside_a_heap_that_lies_off_the_grid(fitted):
    data = pd.DataFrame({"x": X, "y": 2 ** np.round(2 + X + 0.5 * U).clip(0, 4)})
    facts = pd.DataFrame({"x": 0.0, "y": [-1.0, 0, 1, 2, 3, 17, 32]})
    same = gcm.counterfactual_samples(fitted([("x", "y")], data, kinds=None), {}, observed_data=facts)
    np.testing.assert_allclose(same.y, facts.y, atol=1e-5)
