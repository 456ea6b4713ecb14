"""Campaigns in a real laboratory: slips, failed runs, changes of mind, crashes, and no rows to begin with."""

import copy
import pickle
import warnings

import joblib
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

import dowhy_bwgp as bwgp
from dowhy_bwgp import active_learning as al

CANDIDATES = [{"a": -2.0}, {"a": 0.5}, {"a": 2.0}, {"b": 1.0}]


def price(candidate):
    return 3 if "b" in candidate else 1


@pytest.fixture
def runs(lab):
    return [(setting, lab.run(setting, 2)) for setting in [*CANDIDATES, {"a": 2.0}]]


@pytest.fixture
def recorded(lab, observed):
    """The hyperparameters are known, so that a fit has no noise, and equal logs must give equal numbers."""

    def build(runs, candidates=CANDIDATES, **options):
        gcm.util.general.set_random_seed(3)
        campaign = al.Campaign(lab.model(observed), observed, candidates, **{"cost": price, "budget": 20} | options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for setting, rows in runs:
                campaign.record(setting, rows)
        return campaign

    return build


def assert_same(edited, right):
    pd.testing.assert_frame_equal(edited.data, right.data)
    pd.testing.assert_frame_equal(edited.intervened, right.intervened)
    pd.testing.assert_series_equal(edited.risk(), right.risk(), rtol=1e-4)
    assert edited.remaining == right.remaining
    exact = ["intervention", "rows", "cost", "spend", "log_score", "risk_before", "risk"]
    pd.testing.assert_frame_equal(*(own.history[exact].reset_index(drop=True) for own in (edited, right)), rtol=1e-4)
    assert edited.suggest().intervention[0] == right.suggest().intervention[0]


def test_corrected_rows_leave_no_trace(recorded, runs):
    campaign = recorded([runs[0], (runs[1][0], runs[1][1].assign(c=1e4).head(1)), *runs[2:]])
    campaign.correct(2, runs[1][1])
    assert_same(pickle.loads(pickle.dumps(campaign)), recorded(runs))


def test_a_corrected_intervention_takes_its_own_price(recorded, runs):
    campaign = recorded([*runs[:3], ({"a": -2.0}, runs[3][1].assign(a=-2.0)), runs[4]])
    campaign.correct(4, runs[3][1], intervention=runs[3][0])
    assert_same(campaign, recorded(runs))
    campaign.correct(4, cost=0.5)
    assert campaign.history.spend.tolist() == [1, 2, 3, 3.5, 4.5]


def test_a_mistyped_setting_is_pointed_out_and_can_be_put_right_alone(recorded, runs):
    campaign = recorded(runs[:2])
    with pytest.warns(UserWarning, match=r"Experiment 3 set 'a' to 20.0, far outside .* -2 to 2"):
        campaign.record({"a": 20.0}, runs[2][1].drop(columns="a"))
    campaign.correct(3, intervention={"a": 2.0})
    assert_same(campaign, recorded(runs[:3]))


def test_a_removed_experiment_is_refunded_and_the_others_keep_their_labels(recorded, runs):
    campaign = recorded(runs)
    pd.testing.assert_frame_equal(campaign.remove(2), runs[1][1])
    assert campaign.history.index.tolist() == [1, 3, 4, 5]
    assert_same(campaign, recorded([runs[0], *runs[2:]]))
    with pytest.raises(ValueError, match=r"no experiment 2\. .* 1, 3, 4, 5"):
        campaign.remove(2)


def test_a_refused_correction_changes_nothing(recorded, runs):
    campaign = recorded(runs)
    with pytest.raises(ValueError, match=r"set 'a' to -2\.0"):
        campaign.correct(1, runs[2][1])
    assert_same(campaign, recorded(runs))


def test_a_wild_outcome_is_kept_even_if_warnings_are_errors(recorded, runs):
    campaign = recorded([])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        campaign.record(*runs[1])
        with pytest.raises(UserWarning, match="Experiment 2 has a surprising 'c' of 40"):
            campaign.record(runs[1][0], runs[1][1].assign(c=40.0))
    assert (len(campaign.history), campaign.refused) == (2, [])


def test_other_candidates_are_as_if_they_had_been_there_from_the_start(recorded, runs):
    wider = [*CANDIDATES, {"a": 6.0}, {"b": -5.0}]
    campaign, right = recorded(runs), recorded(runs, wider)
    campaign.candidates += wider[4:]
    assert campaign.candidates == wider
    pd.testing.assert_frame_equal(campaign.suggest(), right.suggest(), rtol=1e-4)
    assert campaign.tolerance == right.tolerance


def test_a_loaded_campaign_asks_for_the_cost_function_that_new_candidates_need(recorded):
    campaign = copy.deepcopy(recorded([]))
    campaign.candidates = CANDIDATES[2:]
    with pytest.raises(ValueError, match=r"campaign\.offer"):
        campaign.candidates = [{"b": 0.0}]
    assert sorted(campaign.suggest().cost) == [1, 3]
    campaign.offer([{"b": 0.0}], cost=price, rows=2)
    assert campaign.suggest()[["rows", "cost"]].to_numpy().tolist() == [[2, 3]]


def test_another_goal_is_as_if_it_had_been_the_goal_from_the_start(recorded, runs):
    campaign = recorded(runs)
    campaign.goal = al.Minimize("c")
    right = recorded(runs, goal=al.Minimize("c"))
    pd.testing.assert_frame_equal(campaign.best(), right.best())
    pd.testing.assert_series_equal(campaign.history.estimate, right.history.estimate, atol=0.05)
    with pytest.raises(ValueError, match="typo"):
        campaign.goal = al.Minimize("typo")
    assert campaign.goal == al.Minimize("c")


def test_edits_in_place_raise(recorded):
    campaign = recorded([])
    with pytest.raises(TypeError, match="Assign a new list"):
        campaign.candidates.append({"a": 1.0})
    frame = campaign.data
    with pytest.raises(ValueError, match="read-only"):
        frame.loc[0, "c"] = 5.0
    frame.insert(0, "note", "added columns do no harm")
    frame.sort_values("c", inplace=True)
    campaign.suggest()
    frame = campaign.data
    frame["c"] = 0.0
    with pytest.raises(RuntimeError, match=r"campaign\.correct"):
        campaign.suggest()
    assert campaign.data.c.any()


def test_a_run_without_rows_is_paid_for_avoided_and_can_still_get_its_rows(recorded, runs):
    campaign = recorded([])
    campaign.start({"a": -2.0})
    campaign.record_failure({"a": -2.0})
    campaign.record_failure({"a": -2.0}, cost=0)
    assert (campaign.spent, campaign.pending, len(campaign.data)) == (1, [], 20)
    assert campaign.failures.index.tolist() == [1, 2]
    last = campaign.suggest().iloc[-1]
    assert (last.intervention, last.success_chance) == ({"a": -2.0}, 0)
    campaign.remove(2)
    campaign.correct(1, runs[0][1])
    assert_same(campaign, recorded(runs[:1]))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_node_that_was_not_measured_is_no_failure(recorded, runs):
    campaign, whole = recorded([]), recorded(runs[:1])
    before = campaign.risk()
    campaign.record(runs[0][0], runs[0][1].drop(columns="c"))
    assert campaign.failures.empty
    assert campaign.risk()[["b", "c"]].tolist() == pytest.approx([whole.risk()["b"], before["c"]])


def test_a_crash_while_saving_leaves_the_old_file(recorded, runs, tmp_path, monkeypatch):
    campaign, path = recorded(runs[:1]), tmp_path / "campaign.pkl"
    campaign.save(path)
    path.chmod(0o600)
    campaign.record(*runs[1])

    def crash(descriptor):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", crash)
        with pytest.raises(OSError, match="No space"):
            campaign.save(path)
    assert (list(tmp_path.iterdir()), len(joblib.load(path).history)) == ([path], 1)
    campaign.save(str(path))
    assert_same(joblib.load(path), campaign)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_campaign_starts_from_nothing():
    def run(setting):
        rate = 2 * setting["heat"] + (setting["mode"] == "fast") + np.random.normal(0, 0.05, 1)
        return pd.DataFrame({"rate": rate, "output": 3 * rate + np.random.normal(0, 0.1, 1)})

    graph = nx.DiGraph([("heat", "rate"), ("mode", "rate"), ("rate", "output")])
    candidates = al.make_candidates({"heat": (0, 1), "mode": ["slow", "fast"]}, together=True)
    campaign = al.Campaign(gcm.InvertibleStructuralCausalModel(graph), None, candidates, goal=al.Maximize("output"))
    campaign.record_failure(candidates[0])
    for _ in range(5):
        assert "filling the space" in repr(campaign)
        with pytest.raises(RuntimeError, match="too few rows"):
            campaign.best()
        campaign = copy.deepcopy(campaign)
        table = campaign.suggest()
        assert table.attrs["method"] == "space filling"
        campaign.record(table.intervention[0], run(table.intervention[0]))
    assert not campaign.data.duplicated(["heat", "mode"]).any()
    assert np.ptp(campaign.data.heat) > 0.6
    assert set(campaign.data["mode"]) == {"slow", "fast"}
    for _ in range(4):
        campaign.record(setting := campaign.suggest().intervention[0], run(setting))
    best = campaign.best(0.999).iloc[0]
    assert best.intervention == {"heat": 1, "mode": "fast"}
    assert best.lower < 9 < best.upper
    plt.close(campaign.plot().figure)
    for step in range(6, 11):
        campaign.remove(step)
    assert campaign.suggest().attrs["method"] == "space filling"


@pytest.mark.parametrize(
    "values",
    [["pass", "fail"] * 4, [True, False] * 4, [3, 0, 1, 4, 0, 2, 7, 1], pd.to_timedelta(np.arange(8) * 1.3 + 1, "h")],
    ids=["labels", "flags", "counts", "durations"],
)
def test_the_first_rows_tell_a_nodes_kind(values):
    candidates = al.make_candidates({"x": (0, 1)}, steps=8, together=True)
    campaign = al.Campaign(gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y")])), None, candidates)
    for setting, value in zip(candidates, values, strict=True):
        campaign.record(setting, pd.DataFrame({"y": [value]}))
    pd.testing.assert_series_equal(campaign.data.y, pd.Series(values, name="y"), check_dtype=False)
    assert campaign.suggest().attrs["method"] != "space filling"
    assert gcm.draw_samples(campaign.causal_model, 5).y.dtype.kind == pd.Series(values).dtype.kind


def test_a_node_that_could_never_be_learnt_is_refused_at_the_start():
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "m"), ("m", "y")]))
    with pytest.raises(ValueError, match="Every candidate sets 'm'"):
        al.Campaign(model, None, [{"m": 0.0}, {"m": 1.0}])
    assert not any(model.graph.nodes.values())


@pytest.fixture
def blank():
    def build(**options):
        model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y"), ("z", "y")]))
        return al.Campaign(model, None, [{"x": 0.0}, {"x": 1.0}, {"x": 2.0}, {"z": 1.0}], **options)

    return build


def test_a_campaign_can_be_edited_before_its_first_fit(blank):
    campaign = blank(cost=lambda setting: 1 + ("z" in setting))
    campaign.start({"z": 1.0})
    for _ in range(2):
        campaign.record({"x": 1.0}, pd.DataFrame({"y": [0.3]}))
    campaign.correct(1, intervention={"z": 1.0})
    campaign.remove(2)
    campaign.record_failure({"x": 0.0})
    assert campaign.history.cost.to_dict() == {1: 2, 3: 1}
    assert campaign.data.x.isna().all()
    assert campaign.pending == []


@pytest.mark.parametrize(
    "options",
    [
        {"target": "zz"},
        {"weights": {"zz": 1}},
        {"domains": {"zz": (0, 1)}},
        {"goal": al.LearnEffect("y", {"x": "zz"}, {})},
    ],
)
def test_bad_terms_are_refused_before_any_run_is_made(blank, options):
    with pytest.raises(ValueError, match="'zz'"):
        blank(**options)


def test_a_label_that_was_tried_can_be_offered_and_compared():
    data = pd.DataFrame({"metal": ["Pd", "Ni"] * 4, "y": np.random.normal(size=8)})
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("metal", "y")]))
    bwgp.assign_causal_mechanisms(model, data, mechanism=bwgp.GPMechanism())
    campaign = al.Campaign(model, data, [{"metal": "Pd"}])
    for metal in ("Ni", "Cu"):
        campaign.record({"metal": metal}, pd.DataFrame({"y": [0.1]}))
    campaign.candidates += [{"metal": "Cu"}]
    campaign.goal = al.LearnEffect("y", {"metal": "Cu"}, {"metal": "Pd"})
    assert campaign.suggest().intervention[0] == {"metal": "Cu"}
    assert np.isfinite(campaign.history.estimate[2])


def test_a_knob_of_durations_comes_back_as_durations():
    candidates = [{"wait": pd.Timedelta(minutes=minutes)} for minutes in (7, 50, 250)]
    campaign = al.Campaign(gcm.InvertibleStructuralCausalModel(nx.DiGraph([("wait", "y")])), None, candidates)
    assert campaign.candidates == candidates
    setting = campaign.suggest().intervention[0]
    campaign.start(setting)
    campaign.record(setting, pd.DataFrame({"y": [0.3]}))
    assert setting in candidates
    assert (campaign.history.intervention[1], campaign.data.wait[0], campaign.pending) == (setting, setting["wait"], [])
