"""Weights, known noise variances, and copies that only the whole table reveals."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from gpytorch.kernels import RBFKernel
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import dowhy_bwgp as bwgp

rng = np.random.default_rng(0)
X, U = rng.normal(size=(2, 80))
LINE = pd.DataFrame({"x": X, "y": 2 * X + U})


def fitted(data, edges=(("x", "y"),), mechanism=None, **facts):
    gcm.util.general.set_random_seed(0)
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(list(edges)))
    bwgp.assign_causal_mechanisms(model, data, mechanism=mechanism)
    bwgp.fit(model, data, **facts)
    return model


def slopes(model):
    fact = pd.DataFrame({"x": [-0.5], "y": [-1.0]})
    return bwgp.counterfactual_distribution(model, {"x": 0.5}, fact, num_samples=2000).draws("y")[0] + 1


def test_weights_and_variances_match_scikit_learn():
    weights, variances = rng.integers(0, 4, 80), rng.uniform(0.05, 2, 80)
    kernel = RBFKernel().double()
    kernel.lengthscale = 1.0
    mechanism = bwgp.GPMechanism(kernel=kernel, fit_hyperparameters=False)
    model = fitted(LINE, mechanism=mechanism, weights=weights, noise_variances=pd.DataFrame({"y": variances}))
    rows = LINE.loc[LINE.index.repeat(weights)]
    reference = GaussianProcessRegressor(RBF(1.0), alpha=variances.repeat(weights), optimizer=None)
    mean, deviation = reference.fit(rows[["x"]].to_numpy(), rows.y).predict([[-1.0], [0.3], [4.0]], return_std=True)
    means, noise = model.causal_mechanism("y").moments([[-1.0], [0.3], [4.0]], np.arange(1024))
    np.testing.assert_allclose(means.mean(axis=(1, 2)), mean, atol=1e-3)
    np.testing.assert_allclose(means.std(axis=(1, 2)), deviation, rtol=0.1)
    np.testing.assert_allclose(noise, np.average(variances, weights=weights))


@pytest.mark.parametrize("mechanism", [None, bwgp.GPMechanism()])
def test_a_weight_of_zero_drops_a_row_and_one_of_four_halves_the_doubt(mechanism):
    plain = slopes(fitted(LINE, mechanism=mechanism))
    spoilt = pd.concat([LINE, LINE.assign(y=-LINE.y)], ignore_index=True).assign(count=[1] * 80 + [0] * 80)
    np.testing.assert_allclose(slopes(fitted(spoilt, mechanism=mechanism, weights="count")), plain)
    heavy = slopes(fitted(LINE, mechanism=mechanism, weights=np.full(80, 4)))
    assert heavy.mean() == pytest.approx(plain.mean(), abs=1.5 * plain.std())
    assert 0.4 < heavy.std() / plain.std() < 0.75


def test_a_table_of_counts_gives_the_binomial_answer():
    table = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "count": [2_970_000, 30_000, 980_000, 20_000]})
    model = fitted(table, weights="count")
    assert gcm.draw_samples(model, 20_000).x.mean() == pytest.approx(0.25, abs=0.01)
    chances = model.causal_mechanism("y").moments([[0], [1]], np.arange(1024))[0][..., 0]
    errors = np.sqrt([0.01 * 0.99 / 3e6, 0.02 * 0.98 / 1e6])
    np.testing.assert_allclose(chances.mean(axis=1), [0.01, 0.02], atol=errors.min())
    np.testing.assert_allclose(chances.std(axis=1), errors, rtol=0.2)


@pytest.mark.parametrize("unknown", [0, 60])
def test_known_variances_give_weighted_least_squares(unknown):
    deviations = np.where(np.arange(80) < 60, 3.0, 0.1)
    data = LINE.assign(y=2 * X + deviations * U)
    known = pd.DataFrame({"y": np.where(np.arange(80) < unknown, np.nan, deviations**2)})
    found = slopes(fitted(data, noise_variances=known))
    (slope, _), covariance = np.polyfit(X, data.y, 1, w=1 / deviations, cov="unscaled")
    # Unweighted, the error is over ten times this. A GP's is larger than a line's, since it may bend.
    error = np.sqrt(covariance[0, 0])
    assert found.mean() == pytest.approx(slope, abs=2 * error)
    assert error < found.std() < 3 * error


def test_dowhys_mechanisms_get_repeated_rows():
    weights = rng.integers(1, 5, 80)
    line = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
    regressor = fitted(LINE, mechanism=line, weights=weights).causal_mechanism("y").prediction_model
    assert regressor.sklearn_model.coef_.item() == pytest.approx(np.polyfit(X, LINE.y, 1, w=np.sqrt(weights))[0])
    with pytest.raises(ValueError, match=r"node 'y'.* needs whole weights"):
        fitted(LINE, mechanism=line, weights=weights / 2)


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"weights": np.ones(3)}, "one number for each of the 80 rows"),
        ({"weights": "cuont"}, "name of a column, but got 'cuont'"),
        ({"weights": np.append(-1, np.ones(79))}, r"neither negative nor missing.* labelled 0"),
        ({"weights": np.zeros(80)}, "no rows to learn from"),
        ({"noise_variances": pd.DataFrame({"x": np.ones(80)})}, "node 'x', but only a node with parents"),
        ({"noise_variances": pd.DataFrame({"z": np.ones(80)})}, "no node 'z'"),
        ({"noise_variances": pd.DataFrame({"y": -np.ones(80)})}, "must not be negative"),
        ({"noise_variances": pd.DataFrame({"y": np.ones(8)})}, "lacks 72"),
    ],
)
def test_unusable_facts_are_named(facts, message):
    with pytest.raises(ValueError, match=message):
        fitted(LINE, **facts)


@pytest.mark.parametrize("edges", [[("t", "y"), ("t", "weight")], [("t", "y")]])
def test_copies_of_a_discrete_node_that_another_column_reveals(edges):
    rng = np.random.default_rng(0)
    t = rng.integers(0, 2, 60)
    data = pd.DataFrame(
        {"t": t, "y": np.round(3 + t + rng.normal(size=60)).clip(1, 6), "weight": rng.normal(70, 9, 60)}
    )
    joined = data.loc[data.index.repeat(rng.integers(1, 20, 60))]
    clean, copied = (
        bwgp.counterfactual_distribution(fitted(rows, edges), {"t": 1}, data[t == 0]).average_effect().loc["y"]
        for rows in (data, joined)
    )
    pd.testing.assert_series_equal(copied, clean)


def test_pupils_of_one_school_are_not_copies():
    school = np.arange(600) % 30
    data = pd.DataFrame({"x": X[school], "y": X[school] + rng.normal(size=600) > 0, "school": school})
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y")]))
    bwgp.assign_causal_mechanisms(model, data)
    assert bwgp.fit(model, data).used.tolist() == [600, 600]


def test_weights_do_not_bend_the_noise():
    model = fitted(LINE, weights=np.full(80, 5))
    noise = model.causal_mechanism("y").moments([[-1.0], [0.0], [1.0]], np.arange(256))[1]
    np.testing.assert_allclose(np.sqrt(noise.mean(axis=1)), U.std(), rtol=0.15)


def test_a_table_of_counts_keeps_its_heap():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=400)
    latent = x + rng.normal(size=400)
    raw = pd.DataFrame({"x": x, "y": 40 + np.where(np.abs(latent) < 0.8, 0, 5 * latent)})
    samples = gcm.draw_samples(fitted(raw.value_counts().reset_index(), weights="count"), 10_000).y
    assert np.mean(samples == 40) == pytest.approx(np.mean(raw.y == 40), abs=0.05)


def test_an_experiments_replicates_and_discoveries_count():
    data = LINE.assign(flag=U > 1.3)
    runs = pd.DataFrame({"x": np.repeat([0.1234567, 1.2345678, -0.7654321], 40), "flag": False}).eval("y = 2 * x")
    runs.loc[len(runs)] = [X.max() + 0.1, False, 100.0]
    rows = pd.concat([data, runs], ignore_index=True)
    model = fitted(rows, [("x", "y"), ("x", "flag")], intervened=pd.DataFrame({"x": rows.index >= 80}))
    assert all("201 rows" in repr(model.causal_mechanism(node)) for node in ("y", "flag"))
