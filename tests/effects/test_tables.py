"""Effects on tables as people keep them, with every kind of column."""

import copy
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from dowhy import gcm
from scipy.special import expit

import dowhy_bwgp as bwgp
from dowhy_bwgp.queries.effects import study

ON, OFF = {"treated": True}, {"treated": False}


def effect_on(model, target, data=None, **options):
    return bwgp.average_causal_effect(model, target, ON, OFF, data, **{"num_samples": 40} | options)


@pytest.mark.parametrize(
    ("target", "label"), [("pressure", None), ("visits", None), ("rating", None), ("stroke", "yes"), ("ward", "c")]
)
def test_the_arms_are_the_means_of_dowhys_own_samples(clinic, clinic_data, target, label):
    rows = clinic_data[:50]
    table = effect_on(clinic, target, rows, num_samples=300).summary()
    line = table.loc["ward", "c"] if target == "ward" else table.iloc[0]
    for arm, value in (("alternative", True), ("reference", False)):
        samples = gcm.interventional_samples(
            clinic, {"treated": lambda _, v=value: v}, pd.concat([rows] * 600, ignore_index=True)
        )
        values = samples[target].astype(float) if label is None else samples[target] == label
        # The error of 30,000 samples, and that of 300 draws of a mean that 400 rows have measured.
        assert line[arm] == pytest.approx(values.mean(), abs=4 * values.std() * np.sqrt(1 / 30_000 + 2 / 400 / 300))


def test_groups_recover_their_own_effects(clinic, clinic_data):
    effect = effect_on(clinic, "pressure", num_samples=400)
    table, contrast = effect.summary(0.99, by="site"), effect.contrast("site", 0.99)
    assert ((table.lower < [-4, -10]) & (table.upper > [-4, -10])).all()
    assert contrast.lower.item() < -6 < contrast.upper.item() < -3
    by_row = effect.per_row()["mean"].groupby(clinic_data.site.to_numpy()).mean()
    np.testing.assert_allclose(table["mean"], by_row)
    ratio = effect.summary(scale="ratio").iloc[0]
    assert ratio.lower < ratio.alternative / ratio.reference < ratio.upper < 1 and ratio.probability_positive == 0


def test_the_training_rows_are_the_default_whatever_their_labels(clinic, clinic_data):
    default, given = effect_on(clinic, "stroke"), effect_on(clinic, "stroke", pl.from_pandas(clinic_data))
    pd.testing.assert_frame_equal(default.summary(by="ward"), given.summary(by="ward"))
    np.testing.assert_allclose(
        default.summary(by=clinic_data.age > 50), given.summary(by=clinic_data.age.to_numpy() > 50)
    )


@pytest.mark.filterwarnings("ignore:Left")
def test_training_rows_are_lined_up_across_missing_cells_or_refused(fitted):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=80), "w": rng.normal(size=80), "t": rng.integers(2, size=80)})
    data["m"], data["flag"] = data.t * data.w + 0.1 * rng.normal(size=80), rng.random(80) < expit(data.w + data.t)
    data["y"] = (data.m + data.x + 0.1 * rng.normal(size=80)).mask(data.index % 4 == 0)
    model = fitted({"m": ["t", "w"], "y": ["m", "x"]}, data, mechanism=bwgp.GPMechanism())
    default, given = (bwgp.average_causal_effect(model, "y", {"t": 1}, {"t": 0}, own) for own in (None, data))
    np.testing.assert_allclose(default.summary(), given.summary())
    data.loc[1, "w"] = np.nan
    model = fitted({"flag": ["t", "w"], "y": ["flag", "x"]}, data, mechanism=bwgp.GPMechanism())
    with pytest.raises(ValueError, match=r"training values of 'w' cannot be lined up .* Pass observed_data"):
        bwgp.average_causal_effect(model, "y", {"t": 1}, {"t": 0})


def test_weights_count_as_rows():
    data = pd.DataFrame({"x": [0.0, 1.0] * 20, "t": [0, 0, 1, 1] * 10})
    data["y"] = data.x * data.t + 0.01 * np.random.default_rng(0).normal(size=40)
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y"), ("t", "y")]))
    bwgp.assign_causal_mechanisms(model, data)
    bwgp.fit(model, data, weights=10 + 20 * data.x)
    line = bwgp.average_causal_effect(model, "y", {"t": 1}, {"t": 0}).summary().iloc[0]
    assert line["mean"] == pytest.approx(0.75, abs=0.02)
    assert line.upper - line.lower == pytest.approx(2 * 1.96 * np.sqrt(0.75 * 0.25 / 800), rel=0.2)


def test_only_what_the_treatment_cannot_reach_is_read(clinic, clinic_data):
    rows = clinic_data[:20]
    full, bare = (effect_on(clinic, "visits", own).per_row() for own in (rows, rows[["age", "site"]]))
    pd.testing.assert_frame_equal(full, bare)
    with pytest.warns(UserWarning, match="Left 1 of 20 rows out of the averages, for missing 'age'"):
        effect = effect_on(clinic, "pressure", rows.assign(age=rows.age.mask(rows.index == rows.index[3])))
    assert effect.per_row()["mean"].isna().tolist() == [row == 3 for row in range(20)]
    alone = effect.summary(by=np.arange(20) == 3)
    assert alone.loc[True].isna().all() and alone["mean"][False] == pytest.approx(effect.per_row()["mean"].mean())


@pytest.mark.parametrize("target", ["height", "age", "site"])
def test_a_target_out_of_reach_has_no_effect_at_all(clinic, target):
    line = effect_on(clinic, target).summary().iloc[0]
    assert line[["mean", "lower", "upper"]].tolist() == [0, 0, 0] and line.alternative == line.reference > 0


def test_a_random_policy_gives_each_row_its_expected_effect(clinic, clinic_data):
    rows, coin = clinic_data[:5], {"treated": lambda _: np.random.random() < 0.5}
    half = bwgp.average_causal_effect(clinic, "pressure", coin, OFF, rows, num_samples=100).per_row()
    whole = effect_on(clinic, "pressure", rows, num_samples=100).per_row()
    np.testing.assert_allclose(half["mean"], whole["mean"] / 2, rtol=0.03)
    assert (half.upper < 0).all()


def test_a_result_keeps_its_model_and_streams_when_large(clinic, clinic_data, monkeypatch):
    model = copy.deepcopy(clinic)
    effect = effect_on(model, "pressure")
    monkeypatch.setattr(study, "_CELLS_KEPT", 0)
    streamed = effect_on(model, "pressure")
    model.causal_mechanism("pressure").fit(clinic_data[["age", "site", "treated"]].to_numpy()[:20], np.arange(20.0))
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(streamed)).summary(by="site"), effect.summary(by="site"))


def test_dowhys_own_mechanisms_pass_effects_on(clinic_data):
    data = clinic_data[["age", "treated", "pressure", "stroke"]]
    edges = [("age", "pressure"), ("treated", "pressure"), ("pressure", "stroke")]
    model = gcm.StructuralCausalModel(nx.DiGraph(edges))
    model.set_causal_mechanism("pressure", gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor()))
    model.set_causal_mechanism("stroke", gcm.ClassifierFCM(gcm.ml.create_logistic_regression_classifier()))
    bwgp.assign_causal_mechanisms(model, data)
    gcm.fit(model, data)
    with pytest.warns(UserWarning, match=r"\['pressure', 'stroke'\] have no posterior"):
        ours = effect_on(model, "stroke").summary()["mean"].item()
    many = pd.concat([data] * 100, ignore_index=True)
    on, off = (
        gcm.interventional_samples(model, {"treated": lambda _, v=v: v}, many).stroke == "yes" for v in (True, False)
    )
    assert ours == pytest.approx(on.mean() - off.mean(), abs=4 * np.sqrt(0.5 / len(many)))


def test_a_mediator_that_carries_everything_leaves_no_direct_part(clinic, clinic_data):
    table = bwgp.mediation(clinic, "ward", ON, OFF, ["pressure"], clinic_data[:30], num_samples=20).summary()
    assert (table.loc["direct", ["lower", "upper"]] == 0).all(axis=None)
    np.testing.assert_allclose(table.loc["indirect"], table.loc["total"])
    assert table.loc["total", "mean"].sum() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, d: effect_on(m, "treated"), "'treated' is itself set"),
        (lambda m, d: effect_on(m, "nobody"), "no node 'nobody'"),
        (lambda m, d: effect_on(m, "pressure", d[:0]), "observed_data has no rows"),
        (lambda m, d: effect_on(m, "pressure", d.drop(columns="age")), "lacks 'age'"),
        (lambda m, d: effect_on(m, "pressure", d.assign(age=np.nan)), "each lacks one of 'age'"),
        (lambda m, d: effect_on(m, "pressure").summary(by="income"), "Pass observed_data to group"),
        (lambda m, d: effect_on(m, "pressure").summary(scale="odds"), "scale must be"),
        (lambda m, d: effect_on(m, "pressure", d.assign(one=1)).contrast("one"), "at least two groups"),
        (lambda m, d: bwgp.mediation(m, "stroke", ON, OFF, ["height"]), r"on such a path are \['pressure'\]"),
        (lambda m, d: bwgp.mediation(m, "stroke", ON, OFF, []), "mediators must name nodes"),
        (lambda m, d: bwgp.dose_response(m, "pressure", "age", [30, np.nan]), "none missing"),
        (lambda m, d: bwgp.dose_response(m, "pressure", "site", ["west"]), "'west' .* not seen in training"),
        (lambda m, d: bwgp.interventional_distribution(m, d[["age"]][:3], d[5:7]), "observed_data needs"),
        (lambda m, d: bwgp.interventional_distribution(m, ON, pd.DataFrame({"a": [1]})), "no column for any node"),
    ],
)
def test_bad_input_names_its_cause(clinic, clinic_data, call, message):
    with pytest.raises(ValueError, match=message):
        call(clinic, clinic_data)


def test_a_ratio_of_means_that_may_be_zero_is_refused(linear):
    effect = bwgp.average_causal_effect(linear[1]({"y": ["t", "x"]}), "y", {"t": 1}, {"t": 0})
    with pytest.raises(ValueError, match="reference's mean may be zero"):
        effect.summary(scale="ratio")


def test_every_result_prints_as_a_table_and_plots_its_numbers(clinic, clinic_data):
    rows, options = clinic_data[:30], {"num_samples": 20}
    effect, curve = (
        effect_on(clinic, "pressure", rows),
        bwgp.dose_response(clinic, "stroke", "age", None, rows, **options),
    )
    results = [
        effect,
        curve,
        effect.sensitivity([-0.2, 0.2]),
        effect_on(clinic, "ward", rows),
        bwgp.dose_response(clinic, "ward", "site", None, rows, **options),
        bwgp.mediation(clinic, "visits", ON, OFF, "pressure", rows, **options),
        bwgp.interventional_distribution(clinic, pd.DataFrame({"age": [30, 50, 200]}), **options),
    ]
    for result in results:
        assert "outside_data" in repr(result)
        result.plot().get_figure().canvas.draw()
    np.testing.assert_allclose(curve.plot().lines[0].get_ydata(), curve.summary()["mean"])
    ax = effect.plot(by="site")
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_yticklabels()] == ["all", r"site = _s\$outh\$", "site = north"]
    assert results[-1].summary().xs("pressure", level="node").outside_data.tolist() == [False, False, True]
