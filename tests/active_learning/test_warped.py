"""Posteriors without a closed form: the BW-GP, and discrete nodes."""

import copy
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.stats import norm

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning import Campaign, expected_risk, make_candidates, suggest_interventions
from dowhy_bwgp.active_learning.records.rows import score_rows
from dowhy_bwgp.active_learning.risk.information import Knowledge, PlannedRows
from dowhy_bwgp.core import BANK_SIZE, NUM_DRAWS

GRID = pd.DataFrame({"a": np.linspace(-2, 2, 30)})
LOSS = {"domains": GRID, "weights": {"b": 1.0}, "exploration": 0}


@pytest.fixture(scope="module")
def skewed(lab):
    gcm.util.general.set_random_seed(0)
    a = np.random.uniform(-2, 0.8, 60)
    data = pd.DataFrame({"a": a, "b": np.exp(0.7 * a + 0.4 * np.random.normal(size=60))})
    return data, lab.model(data, bwgp.BWGPMechanism(), [("a", "b")])


def test_risk_is_the_variance_of_the_conditional_mean_over_drawn_mechanisms(skewed):
    _, model = skewed
    mechanism = model.causal_mechanism("b")
    quantiles = norm.ppf((np.arange(50) + 0.5) / 50)
    draws = np.random.randint(NUM_DRAWS, size=400)
    units = mechanism.with_noise(np.tile(quantiles[:, None], 400), draws)
    values = units.predict([np.repeat(GRID["a"].to_numpy()[::6], 50)[:, None]], np.tile(np.arange(50), 5), 400)
    means = values.reshape(5, 50, 400).mean(axis=1)
    squares = np.square(means - means.mean(axis=1, keepdims=True)).mean(axis=0)
    risk = expected_risk(model, **{**LOSS, "domains": GRID[::6]}).sum()
    assert abs(risk - squares.mean()) < 3 * squares.std() * np.sqrt(1 / 400 + 1 / 512)


def test_ranking_follows_real_refits(skewed):
    data, model = skewed
    values, size = [-1.5, 0.3, 2.0], 6
    table = suggest_interventions(model, [{"a": value} for value in values], rows=size, **LOSS)
    forecast = {intervention["a"]: gain for intervention, gain in table[["intervention", "risk_reduction"]].to_numpy()}
    left = []
    for value in values:
        risks = []
        for _ in range(2):
            mechanism = copy.deepcopy(model.causal_mechanism("b"))
            a = np.full(size, value)
            b = mechanism.at_draw(np.random.randint(NUM_DRAWS)).draw_samples(a)
            mechanism.refit(np.append(data["a"], a), np.append(data["b"], b))
            risks.append(mechanism.moments(GRID.to_numpy(), np.arange(BANK_SIZE))[0].var(axis=1).mean())
        left.append(np.mean(risks))
    assert max(forecast, key=forecast.get) == values[np.argmin(left)] == 2.0


def test_an_ensemble_finds_no_gain_in_unrelated_rows():
    rng = np.random.default_rng(0)
    spectrum = np.append(np.zeros(250), np.ones(5))
    unrelated = PlannedRows(rng.normal(size=(1, 400, 20, 255)), np.full((1, 400, 20), 0.1))
    by_chance = Knowledge.today(spectrum).gain(unrelated)
    corrected = Knowledge.today(spectrum, from_ensemble=True).gain(unrelated)
    assert by_chance.mean() > 0.3
    assert abs(corrected.mean()) < 3 * corrected.std() / 20


def clinic(intervention, size):
    """A frame as users have them: labels, booleans, counts, nullable types, an extra column and a repeated index."""

    def value(node, natural):
        setting = intervention.get(node, natural)
        return np.random.uniform(*setting, size) if isinstance(setting, tuple) else np.broadcast_to(setting, size)

    site = value("site", np.random.choice(["north", "south", "east"], size))
    dose = value("dose", np.random.uniform(0, 1, size))
    cured = value("cured", np.random.normal(size=size) < dose - (site == "north"))
    return pd.DataFrame(
        {
            "site": pd.Categorical(site),
            "dose": pd.array(dose, dtype="Float32"),
            "cured": pd.array(cured, dtype="boolean"),
            "visits": np.random.poisson(np.where(cured, 1, 4)),
            "ward": np.where(np.random.normal(size=size) > dose, "a", np.random.choice(["b", "c"], size)),
            "note": "none",
        },
        index=[7] * size,
    )


def test_a_campaign_runs_on_a_frame_with_every_kind_of_node():
    data = clinic({}, 60)
    graph = nx.DiGraph([("site", "cured"), ("dose", "cured"), ("cured", "visits"), ("dose", "ward")])
    model = gcm.InvertibleStructuralCausalModel(graph)
    bwgp.assign_causal_mechanisms(model, data, kinds={"visits": "count"})
    candidates = make_candidates({"dose": (0, 3), "site": ["north", "east"], "cured": [True]}, steps=3, as_ranges=True)
    campaign = Campaign(model, data, candidates, rows=8, num_samples=8)
    before = campaign.risk()
    assert (before[["cured", "visits", "ward"]] > 0).all()

    table = campaign.suggest()
    best = table["intervention"][0]
    assert best["dose"][0] >= 1  # No dose above 1 has been tried.
    assert {"cured", "ward"} <= set(table["teaches"][0])
    assert all("cured" not in line.teaches for line in table.itertuples() if "cured" in line.intervention)
    with pytest.raises(ValueError, match="'west' in the intervention on column 'site'"):
        suggest_interventions(model, [{"site": "west"}])
    with pytest.raises(ValueError, match="'visits' is a count"):
        suggest_interventions(model, [{"visits": 2.5}])
    rows = clinic({}, 2)
    assert (
        -np.inf < score_rows(model, {}, rows.assign(ward="new"))["log_score"] < score_rows(model, {}, rows)["log_score"]
    )
    with pytest.raises(ValueError, match="set 'site' to 'north', but 2 of its 2 rows hold 'east'"):
        campaign.record({"site": "north"}, clinic({"site": "east"}, 2))

    campaign.record_batch([(best, clinic(best, 20)), ({"cured": True}, clinic({"cured": True}, 2))])
    assert campaign.risk().sum() < before.sum()
    assert (campaign.history["log_score"] < 0).all()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(campaign)).suggest(), campaign.suggest())


def test_the_rough_moments_of_planned_rows_are_close_to_those_of_samples():
    gcm.util.general.set_random_seed(0)
    x = np.random.normal(size=(100, 1))
    mechanism = bwgp.BWGPMechanism()
    mechanism.fit(x, np.exp(x[:, 0] + np.random.normal(0, 0.4, 100)))
    assert "target spline" in repr(mechanism)
    (mean,), (variance,) = mechanism.moments(np.array([[0.5]]), [0], is_rough=True)
    samples = mechanism.at_draw(0).draw_samples(np.full((100_000, 1), 0.5))
    assert mean.item() == pytest.approx(samples.mean(), rel=0.02)
    assert variance.item() == pytest.approx(samples.var(), rel=0.2)
