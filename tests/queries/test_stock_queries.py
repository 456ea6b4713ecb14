"""DoWhy's own queries on default BW-GP mechanisms, against what the known SCM implies."""

import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from dowhy.gcm.model_evaluation import EvaluateCausalModelConfig
from dowhy.gcm.shapley import ShapleyConfig
from dowhy.gcm.validation import RejectionResult
from scipy.stats import ks_2samp, norm

import dowhy_bwgp as bwgp
from dowhy_bwgp.datasets import Equation, KnownSCM


def scm_with(offset):
    """Var m = 2, and Var y = 6.25: 1 from x, 1 from m's noise, 4 from w and 0.25 from its own noise."""
    return KnownSCM(
        {
            "x": norm(),
            "w": norm(),
            "m": Equation(["x"], lambda u, x: x + offset + np.exp(0.4 * x - 0.16) * u, norm()),
            "y": Equation.additive(["m", "w"], lambda m, w: m + 2 * w, norm(0, 0.5)),
        }
    )


SCM = scm_with(offset=0)
DATA = SCM.sample(250, seed=0)[0]
FRESH, FRESH_NOISE = SCM.sample(2000, seed=1)


@pytest.fixture(scope="module")
def model(fitted):
    return fitted(SCM.graph, DATA, bwgp.BWGPMechanism())


@pytest.fixture(scope="module")
def gp_model(fitted):
    """For the queries that refit every node many times."""
    return fitted(SCM.graph, DATA)


def test_draw_samples_follows_the_joint_distribution(model):
    drawn = gcm.draw_samples(model, 4000)

    # 0.1 is the 1% critical distance for the 250 training rows.
    assert all(ks_2samp(drawn[node], FRESH[node]).statistic < 0.1 for node in SCM.nodes)
    assert np.allclose(drawn.corr().loc["y", FRESH.columns], FRESH.corr()["y"], atol=0.12)


@pytest.mark.parametrize("x", [-1.0, 1.0])
def test_interventional_samples_have_the_true_mean_and_spread(model, x):
    m = gcm.interventional_samples(model, {"x": lambda _: x}, num_samples_to_draw=4000).m

    assert m.mean() == pytest.approx(x, abs=0.3)
    assert m.std() == pytest.approx(np.exp(0.4 * x - 0.16), rel=0.2)


def test_average_causal_effect(model):
    effect = gcm.average_causal_effect(model, "y", {"x": lambda _: 1}, {"x": lambda _: 0}, num_samples_to_draw=5000)

    assert effect == pytest.approx(1, abs=0.25)


def test_counterfactuals_of_non_additive_noise_beat_an_additive_model(model, gp_model):
    intervention, facts = {"x": lambda x: -x}, FRESH[:200]
    truth = SCM.counterfactuals(intervention, FRESH_NOISE[:200]).y

    def error(fitted_model):
        result = bwgp.counterfactual_distribution(fitted_model, intervention, facts, num_samples=50)
        return np.abs(np.median(result.draws("y"), axis=1) - truth).mean()

    assert error(model) < 0.5 * error(gp_model)


@pytest.mark.parametrize("fact", [DATA.iloc[[5]], FRESH.iloc[[5]]], ids=["old", "new"])
def test_a_repeated_row_gives_the_counterfactual_distribution(model, fact):
    intervention = {"x": lambda x: x - 1}

    repeated = gcm.counterfactual_samples(model, intervention, observed_data=fact.iloc[[0] * 2000])
    ours = bwgp.counterfactual_distribution(model, intervention, fact, num_samples=2000).samples

    for node in ("m", "y"):
        assert ks_2samp(repeated[node], ours[node]).pvalue > 0.001


def test_a_repeated_rare_row_gives_it_as_closely_as_the_few_draws_that_fit_allow(model):
    fact, intervention = FRESH.nlargest(1, "m"), {"x": lambda x: x - 1}

    repeated = gcm.counterfactual_samples(model, intervention, observed_data=fact.iloc[[0] * 2000])
    ours = bwgp.counterfactual_distribution(model, intervention, fact, num_samples=2000).samples

    # The copies resample one bank of draws, so they are worth fewer independent ones. 1.95 is the test's 0.1% point.
    effective_size = 1 / (repeated.m.value_counts(normalize=True) ** 2).sum()
    assert effective_size > 200
    for node in ("m", "y"):
        assert ks_2samp(repeated[node], ours[node]).statistic < 1.95 * np.sqrt(1 / effective_size + 1 / 2000)


@pytest.mark.parametrize("culprit", ["m", "y"])
def test_anomalies_are_traced_to_their_node(model, culprit):
    noise = pd.DataFrame({"x": [0.2], "w": [0.3], "m": [0.1], "y": [0.1]}).assign(**{culprit: 6.0})
    anomaly = SCM.counterfactuals({}, noise)

    blame = gcm.attribute_anomalies(model, "y", anomaly, num_distribution_samples=500)
    scores = gcm.anomaly_scores(model, anomaly, num_samples_conditional=1000, num_samples_unconditional=1000)

    assert max(blame, key=lambda node: blame[node][0]) == culprit
    assert max(scores, key=lambda node: scores[node][0]) == culprit


def test_arrow_strength_is_the_variance_that_each_parent_brings(model):
    strength = gcm.arrow_strength(model, "y", max_num_runs=20, n_jobs=1)

    assert strength == pytest.approx({("m", "y"): 2, ("w", "y"): 4}, rel=0.3)


def test_intrinsic_causal_influence_is_the_variance_that_each_noise_brings(model):
    influence = gcm.intrinsic_causal_influence(
        model, "y", prediction_model="exact", num_samples_randomization=15, num_samples_baseline=1500
    )

    # x scales m's noise, and the two share that interaction, 1 - exp(-0.16). On the true SCM, DoWhy's estimates
    # have an sd of 0.15 at these sizes, and 0.02 for y.
    assert influence == pytest.approx({"x": 1.07, "m": 0.93, "w": 4, "y": 0.25}, abs=0.45)
    assert influence["y"] == pytest.approx(0.25, abs=0.1)


def test_parent_relevance(model):
    relevance, of_noise = gcm.parent_relevance(
        model, "y", num_samples_randomization=100, num_samples_baseline=300, shapley_config=ShapleyConfig(n_jobs=1)
    )

    assert relevance == pytest.approx({("m", "y"): 2, ("w", "y"): 4}, rel=0.3)
    assert of_noise.item() == pytest.approx(0.25, abs=0.2)


def test_distribution_change_blames_the_mechanism_that_changed(gp_model):
    changed = scm_with(offset=2).sample(250, seed=2)[0]

    blame = gcm.distribution_change(
        gp_model.clone(),
        DATA,
        changed,
        "y",
        num_samples=1000,
        difference_estimation_func=lambda old, new: new.mean() - old.mean(),
    )

    assert blame == pytest.approx({"x": 0, "w": 0, "m": 2, "y": 0}, abs=0.4)


def test_evaluate_causal_model_finds_the_true_share_of_variance(gp_model):
    result = gcm.evaluate_causal_model(
        gp_model,
        DATA,
        evaluate_causal_structure=False,
        evaluate_invertibility_assumptions=False,
        config=EvaluateCausalModelConfig(mechanism_evaluation_kfolds=2),
    )

    assert result.mechanism_performances["y"].r2 == pytest.approx(1 - 0.25 / 6.25, abs=0.03)
    assert result.overall_kl_divergence < 0.5


def test_refute_invertible_model_rejects_only_the_additive_model(model, gp_model):
    assert gcm.refute_invertible_model(model, DATA) == RejectionResult.NOT_REJECTED
    assert gcm.refute_invertible_model(gp_model, DATA) == RejectionResult.REJECTED


def test_confidence_intervals_over_refits(gp_model):
    query = gcm.fit_and_compute(
        gcm.average_causal_effect,
        gp_model,
        DATA,
        target_node="y",
        interventions_alternative={"w": lambda _: 1},
        interventions_reference={"w": lambda _: 0},
        num_samples_to_draw=1000,
    )

    centre, ((lower, upper),) = gcm.confidence_intervals(query, num_bootstrap_resamples=4)

    assert centre.item() == pytest.approx(2, abs=0.15)
    assert 0 < upper - lower < 0.4
