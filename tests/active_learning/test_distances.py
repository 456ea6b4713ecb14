import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.stats import norm

from dowhy_bwgp.active_learning import intervention_distances, model_distance
from dowhy_bwgp.datasets import Equation, KnownSCM


def linear(slope, spread=1.0):
    return KnownSCM({"x": norm(), "y": Equation.additive(["x"], lambda x: slope * x, norm(0, spread))}).causal_model()


def test_kl_and_mmd_match_the_closed_forms_for_normals():
    table = intervention_distances(linear(1.0), linear(1.5), [{"x": 0}, {"x": 2}, {}], num_samples=4000, lengthscale=1)
    # Under do(x) the means differ by x / 2, and both variances are 1. The estimators' errors are about 0.025.
    assert table["kl"].tolist() == pytest.approx([0, 0.5, 0.125], abs=0.08)
    assert table["mmd"][:2].tolist() == pytest.approx([0, np.sqrt(2 / np.sqrt(3) * (1 - np.exp(-1 / 6)))], abs=0.05)


def test_kl_sees_a_change_of_spread_and_has_a_direction():
    divergence = model_distance(linear(1.0), linear(1.0, spread=2.0), [{"x": (0, 1)}], metric="kl", num_samples=4000)
    assert divergence == pytest.approx(np.log(2) + 1 / 8 - 1 / 2, abs=0.08)


def test_the_distance_over_a_set_is_that_of_its_worst_intervention():
    worst = model_distance(linear(1.0), linear(1.5), [{"x": 0}, {"x": 2}, {"x": 1}], lengthscale=1)
    assert worst == pytest.approx(np.sqrt(2 / np.sqrt(3) * (1 - np.exp(-1 / 6))), abs=0.06)
    assert model_distance(linear(1.0), linear(1.5), [{"x": 0, "y": 0}], num_samples=50) == 0


def test_labels_and_repeated_values():
    def model(share):
        data = pd.DataFrame({"side": np.where(np.arange(100) < share, "heads", "tails"), "n": np.arange(100) % 5})
        graph = nx.DiGraph()
        graph.add_nodes_from(data)
        coin = gcm.ProbabilisticCausalModel(graph)
        for node in data:
            coin.set_causal_mechanism(node, gcm.EmpiricalDistribution())
        gcm.fit(coin, data)
        return coin

    table = intervention_distances(model(50), model(20), [{}, {"side": "heads"}], num_samples=4000)
    assert table["kl"].tolist() == pytest.approx([0.5 * np.log(0.5 / 0.2) + 0.5 * np.log(0.5 / 0.8), 0], abs=0.06)
    assert table["mmd"][0] > 0.1 > table["mmd"][1]


def test_models_over_other_nodes_are_refused(chain):
    with pytest.raises(ValueError, match="need the same nodes"):
        model_distance(linear(1.0), chain, [{}])
    with pytest.raises(ValueError, match="metric must be"):
        model_distance(chain, chain, [{}], metric="l2")
