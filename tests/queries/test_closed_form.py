"""Both routes to a counterfactual, against a closed form computed from scikit-learn's GP."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from gpytorch.kernels import RBFKernel
from scipy.stats import kstest, norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import dowhy_bwgp as bwgp

DRAWS = 2000


def unit_gp_model(data, noise_sd):
    kernel = RBFKernel().double()
    kernel.lengthscale = 1.0
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y")]))
    model.set_causal_mechanism("x", gcm.EmpiricalDistribution())
    mechanism = bwgp.GPMechanism(kernel=kernel, noise_variance=noise_sd**2, fit_hyperparameters=False)
    model.set_causal_mechanism("y", mechanism)
    gcm.fit(model, data)
    return model


def reference_gp(rows, noise_sd):
    return GaussianProcessRegressor(RBF(1.0), alpha=noise_sd**2, optimizer=None).fit(rows[["x"]].to_numpy(), rows.y)


def closed_form(data, fact, new_x, noise_sd):
    """y' = y + f(x') - f(x), under the posterior that has seen the fact exactly once."""
    gp = reference_gp(pd.concat([data, fact]).drop_duplicates(), noise_sd)
    mean, covariance = gp.predict([[new_x], [fact.x.item()]], return_cov=True)
    contrast = np.array([1.0, -1.0])
    return fact.y.item() + contrast @ mean, np.sqrt(contrast @ covariance @ contrast)


def our_route(model, fact, new_x):
    return bwgp.counterfactual_distribution(model, {"x": new_x}, fact, num_samples=DRAWS).draws("y")[0]


def dowhy_route(model, fact, new_x):
    return gcm.counterfactual_samples(model, {"x": lambda _: new_x}, observed_data=fact.iloc[[0] * DRAWS]).y.to_numpy()


@pytest.fixture(scope="module", params=[0.3, 0.003], ids=["noisy", "almost no noise"])
def case(request):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 20)
    data = pd.DataFrame({"x": x, "y": np.sin(x) + request.param * rng.normal(size=20)})
    gcm.util.general.set_random_seed(0)
    return unit_gp_model(data, request.param), data, request.param


@pytest.mark.parametrize("route", [our_route, dowhy_route])
@pytest.mark.parametrize("shift", [0.05, 1.5])
@pytest.mark.parametrize("where", ["training row", "new row", "new row off the data"])
def test_gp_counterfactual_matches_closed_form(case, where, shift, route):
    model, data, noise_sd = case
    fact = {
        "training row": data.iloc[[3]],
        "new row": pd.DataFrame({"x": [0.7], "y": [np.sin(0.7) + 1.5 * noise_sd]}),
        "new row off the data": pd.DataFrame({"x": [3.0], "y": [np.sin(3.0) + noise_sd]}),
    }[where]
    new_x = fact.x.item() + shift
    mean, sd = closed_form(data, fact, new_x, noise_sd)

    draws = route(model, fact, new_x)

    # Four standard errors, of the 2,000 draws and of the bank of 1,024 functions that they are made from.
    error = 4 * np.sqrt(1 / DRAWS + 1 / 1024)
    assert abs(draws.mean() - mean) < error * sd
    assert draws.std() / sd == pytest.approx(1, abs=error / np.sqrt(2))
    assert kstest(draws, norm(mean, sd).cdf).statistic < error / 2


def test_group_average_has_the_closed_form_spread(case):
    """Independent draws for each row would shrink the spread of this average several times over."""
    model, data, noise_sd = case
    mean, covariance = reference_gp(data, noise_sd).predict(np.r_[data.x + 1, data.x][:, None], return_cov=True)
    contrast = np.repeat([1, -1], len(data)) / len(data)
    exact = norm(contrast @ mean, np.sqrt(contrast @ covariance @ contrast))

    result = bwgp.counterfactual_distribution(model, {"x": lambda x: x + 1}, data, num_samples=DRAWS)

    effect = result.average_effect(level=0.9).loc["y"]
    assert [effect.lower, effect.upper] == pytest.approx(exact.interval(0.9), abs=0.3 * exact.std())


def test_group_intervals_cover_the_truth_at_their_stated_rate():
    """With functions drawn from the prior, the truth's posterior rank is uniform. The facts are new rows."""
    rng = np.random.default_rng(1)
    repeats, covered = 60, {0.5: [], 0.9: []}
    for _ in range(repeats):
        x = rng.uniform(-2, 2, 60)
        points = np.r_[x, x[30:] + 0.8][:, None]
        f = rng.multivariate_normal(np.zeros(90), RBF(1.0)(points), method="eigh")
        rows = pd.DataFrame({"x": x, "y": f[:60] + 0.3 * rng.normal(size=60)})
        truth = np.mean(f[60:] - f[30:60])
        model = unit_gp_model(rows[:30], 0.3)
        result = bwgp.counterfactual_distribution(model, {"x": rows.x[30:] + 0.8}, rows[30:], num_samples=400)
        for level, hits in covered.items():
            effect = result.average_effect(level=level).loc["y"]
            hits.append(effect.lower <= truth <= effect.upper)

    for level, hits in covered.items():
        assert np.mean(hits) == pytest.approx(level, abs=2.5 * np.sqrt(level * (1 - level) / repeats))


@pytest.mark.parametrize("correlation", [0.0, 0.6, -0.5])
def test_noise_correlation_matches_the_gaussian_formula(correlation):
    """With f all but known, y' is normal with mean f(x') + ρσu and variance (1 - ρ²)σ²."""
    rng = np.random.default_rng(2)
    x = np.repeat([0.0, 1.0], 150)
    data = pd.DataFrame({"x": x, "y": x + 0.5 * rng.normal(size=300)})
    fact = pd.DataFrame({"x": [0.0], "y": [1.0]})
    mean, covariance = reference_gp(pd.concat([data, fact]), 0.5).predict([[1.0], [0.0]], return_cov=True)
    contrast = np.array([1, -correlation])
    sd = np.sqrt(contrast @ covariance @ contrast + (1 - correlation**2) * 0.25)

    result = bwgp.counterfactual_distribution(
        unit_gp_model(data, 0.5), {"x": 1.0}, fact, num_samples=DRAWS, noise_correlation=correlation
    )

    assert kstest(result.draws("y")[0], norm(contrast @ mean + correlation, sd).cdf).pvalue > 0.001
