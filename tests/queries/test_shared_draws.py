"""Two calls of `counterfactual_distribution` can be subtracted."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

import dowhy_bwgp as bwgp
from dowhy_bwgp.graph import worlds


def draws(model, interventions, facts, node, **options):
    return bwgp.counterfactual_distribution(model, interventions, facts, num_samples=200, **options).draws(node)


@pytest.mark.parametrize("noise_correlation", [1.0, 0.5])
def test_a_small_step_along_a_chain_has_the_true_slope_in_every_draw(chain, chain_data, noise_correlation):
    low, high = (draws(chain, {"x": x}, chain_data, "y", noise_correlation=noise_correlation) for x in (0.0, 0.001))

    m = draws(chain, {"x": 0.0}, chain_data, "m", noise_correlation=noise_correlation)
    np.testing.assert_allclose((high - low).mean(axis=0) / 0.001, 2 * (np.cos(m) + 1).mean(axis=0), rtol=0.2)


@pytest.mark.parametrize("node", ["cured", "grade"])
def test_discrete_noise_is_shared_whatever_else_is_reached(table, table_data, node, monkeypatch):
    monkeypatch.setattr(worlds, "_VALUES_PER_PIECE", 50_000)
    levels = np.linspace(-1, 2, len(table_data))
    alone = {"level": levels} if node == "cured" else {"dose": 0.3, "level": levels}

    first = draws(table, alone, table_data, node)

    assert (first != first[:, :1]).any()
    np.testing.assert_array_equal(
        draws(table, {"dose": 0.3, "level": levels, "region": "north"}, table_data, node), first
    )


def test_the_order_of_the_rows_and_pickling_change_nothing(table, table_data):
    facts = table_data[:30]
    expected = bwgp.counterfactual_distribution(table, {"dose": 0.3}, facts, num_samples=50).samples

    reopened = pickle.loads(pickle.dumps(table))
    result = bwgp.counterfactual_distribution(reopened, {"dose": 0.3}, facts[::-1], num_samples=50)

    pd.testing.assert_frame_equal(result.samples.sort_index(), expected, check_index_type=False)


def test_a_new_continuous_fact_gets_the_same_draws_in_any_company(fitted, chain_scm, chain_data):
    model = fitted([("x", "m")], chain_data[:40].assign(m=lambda rows: np.exp(rows.m / 2)), bwgp.BWGPMechanism())
    facts = chain_scm.sample(8, seed=7)[0].assign(m=lambda rows: np.exp(rows.m / 2))

    np.testing.assert_allclose(draws(model, {"x": 0.5}, facts[5:], "m"), draws(model, {"x": 0.5}, facts, "m")[5:])


def test_other_rows_and_other_seeds_get_other_noise(chain, chain_data):
    def loose(facts, **options):
        return draws(chain, {"x": 0.0}, facts, "m", noise_correlation=0, **options)[0]

    first = loose(chain_data[:1])

    for other in (loose(chain_data[1:2]), loose(chain_data[:1], seed=1)):
        assert np.corrcoef(first, other)[0, 1] == pytest.approx(0, abs=4 / np.sqrt(200))


@pytest.mark.parametrize("correlation", [1.0, 0.5])
def test_a_rows_open_noise_does_not_depend_on_the_other_rows(correlation):
    x, u = np.random.default_rng(0).normal(size=(2, 100))
    data = pd.DataFrame(
        {"x": x, "count": np.round(np.exp(x + u / 2)), "label": np.array(list("abc"))[np.digitize(x + u, [-1, 1])]}
    )
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "count"), ("x", "label")]))
    bwgp.assign_causal_mechanisms(model, data)
    gcm.fit(model, data)
    among, alone = (
        bwgp.counterfactual_distribution(model, {"x": 0.3}, rows, num_samples=50, noise_correlation=correlation).samples
        for rows in (data, data[40:45])
    )
    pd.testing.assert_frame_equal(among.loc[40:44], alone, check_index_type=False)
