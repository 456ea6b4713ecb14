"""Campaigns for a goal, in a laboratory where runs fail, sensors drop out and outcomes saturate."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

from dowhy_bwgp import active_learning as al

DOSES = [{"x": float(dose)} for dose in range(11)]


def model(*edges):
    return gcm.InvertibleStructuralCausalModel(nx.DiGraph(list(map(tuple, edges))))


def rows(**columns):
    return pd.DataFrame({node: np.atleast_1d(values) for node, values in columns.items()})


def noisy(values):
    return values + np.random.normal(0, 0.1, np.shape(values))


def run(campaign, measure, count):
    for _ in range(count):
        setting = campaign.suggest().intervention[0]
        campaign.record(setting, measure(**setting))


@pytest.fixture(autouse=True)
def seed():
    gcm.util.general.set_random_seed(0)


def test_a_setting_that_always_fails_is_not_the_best():
    x = np.linspace(0, 7, 15)
    campaign = al.Campaign(model("xy"), rows(x=x, y=noisy(x)), [*DOSES[:8], DOSES[10]], goal=al.Maximize("y"))
    campaign.record({"x": 7.0}, rows(y=7.0))
    assert campaign.best().intervention[0] == {"x": 10.0}
    for _ in range(2):
        campaign.record_failure({"x": 10.0})
    assert campaign.best().intervention[0] == {"x": 7.0}
    assert campaign.history.estimate.iloc[-1] == pytest.approx(7, abs=0.3)


@pytest.mark.parametrize(("edges", "bounds"), [(("xm", "my"), None), (("xm", "xy"), {"m": (None, 8)})])
def test_runs_without_a_stage_that_the_goal_needs_are_given_up(edges, bounds):
    x = np.linspace(0, 5, 10)
    goal = al.Maximize("y", subject_to=bounds)
    campaign = al.Campaign(model(*edges), rows(x=x, m=noisy(x), y=noisy(x)), DOSES, goal=goal)
    for _ in range(2):
        with pytest.warns(UserWarning, match="teach nothing about 'm'"):
            campaign.record({"x": 10.0}, rows(m=np.nan, y=10.0))
    table = campaign.suggest()
    assert table.success_chance[table.intervention == {"x": 10.0}].item() == 0
    assert table.intervention[0] != {"x": 10.0}


def test_columns_whose_absence_stalls_the_campaign_are_named():
    x = np.linspace(0, 5, 10)
    campaign = al.Campaign(model("xm", "my"), rows(x=x, m=noisy(x), y=noisy(x)), DOSES, goal=al.Maximize("y"))
    with pytest.warns(UserWarning, match="no column for 'm', so they teach nothing"):
        campaign.record({"x": 6.0}, rows(y=6.0))
    campaign = al.Campaign(model("xy", "yz"), None, DOSES, goal=al.Maximize("y"))
    with pytest.warns(UserWarning, match="no column for 'z', and there is no fit yet"):
        run(campaign, lambda x: rows(y=noisy(x)), 5)


def test_a_saturated_outcome_does_not_pass_for_certainty():
    campaign = al.Campaign(model("xy"), None, DOSES, goal=al.LearnEffect("y", {"x": 10}, {"x": 0}, width=5))
    campaign.record_batch([(dose, rows(y=100.0)) for dose in DOSES[1:10:2]])
    assert not campaign.finished
    assert campaign.suggest().attrs["method"] == "space filling"
    campaign.goal = al.Minimize("y")
    with pytest.raises(RuntimeError, match="'y' has shown only one value"):
        campaign.best()
    with pytest.warns(UserWarning, match="surprising"):
        campaign.record({"x": 10.0}, rows(y=60.0))
    assert campaign.best().intervention[0] == {"x": 10.0}


def test_an_effect_averages_a_free_knob_over_the_candidates_and_not_over_past_runs():
    grid = al.make_candidates({"a": (0, 1), "b": (0, 1)}, steps=4, together=True)
    campaign = al.Campaign(model("ay", "by"), None, grid, goal=al.LearnEffect("y", {"a": 1}, {"a": 0}))
    lopsided = grid + 4 * [own for own in grid if own["b"] == 1]
    campaign.record_batch([(own, rows(y=noisy(4 * own["a"] * own["b"]))) for own in lopsided])
    last = campaign.history.iloc[-1]
    # Over the runs it would be 3, and their sampling error alone would make the interval 1 wide.
    assert last.estimate == pytest.approx(2, abs=0.2)
    assert last.upper - last.lower < 0.5


def test_a_running_label_outlives_its_candidate():
    candidates = [{"c": label} for label in "ABC"]
    campaign = al.Campaign(model("cy"), None, candidates, goal=al.Maximize("y"))
    campaign.record_batch([({"c": label}, rows(y=noisy(1.0))) for label in "ABABAB"])
    campaign.start({"c": "C"})
    campaign.candidates = candidates[:2]
    assert len(campaign.suggest()) == 2
    campaign.cancel({"c": "C"})
    assert not campaign.pending


def test_a_few_first_rows_count_towards_the_first_fit():
    campaign = al.Campaign(model("xy"), rows(x=[1.3, 4.1, 8.2], y=[1.2, 4.2, 8.1]), DOSES, goal=al.Maximize("y"))
    assert "needs 2 more" in repr(campaign)
    run(campaign, lambda x: rows(y=noisy(x)), 2)
    assert len(campaign.data) == 5
    assert campaign.best().intervention[0] == {"x": 10.0}


def test_the_history_gets_its_figures_back_with_the_fit():
    grid = al.make_candidates({"a": (0, 1), "b": (0, 1)}, steps=3, together=True)
    campaign = al.Campaign(model("ay", "by"), None, grid, goal=al.Maximize("y"))
    campaign.record_batch([(own, rows(y=noisy(own["a"] + own["b"]))) for own in grid])
    campaign.candidates, campaign.goal = [*grid, {"a": 1.0}], al.Minimize("y")
    assert campaign.history.risk.isna().all()
    campaign.candidates = grid
    assert campaign.history.estimate.iloc[-1] == pytest.approx(0, abs=0.3)


def test_goals_refuse_several_values_where_one_belongs():
    with pytest.raises(TypeError, match="'x' in interventions_alternative must be one value"):
        al.LearnEffect("y", {"x": (8, 10)}, {"x": 0})
    with pytest.raises(TypeError, match="one node's name"):
        al.Maximize(["y"])


def test_durations_are_shown_as_durations():
    hours = [{"t": pd.Timedelta(hours=count)} for count in (1, 5, 10)]
    campaign = al.Campaign(model("ty"), rows(t=pd.to_timedelta(range(1, 11), "h"), y=noisy(np.arange(10))), hours)
    campaign.start(hours[0])
    campaign.record_failure(hours[1])
    assert (campaign.pending, campaign.failures.intervention.tolist()) == ([(hours[0], 1)], [hours[1]])
