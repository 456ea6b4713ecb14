"""Runs that come back without an outcome."""

import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning import Campaign, make_candidates, suggest_interventions

pytestmark = pytest.mark.filterwarnings("ignore:Experiment .* failed", "ignore:Of .* rows, some were left out")

LINE = [{"a": a} for a in (-3.0, 0.0, 3.0, 6.0)]
FAILED = pd.DataFrame({"b": [np.nan], "c": [np.nan]})


@pytest.fixture
def start(lab, observed):
    return lambda candidates, **options: Campaign(lab.model(observed, fit=False), observed, candidates, **options)


def spend(campaign, lab, fails):
    while not campaign.finished:
        setting = campaign.suggest()["intervention"][0]
        rows = lab.run(setting)
        campaign.record(setting, rows.assign(b=np.nan, c=np.nan) if fails(rows["a"][0]) else rows)


def chances(campaign):
    table = campaign.suggest()
    return dict(zip((setting.get("a") for setting in table["intervention"]), table["success_chance"], strict=True))


@pytest.mark.parametrize("as_ranges", [False, True])
def test_a_region_that_fails_takes_a_small_part_of_the_budget(lab, start, as_ranges):
    # Picking at random would fail in 8 of the 20 runs, and following the gain alone in nearly all.
    campaign = start(make_candidates({"a": (-4, 8)}, steps=40, as_ranges=as_ranges), budget=20)
    spend(campaign, lab, lambda a: a > 3.2)
    assert len(campaign.history) == 20
    assert 1 <= len(campaign.failures) <= 6
    assert campaign.data.dropna()["a"].max() > 2


def test_one_failure_lowers_the_gain_and_two_end_it_until_a_run_succeeds(lab, start):
    campaign = start(LINE, budget=20)
    before = campaign.suggest().set_index(campaign.suggest()["intervention"].map(str))
    assert (before["success_chance"] == 1).all()
    with pytest.warns(UserWarning, match=r"Experiment 1, \{'a': 6.0\}, failed in 1 of 1 row.*about 'b', 'c'"):
        campaign.record({"a": 6.0}, FAILED)
    after = campaign.suggest().set_index(campaign.suggest()["intervention"].map(str)).loc[before.index]
    np.testing.assert_allclose(after["risk_reduction"], before["risk_reduction"] * after["success_chance"], rtol=0.05)
    once = chances(campaign)
    assert 0 < once[6.0] < 0.5 < once[-3.0]
    assert once[6.0] < once[3.0] < once[-3.0]

    with pytest.warns(UserWarning, match="given up on 1 of 4 candidates"):
        campaign.record({"a": 6.0}, FAILED)
    assert chances(campaign)[6.0] == 0
    assert {"a": 6.0} not in [*campaign.plan()["intervention"], *campaign.suggest(batch_size=4)["intervention"]]
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(campaign)).suggest(), campaign.suggest())
    assert campaign.failures.loc[2].tolist() == [{"a": 6.0}, 1, 1, 1.0, ["b", "c"]]
    assert "2 with failed rows" in repr(campaign)

    campaign.record({"a": 6.0}, lab.run({"a": 6.0}))
    assert chances(campaign)[6.0] > 0.3
    ax = campaign.plot()
    assert ax.lines[0].get_xdata().tolist() == [0, 1, 2, 3]
    assert ax.collections[-1].get_offsets()[:, 0].tolist() == [1, 2]
    plt.close(ax.figure)


def test_flukes_do_not_close_any_setting(lab, start):
    campaign = start(LINE)
    results = [(setting, lab.run(setting)) for setting in LINE * 9] + [(setting, FAILED) for setting in LINE]
    campaign.record_batch(results)
    assert list(chances(campaign).values()) == pytest.approx([0.9] * 4, abs=0.05)


def test_the_chance_at_an_unreliable_setting_is_its_share_of_successes(lab, start):
    campaign = start(LINE)
    results = [(setting, lab.run(setting)) for setting in LINE * 6] + [({"a": 6.0}, FAILED)] * 14
    campaign.record_batch(results)
    assert [chances(campaign)[a] for a in (-3.0, 0.0, 3.0, 6.0)] == pytest.approx([1, 1, 1, 0.3], abs=0.1)


def test_a_setting_keeps_its_worth_for_the_nodes_that_are_measured(lab, observed, start):
    campaign = start(LINE, weights={"b": 1, "c": 1})
    campaign.record_batch([({"a": 6.0}, lab.run({"a": 6.0}).assign(c=np.nan))] * 2)
    line = next(line for line in campaign.suggest().itertuples() if line.intervention == {"a": 6.0})
    only_b = suggest_interventions(campaign.causal_model, LINE, weights={"b": 1, "c": 0}, domains={"a": (-3, 6)})
    assert line.teaches == {"b": 1.0}
    assert line.risk_reduction == pytest.approx(only_b["risk_reduction"][only_b["intervention"] == {"a": 6.0}].item())


def test_the_control_that_causes_failures_is_told_from_the_others(lab):
    def run(mode, a):
        return pd.DataFrame({"a": a, "mode": mode, "b": np.sin(a) + np.random.normal(0, 0.3, len(a))})

    data = run(["old", "new"] * 10, np.random.normal(size=20))
    model = lab.model(data, edges=[("a", "b")], fit=False)
    model.graph.add_edge("mode", "b")
    bwgp.assign_causal_mechanisms(model, data, mechanism=bwgp.GPMechanism(), override_models=True)
    candidates = [{"a": a, "mode": mode} for a in np.linspace(-4, 4, 9) for mode in ("old", "new")]
    campaign = Campaign(model, data, candidates, num_samples=8)
    results = [({"a": a, "mode": "old"}, run("old", [a])) for a in (-3.0, 0.0, 3.0)]
    campaign.record_batch(results + [({"a": a, "mode": "new"}, FAILED) for a in (-3.0, 0.0, 3.0)])
    table = campaign.suggest()
    by_mode = table.groupby(table["intervention"].str["mode"])["success_chance"]
    assert by_mode.max()["new"] < 0.5
    assert by_mode.min()["old"] > 0.8


def test_failures_among_the_first_rows_count_but_gaps_in_observations_do_not(lab, observed):
    gaps = lab.run({}, 10).assign(b=np.nan)
    data = pd.concat([observed, gaps, FAILED.assign(a=6.0), FAILED.assign(a=6.0)], ignore_index=True)
    intervened = pd.DataFrame({"a": data.index >= 30})
    assert chances(Campaign(lab.model(observed), data, LINE, intervened=intervened))[6.0] == 0
    assert set(chances(Campaign(lab.model(observed), data[:30], LINE)).values()) == {1}


def test_a_campaign_stored_in_format_1_steers_clear_too():
    campaign = pickle.loads((Path(__file__).parent / "campaign_format_1.pickle").read_bytes())
    best = campaign.suggest()["intervention"][0]
    campaign.record_batch([(best, FAILED)] * 2)
    assert campaign.suggest()["intervention"].iloc[-1] == best


def test_a_campaign_in_which_everything_fails_stops_and_says_why(lab, start):
    campaign = start(LINE, budget=100)
    spend(campaign, lab, lambda _: True)
    assert campaign.spent <= 8
    with pytest.warns(UserWarning, match="failed at or near every candidate"):
        assert not campaign.suggest()["risk_reduction"].any()


@pytest.mark.parametrize("setting", [6.0, (5.0, 7.0)])
def test_a_failed_run_may_lack_the_value_that_was_set(start, setting):
    campaign = start([{"a": -3.0}, {"a": setting}], budget=20)
    with pytest.raises(ValueError, match=r"no value there.*Fill in the value that was set"):
        campaign.record({"a": setting}, FAILED.assign(a=np.nan, b=1.0))
    for _ in range(2):
        campaign.record({"a": setting}, FAILED.assign(a=np.nan))
    assert campaign.failures["failed_rows"].tolist() == [1, 1]
    assert campaign.history["spend"].iloc[-1] == 2
    assert not chances(campaign).get(setting)
