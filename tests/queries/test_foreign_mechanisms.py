"""DoWhy's, SciPy's and the user's own objects come through fits, drawn models and workers as gcm would leave them."""

import copy
import os
import pickle
import random
import threading

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy import stats
from sklearn.linear_model import LinearRegression

import dowhy_bwgp as bwgp
from dowhy_bwgp.datasets import Equation, KnownSCM
from dowhy_bwgp.graph import fitting
from dowhy_bwgp.graph.tasks import run_seeded

pytestmark = pytest.mark.filterwarnings("ignore:The mechanisms of")

FORK = KnownSCM(
    {
        "x": stats.norm(),
        "w": stats.norm(),
        "a": Equation.additive(["x"], np.negative, stats.norm()),
        "b": Equation.additive(["x"], np.positive, stats.norm()),
        "y": Equation.additive(["x", "w"], np.subtract, stats.norm(0, 0.3)),
        "z": Equation.additive(["w"], np.positive, stats.norm(0, 0.3)),
    }
)
DATA = FORK.sample(60, seed=0)[0]
CHANCE = 4 / np.sqrt(2000)  # Four standard errors of a correlation.


def assigned(**own):
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(FORK.graph))
    for node, mechanism in own.items():
        model.set_causal_mechanism(node, mechanism)
    bwgp.assign_causal_mechanisms(model, DATA, mechanism=bwgp.GPMechanism())
    return model


def linear(regressor=None):
    return gcm.AdditiveNoiseModel(
        gcm.ml.SklearnRegressionModel(regressor or LinearRegression()), gcm.ScipyDistribution(stats.norm)
    )


def with_scipy():
    return assigned(x=gcm.ScipyDistribution(stats.norm), w=gcm.ScipyDistribution(stats.norm), a=linear(), b=linear())


def samples(model, seed=1):
    gcm.util.general.set_random_seed(seed)
    return gcm.draw_samples(model, 2000)


class Logged(bwgp.GPMechanism):
    def __init__(self, log):
        super().__init__()
        self.log, self.lock = log, threading.Lock()

    def fit(self, X, Y):
        with self.lock:
            super().fit(X, Y)
        self.log.append(len(Y))
        self.mean = np.mean(Y)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_scipy_distributions_sample_as_after_dowhys_fit(n_jobs):
    ours, theirs = with_scipy(), with_scipy()

    bwgp.fit(ours, DATA, n_jobs=n_jobs)
    gcm.fit(theirs, DATA)

    stock = ["x", "w", "a", "b"]
    pd.testing.assert_frame_equal(samples(ours)[stock], samples(theirs)[stock])


@pytest.mark.parametrize("fix", [bwgp.central_causal_model, bwgp.draw_causal_model])
def test_a_drawn_model_keeps_its_roots_independent_and_follows_the_seed(fix):
    model = with_scipy()
    model.causal_mechanism("x").lock = threading.Lock()
    gcm.fit(model, DATA)
    drawn, before = fix(model), samples(model)

    rows = samples(drawn)

    assert rows.x.corr(rows.w) == pytest.approx(0, abs=CHANCE)
    assert rows.equals(samples(drawn))
    gcm.fit(drawn, 3 * DATA)
    assert samples(model).equals(before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_true_model_follows_the_seed(duplicate):
    assert samples(duplicate(FORK.causal_model()), seed=4).equals(samples(FORK.causal_model(), seed=4))


def test_whatever_goes_to_a_worker_and_back_follows_the_seed():
    frozen, normal, gauss = stats.expon(), np.random.normal, random.gauss

    def run(n_jobs):
        gcm.util.general.set_random_seed(0)
        results = run_seeded(lambda sent: (sent.rvs(), frozen.rvs(), normal(), gauss(0, 1), sent), tasks, n_jobs)
        return [[*numbers, returned.rvs()] for *numbers, returned in results]

    tasks = [(stats.norm(),)] * 3
    assert run(n_jobs=2) == run(n_jobs=1)


def test_intervals_of_a_model_with_scipy_roots_are_the_same_in_workers():
    model = with_scipy()
    gcm.fit(model, DATA)

    def run(n_jobs):
        gcm.util.general.set_random_seed(0)
        return bwgp.credible_intervals(model, lambda m: gcm.draw_samples(m, 9).y.mean(), num_draws=4, n_jobs=n_jobs)

    pd.testing.assert_frame_equal(run(n_jobs=2).summary(), run(n_jobs=1).summary())


def test_workers_use_the_callers_configuration():
    def settings():
        return os.getpid(), gcm.config.show_progress_bars, gcm.config.default_n_jobs

    for process, *configured in run_seeded(settings, [(), ()], n_jobs=2):
        assert process != os.getpid()
        assert configured == [False, 1]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_users_objects_are_fitted_themselves_and_need_not_pickle(n_jobs):
    log, regressor, tagged = [], LinearRegression(), bwgp.GPMechanism()
    subclass = Logged(log)
    tagged.lock = lock = threading.Lock()

    bwgp.fit(assigned(y=subclass, a=linear(regressor), z=tagged), DATA, n_jobs=n_jobs)

    assert (log, subclass.mean, tagged.lock) == ([60], pytest.approx(DATA.y.mean()), lock)
    assert subclass.is_fitted and tagged.is_fitted
    assert regressor.coef_.item() == pytest.approx(stats.linregress(DATA.x, DATA.a).slope)


def test_our_own_mechanisms_go_to_workers_even_after_use(table, table_data):
    bwgp.counterfactual_distribution(table, {"dose": 0.0}, table_data[:2], num_samples=2)

    assert all(fitting._survives_the_trip(table.causal_mechanism(node)) for node in ("level", "cured", "grade"))


def test_nodes_that_share_a_regressor_get_a_fit_each():
    regressor = LinearRegression()
    model = assigned(a=linear(regressor), b=linear(regressor))

    bwgp.fit(model, DATA)

    for node in "ab":
        slope = model.causal_mechanism(node).prediction_model.sklearn_model.coef_.item()
        assert slope == pytest.approx(stats.linregress(DATA.x, DATA[node]).slope)


def test_an_interrupted_fit_restores_the_users_objects(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    regressor, subclass = LinearRegression(), Logged([])
    model = assigned(x=gcm.ScipyDistribution(stats.norm), a=linear(regressor), y=subclass)
    bwgp.fit(model, DATA)
    before, intercept = samples(model), regressor.intercept_
    monkeypatch.setattr(fitting, "_fit_copy", interrupt)

    with pytest.raises(KeyboardInterrupt):
        bwgp.fit(model, DATA + 5)

    assert samples(model).equals(before)
    assert (regressor.intercept_, subclass.log) == (intercept, [60])
    assert model.causal_mechanism("a").prediction_model.sklearn_model is regressor
