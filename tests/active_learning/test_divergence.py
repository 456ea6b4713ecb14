"""The KL divergence against closed forms. Each tolerance is about four standard errors of the mean log ratio."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from dowhy.gcm.causal_mechanisms import ConditionalStochasticModel, PostNonlinearModel
from dowhy.gcm.ml.regression import InvertibleExponentialFunction
from scipy import stats
from scipy.special import expit, rel_entr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning import model_distance
from dowhy_bwgp.datasets import Equation, KnownSCM

NORMAL = stats.norm()


def kl(reference, estimate, intervention, num_samples=2000):
    return model_distance(reference, estimate, [intervention], metric="kl", num_samples=num_samples)


def normal_kl(mean, deviation, other_mean, other_deviation):
    return (
        np.log(other_deviation / deviation) + (deviation**2 + (mean - other_mean) ** 2) / other_deviation**2 / 2 - 0.5
    )


def discrete_kl(chances, others):
    return rel_entr(chances, others).sum()


def known(function, noise=NORMAL, root=NORMAL):
    return KnownSCM({"x": root, "y": Equation(["x"], function, noise)}).causal_model()


def dowhy_model(data, mechanism, root=None):
    model = gcm.ProbabilisticCausalModel(nx.DiGraph([("x", "y")]))
    model.set_causal_mechanism("x", root or gcm.EmpiricalDistribution())
    model.set_causal_mechanism("y", mechanism)
    gcm.fit(model, data)
    return model


def ours(data, mechanism=None, **options):
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y")]))
    bwgp.assign_causal_mechanisms(model, data, mechanism=mechanism or bwgp.GPMechanism(), **options)
    bwgp.fit(model, data)
    return model


@pytest.fixture
def line():
    x, u = np.random.normal(size=(2, 400))
    return pd.DataFrame({"x": x, "y": x + 0.3 * u})


@pytest.mark.parametrize("shift", [0.0, 1.0, 30.0])
def test_two_gps_however_far_apart(lab, observed, chain, shift):
    other = observed.assign(c=observed["c"] + shift)
    moments = []
    for data in (observed, other):
        gp = GaussianProcessRegressor(RBF(1.0), alpha=lab.noise_variance, optimizer=None).fit(data[["b"]], data["c"])
        mean, deviation = gp.predict(pd.DataFrame({"b": [0.2]}), return_std=True)
        moments += [mean[0], np.sqrt(deviation[0] ** 2 + lab.noise_variance)]
    expected = normal_kl(*moments)
    assert kl(chain, lab.model(other), {"b": 0.2}) == pytest.approx(
        expected, abs=4 * np.sqrt(2 * expected / 2000) + 1e-9
    )


def test_a_known_scm_against_a_fit_in_both_directions(lab, observed):
    fit = lab.model(observed, edges=[("a", "b")])
    gp = GaussianProcessRegressor(RBF(1.0), alpha=lab.noise_variance, optimizer=None).fit(
        observed[["a"]], observed["b"]
    )
    mean, deviation = gp.predict(pd.DataFrame({"a": [0.0]}), return_std=True)
    predicted = mean[0], np.sqrt(deviation[0] ** 2 + lab.noise_variance)
    truth = KnownSCM({"a": NORMAL, "b": Equation.additive(["a"], lambda a: a + 3, stats.norm(0, 0.2))}).causal_model()
    assert kl(truth, fit, {"a": 0.0}) == pytest.approx(normal_kl(3, 0.2, *predicted), abs=0.6)
    assert kl(fit, truth, {"a": 0.0}) == pytest.approx(normal_kl(*predicted, 3, 0.2), abs=2.2)


@pytest.mark.parametrize("decimals", [12, 1])
def test_distant_warped_fits_and_rounded_ones(line, decimals):
    rows = line[:120].assign(y=line["y"].round(decimals))
    near, far = (ours(rows.assign(y=rows["y"] + shift), bwgp.BWGPMechanism()) for shift in (0, 3))
    residuals = rows["y"] - np.polyval(np.polyfit(rows["x"], rows["y"], 1), rows["x"])
    assert kl(near, far, {"x": 0.0}) == pytest.approx(9 / residuals.var() / 2, rel=0.25)
    assert kl(known(lambda u, x: x + 0.3 * u), near, {"x": 0.0}) < 0.05


def censored_kl(mean, other):
    above = stats.norm(mean).expect(lambda y: ((y - other) ** 2 - (y - mean) ** 2) / 2, lb=0)
    return above + rel_entr(NORMAL.cdf(-mean), NORMAL.cdf(-other))


def probit_kl(mean, other):
    return discrete_kl(NORMAL.cdf([mean, -mean]), NORMAL.cdf([other, -other]))


@pytest.mark.parametrize(
    ("function", "other", "noise", "expected", "tolerance"),
    [
        (lambda u, x: np.exp(u), lambda u, x: np.exp(2 * u + 20), NORMAL, normal_kl(0, 1, 20, 2), 0.5),
        (lambda u, x: u, lambda u, x: u + 40, stats.laplace(), 39 + np.exp(-40), 0.13),
        (lambda u, x: u**2, lambda u, x: (3 * u) ** 2, NORMAL, normal_kl(0, 1, 0, 3), 0.06),
        (lambda u, x: -u, lambda u, x: 9 - u, NORMAL, 40.5, 0.8),
        (lambda u, x: (u + 0.5).clip(0), lambda u, x: (u + 5).clip(0), NORMAL, censored_kl(0.5, 5), 0.4),
        (lambda u, x: 1.0 * (u > 0), lambda u, x: 1.0 * (u > 6), NORMAL, probit_kl(0, 6), 0.95),
        (lambda u, x: np.where(u > 0, "a", "b"), lambda u, x: np.where(u > 1, "a", "b"), NORMAL, probit_kl(0, 1), 0.08),
        (lambda u, x: u + 1, lambda u, x: u, stats.geom(0.3), -np.log(0.7), 1e-3),
        (lambda u, x: u, lambda u, x: np.exp(u), NORMAL, np.inf, 0),
        (lambda u, x: u, lambda u, x: u.round(), NORMAL, np.inf, 0),
        (lambda u, x: u.round(), lambda u, x: u, NORMAL, np.inf, 0),
    ],
)
def test_equations_that_warp_fold_clip_or_round(function, other, noise, expected, tolerance):
    assert kl(known(function, noise), known(other, noise), {"x": 0.0}) == pytest.approx(expected, abs=tolerance)


def test_roots_count_and_the_graphs_may_differ():
    forward = known(lambda u, x: x + u)
    equation = Equation.additive(["y"], lambda y: y / 2, stats.norm(0, np.sqrt(0.5)))
    backward = KnownSCM({"y": stats.norm(0, np.sqrt(2)), "x": equation}).causal_model()
    assert kl(forward, backward, {}) == pytest.approx(0, abs=1e-6)
    assert kl(forward, backward, {"x": 8.0}) == pytest.approx(normal_kl(8, 1, 0, np.sqrt(2)), abs=0.4)
    few, many = (known(lambda u, x: x + u, root=stats.poisson(rate)) for rate in (2, 40))
    assert kl(few, many, {}) == pytest.approx(2 * np.log(2 / 40) + 38, abs=0.4)


@pytest.mark.parametrize("noise", [gcm.EmpiricalDistribution, lambda: gcm.ScipyDistribution(stats.norm)])
@pytest.mark.parametrize("warped", [False, True])
def test_dowhys_noise_models(line, noise, warped):
    def model(shift):
        regressor, data = gcm.ml.create_linear_regressor(), line.assign(y=line["y"] + shift)
        if warped:
            mechanism = PostNonlinearModel(regressor, noise(), InvertibleExponentialFunction())
            return dowhy_model(data.assign(y=np.exp(data["y"])), mechanism)
        return dowhy_model(data, gcm.AdditiveNoiseModel(regressor, noise()))

    variance = np.var(line["y"] - np.polyval(np.polyfit(line["x"], line["y"], 1), line["x"]))
    assert kl(model(0), model(3), {}) == pytest.approx(9 / variance / 2, abs=0.9)
    assert kl(model(0), model(0), {}) == pytest.approx(0, abs=1e-9)


def test_resampled_roots_stand_for_the_distribution_that_they_came_from(line):
    def model(shift):
        return dowhy_model(line.assign(x=line["x"] + shift), gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor()))

    assert kl(model(0), model(10), {"y": 0.0}) == pytest.approx(50 / line["x"].var(ddof=0), abs=0.9)


def test_dowhys_classifier_and_discrete_noise(line):
    models, chances = [], []
    for sign in (1, -1):
        data = line.assign(y=np.where(np.random.uniform(size=400) < expit(2 * sign * line["x"]), "yes", "no"))
        models.append(dowhy_model(data, gcm.ClassifierFCM(gcm.ml.create_logistic_regression_classifier())))
        chances.append(LogisticRegression().fit(data[["x"]].to_numpy(), data["y"]).predict_proba([[5.0]]))
    assert kl(*models, {"x": 5.0}) == pytest.approx(discrete_kl(*chances), abs=0.05)

    def counts(steps):
        data = pd.DataFrame({"x": np.repeat([0, 1], 400), "y": np.repeat([0, 5], 400) + np.resize(steps, 800)})
        return dowhy_model(data, gcm.DiscreteAdditiveNoiseModel(gcm.ml.create_linear_regressor()))

    expected = discrete_kl([1 / 4, 1 / 2, 1 / 4], [1 / 10, 8 / 10, 1 / 10])
    assert kl(counts([-1, 0, 0, 1]), counts([-1, 1] + [0] * 8), {}) == pytest.approx(expected, abs=0.065)


class OnlySamples(ConditionalStochasticModel):
    def __init__(self, draw):
        self.draw = draw

    def fit(self, X, Y):
        pass

    def draw_samples(self, parent_samples):
        return self.draw(size=(len(parent_samples), 1))

    def clone(self):
        return OnlySamples(self.draw)


@pytest.mark.parametrize(
    ("first", "second", "expected", "tolerance"),
    [
        (stats.norm(0), stats.norm(10), 50, 1.8),
        (stats.norm(0), stats.norm(1), 0.5, 0.18),
        (stats.poisson(2), stats.poisson(4), 2 * np.log(0.5) + 2, 0.18),
    ],
)
def test_a_mechanism_that_can_only_be_sampled(line, first, second, expected, tolerance):
    models = [dowhy_model(line, OnlySamples(distribution.rvs)) for distribution in (first, second)]
    assert kl(*models, {"x": 0.0}, num_samples=500) == pytest.approx(expected, abs=tolerance)


def test_fitted_labels_match_their_frequencies_and_one_ruled_out_is_infinitely_far(line):
    rows = line[:80]
    models = [ours(rows.assign(y=np.where(rows["x"] + np.random.normal(size=80) > cut, "a", "b"))) for cut in (-1, 1)]
    draws = [model.causal_mechanism("y").draw_samples(np.zeros((20_000, 1))) for model in models]
    expected = discrete_kl(*([np.mean(values == "a"), np.mean(values == "b")] for values in draws))
    assert kl(*models, {"x": 0.0}) == pytest.approx(expected, abs=0.13)
    others = ours(rows.assign(y=np.where(rows["x"] > 0, "a", "c")), kinds={"y": "binary"})
    assert kl(models[0], others, {"x": 0.0}) == np.inf


def test_a_point_mass_is_not_compared_with_a_density(line):
    floored = line[:80].assign(y=line["y"].clip(lower=0))
    bounded, free = ours(floored, kinds={"y": bwgp.Bounded(0)}), ours(floored, kinds={"y": "continuous"})
    assert kl(bounded, bounded, {}) == 0
    assert kl(bounded, free, {}) == kl(free, bounded, {}) == np.inf


def test_a_floor_that_only_one_sample_showed_is_not_infinitely_far(line):
    rows = line[:100]
    piled, thin = (ours(rows.assign(y=rows["y"].clip(lower=rows["y"].nsmallest(count).max()))) for count in (7, 2))
    assert 0 < kl(piled, thin, {}) < 0.3
