"""The default mechanism's intervals away from the easy case."""

import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy import stats

import dowhy_bwgp as bwgp


@pytest.fixture
def answers(fitted):
    """The 90% intervals of y, with every other column as its parent."""

    def answer(data, action, facts=None):
        model = fitted([(parent, "y") for parent in data if parent != "y"], data, bwgp.BWGPMechanism())
        result = bwgp.counterfactual_distribution(model, action, data if facts is None else facts, num_samples=400)
        return result.summary(level=0.9).xs("y", level="node")

    return answer


def test_short_waves_over_a_long_range(answers):
    x, u = np.arange(300.0), np.random.default_rng(0).normal(size=300)
    data = pd.DataFrame({"x": x, "y": 2 * np.sin(np.pi * x / 8) + 0.3 * u})
    truth = 2 * np.sin(np.pi * (x + 4) / 8) + 0.3 * u
    assert np.abs(answers(data, {"x": x + 4})["median"] - truth)[:-4].mean() < 0.25


def test_doses_over_five_decades_do_as_well_as_their_logs(answers):
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        dose, u = 10 ** rng.uniform(-3, 2, 200), rng.normal(size=200)
        y, truth = (100 * given / (given + 0.05) + 2 * u for given in (dose, 2 * dose))
        for scale in (np.asarray, np.log):
            median = answers(pd.DataFrame({"x": scale(dose), "y": y}), {"x": scale(2 * dose)})["median"]
            errors.append(np.abs(median - truth)[dose < 10].mean())
    assert np.mean(errors[::2]) < 1.3 * np.mean(errors[1::2])


def test_a_curve_that_turns_beyond_the_data_is_covered_and_a_line_stays_narrow(answers):
    covered, ratios = [], []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x, u = rng.uniform(-2, 2, 250), 0.3 * rng.normal(size=250)
        far = rng.choice([-1, 1], 250) * rng.uniform(2.5, 3.7, 250)
        curve, line = (
            answers(pd.DataFrame({"x": x, "y": height * np.sin(2 * x + seed) + 0.5 * x + u}), {"x": far})
            for height in (1, 0)
        )
        covered.append(pd.Series(np.sin(2 * far + seed) + 0.5 * far + u).between(curve.lower, curve.upper).mean())
        ratios.append((line.upper - line.lower).mean() / (curve.upper - curve.lower).mean())
    assert np.mean(covered) > 0.8
    assert np.median(ratios) < 0.3


def test_a_parent_that_never_varied_stays_in_doubt_and_changes_nothing_else(answers):
    x, u = np.random.default_rng(0).normal(size=(2, 100))
    data = pd.DataFrame({"x": x, "heat": 20.0, "y": x + 0.3 * u})
    heated = answers(data, {"heat": 40.0})
    assert (heated.upper - heated.lower).min() > 2 * data.y.std()
    with_it, without = (answers(table, {"x": 1.0}) for table in (data, data.drop(columns="heat")))
    assert (with_it.upper - with_it.lower).mean() == pytest.approx((without.upper - without.lower).mean(), rel=0.25)


def test_a_jump_that_nine_rows_show_is_not_taken_for_noise(answers):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 200)
    data = pd.DataFrame({"x": x, "y": 40 * (x > 9.7) + rng.normal(size=200)})
    y = answers(data, {"x": 9.85}, data[x < 9].head(30))
    assert (y["median"] - y.factual).median() == pytest.approx(40, abs=2)


def test_a_missing_value_code_in_a_parent_does_not_erase_its_effect(answers):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, 200)
    data = pd.DataFrame({"x": x, "y": 2 * np.sin(x) + 0.3 * rng.normal(size=200)})
    data.loc[186:, "x"] = -999
    y = answers(data, {"x": 2.5 * np.pi}, pd.DataFrame({"x": [1.5 * np.pi], "y": [-2.0]}))
    assert y["median"].item() == pytest.approx(2, abs=0.5)


def test_intervals_from_five_rows_cover_a_straight_line(answers):
    covered = []
    for seed in range(100, 112):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 10, 5)
        data = pd.DataFrame({"x": x, "y": 0.2 * x + rng.normal(size=5)})
        fact, new = data.iloc[[np.argsort(x)[1]]], np.sort(x)[-2]
        y = answers(data, {"x": new}, fact).iloc[0]
        covered.append(y.lower <= y.factual + 0.2 * (new - fact.x.item()) <= y.upper)
    assert np.mean(covered) >= 0.75


def test_a_treatment_is_not_pruned_with_the_idle_covariates(answers):
    rng = np.random.default_rng(0)
    x, treated = rng.normal(size=(300, 12)), rng.integers(2, size=300)
    data = pd.DataFrame(x).add_prefix("x").assign(treated=treated, y=x[:, 0] + rng.normal(size=300))
    y = answers(data, {"treated": 1}, data[treated == 0])
    # Least squares has a standard error of 2 / √300 here, and a 90% interval is 3.29 of those.
    assert (y.upper - y.lower).median() > 0.85 * 3.29 * 2 / 300**0.5


def test_stock_dowhy_gives_a_four_sigma_fact_the_same_spread(fitted):
    x, u = np.random.default_rng(0).normal(size=(2, 250))
    model = fitted([("x", "y")], pd.DataFrame({"x": x, "y": np.sin(x) + 0.3 * u}), bwgp.BWGPMechanism())
    facts = pd.DataFrame({"x": [-1.0, 0.5], "y": [np.sin(-1) + 1.2, np.sin(0.5) - 1.2]})
    ours = bwgp.counterfactual_distribution(model, {"x": 1.5}, facts, num_samples=2000).draws("y")
    stock = gcm.counterfactual_samples(model, {"x": lambda _: 1.5}, observed_data=facts.loc[facts.index.repeat(2000)])
    np.testing.assert_allclose(stock.y.to_numpy().reshape(2, -1).std(1), ours.std(1), rtol=0.25)


@pytest.mark.parametrize("law", [stats.t(3), stats.gamma(2)], ids=["heavy", "skewed"])
def test_so_it_does_where_few_rows_show_the_shape_of_the_noise(fitted, law):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    data = pd.DataFrame({"x": x, "y": np.sin(x) + 0.3 * law.rvs(40, random_state=rng)})
    model = fitted([("x", "y")], data, bwgp.BWGPMechanism())
    predicted = model.causal_mechanism("y").draw_samples(np.full((200_000, 1), -0.5))
    facts = pd.DataFrame({"x": -0.5, "y": np.quantile(predicted, stats.norm.cdf([-4, 4]))})
    ours = bwgp.counterfactual_distribution(model, {"x": 1.0}, facts, num_samples=2000).draws("y")
    copies = facts.loc[facts.index.repeat(1000)]
    stock = gcm.counterfactual_samples(model, {"x": lambda _: 1.0}, observed_data=copies).y.to_numpy().reshape(2, -1)
    np.testing.assert_allclose(stock.std(1), ours.std(1), rtol=0.25)
    assert (np.abs(stock.mean(1) - ours.mean(1)) < 0.3 * ours.std(1)).all()
    unchanged = gcm.counterfactual_samples(model, {"x": lambda x: x}, observed_data=copies[::10])
    np.testing.assert_allclose(unchanged.y, copies.y[::10], rtol=0, atol=1e-6 * data.y.std())


@pytest.mark.parametrize(
    "surface",
    [lambda a, b: np.sin(3 * a) * np.sin(3 * b), lambda a, b: np.sin(8 * a) * b],
    ids=["egg box", "modulated wave"],
)
def test_a_surface_that_no_sum_of_terms_follows_is_covered(answers, surface):
    rng = np.random.default_rng(0)
    (a, b, moved), u = rng.uniform(-2, 2, (3, 300)), 0.1 * rng.normal(size=300)
    y, truth = answers(pd.DataFrame({"a": a, "b": b, "y": surface(a, b) + u}), {"a": moved}), surface(moved, b) + u
    assert pd.Series(truth).between(y.lower, y.upper).mean() > 0.8
    assert np.abs(y["median"] - truth).mean() < 0.12


def test_an_answer_between_two_doses_does_not_depend_on_their_unit(fitted):
    rng, widths = np.random.default_rng(0), []
    dose, u = rng.integers(2, size=100), rng.normal(size=100)
    for unit in (1.0, 1000.0):
        data = pd.DataFrame({"dose": unit * dose, "y": 2 * dose + 0.2 * u})
        model = fitted([("dose", "y")], data, bwgp.BWGPMechanism(), kinds={"dose": "continuous"})
        widths.append(bwgp.counterfactual_distribution(model, {"dose": unit / 2}, data.head(1)).draws("y").std())
    assert widths[0] == pytest.approx(widths[1], rel=1e-6)


def test_noise_that_a_treatment_widens_is_found_among_many_covariates(answers):
    spreads = []
    for rng in map(np.random.default_rng, range(3)):
        x, t, u = rng.normal(size=(400, 20)), rng.integers(2, size=400), rng.normal(size=400)
        y = x[:, :5].sum(1) + t + 0.4 * (1 + t) * u
        median = answers(pd.DataFrame(x).add_prefix("x").assign(t=t, y=y), {"t": 1 - t})["median"]
        spreads.append([np.polyfit(u[t == arm], (median - x[:, :5].sum(1))[t == arm], 1)[0] for arm in (0, 1)])
    # Noise that is only added would give them the other way round. Three ratios of 200 rows to 200 are known to 4%.
    assert np.mean(spreads, axis=0) == pytest.approx([0.8, 0.4], rel=0.15)


def test_more_rows_bring_in_only_the_part_of_the_warp_that_they_show():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 4))
    mechanism = bwgp.BWGPMechanism()
    mechanism.fit(x, x[:, 0] + np.exp(0.12 * x[:, 3]) * rng.normal(size=3000))
    assert mechanism.posterior.mixture.components[0].warp.parts == ("noise scale",)
