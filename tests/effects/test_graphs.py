"""Graphs in which the outcome's parents are not all that matters, and populations that the outcome does not show."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

import dowhy_bwgp as bwgp

TREAT, WITHHOLD = {"t": True}, {"t": False}


@pytest.fixture(scope="module")
def deep(fitted):
    """The effect is 1 + 2x, and x has a cause that no question reads."""
    z, *noise = np.random.default_rng(0).normal(size=(4, 300))
    x = z + noise[0]
    t = x + 2 * noise[1] > 0
    data = pd.DataFrame({"z": z, "x": x, "t": t, "y": t * (1 + 2 * x) + x + 0.3 * noise[2]})
    parents = {"x": ["z"], "t": ["x"], "y": ["t", "x"]}
    return data, parents, fitted(parents, data)


def test_rows_keep_their_values_of_nodes_that_have_parents(deep):
    data, _, model = deep
    effect = bwgp.average_causal_effect(model, "y", TREAT, WITHHOLD, data)
    assert np.abs(effect.per_row()["mean"] - (1 + 2 * data.x)).mean() < 0.15
    np.testing.assert_allclose(effect.summary(by="t")["mean"], 1 + 2 * data.groupby("t").x.mean(), atol=0.2)
    as_they_were = bwgp.average_causal_effect(model, "y", {}, WITHHOLD, data).summary()["mean"].item()
    assert as_they_were == pytest.approx((data.t * (1 + 2 * data.x)).mean(), abs=0.15)


def test_a_given_value_is_held_while_its_parents_are_simulated(deep):
    table = bwgp.interventional_distribution(deep[2], TREAT, pd.DataFrame({"x": [2.0]})).summary().loc[0]
    assert table.loc["x", "mean"] == 2
    assert table.loc["y", "mean"] == pytest.approx(7, abs=0.25)


def test_the_default_population_has_the_rows_without_an_outcome(deep, fitted):
    data, parents, _ = deep
    gappy = data.assign(y=data.y.where((data.x < 0) | (data.index % 4 == 0)))
    model = fitted(parents, gappy)
    default, given = (bwgp.average_causal_effect(model, "y", TREAT, WITHHOLD, rows) for rows in (None, gappy))
    pd.testing.assert_frame_equal(default.summary(), given.summary(), atol=0.02)
    assert default.summary()["mean"].item() == pytest.approx(1 + 2 * data.x.mean(), abs=0.25)


def test_roots_with_different_gaps_are_not_lined_up_by_position(deep, fitted):
    data = deep[0].assign(z=deep[0].z.where(deep[0].index >= 10), x=deep[0].x.where(deep[0].index < 290))
    data = data.assign(t=data.t.astype(float).where(data.index % 30 > 0))
    model = fitted({"y": ["t", "x", "z"]}, data)
    with pytest.warns(UserWarning, match="rows that were complete for 'y'"):
        effect = bwgp.average_causal_effect(model, "y", {"t": 1}, {"t": 0})
    np.testing.assert_allclose(effect.per_row()["mean"], 1 + 2 * data.dropna().x, atol=0.6)


def test_a_shuffled_series_is_not_matched_by_position(deep):
    data, _, model = deep
    effect = bwgp.average_causal_effect(model, "y", TREAT, WITHHOLD)
    with pytest.raises(ValueError, match="shuffled row labels"):
        effect.summary(by=data.sort_values("x").x > 0)
    relabelled = data.t.set_axis(np.random.default_rng(0).permutation(len(data)))
    pd.testing.assert_frame_equal(effect.summary(by=relabelled), effect.summary(by="t"))
    with pytest.raises(ValueError, match="no row into a group"):
        effect.summary(by={-1: "a"})


@pytest.mark.parametrize("parents", [{"t": ["z"], "m": ["t"], "y": ["m"]}, {"t": ["z"], "y": ["t"]}], ids=str)
def test_the_true_correlation_gives_the_true_effect_past_an_instrument_and_a_mediator(fitted, parents):
    z, s, other, own = np.random.default_rng(1).normal(size=(4, 600))
    t = 1.5 * z + s
    m = t + 0.7 * own if "m" in parents else t
    model = fitted(parents, pd.DataFrame({"z": z, "t": t, "m": m, "y": m + 0.5 * s + 0.75**0.5 * other}))
    sensitivity = bwgp.average_causal_effect(model, "y", {"t": 1}, {"t": 0}).sensitivity([0.5])
    # The standard error is about 0.05. Without the edges the answer is under 0.7.
    assert sensitivity.summary()["mean"].item() == pytest.approx(1, abs=0.15)
    assert "fitted again" in repr(sensitivity)
    assert set(model.graph.predecessors("y")) == set(parents["y"])


def test_the_covariates_strength_does_not_depend_on_the_population(deep):
    data, _, model = deep
    all_rows, few = (
        bwgp.average_causal_effect(model, "y", TREAT, WITHHOLD, rows).sensitivity([0]).covariates
        for rows in (data, data.head(1))
    )
    pd.testing.assert_series_equal(all_rows, few)
    assert all_rows["x"] > 0.3


def test_experiments_are_not_taken_for_confounded(deep):
    data, parents, _ = deep
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(parents).reverse())
    bwgp.assign_causal_mechanisms(model, data)
    bwgp.fit(model, data, intervened=pd.DataFrame({"t": data.index >= 100}))
    with pytest.raises(ValueError, match=r"In 200 of the rows .* an experiment set 't'"):
        bwgp.average_causal_effect(model, "y", TREAT, WITHHOLD, data).sensitivity()


@pytest.mark.filterwarnings("ignore:The mechanisms of")
def test_dowhys_own_mechanisms_get_no_made_up_answers(deep):
    data = deep[0].assign(t=np.where(deep[0].t, "hi", "lo"), flag=(deep[0].z > 0).astype(int))
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph({"t": ["x"], "flag": ["x"], "y": ["t", "flag"]}).reverse())
    gcm.auto.assign_causal_mechanisms(model, data)
    gcm.fit(model, data)
    with pytest.raises(ValueError, match="'hii'"):
        bwgp.average_causal_effect(model, "y", {"t": "hii"}, {"t": "lo"}, data)
    curve = bwgp.dose_response(model, "y", "flag", observed_data=data).summary()
    assert curve.index.tolist() == [0, 1]
    assert curve.outside_data.isna().all()


def test_a_model_that_keeps_no_rows_asks_for_them():
    model = bwgp.datasets.nonlinear_scm().causal_model()
    with pytest.raises(ValueError, match="Pass observed_data"):
        bwgp.average_causal_effect(model, "x3", {"x1": 1}, {"x1": 0})


def test_dates_are_neither_divided_nor_read_from_text(deep, fitted):
    data = deep[0].assign(day=pd.Timestamp("2020-03-01") + pd.to_timedelta(5 * deep[0].x, "D"))
    model = fitted({"day": ["z"], "y": ["day"]}, data)
    with pytest.raises(ValueError, match="ratio has no meaning for the dates"):
        bwgp.average_causal_effect(model, "day", {"z": 1}, {"z": 0}).summary(scale="ratio")
    with pytest.raises(ValueError, match="to_datetime"):
        bwgp.dose_response(model, "y", "day", ["2020-02-01"])
