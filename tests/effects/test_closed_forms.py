"""Linear Gaussian models, in which every answer is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2, norm

import dowhy_bwgp as bwgp

DRAWS = 2000
Z = norm.ppf(0.975)
DIRECT = {"t": ["x"], "y": ["t", "x"]}
MEDIATED = {"t": ["x"], "m": ["t", "x"], "y": ["m", "t", "x"]}


def assert_normal(line, mean, sd, names=("lower", "upper")):
    """The standard error of a mean is sd/√K, and that of an end of a 95% interval 2.7 times that."""
    error = sd / np.sqrt(DRAWS)
    assert line["mean"] == pytest.approx(mean, abs=4 * error)
    assert line[list(names)].tolist() == pytest.approx([mean - Z * sd, mean + Z * sd], abs=4 * 2.7 * error)


def test_an_effect_is_the_slopes_posterior_for_all_rows_and_for_each(linear):
    data, fit, weights = linear
    mean, covariance = weights("y", ["t", "x"])
    effect = bwgp.average_causal_effect(fit(DIRECT), "y", {"t": lambda t: t + 2}, {}, num_samples=DRAWS)
    for line in (effect.summary().iloc[0], effect.per_row().iloc[7]):
        assert_normal(line, 2 * mean[0], 2 * np.sqrt(covariance[0, 0]))
    assert effect.summary().reference.item() == pytest.approx(data[["t", "x"]].mean() @ mean, abs=1e-3)


def test_an_effect_that_varies_has_the_populations_sampling_error(linear):
    data, fit, weights = linear
    (slope, _), covariance = weights("y", ["t", "x"])
    effect = bwgp.average_causal_effect(fit(DIRECT), "y", {"t": 1}, {}, data, num_samples=DRAWS)
    change = 1 - data.t
    variance = change.mean() ** 2 * covariance[0, 0] + slope**2 * change.var(ddof=0) / (len(data) + 1)
    assert_normal(effect.summary().iloc[0], slope * change.mean(), np.sqrt(variance))


def test_a_contrast_is_taken_from_paired_draws(linear):
    data, fit, weights = linear
    (slope, _), covariance = weights("y", ["t", "x"])
    dose = np.where(data.x > 0, 1.1, 1.0)
    effect = bwgp.average_causal_effect(fit(DIRECT), "y", {"t": dose}, {"t": 0}, data, num_samples=DRAWS)
    assert_normal(effect.contrast(data.x > 0).loc[True], 0.1 * slope, 0.1 * np.sqrt(covariance[0, 0]))


def test_a_dose_response_and_its_simultaneous_band(linear):
    data, fit, weights = linear
    mean, covariance = weights("y", ["t", "x"])
    doses = np.tan(np.linspace(-1.5, 1.5, 40))
    table = bwgp.dose_response(fit(DIRECT), "y", "t", doses, num_samples=DRAWS).summary()
    points = np.column_stack([doses, np.full(40, data.x.mean())])
    sds = np.sqrt(((points @ covariance) * points).sum(1) + mean[1] ** 2 * data.x.var() / len(data))
    for row in (0, 20):
        assert_normal(table.iloc[row], points[row] @ mean, sds[row])
    # A band for a whole line is Working and Hotelling's.
    stretch = (table.simultaneous_upper - table.simultaneous_lower) / (2 * sds)
    assert stretch.mean() == pytest.approx(np.sqrt(chi2.ppf(0.95, 2)), abs=0.15)
    assert table.outside_data.iloc[[0, -1]].tolist() == [1, 1] and table.outside_data.iloc[20] < 0.1


def test_mediation_gives_the_product_of_slopes(linear):
    _, fit, weights = linear
    (a, _), of_m = weights("m", ["t", "x"])
    (b, c, _), of_y = weights("y", ["m", "t", "x"])
    table = bwgp.mediation(fit(MEDIATED), "y", {"t": 1}, {"t": 0}, "m", linear[0][:40], num_samples=DRAWS).summary()
    assert_normal(table.loc["direct"], c, np.sqrt(of_y[1, 1]))
    assert_normal(table.loc["indirect"], a * b, np.sqrt(a**2 * of_y[0, 0] + b**2 * of_m[0, 0]))
    assert table["mean"]["total"] == pytest.approx(table["mean"][["direct", "indirect"]].sum())


def test_a_setting_gives_the_mean_and_a_new_unit(linear):
    data, fit, weights = linear
    mean, covariance = weights("y", ["t", "x"])
    settings, given = pd.DataFrame({"t": [2.0, 2.0]}, index=["a", "b"]), pd.DataFrame({"x": [-1, np.nan], "y": 99})
    result = bwgp.interventional_distribution(fit(DIRECT), settings, given.set_axis(["a", "b"]), num_samples=DRAWS)
    table, point = result.summary(), np.array([2, -1])
    assert_normal(table.loc["a", "y"], point @ mean, np.sqrt(point @ covariance @ point))
    new = table.loc[("a", "y"), ["new_lower", "new_upper"]] - point @ mean
    assert new.tolist() == pytest.approx(np.array([-Z, Z]) * np.sqrt(1 + point @ covariance @ point), abs=0.03)
    # Where x is not given it is simulated, with its own sampling error.
    point, spread = np.array([2, data.x.mean()]), mean[1] * data.x.std()
    assert_normal(table.loc["b", "y"], point @ mean, np.sqrt(point @ covariance @ point + spread**2 / len(data)))
    assert table.loc[("b", "y"), "new_upper"] - table.loc[("b", "y"), "new_lower"] == pytest.approx(
        2 * Z * np.hypot(1, spread), rel=0.06
    )
    assert table.loc[("a", "t"), "mean":"new_upper"].tolist() == [2] * 5


def test_the_partial_correlation_explains_the_whole_effect_away(fitted):
    x, first, second = np.random.default_rng(2).normal(size=(3, 500))
    data = pd.DataFrame({"x": x, "t": (t := 0.8 * x + first), "y": 0.6 * t + 1.2 * x + second})
    precision = np.linalg.inv(data.cov())
    partial = -precision[1, 2] / np.sqrt(precision[1, 1] * precision[2, 2])
    model = fitted(DIRECT, data, mechanism=bwgp.GPMechanism())
    effect = bwgp.average_causal_effect(model, "y", {"t": 0.5}, {"t": -0.5})
    sensitivity = effect.sensitivity([0, partial])
    table = sensitivity.summary()
    np.testing.assert_array_equal(table.iloc[0], effect.summary().iloc[0])
    assert abs(table["mean"].iloc[1]) < 0.02
    assert effect.sensitivity([sensitivity.tipping_point]).summary().lower.item() == pytest.approx(0, abs=0.005)
    # Hidden, x would correlate the two noises by the product of its shares in them.
    assert sensitivity.covariates["x"] == pytest.approx(0.8 * 1.2 / np.sqrt(1.64 * 2.44), abs=0.06)
