import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from dowhy import gcm
from joblib import parallel_config

import dowhy_bwgp as bwgp
from dowhy_bwgp.graph.fitting import fit_nodes


@pytest.fixture(scope="module")
def unfitted(chain_scm, chain_data):
    def build(for_m=None):
        model = gcm.InvertibleStructuralCausalModel(chain_scm.graph)
        # It draws from the global generator. With several jobs it would add its trees up in the order that they finish.
        forest = gcm.ml.create_random_forest_regressor(n_estimators=3, n_jobs=1)
        model.set_causal_mechanism("side", gcm.AdditiveNoiseModel(forest))
        model.set_causal_mechanism("m", for_m or bwgp.GPMechanism())
        bwgp.assign_causal_mechanisms(model, chain_data, mechanism=bwgp.GPMechanism())
        return model

    return build


@pytest.fixture(scope="module")
def check_same_as_one_process(unfitted, chain_data):
    def fit_with(n_jobs):
        return seeded_fit(unfitted(bwgp.BWGPMechanism()), chain_data[:50], n_jobs=n_jobs)

    expected = fit_with(n_jobs=1)
    return lambda n_jobs: pd.testing.assert_frame_equal(fit_with(n_jobs), expected, check_exact=True)


@pytest.fixture(scope="module")
def dask_cluster():
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, scheduler_kwargs=http) as cluster, Client(cluster) as client:
        yield client


def tasks_run(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1]


def fingerprint(model):
    gcm.util.general.set_random_seed(1)
    return gcm.draw_samples(model, 20)


def seeded_fit(model, data, **options):
    gcm.util.general.set_random_seed(0)
    bwgp.fit(model, data, **options)
    following = np.random.random()
    return fingerprint(model).assign(following=following)


def test_a_row_trains_every_node_but_those_set_in_it(chain_scm, chain_data):
    noise = chain_scm.sample(100, seed=3)[1]
    set_m = chain_scm.counterfactuals({"m": np.linspace(8, 12, 50)}, noise[:50])
    set_x = chain_scm.counterfactuals({"x": np.full(50, 3.0)}, noise[50:])
    data = pd.concat([chain_data, set_m, set_x])
    position = np.arange(250)
    intervened = pd.DataFrame({"m": (position >= 150) & (position < 200), "x": position >= 200}, index=data.index)
    model = gcm.InvertibleStructuralCausalModel(chain_scm.graph)
    bwgp.assign_causal_mechanisms(model, data, mechanism=bwgp.GPMechanism())

    counts = bwgp.fit(model, data, intervened=intervened)

    assert counts.used.to_dict() == {"x": 200, "w": 250, "m": 200, "y": 250, "side": 250}
    assert counts.intervened.to_dict() == {"x": 50, "w": 0, "m": 50, "y": 0, "side": 0}
    assert 3.0 not in model.causal_mechanism("x").data
    at_zero = gcm.interventional_samples(model, {"x": lambda _: 0}, num_samples_to_draw=1000)
    assert [at_zero.m.mean(), at_zero.m.std()] == pytest.approx([0, 0.5], abs=0.12)
    far = gcm.interventional_samples(model, {"m": lambda _: 11, "w": lambda _: 0}, num_samples_to_draw=1000)
    assert far.y.mean() == pytest.approx(11 + np.sin(11), abs=0.25)


def test_each_node_is_fitted_on_its_complete_rows_and_the_rest_are_counted(unfitted, chain_data):
    data = chain_data.astype("Float64")
    data.loc[:4, "x"] = pd.NA
    data.loc[3:9, "w"] = pd.NA
    model = unfitted()

    with pytest.warns(UserWarning, match=r"Of 150 rows.*5 for 'x', 7 for 'w', 5 for 'm', 7 for 'y', 7 for 'side'"):
        counts = bwgp.fit(model, data)

    assert (counts.used + counts.missing == 150).all()
    np.testing.assert_allclose(model.causal_mechanism("m").training_targets, chain_data.m[5:])
    assert fingerprint(model).notna().all(axis=None)


def test_the_users_own_mechanism_objects_are_fitted_unless_nodes_share_one(chain_data):
    own, shared = bwgp.GPMechanism(), gcm.EmpiricalDistribution()
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y"), ("w", "y")]))
    for node, mechanism in {"x": shared, "w": shared, "y": own}.items():
        model.set_causal_mechanism(node, mechanism)

    bwgp.fit(model, chain_data)

    assert model.causal_mechanism("y") is own
    assert own.is_fitted
    for root in ("x", "w"):
        np.testing.assert_array_equal(model.causal_mechanism(root).data.ravel(), chain_data[root])


def test_a_failure_in_one_node_leaves_every_node_as_it_was(unfitted, chain_data):
    model = unfitted()
    before = seeded_fit(model, chain_data).drop(columns="following")

    with pytest.raises(ValueError, match=r"node 'y' on its 2 usable rows.*Too few rows"):
        bwgp.fit(model, chain_data + 5, intervened=pd.DataFrame({"y": chain_data.index > 1}))

    pd.testing.assert_frame_equal(fingerprint(model), before)


def test_a_warm_refit_learns_new_rows_in_the_named_nodes_only(fitted, chain_scm, chain_data):
    model = fitted(chain_scm.graph, chain_data[:30])

    fit_nodes(model, chain_data, None, None, refitted=["m"])

    assert [len(model.causal_mechanism(node).training_targets) for node in ("m", "y")] == [150, 30]


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_give_the_same_model(check_same_as_one_process, backend):
    with parallel_config(backend=backend):
        check_same_as_one_process(n_jobs=2)


def test_a_dask_cluster_gives_the_same_model(check_same_as_one_process, dask_cluster):
    before = tasks_run(dask_cluster)

    with parallel_config(backend="dask"):
        check_same_as_one_process(n_jobs=-1)

    assert tasks_run(dask_cluster) > before


def test_a_dask_cluster_gives_the_same_recourse(chain, chain_data, dask_cluster):
    facts, before = chain_data[chain_data.y.between(-2, 0)][:12], tasks_run(dask_cluster)

    def advice(n_jobs):
        gcm.util.general.set_random_seed(0)
        return bwgp.recourse.find_recourse(chain, lambda rows: rows.y > 1, facts, ["x", "w"], n_jobs=n_jobs)

    with parallel_config(backend="dask"):
        spread = advice(n_jobs=-1)

    assert tasks_run(dask_cluster) > before
    assert spread.summary().found.all()
    pd.testing.assert_frame_equal(spread.actions, advice(n_jobs=1).actions)


@pytest.mark.parametrize(
    ("intervened", "message"),
    [
        (pd.DataFrame({"z": [False] * 150}), "no node 'z'"),
        (pd.DataFrame({"x": [0.5] * 150}), "only True and False, but column 'x' holds 0.5"),
        (pd.DataFrame({"x": [None] * 150}), "only True and False"),
        (pd.DataFrame({"x": [False] * 100}), "lacks 50 of them"),
        (pd.DataFrame({"x": [False] * 150}, index=[0] * 150), "repeats row labels"),
        (pd.DataFrame({"x": [True] * 150}), "'x' has no rows to learn from: of 150, it was set in 150"),
    ],
)
def test_a_bad_intervened_frame_names_its_fault(unfitted, chain_data, intervened, message):
    with pytest.raises(ValueError, match=message):
        bwgp.fit(unfitted(), chain_data, intervened=intervened)
