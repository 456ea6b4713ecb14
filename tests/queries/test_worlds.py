"""The graph engine, on true SCMs whose counterfactuals are known exactly."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.stats import expon, kstest, norm

import dowhy_bwgp as bwgp
from dowhy_bwgp.datasets import Equation, KnownSCM, loan_scm
from dowhy_bwgp.graph.facts import CounterfactualWorlds

pytestmark = pytest.mark.filterwarnings("ignore:The mechanisms of")


def test_each_line_gets_its_own_true_counterfactual():
    scm, rng = loan_scm(), np.random.default_rng(0)
    data, noise = scm.sample(20, seed=0)
    rows = rng.integers(20, size=60)
    actions = {
        node: np.where(rng.random(60) < 0.5, np.nan, rng.normal(size=60)) for node in ("education", "income", "age")
    }

    values = CounterfactualWorlds(scm.causal_model(), data, 10, seed=0).simulate(actions, rows)

    truth = scm.counterfactuals(actions, noise.iloc[rows].reset_index(drop=True))
    for node in scm.nodes:
        assert values[node].shape == (60, 1)
        np.testing.assert_allclose(values[node][:, 0], truth[node], atol=1e-6)


def test_calls_share_their_draws_however_lines_are_batched(chain, chain_data):
    worlds = CounterfactualWorlds(chain, chain_data[:3], 40, seed=0, noise_correlation=0.7)
    actions = {"x": np.array([1.0, np.nan, np.nan]), "m": np.array([np.nan, 0.5, np.nan])}

    together = worlds.simulate(actions, np.arange(3))["y"]

    for row in range(2):
        alone = worlds.simulate({node: values[[row]] for node, values in actions.items()}, [row], 10, ["y"])
        assert list(alone) == ["y"]
        np.testing.assert_allclose(alone["y"][0], together[row, :10], atol=1e-9)
    assert (together[2] == chain_data.y[2]).all()


def test_noise_correlation_is_a_gaussian_copula_on_a_stock_mechanism():
    scm = KnownSCM({"x": norm(), "y": Equation.additive(["x"], lambda x: x, expon())})
    fact = pd.DataFrame({"x": [0.0], "y": [2.5]})

    result = bwgp.counterfactual_distribution(
        scm.causal_model(), {"x": 1.0}, fact, num_samples=3000, noise_correlation=0.6
    )

    scores = norm.ppf(expon.cdf(result.draws("y")[0] - 1))
    assert kstest(scores, norm(0.6 * norm.ppf(expon.cdf(2.5)), 0.8).cdf).pvalue > 0.001


def test_a_stock_outlier_keeps_its_noise_as_the_correlation_nears_one():
    scm = KnownSCM({"x": norm(), "y": Equation.additive(["x"], lambda x: x, norm())})
    fact = pd.DataFrame({"x": [0.0], "y": [50.0]})

    result = bwgp.counterfactual_distribution(scm.causal_model(), {"x": 1.0}, fact, noise_correlation=1 - 1e-6)

    assert np.median(result.draws("y")) == 51


@pytest.mark.parametrize("stock_node", ["m", "y"])
def test_mixed_graphs_agree_with_dowhy_and_name_the_stock_node(fitted, chain_scm, chain_data, stock_node):
    own = {node: gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor()) for node in (stock_node, "side")}
    model = fitted(chain_scm.graph, chain_data, own=own)
    intervention, fact = {"x": lambda x: x + 1}, chain_data.iloc[[0]]

    with pytest.warns(UserWarning, match=rf"\['{stock_node}'\] have no posterior"):
        result = bwgp.counterfactual_distribution(model, intervention, fact)

    repeated = gcm.counterfactual_samples(model, intervention, observed_data=fact.iloc[[0] * 1000])
    assert kstest(result.draws("y")[0], repeated.y).pvalue > 0.001
    assert result.nodes_without_posterior == [stock_node]
    assert f"posterior: ['{stock_node}']" in repr(result)


def test_a_wholly_stock_model_with_text_boolean_and_count_nodes_gives_dowhys_answer(table_data):
    data = table_data.assign(visits=np.round(3 * table_data.level).astype(int))
    model = gcm.InvertibleStructuralCausalModel(
        nx.DiGraph([("region", "level"), ("cured", "level"), ("dose", "level"), ("level", "visits")])
    )
    for root in ("region", "cured", "dose"):
        model.set_causal_mechanism(root, gcm.EmpiricalDistribution())
    model.set_causal_mechanism("level", gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor()))
    model.set_causal_mechanism("visits", gcm.DiscreteAdditiveNoiseModel(gcm.ml.create_linear_regressor()))
    bwgp.fit(model, data)
    interventions = {"region": lambda _: "north", "cured": lambda cured: not cured, "level": lambda level: 2 * level}

    ours = bwgp.counterfactual_distribution(model, interventions, data, num_samples=1).samples
    loosened = bwgp.counterfactual_distribution(model, interventions, data[:5], noise_correlation=0.5)

    theirs = gcm.counterfactual_samples(model, interventions, observed_data=data)
    pd.testing.assert_frame_equal(ours.reset_index(drop=True), theirs, check_dtype=False, check_like=True)
    assert (loosened.draws("visits") % 1 == 0).all()


def test_a_mechanism_that_cannot_be_inverted_matters_only_if_it_is_reached(fitted, table_data):
    own = {"grade": gcm.ClassifierFCM(gcm.ml.create_logistic_regression_classifier())}
    model = fitted([("dose", "grade"), ("dose", "level"), ("region", "level")], table_data, own=own)

    result = bwgp.counterfactual_distribution(model, {"region": "north"}, table_data[:2], num_samples=5)

    assert list(result.draws("grade")[:, 0]) == list(table_data.grade[:2])
    with pytest.raises(TypeError, match=r"reaches node 'grade'.*invertible.*ClassifierFCM"):
        bwgp.counterfactual_distribution(model, {"dose": 0.0}, table_data[:2])
