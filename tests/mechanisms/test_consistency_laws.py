"""The laws of counterfactuals, over seeded random graphs and column types."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

from dowhy_bwgp.graph.nodes import column_of

ROWS = 50
COLUMN_TYPES = [
    lambda v: 1e4 * v + 1e6,
    lambda v: np.exp(v).astype(np.float32),
    lambda v: np.maximum(v, 0),
    lambda v: v > 0,
    lambda v: pd.array(v > 0.5, dtype="Int64"),
    lambda v: np.where(v > 0, "on", "off"),
    lambda v: np.floor(np.exp(1 + v)).astype(int),
    lambda v: pd.qcut(v, 3, labels=["low", "mid", "high"]),
    lambda v: np.array(["red", "green", "blue"])[np.floor(1.5 * v).astype(int) % 3],
]


@pytest.fixture(scope="module", params=range(6))
def world(request, fitted):
    rng = np.random.default_rng(request.param)
    edges = [(int(parent), child) for child in range(1, 5) for parent in rng.permutation(child)[: rng.integers(1, 3)]]
    latent = rng.normal(size=(5, ROWS))
    for parent, child in edges:
        latent[child] = (latent[child] + rng.choice([-1, 1]) * latent[parent]) / np.sqrt(2)
    types = rng.permutation(len(COLUMN_TYPES))
    data = pd.DataFrame({node: COLUMN_TYPES[types[node]](latent[node]) for node in range(5)})
    return fitted(edges, data, seed=request.param), data


def assert_same(model, data, result, expected, nodes):
    for node in nodes:
        if column_of(model, node).is_discrete:
            assert result[node].tolist() == expected[node].tolist()
        else:
            np.testing.assert_allclose(result[node], expected[node], rtol=0, atol=1e-6 * data[node].std())


def set_to(values):
    """An intervention with a value for each row. DoWhy calls it on the rows in turn."""
    remaining = iter(values)
    return lambda _: next(remaining)


def test_setting_nodes_to_their_facts_changes_nothing(world):
    model, data = world
    for nodes in ([], [0], [1, 3]):
        result = gcm.counterfactual_samples(model, {node: set_to(data[node]) for node in nodes}, observed_data=data)
        assert_same(model, data, result, data, data.columns)


def test_an_intervention_holds_reaches_only_descendants_and_gives_possible_values(world):
    model, data = world
    for node in data:
        values = data[node].to_numpy()[::-1]
        result = gcm.counterfactual_samples(model, {node: set_to(values)}, observed_data=data)
        reached = nx.descendants(model.graph, node)
        assert_same(model, data, result, {**data, node: values}, set(data) - reached)
        for other in reached:
            assert not np.isnan(column_of(model, other).read(result[other].to_numpy())).any()


def test_setting_a_node_to_its_counterfactual_value_changes_nothing_more(world):
    model, data = world
    values = data[0].to_numpy()[::-1]
    first = gcm.counterfactual_samples(model, {0: set_to(values)}, observed_data=data)
    second = gcm.counterfactual_samples(model, {0: set_to(values), 1: set_to(first[1])}, observed_data=data)
    assert first[1].tolist() != data[1].tolist()
    assert_same(model, data, second, first, data.columns)


def test_the_order_of_distinct_facts_does_not_matter(world):
    model, data = world
    for node in range(1, 5):
        mechanism, parents = model.causal_mechanism(node), sorted(model.graph.predecessors(node))
        facts = data[[*parents, node]].drop_duplicates()
        forwards, backwards = (
            mechanism.estimate_noise(rows[node].to_numpy(), rows[parents].to_numpy()) for rows in (facts, facts[::-1])
        )
        np.testing.assert_allclose(forwards, backwards[::-1], rtol=1e-4)
