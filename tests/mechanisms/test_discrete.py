"""Discrete and bounded nodes, against SCMs whose counterfactuals are known."""

import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from dowhy.gcm.causal_mechanisms import ClassifierFCM
from scipy import stats

from dowhy_bwgp.columns.kinds import Bounded
from dowhy_bwgp.core import NUM_DRAWS
from dowhy_bwgp.mechanisms.discrete import OrderedMechanism, UnorderedMechanism

GRADES, MODES = np.array(["low", "mid", "high"]), np.array(["bike", "bus", "car"])
NODES = ["flag", "answer", "grade", "visits", "mode", "spend", "profit"]


def outcomes(x, u, gumbels):
    profit = x + u
    return pd.DataFrame(
        {
            "x": x,
            "flag": 1.5 * x + u > 0.3,
            "answer": np.where(u - x > 0, "yes", "no"),
            "grade": pd.Categorical(GRADES[np.digitize(1.5 * x + u, [-1.5, 0.3])], GRADES, ordered=True),
            "visits": stats.poisson.ppf(stats.norm.cdf(u), np.exp(0.3 + 0.7 * x)).astype(int),
            "mode": MODES[np.argmax(np.outer(x, [-1.5, 0, 1.5]) + np.array([0, 0.5, 0]) + gumbels, axis=1)],
            "spend": np.maximum(x + 0.7 * u, 0),
            "profit": profit - np.clip(profit, -0.5, 0.5),
        }
    )


def population(size, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=size), rng.normal(size=size), rng.gumbel(size=(size, 3))


@pytest.fixture(scope="module")
def data():
    return outcomes(*population(300, seed=0))


@pytest.fixture(scope="module")
def model(fitted, data):
    return fitted([("x", node) for node in NODES], data)


def test_facts_come_back_exactly_however_unlikely(model, data):
    facts = pd.concat([data, data.assign(x=-3 * data.x), data.assign(visits=data.visits + 500)], ignore_index=True)
    result = gcm.counterfactual_samples(model, {}, observed_data=facts)
    for node in ("flag", "answer", "grade", "visits", "mode"):
        assert result[node].tolist() == facts[node].tolist()
    for node in ("spend", "profit"):
        np.testing.assert_allclose(result[node], facts[node], atol=1e-6 * data[node].std())
        np.testing.assert_array_equal(result[node] == 0, facts[node] == 0)


@pytest.mark.parametrize("shift", [-4, 0.5, 4])
def test_results_are_values_that_the_column_can_take(model, data, shift):
    for query in (gcm.counterfactual_samples, gcm.interventional_samples):
        result = query(model, {"x": lambda x: x + shift}, observed_data=data)
        assert result.flag.dtype == bool
        assert result.visits.dtype == np.int64
        assert min(result.visits.min(), result.spend.min()) >= 0
        assert all(set(result[node]) <= set(data[node]) for node in ("answer", "grade", "mode"))


@pytest.mark.parametrize("node", ["spend", "profit"])
def test_a_point_mass_stays_a_point_mass(model, data, node):
    share = np.mean(model.causal_mechanism(node).draw_samples(np.repeat(data.x, 20)) == 0)
    assert share == pytest.approx(np.mean(data[node] == 0), abs=0.06)


@pytest.mark.parametrize("route", ["dowhy", "abduct"])
@pytest.mark.parametrize("node", NODES)
def test_counterfactuals_match_the_true_conditional_distribution(model, node, route):
    """The truth is found by brute force: of all units at x = 0 that share the fact, what do they do at x = 0.6?"""
    _, u, gumbels = population(40_000, seed=1)
    before, after = (outcomes(np.full(len(u), x), u, gumbels)[node].to_numpy() for x in (0.0, 0.6))
    fact, count, mechanism = pd.Series(before).mode()[0], 2000, model.causal_mechanism(node)
    if route == "dowhy":
        noise = mechanism.estimate_noise(np.full(count, fact), np.zeros(count))
        answers = mechanism.evaluate(np.full(count, 0.6), noise).ravel()
    else:
        abduction = mechanism.abduct(
            np.array([fact]), [[0.0]], np.random.randint(NUM_DRAWS, size=count), 0, 1.0, np.arange(1)
        )
        answers = abduction.predict([np.array([[0.6]])], np.array([0]), count)[0]
    # With 300 training rows a probability has a standard error of about 0.06.
    truth = after[before == fact]
    assert np.mean(answers == fact) == pytest.approx(np.mean(truth == fact), abs=0.15)
    if mechanism.levels is None:
        assert answers.mean() == pytest.approx(truth.mean(), abs=0.2)
    else:
        assert all(abs(np.mean(answers == level) - np.mean(truth == level)) < 0.15 for level in mechanism.levels)


@pytest.mark.parametrize(("fact", "x"), [("bus", 0.0), ("bike", 0.5), ("bike", 2.5)])
def test_the_noise_float_holds_the_gumbels_of_rejection_sampling(model, fact, x):
    mechanism, count = model.causal_mechanism("mode").at_draw(0), 4000
    here, there = np.log(mechanism.estimate_probabilities([[x], [x + 0.7]]))
    gumbels = np.random.default_rng(0).gumbel(size=(2_000_000, 3))
    kept = gumbels[MODES[np.argmax(here + gumbels, axis=1)] == fact]
    expected = np.bincount(np.argmax(there + kept, axis=1), minlength=3) / len(kept)
    answers = mechanism.evaluate(
        np.full(count, x + 0.7), mechanism.estimate_noise(np.full(count, fact), np.full(count, x))
    )
    error = np.sqrt(0.25 / count + 0.25 / len(kept))
    np.testing.assert_allclose(np.mean(answers == MODES, axis=0), expected, atol=4 * error)


@pytest.mark.parametrize("node", ["flag", "grade", "mode"])
def test_probabilities_agree_with_samples_moments_and_likelihood(model, node):
    mechanism, count = model.causal_mechanism(node), 4000
    parents, levels = np.full((count, 1), 0.4), np.array(mechanism.levels)
    probabilities = mechanism.estimate_probabilities(parents[:1])[0]
    independent = mechanism.abduct(
        levels[:1], parents[:1], np.random.randint(NUM_DRAWS, size=count), 0, 0.0, np.arange(1)
    )
    for samples in (
        mechanism.draw_samples(parents),
        mechanism.evaluate(parents, mechanism.draw_noise_samples(count)),
        independent.predict([parents[:1]], np.array([0]), count).T,
    ):
        np.testing.assert_allclose(np.mean(samples == levels, axis=0), probabilities, atol=4 * np.sqrt(0.25 / count))
    likelihood = np.exp(mechanism.log_likelihood(levels, parents[: len(levels)]))
    np.testing.assert_allclose(likelihood, probabilities, atol=0.01)
    mean = mechanism.moments(parents[:1], np.random.randint(NUM_DRAWS, size=500))[0].mean(axis=(0, 1))
    np.testing.assert_allclose(
        mean, probabilities if node == "mode" else probabilities @ np.arange(len(levels)), atol=0.02
    )


@pytest.mark.parametrize("node", ["flag", "grade", "visits", "mode", "spend"])
def test_abducted_noise_is_independent_of_the_parents(model, node):
    mechanism, x = model.causal_mechanism(node), np.random.normal(size=1000)
    noise = mechanism.estimate_noise(mechanism.draw_samples(x), x).ravel()
    assert stats.ks_2samp(noise[x < 0], noise[x > 0]).pvalue > 1e-3
    assert stats.ks_2samp(noise, mechanism.draw_noise_samples(4000).ravel()).pvalue > 1e-3


@pytest.mark.parametrize("node", NODES)
def test_draws_disagree_and_the_training_rows_are_kept(model, data, node):
    mechanism = model.causal_mechanism(node)
    assert mechanism.moments([[0.0]], np.random.randint(NUM_DRAWS, size=50))[0].std(axis=1).min() > 0.005
    assert mechanism.training_targets.tolist() == pytest.approx(data[node].tolist())


def test_a_declared_bound_is_never_crossed(fitted):
    x, u, _ = population(100, seed=2)
    data = pd.DataFrame(
        {"x": x, "share": stats.norm.cdf(x + 0.5 * u), "score": np.clip(np.round(10 + 3 * x + u), 0, 20)}
    )
    kinds = {"share": Bounded(0, 1), "score": Bounded(0, 20, whole=True)}
    model = fitted([("x", "share"), ("x", "score")], data, kinds=kinds)
    result = gcm.counterfactual_samples(model, {"x": lambda x: 5 * x}, observed_data=data)
    assert result.share.between(0, 1).all()
    assert (result.score.min(), result.score.max()) == (0, 20)
    with pytest.raises(ValueError, match=r"from 0 to 1 in column 'share', but got 1\.5"):
        gcm.counterfactual_samples(model, {}, observed_data=data.assign(share=1.5))


@pytest.mark.parametrize("node", ["flag", "answer", "visits"])
def test_average_causal_effect(model, data, node):
    _, u, gumbels = population(40_000, seed=1)
    high, low = (
        outcomes(np.full(len(u), x), u, gumbels).eval("answer = answer == 'yes'")[node].mean() for x in (1, -1)
    )
    effect = gcm.average_causal_effect(model, node, {"x": lambda _: 1}, {"x": lambda _: -1}, num_samples_to_draw=2000)
    assert effect == pytest.approx(high - low, rel=0.2)


def test_dowhy_evaluates_and_attributes_labels(fitted, data):
    data = data.head(80).assign(idle=np.random.normal(size=80))
    model = fitted([("x", "flag"), ("x", "answer"), ("idle", "answer"), ("x", "mode")], data)
    assert all(isinstance(model.causal_mechanism(node), ClassifierFCM) for node in ("answer", "mode"))
    evaluation = gcm.evaluate_causal_model(
        model,
        data,
        evaluate_invertibility_assumptions=False,
        evaluate_overall_kl_divergence=False,
        evaluate_causal_structure=False,
        config=gcm.model_evaluation.EvaluateCausalModelConfig(mechanism_evaluation_kfolds=2, n_jobs=1),
    )
    assert all(evaluation.mechanism_performances[node].f1 > 0.45 for node in ("flag", "answer", "mode"))
    strength = gcm.arrow_strength(model, "answer", num_samples_conditional=30, max_num_runs=20, n_jobs=1)
    assert strength["x", "answer"] > 5 * strength["idle", "answer"]
    relevance, _ = gcm.parent_relevance(model, "answer", num_samples_randomization=100, num_samples_baseline=30)
    assert abs(relevance["x", "answer"]) > abs(relevance["idle", "answer"])
    for node in ("mode", "flag"):
        influence = gcm.intrinsic_causal_influence(
            gcm.StructuralCausalModel(model.graph.subgraph(["x", node])),
            node,
            "exact",
            num_training_samples=50,
            num_samples_randomization=50,
            num_samples_baseline=30,
        )
        assert np.isfinite(list(influence.values())).all()


def test_discrete_mechanisms_can_be_set_by_hand(data):
    for mechanism, node in ((OrderedMechanism(), "flag"), (UnorderedMechanism(), "answer")):
        mechanism.fit(data[["x"]].to_numpy()[:50], data[node].to_numpy()[:50])
        assert set(mechanism.levels) == set(data[node])
    with pytest.raises(ValueError, match="no known order"):
        OrderedMechanism().fit(data[["x"]].to_numpy(), data["mode"].to_numpy())
