import copy
import io
import pickle
import pickletools
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from dowhy_bwgp.active_learning import Campaign, expected_risk, make_candidates
from dowhy_bwgp.storage import FORMAT_VERSION

CANDIDATES = make_candidates({"a": (-4, 4), "b": (-4, 4)}, steps=5)


@pytest.fixture
def start(lab, observed):
    return lambda **options: Campaign(lab.model(observed, fit=False), observed, CANDIDATES, num_samples=8, **options)


def test_the_loop_spends_the_budget_and_learns_each_node_from_its_free_rows(lab, start):
    campaign = start(budget=7, cost=lambda candidate: 1 + len(candidate))
    while not campaign.finished:
        intervention = campaign.suggest()["intervention"][0]
        campaign.record(intervention, lab.run(intervention))
    history = campaign.history
    assert history["spend"].tolist() == [2, 4, 6, 7]
    assert (history["risk"] < history["risk_before"]).all()
    times_set = sum("b" in intervention for intervention in history["intervention"])
    assert times_set == campaign.intervened["b"].sum() > 0
    assert len(campaign.causal_model.causal_mechanism("b").training_targets) == 24 - times_set
    with pytest.raises(ValueError, match="0 is left"):
        campaign.suggest()


def test_the_yardstick_stays_as_it_was_at_the_start(lab, observed, start):
    campaign = start()
    campaign.record({"a": 9.0}, lab.run({"a": 9.0}, 5))
    fixed = {"domains": {"a": (-4, 4), "b": (-4, 4)}, "weights": 1 / observed[["b", "c"]].var(ddof=0)}
    pd.testing.assert_series_equal(campaign.risk(), expected_risk(campaign.causal_model, **fixed))


def test_history_scores_rows_before_they_are_learnt(lab, observed, start):
    campaign = start()
    rows = lab.run({"b": 0.2}, 10)
    campaign.record({"b": 0.2}, rows)
    gp = GaussianProcessRegressor(RBF(1.0), alpha=lab.noise_variance, optimizer=None)
    mean, deviation = gp.fit(observed[["b"]], observed["c"]).predict(rows[["b"]], return_std=True)
    score = norm.logpdf(rows["c"], mean, np.sqrt(deviation**2 + lab.noise_variance)).mean()
    campaign.record({"b": 0.2}, rows.assign(c=rows["c"] + 5))
    assert campaign.history["log_score"][1] == pytest.approx(score, abs=1e-3)
    assert campaign.history["coverage"][1] >= 0.7
    assert campaign.history["coverage"][2] == 0

    ax = campaign.plot()
    assert ax.lines[0].get_xdata().tolist() == [0, 1, 2]
    assert ax.lines[0].get_ydata()[1:].tolist() == campaign.history["risk"].tolist()
    assert ax.collections[0].get_offsets()[:, 0].tolist() == [2]
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("intervention", "spoil", "message"),
    [
        ({"a": 2.0}, lambda rows: rows.assign(a=2.2), r"set 'a' to 2.0, but 3 of its 3 rows hold 2.2 .* is 0.1"),
        ({"a": (0.0, 1.0)}, lambda rows: rows.assign(a=[0.0, 1.0, 1.5]), "1 of its 3 rows hold 1.5"),
        ({"a": 2.0}, lambda rows: rows.rename(columns={"c": "C"}), "lacks 'c', but has a column 'C'"),
        ({"a": 2.0}, lambda rows: rows[["a"]], "holds no measurement"),
        ({"a": 2.0}, lambda rows: rows.assign(b=np.inf), "finite"),
        ({"a": 2.0}, lambda rows: rows[:0], "at least one row"),
        ({"z": 2.0}, lambda rows: rows, "no node 'z'"),
    ],
)
def test_refused_rows_change_nothing_and_are_kept(lab, start, intervention, spoil, message):
    campaign = start(tolerance=0.1)
    before, rows = campaign.risk(), spoil(lab.run(intervention, 3))
    with pytest.raises(ValueError, match=message):
        campaign.record_batch([({}, lab.run({})), (intervention, rows)])
    assert (len(campaign.data), len(campaign.history), campaign.spent) == (20, 0, 0)
    pd.testing.assert_series_equal(campaign.risk(), before)
    pd.testing.assert_frame_equal(copy.deepcopy(campaign).refused[1][1], rows)


def test_rows_within_the_tolerance_are_learnt_as_measured(lab, start):
    campaign = start(tolerance={"a": 0.1}, cost=2, row_cost=0.5)
    campaign.record({"a": 2.0}, lab.run({"a": 2.05}, 2))
    campaign.record({"b": 1.0}, lab.run({"b": 1.0}).drop(columns="b"), cost=7)
    assert campaign.data["a"][20] == 2.05
    assert campaign.data["b"][22] == 1.0
    assert campaign.history["cost"].tolist() == [3, 7]


def test_a_started_experiment_is_not_suggested_again_and_holds_its_cost(lab, start):
    campaign = start(budget=10)
    first = campaign.suggest()["intervention"][0]
    campaign.start(first)
    assert campaign.suggest()["intervention"][0] != first
    assert (campaign.pending, campaign.remaining) == ([(first, 1)], 9)
    assert campaign.plan()["total_cost"].iloc[-1] == 9
    campaign.cancel(first)
    assert campaign.suggest()["intervention"][0] == first
    with pytest.raises(ValueError, match="is not pending"):
        campaign.cancel(first)
    campaign.start(first)
    campaign.record(first, lab.run(first))
    assert (campaign.pending, campaign.remaining) == ([], 9)


def test_a_malformed_batch_is_kept_and_the_campaign_can_still_be_stored(lab, start):
    campaign, rows = start(), lab.run({})
    with pytest.raises(ValueError, match="must be a pair"):
        campaign.record_batch([rows])
    pd.testing.assert_frame_equal(copy.deepcopy(campaign).refused[0][1], rows)


def test_a_tolerance_can_be_changed_for_one_node_or_for_all(lab, start):
    campaign = start(tolerance=0.1)
    campaign.tolerance = {"a": 1}
    assert campaign.tolerance == {"a": 1, "b": 0.1, "c": 0.1}
    campaign.tolerance = 2
    campaign.record({"b": 1.0}, lab.run({"b": 2.5}))
    with pytest.raises(ValueError, match="tolerance must be"):
        campaign.tolerance = -1


def test_another_fit_of_the_model_does_not_undo_what_a_campaign_has_learnt(lab, observed, start):
    campaign = start()
    campaign.record({"a": 3.0}, lab.run({"a": 3.0}, 3))
    Campaign(campaign.causal_model, observed, CANDIDATES)
    assert campaign.risk().sum() == pytest.approx(campaign.history["risk"][1])


def through_joblib(campaign):
    file = io.BytesIO()
    joblib.dump(campaign, file)
    file.seek(0)
    return joblib.load(file)


@pytest.mark.parametrize("store", [lambda c: pickle.loads(pickle.dumps(c)), through_joblib, copy.deepcopy])
def test_a_stored_campaign_goes_on_as_the_original_would(lab, start, store):
    campaign = start(cost=lambda candidate: 1 + len(candidate), budget=20)
    campaign.record({"a": 2.0}, lab.run({"a": 2.0}))
    campaign.start({"b": -2.0})
    expected = campaign.suggest()
    resumed = store(campaign)
    np.random.seed(99)
    pd.testing.assert_frame_equal(resumed.suggest(), expected)
    pd.testing.assert_frame_equal(resumed.history, campaign.history)
    resumed.record({"b": -2.0}, lab.run({"b": -2.0}))
    assert (resumed.spent, campaign.spent, len(campaign.data)) == (4, 2, 21)
    with pytest.raises(ValueError, match="keeps no cost function"):
        resumed.record({"a": 0.3}, lab.run({"a": 0.3}))


def test_the_stored_form_is_plain_and_a_newer_one_is_refused(start):
    campaign = start()
    words = {argument for _, argument, _ in pickletools.genops(pickle.dumps(campaign)) if isinstance(argument, str)}
    assert not {word for word in words if word.startswith(("torch", "gpytorch", "pyro", "pandas"))}
    with pytest.raises(ValueError, match=f"campaign was stored in format {FORMAT_VERSION + 1}"):
        Campaign.__new__(Campaign).__setstate__({**campaign.__getstate__(), "format": FORMAT_VERSION + 1})


def test_a_campaign_stored_in_format_1_still_opens_and_goes_on(lab):
    """The figures are those that the release which wrote the file gave. Do not write the file anew."""
    campaign = pickle.loads((Path(__file__).parent / "campaign_format_1.pickle").read_bytes())
    assert campaign.risk().tolist() == pytest.approx([0, 0.977501, 1.304249], rel=1e-4)
    assert (campaign.pending, campaign.remaining, len(campaign.refused)) == ([({"b": 3.0}, 1)], 6.5, 1)
    table = campaign.suggest()
    assert table["intervention"][0] == {"a": -3.0}
    gaps = table["risk_reduction"] - [0.4745, 0.4570, 0.0630, 0.0197, 0.0127]
    assert (gaps.abs() < 1e-4 + 3 * np.sqrt(2) * table["standard_error"]).all()
    campaign.record({"b": 3.0}, lab.run({"b": 3.0}))
    assert campaign.history["spend"].tolist() == [2, 3.5]
