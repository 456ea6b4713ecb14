"""No table gives wild draws, and a few wild values change no answer."""

import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

import dowhy_bwgp as bwgp
from dowhy_bwgp.columns.wild import find_wild

EDGE = [("x", "y")]


def ramp(rows=100, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, rows)
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=rows)})


def dirty_table(seed):
    """A few rows of a random mechanism, recorded in a random way, with random slips."""
    rng = np.random.default_rng(seed)
    rows, width = int(rng.choice([6, 9, 14, 25, 60, 120])), int(rng.integers(1, 5))
    x = rng.choice(
        [rng.normal(size=(rows, width)), rng.lognormal(size=(rows, width)), rng.integers(4, size=(rows, width))]
    )
    signal = [x.sum(1), np.sin(2 * x[:, 0]), x[:, 0] * x[:, -1], 0 * x[:, 0]][rng.integers(4)]
    noise = [rng.normal(size=rows), rng.standard_cauchy(rows), rng.exponential(size=rows), rng.uniform(size=rows)]
    y = signal + noise[rng.integers(4)] * rng.choice([0.05, 1]) * np.exp(rng.integers(2) * np.tanh(x[:, 0]))
    y = [y, np.exp(y.clip(-6, 6)), np.round(3 * y), np.minimum(y, np.quantile(y, 0.7))][rng.integers(4)]
    for _ in range(rng.integers(3)):
        row = rng.integers(rows)
        y[row] = rng.choice([-999, 10 * y[row], 1e6, 0])
    return pd.DataFrame(x * 1.0).add_prefix("x").assign(y=y)


@pytest.mark.filterwarnings("ignore:Set .* wild")
@pytest.mark.parametrize("seed", range(24))
def test_small_dirty_tables_give_sane_draws(fitted, seed):
    data = dirty_table(seed)
    parents = list(data)[:-1]
    model = fitted([(parent, "y") for parent in parents], data, mechanism=None)
    mechanism, span = model.causal_mechanism("y"), np.ptp(data.y)
    at_rows = mechanism.draw_samples(data[parents].sample(20_000, replace=True, random_state=0))
    assert data.y.min() <= at_rows.mean() <= data.y.max()
    assert at_rows.std() < span
    assert np.abs(at_rows - data.y.median()).max() < 10 * span
    # These combine the parents' values in new ways, so a trend may carry them some way beyond the data.
    assert np.abs(gcm.draw_samples(model, 20_000).y - data.y.median()).mean() < 3 * span


@pytest.mark.parametrize("slips", [[1e6], [-999], [150], [1e4, -1e5, 3e3]])
def test_mistyped_targets_change_no_average(fitted, slips):
    data = ramp()
    data.loc[70 : 69 + len(slips), "y"] = slips
    with pytest.warns(UserWarning, match=f"Set {len(slips)} wild value.* column 'y'"):
        model = fitted(EDGE, data, mechanism=None)
    assert sorted(model.causal_mechanism("y").wild_values) == sorted(slips)
    effect = gcm.average_causal_effect(model, "y", {"x": lambda _: 6}, {"x": lambda _: 5}, num_samples_to_draw=20_000)
    assert effect == pytest.approx(2, abs=0.3)
    # The slips are facts here, as training rows and as new ones.
    for facts in (data, data.assign(y=data.y + 0.01)):
        halved = bwgp.counterfactual_distribution(model, {"x": facts.x / 2}, facts).average_effect().loc["y"]
        assert [halved["mean"], halved.lower, halved.upper] == pytest.approx([-data.x.mean()] * 3, abs=0.5)
        stock = gcm.counterfactual_samples(model, {"x": lambda x: x / 2}, observed_data=facts).y
        assert (stock - facts.y).mean() == pytest.approx(-data.x.mean(), abs=0.5)


def test_a_rare_but_real_extreme_is_kept():
    data, ones = ramp(400), np.ones(400)
    x, y = data[["x"]].to_numpy(), data.y.to_numpy()
    treated = np.arange(400) < 2
    assert not find_wild(np.column_stack([x, treated]), y + 1e4 * treated, ones).any()
    assert not find_wild(x, y + 1e4 * (data.x > 9.9).to_numpy(), ones).any()
    assert not find_wild(x, y + 1e4 * (np.arange(400) < 20), ones).any()
    assert not find_wild(x, np.where(np.arange(400) < 3, 1e3 * y, 0), ones).any()


@pytest.mark.parametrize(
    ("law", "most"), [("normal", 0), ("exponential", 2), ("lognormal", 4), ("standard_cauchy", 20)]
)
def test_honest_tails_are_seldom_called_wild(law, most):
    rng = np.random.default_rng(0)
    found = [find_wild(rng.normal(size=(100, 1)), getattr(rng, law)(size=100), np.ones(100)).any() for _ in range(200)]
    assert sum(found) <= most


def test_cauchy_tails_are_neither_inflated_nor_lost(fitted):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, 100)
    model = fitted(EDGE, pd.DataFrame({"x": x, "y": 2 * x + rng.standard_cauchy(100)}), mechanism=None)
    samples = gcm.draw_samples(model, 50_000)
    noise = np.abs(samples.y - 2 * samples.x)
    assert np.mean(noise > 5000) < 1.3e-4  # The true share.
    assert np.mean(noise > 10) == pytest.approx(0.063, abs=3 * 0.024)


def test_fourteen_runs_give_no_wild_draws(fitted):
    data = pd.DataFrame(
        {
            "heat": [63.63, 79.83, 83.93, 50.65, 91.43, 48.24, 100, 100, 40, 100, 40, 100, 40, 100],
            "time": [41.09, 28.22, 20.59, 44.87, 59.72, 11.14, 10, 60, 10, 60, 60, 10, 60, 22.5],
            "share": [0.69, 0.86, 0.77, 0.25, 0.29, 0.47, 0.1, 1, 1, 0.1, 0.1, 1, 0.1, 1],
            "vessel": list("ABCABCAABCCBBC"),
            "y": [33.69, 73.22, 61.74, 6.29, 31.01, 6.86, 13.57, 17.01, 9.81, 5.24, -5.62, 19.43, 7.99, 18.52],
        }
    )
    model = fitted([(parent, "y") for parent in data if parent != "y"], data, mechanism=None)
    assert gcm.draw_samples(model, 200_000).y.abs().max() < 1000


def test_a_far_experiment_may_have_a_far_outcome_but_not_any():
    data = ramp()
    x, ones = np.append(data.x, 40)[:, None], np.ones(101)
    assert not find_wild(x, np.append(data.y, 1600), ones).any()
    assert find_wild(x, np.append(data.y, 1e6), ones)[-1]


def test_slips_in_a_small_group_in_a_sparse_column_and_in_a_whole_row():
    data, ones = ramp(), np.ones(100)
    x, y, is_slip = data[["x"]].to_numpy(), data.y.to_numpy(), np.arange(100) < 3
    assert (find_wild(np.column_stack([x, np.arange(100) < 8]), np.where(is_slip, 1e6, y), ones) == is_slip).all()
    assert find_wild(x, np.append([1e6, 1, 2], np.zeros(97)), ones).nonzero()[0].tolist() == [0]
    scale = np.append(1000, ones[1:])
    assert find_wild(x * scale[:, None], y * scale, ones).nonzero()[0].tolist() == [0]


@pytest.mark.parametrize("count", [7, 12])
def test_rare_large_claims_keep_the_mean(fitted, count):
    rng = np.random.default_rng(0)
    claims = np.where(np.arange(300) < count, rng.lognormal(8, 0.3, 300), rng.lognormal(2, 0.5, 300))
    model = fitted(EDGE, pd.DataFrame({"x": rng.uniform(size=300), "y": claims}), mechanism=None)
    assert gcm.draw_samples(model, 40_000).y.mean() == pytest.approx(claims.mean(), rel=2 / np.sqrt(count))


def test_wild_values_can_be_kept(fitted):
    data = ramp().assign(y=lambda rows: np.append(1e4, rows.y[1:]))
    model = fitted(EDGE, data, mechanism=bwgp.GPMechanism(keep_wild_values=True))
    assert gcm.draw_samples(model, 5000).y.std() == pytest.approx(data.y.std(), rel=0.2)
