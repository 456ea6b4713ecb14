"""Guesses do not bind, and dates, durations and labels with many levels are parents like any other."""

import pickle

import numpy as np
import pandas as pd
import pytest
from dateutil.tz import tzoffset
from dowhy import gcm

import dowhy_bwgp as bwgp

rng = np.random.default_rng(0)
X, U, V = rng.normal(size=(3, 200))
CHAIN = [("x", "v"), ("v", "y")]


def answers(model, action, facts, node="y"):
    return bwgp.counterfactual_distribution(model, action, facts, num_samples=300).summary(0.9).xs(node, level="node")


def test_a_scale_with_thin_ends_goes_on(fitted):
    x = np.random.default_rng(0).uniform(0, 10, 200)
    data = pd.DataFrame({"x": x, "y": np.round(2 + 0.5 * x + 0.4 * U)})
    far = answers(fitted([("x", "y")], data), {"x": 20.0}, data)
    assert (far.upper > data.y.max()).all()
    assert far["median"].mean() == pytest.approx(12, abs=2)


def test_whole_numbers_far_above_zero_may_turn_negative(fitted):
    x = np.random.default_rng(0).uniform(0, 10, 200)
    data = pd.DataFrame({"x": x, "y": np.round(20 + 3 * x + 2 * U)})
    assert (answers(fitted([("x", "y")], data), {"x": -10.0}, data)["median"] - 2 * U).mean() == pytest.approx(
        -10, abs=3
    )


def test_a_scale_with_piled_ends_mostly_holds_and_a_declared_one_always(fitted):
    data = pd.DataFrame({"x": X, "y": np.round(3 + 1.5 * X + 0.5 * U).clip(1, 5)})
    guessed, declared = (fitted([("x", "y")], data, kinds=kinds) for kinds in (None, {"y": "ordinal"}))
    beyond = [
        (gcm.interventional_samples(m, {"x": lambda _: 4}, num_samples_to_draw=5000).y > 5).mean()
        for m in (guessed, declared)
    ]
    assert 0 == beyond[1] < beyond[0] < 0.05
    with pytest.raises(ValueError, match="Got 6 in column 'y'"):
        gcm.counterfactual_samples(declared, {}, observed_data=data.assign(y=6))


@pytest.mark.parametrize(
    ("values", "odd", "effect"),
    [
        (np.round(3 + X + 0.5 * U).clip(1, 5), 0.0, 1),
        (np.round(3 + X + 0.5 * U).clip(1, 5), 7.5, 1),
        (1 + (X + U > 0), 4, 2),
        (np.round(np.exp(X + 0.3 * U)), -6, 1),
        (np.minimum(X + 0.5 * U, 0.5), 4.0, 1),
    ],
)
def test_a_value_beyond_a_guess_is_a_fact_that_can_be_blamed_and_refitted(fitted, values, odd, effect):
    data = pd.DataFrame({"x": X, "v": values, "y": 0.3 * V + np.sign(odd - values.mean()) * effect * values})
    model = fitted(CHAIN, data)
    fact = pd.DataFrame({"x": [0.0], "v": [odd], "y": [np.sign(odd - values.mean()) * effect * odd]})
    np.testing.assert_allclose(
        gcm.counterfactual_samples(model, {}, observed_data=fact)[["v", "y"]], fact[["v", "y"]], atol=1e-6
    )
    assert answers(model, {"x": 0.01}, fact, "v")["median"].item() == pytest.approx(odd, abs=0.1)
    blame = gcm.attribute_anomalies(model, "y", fact, num_distribution_samples=1000)
    assert max(blame, key=lambda node: blame[node][0]) == "v"
    gcm.fit(model, pd.concat([data, *[fact.assign(x=x) for x in np.linspace(-1, 1, 20)]]))
    assert np.mean(np.abs(gcm.draw_samples(model, 3000).v - odd) < 0.6) > 0.02


@pytest.mark.parametrize("labels", [["off", "on"], ["a", "b", "c"]])
def test_a_new_label_is_a_fact_that_can_be_blamed_and_refitted(fitted, labels):
    level = np.digitize(X + U, [0, 1][: len(labels) - 1])
    data = pd.DataFrame({"x": X, "v": np.array(labels)[level], "y": level + 0.3 * V})
    model, fact = fitted(CHAIN, data), pd.DataFrame({"x": [0.0], "v": ["broken"], "y": [0.5]})
    with pytest.warns(UserWarning, match="'broken' in column 'v', which was not seen in training"):
        same = gcm.counterfactual_samples(pickle.loads(pickle.dumps(model)), {"x": lambda x: x + 1}, observed_data=fact)
        moved = bwgp.counterfactual_distribution(model, {"x": 1.0}, fact)
        mended, known = (answers(model, {"v": labels[0]}, rows) for rows in (fact, fact.assign(v=labels[1])))
    assert (same.v.item(), same.y.item()) == ("broken", pytest.approx(0.5))
    assert moved.probabilities("v")["broken"].item() == 1
    assert mended.outside_data.item()
    assert (mended.upper - mended.lower).item() > 3 * (known.upper - known.lower).item()
    gcm.fit(model, pd.concat([data, data.head(40).assign(v="broken", y=5.0)]))
    samples = gcm.draw_samples(model, 3000)
    assert np.mean(samples.v == "broken") == pytest.approx(1 / 6, abs=0.05)
    assert samples.y[samples.v == "broken"].mean() == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize("never", [False, 0, 0.0])
def test_an_event_that_eight_rows_never_showed_is_unlikely_but_possible(fitted, never):
    model = fitted([("x", "y")], pd.DataFrame({"x": np.linspace(0, 3, 8), "y": never}))
    assert gcm.draw_samples(model, 5000).y.mean() == pytest.approx(0.1, abs=0.08)  # Laplace's rule.


def test_a_rare_event_keeps_its_rate(fitted):
    data = pd.DataFrame({"x": rng.normal(size=1000), "y": np.arange(1000) < 2})
    assert 0.001 < gcm.draw_samples(fitted([("x", "y")], data), 50_000).y.mean() < 0.006


DAYS = np.round(rng.uniform(0, 400, 200))
TIMES = {
    "dates": pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, unit="D"),
    "dates in a zone": (pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(DAYS, unit="D")).tz_convert(
        "Asia/Tokyo"
    ),
    "dates at an offset": (pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, unit="D")).tz_localize(
        tzoffset(None, 3600)
    ),
    "python dates": (pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, unit="D")).date,
    "durations": pd.to_timedelta(DAYS, unit="D"),
}


@pytest.mark.parametrize("others", [[], ["x"]])
@pytest.mark.parametrize("kind", TIMES)
def test_a_time_is_a_parent(fitted, kind, others):
    data = pd.DataFrame({"when": TIMES[kind], "x": X, "y": 0.05 * DAYS + len(others) * X + 0.3 * U})
    model, month = fitted([(parent, "y") for parent in ("when", *others)], data), pd.Timedelta(days=30)
    later = {"when": lambda when: when + month}
    assert (gcm.counterfactual_samples(model, later, observed_data=data).y - data.y).mean() == pytest.approx(
        1.5, abs=0.1
    )
    for action in (later, {"when": data.when + month}):
        result = bwgp.counterfactual_distribution(model, action, data, num_samples=50)
        assert result.average_effect()["mean"][["when", "y"]].tolist() == pytest.approx([30, 1.5], abs=0.1)
        assert (
            result.samples.when.iloc[0]
            == pd.Series(pd.Index(data.when.head(1) + month)).astype(result.samples.when.dtype)[0]
        )
    samples = gcm.draw_samples(model, 500)
    assert samples.when.dtype.kind in "Mm"
    assert samples.y.mean() == pytest.approx(data.y.mean(), abs=1)
    assert bwgp.fit(model, data.assign(when=data.when.mask(X > 2, None).pipe(pd.Series))).used["y"] == np.sum(X <= 2)


def test_a_duration_is_a_mediator(fitted):
    days = np.round(20 + 3 * X + U)
    data = pd.DataFrame({"x": X, "v": pd.to_timedelta(days, unit="D"), "y": days / 3 + 0.1 * V})
    model = fitted(CHAIN, data)
    stock = gcm.counterfactual_samples(model, {"x": lambda x: x + 1}, observed_data=data)
    assert (stock.v - data.v).mean() / pd.Timedelta(days=1) == pytest.approx(3, abs=0.3)
    assert (stock.v.dt.seconds == 0).all()
    assert (answers(model, {"x": X + 1}, data)["mean"] - data.y).mean() == pytest.approx(1, abs=0.1)


def test_a_label_with_hundreds_of_levels_is_pooled(fitted):
    rng = np.random.default_rng(0)
    shop, effects, (x, u) = rng.integers(200, size=800), rng.normal(size=200), rng.normal(size=(2, 800))
    data = pd.DataFrame({"shop": [f"shop {number}" for number in shop], "x": x, "y": effects[shop] + x + 0.5 * u})
    model = fitted([("shop", "y"), ("x", "y")], data, mechanism=None)
    moved = rng.permutation(800)
    answer, truth = answers(model, {"shop": data.shop.to_numpy()[moved]}, data), effects[shop[moved]] + x + 0.5 * u
    # Each effect rests on about four rows, so a difference of two has an error of about 0.35.
    assert (answer["median"] - truth).std() < 0.42
    assert np.mean((answer.lower <= truth) & (truth <= answer.upper)) == pytest.approx(0.9, abs=0.06)


def test_times_in_recourse_diagnostics_and_experiments(fitted):
    start, day = pd.Timestamp("2020-01-01"), pd.Timedelta(days=1)
    data = pd.DataFrame(
        {"when": TIMES["dates"], "wait": pd.to_timedelta(30 + 5 * X, unit="D"), "y": 0.01 * DAYS - X + 0.1 * U}
    )
    model, refused = fitted([("when", "y"), ("wait", "y")], data), data[(data.y < 2) & (DAYS > 150)].head(3)
    advice = bwgp.recourse.find_recourse(model, lambda rows: (rows.y > 2.5) & (rows.wait > day), refused, ["wait"])
    np.testing.assert_allclose((refused.wait - advice.actions.wait) / day, 5 * (2.5 - refused.y), atol=0.5)
    assert bwgp.recourse.evaluate_actions(model, lambda rows: rows.y > 2.5, refused, advice.actions).found.all()
    assert bwgp.diagnose(model, data, num_folds=2).table.coverage["y"] > 0.8
    campaign = bwgp.active_learning.Campaign(model, data, [{"when": start + days * day} for days in (100, 900)])
    assert campaign.suggest().intervention[0] == {"when": start + 900 * day}
    campaign.record({"when": start + 900 * day}, pd.DataFrame({"wait": [30 * day], "y": [9.0]}))
    assert campaign.data.when.iloc[-1] == start + 900 * day
    assert bwgp.plot_mechanism(model, "y", data, parent="when").lines
