"""Whatever goes wrong, a campaign keeps its rows, can be saved, and leaves the user's model alone."""

import copy
import itertools
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.stats import norm
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from dowhy_bwgp.active_learning import Campaign
from dowhy_bwgp.graph.rollback import Checkpoint

CANDIDATES = [{"a": -2.0}, {"a": 2.0}, {"b": 1.0}]


@pytest.fixture
def mixed(lab, observed):
    """A fitted model with one of DoWhy's own mechanisms."""
    model = lab.model(observed)
    model.set_causal_mechanism("b", gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor()))
    gcm.fit(model, observed)
    return model


@pytest.fixture
def campaign(lab, observed):
    return Campaign(lab.model(observed), observed, CANDIDATES, budget=100, num_samples=4)


def behaviour(model):
    """The objects in a model, and what each draws under a seed."""
    gcm.util.general.set_random_seed(5)
    mechanisms = [model.causal_mechanism(node) for node in model.graph]
    return mechanisms, model.causal_mechanism("b").prediction_model, gcm.draw_samples(model, 3).to_numpy().tolist()


@pytest.mark.parametrize(
    "options",
    [{"target": "typo"}, {"cost": -1}, {"tolerance": -1}, {"domains": {"b": (1, 0)}}, {"cost": lambda _: 1 / 0}],
)
def test_a_refused_campaign_leaves_the_model(mixed, observed, options):
    mixed.set_causal_mechanism("a", gcm.ScipyDistribution(norm))  # A copy of it would not obey the seed.
    gcm.fit(mixed, observed)
    before = behaviour(mixed)
    with pytest.raises((ValueError, ZeroDivisionError)):
        Campaign(mixed, observed[:10] + 1, CANDIDATES, **options)
    assert behaviour(mixed) == before


def test_a_refused_campaign_leaves_an_unfitted_model_unfitted_and_a_shared_mechanism_shared(lab, observed):
    model, shared = lab.model(observed, fit=False), lab.known_gp()
    for node in "bc":
        model.set_causal_mechanism(node, shared)
    before = {node: dict(attributes) for node, attributes in model.graph.nodes.items()}
    with pytest.raises(ValueError, match="typo"):
        Campaign(model, observed, CANDIDATES, target="typo")
    assert dict(model.graph.nodes) == before
    assert not shared.is_fitted


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_weights_that_a_warm_start_changes_in_place_come_back(mixed, observed):
    regressor = MLPRegressor(hidden_layer_sizes=[4], warm_start=True, learning_rate_init=0.1, random_state=0)
    mixed.set_causal_mechanism("b", gcm.AdditiveNoiseModel(gcm.ml.SklearnRegressionModel(regressor)))
    gcm.fit(mixed, observed)
    before, checkpoint = behaviour(mixed), Checkpoint(mixed)
    gcm.fit(mixed, observed + 1)
    checkpoint.restore()
    assert behaviour(mixed) == before


def interrupt_at_call(number, work):
    """Raise KeyboardInterrupt as the campaign's own code makes its n-th call. Return whether it came to that."""
    calls = itertools.count()

    def trace(frame, event, argument):
        is_function = not frame.f_code.co_name.startswith("<")
        if is_function and frame.f_back.f_globals["__name__"] == Campaign.__module__ and next(calls) == number:
            raise KeyboardInterrupt

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.filterwarnings("ignore:Experiment 1 has a surprising")  # A warning is shown after the recording is final.
def test_an_interrupt_at_any_step_of_recording_changes_nothing(lab, observed, mixed):
    campaign, rows = Campaign(mixed, observed, CANDIDATES), lab.run({}, 3) + 2
    campaign.start({})
    before = behaviour(mixed)
    for number in itertools.count():
        if not interrupt_at_call(number, lambda: campaign.record({}, rows)):
            break
        assert behaviour(mixed) == before
        assert (len(campaign.data), campaign.spent, campaign.pending) == (20, 0, [({}, 1)])
    assert number > 15
    pd.testing.assert_frame_equal(campaign.refused[-1][1], rows)
    assert (len(campaign.data), campaign.pending) == (23, [])


def test_an_interrupt_at_any_step_of_opening_changes_nothing(observed, mixed):
    before = behaviour(mixed)
    for number in itertools.count():
        if not interrupt_at_call(number, lambda: Campaign(mixed, observed + 1, CANDIDATES)):
            break
        assert behaviour(mixed) == before
    assert number > 15


def test_a_refused_call_does_not_take_the_model_back_from_its_other_user(mixed, observed):
    campaign = Campaign(mixed, observed, CANDIDATES)
    gcm.fit(mixed, observed + 1)
    before = behaviour(mixed)
    for call in (campaign.start, campaign.cancel, lambda setting: campaign.record(setting, observed)):
        with pytest.raises(ValueError, match="no node 'z'"):
            call({"z": 1.0})
        assert behaviour(mixed) == before


def test_whatever_is_refused_can_be_saved_with_its_numbers(campaign, tmp_path):
    class Local:
        def __init__(self):
            self.c, self.lock = 1.5, threading.Lock()

    rows, loop = pd.DataFrame({"b": [0.5], "c": [1.5]}), []
    loop += [loop, 1.5]
    locked = rows.assign(note=[threading.Lock()], c=np.inf).set_axis([Local()], axis=0)
    attempts = [
        ({"a": lambda _: 1.0}, rows),
        ({"a": threading.Lock(), Local: 1}, rows),
        ({"a": 2.0}, locked),
        ({"a": 2.0}, (row for row in [{"c": 1.5}])),
        ({"a": 2.0}, Local()),
        ({"a": 2.0}, SimpleNamespace(c=1.5, source=sys.stdout)),
        ({"a": 2.0}, loop),
        ({"a": 2.0}, itertools.count()),
    ]
    for intervention, given in attempts:
        with pytest.raises(ValueError, match="the rows are kept"):
            campaign.record(intervention, given)
    joblib.dump(campaign, tmp_path / "campaign")
    for stored in (joblib.load(tmp_path / "campaign"), copy.deepcopy(campaign)):
        kept = [given for _, given in stored.refused]
        assert kept[0].equals(rows) and kept[1].equals(rows) and kept[2]["b"].tolist() == [0.5]
        assert [kept[3][0]["c"], kept[4]["c"], kept[5]["c"], kept[6][1]] == [1.5] * 4


def test_a_save_does_not_need_the_users_functions_to_open(campaign, lab):
    module = SimpleNamespace(shift=lambda x: x + 1)
    module.shift.__module__, module.shift.__qualname__ = "their_script", "shift"
    with mock.patch.dict(sys.modules, their_script=module):
        with pytest.raises(TypeError):
            campaign.record({"a": module.shift}, lab.run({}))
        stored = pickle.dumps(campaign)
    assert len(pickle.loads(stored).refused) == 1


def test_a_generator_that_breaks_off_loses_none_of_its_results(campaign, lab):
    def results():
        rows = lab.run({"a": 2.0})
        for value in (1.0, 2.0):
            rows["c"] = value
            yield {"a": 2.0}, rows
        raise OSError("The instrument is off.")

    with pytest.raises(OSError, match="instrument"):
        campaign.record_batch(results())
    assert [rows["c"].item() for _, rows in campaign.refused] == [1.0, 2.0]
    campaign.record_batch(campaign.refused)
    assert campaign.data["c"].tolist()[20:] == [1.0, 2.0]


def test_a_model_with_a_lambda_is_stored_with_the_same_next_suggestion(mixed, observed):
    pipeline = make_pipeline(FunctionTransformer(lambda x: np.sin(x)), LinearRegression())
    mixed.set_causal_mechanism("b", gcm.AdditiveNoiseModel(gcm.ml.SklearnRegressionModel(pipeline)))
    campaign = Campaign(mixed, observed, CANDIDATES, rows=2, num_samples=4)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(campaign)).suggest(), campaign.suggest())


def test_a_scipy_root_obeys_the_seed_after_loading(mixed, observed):
    mixed.set_causal_mechanism("a", gcm.ScipyDistribution(norm))
    resumed = pickle.loads(pickle.dumps(Campaign(mixed, observed, CANDIDATES)))
    assert behaviour(resumed.causal_model) == behaviour(resumed.causal_model)


def test_a_model_saved_beside_its_campaign_is_still_the_campaigns(campaign):
    model, resumed = pickle.loads(pickle.dumps((campaign.causal_model, campaign)))
    assert resumed.causal_model is model


@pytest.mark.parametrize("backend", ["sequential", "threading"])
@pytest.mark.parametrize("foreign", [False, True])
def test_threads_may_record_start_suggest_and_save_at_once(lab, observed, mixed, backend, foreign):
    with joblib.parallel_config(backend=backend):
        model = mixed if foreign else lab.model(observed)
        campaign = Campaign(model, observed, CANDIDATES, budget=100, num_samples=4, n_jobs=2)
    tasks = [lambda c=c: campaign.record({"a": 2.0}, pd.DataFrame({"b": [1.0], "c": [c]})) for c in range(4)]
    tasks += [lambda: campaign.start({"b": 1.0}), campaign.suggest, lambda: pickle.dumps(campaign)] * 2
    together = threading.Barrier(len(tasks))

    def run(task):
        with joblib.parallel_config(backend=backend):
            together.wait()
            return task()

    with ThreadPoolExecutor(len(tasks)) as pool:
        results = list(pool.map(run, tasks, timeout=60))
    assert sorted(campaign.data["c"][20:]) == [0, 1, 2, 3]
    assert (campaign.history["spend"].tolist(), campaign.remaining) == ([1, 2, 3, 4], 94)
    for each in (campaign, *(pickle.loads(result) for result in results if isinstance(result, bytes))):
        learnt = each.causal_model.causal_mechanism("c").training_targets
        assert len(learnt) == len(each.data) == 20 + len(each.history)
