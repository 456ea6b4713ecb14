"""Continuous mechanisms inside stock `gcm.counterfactual_samples`."""

import pickle

import gpytorch
import joblib
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy import stats

from dowhy_bwgp.core import CENTRAL, NUM_DRAWS
from dowhy_bwgp.mechanisms.continuous import BWGPMechanism, GPMechanism


def largest_error(result, facts, data):
    return ((result[facts.columns] - facts.to_numpy()).abs() / data[facts.columns].std()).max().max()


def with_outliers(data):
    """The data, then copies of 20 rows with one cell moved by 4 to 10,000 standard deviations."""
    moved = [
        data.head(20).assign(**{node: data[node].head(20) + size * data[node].std()})
        for node in ("x", "y", "z")
        for size in (4, -10, 100, -10_000)
    ]
    return pd.concat([data, *moved], ignore_index=True)


def test_the_fact_comes_back(chain, chain_data):
    facts = with_outliers(chain_data)
    assert largest_error(gcm.counterfactual_samples(chain, {}, observed_data=facts), facts, chain_data) < 1e-6


def test_nodes_out_of_reach_keep_their_values(chain, chain_data):
    facts = with_outliers(chain_data)
    result = gcm.counterfactual_samples(chain, {"w": lambda w: w + 1}, observed_data=facts)
    assert largest_error(result, facts[["x", "y"]], chain_data) < 1e-6
    assert (result.z - facts.z)[: len(chain_data)].mean() == pytest.approx(1, abs=0.1)


def test_the_fact_comes_back_through_a_deep_chain(fitted):
    rng = np.random.default_rng(1)
    columns = [rng.normal(size=560)]
    for depth in range(20):
        columns.append(columns[-1] + 0.3 * np.sin(2 * columns[-1]) + (0.01, 0.3)[depth % 2] * rng.normal(size=560))
    data = pd.DataFrame(np.column_stack(columns))
    model = fitted([(node, node + 1) for node in range(20)], data.head(60))
    assert largest_error(gcm.counterfactual_samples(model, {}, observed_data=data), data, data) < 1e-6


def test_nearby_interventions_can_be_subtracted(chain, chain_data):
    facts = chain_data[chain_data.x.abs() < 1]
    base, near, far = (
        gcm.counterfactual_samples(chain, {"x": lambda x, s=s: x + s}, observed_data=facts).y
        for s in (0.5, 0.501, 0.502)
    )
    # Every row lies on one smooth curve. With a new draw in each call, these slopes would differ by about 100.
    slopes = (near - base) / 0.001
    np.testing.assert_allclose((far - near) / 0.001, slopes, atol=0.05)
    true_slopes = 2 + 0.5 * np.exp(0.25) * (facts.y - 2 * facts.x).to_numpy()
    assert np.mean(slopes > 0) > 0.95  # About 1% of the posterior's curves do dip here.
    assert slopes.mean() == pytest.approx(true_slopes.mean(), abs=0.3)


def test_a_repeated_row_gives_the_distribution_of_exact_abduction(chain):
    mechanism, count = chain.causal_mechanism("y"), 2000
    noise = mechanism.estimate_noise(np.full(count, 1.5), np.full(count, 0.5))
    through_dowhy = mechanism.evaluate(np.full(count, -1.0), noise).ravel()
    abduction = mechanism.abduct([1.5], [[0.5]], np.random.randint(NUM_DRAWS, size=count), 0, 1.0, np.arange(1))
    exact = abduction.predict([np.array([[-1.0]])], np.array([0]), count)[0]
    assert through_dowhy.std() > 0
    assert stats.ks_2samp(through_dowhy, exact).statistic < 0.1  # Sampling alone gives up to 0.06.


@pytest.mark.parametrize("noise_sd", [0.1, 0.003])
def test_a_fact_where_the_function_is_far_less_certain_than_the_noise(noise_sd):
    """Few draws explain such a fact. The reference is the closed form, from a GP written out here."""
    x = np.linspace(-2, 2, 20)
    y = np.sin(2 * x) + noise_sd * np.random.normal(size=20)
    kernel = gpytorch.kernels.RBFKernel()
    mechanism = GPMechanism(kernel=kernel, noise_variance=noise_sd**2, fit_hyperparameters=False)
    mechanism.fit(x, y)
    points = np.append(x, [4.0, 4.3])  # The fact is y = 1.5 at 4, and the question is about 4.3.
    gram = np.exp(-0.5 * np.subtract.outer(points, points) ** 2 / kernel.lengthscale.item() ** 2)
    contrast = np.append(np.zeros(20), [-1, 1])
    weights = np.linalg.solve(gram[:21, :21] + noise_sd**2 * np.eye(21), gram[:21] @ contrast)
    mean, sd = 1.5 + weights @ np.append(y, 1.5), np.sqrt(contrast @ gram @ contrast - weights @ gram[:21] @ contrast)
    answers = mechanism.evaluate(np.full(1000, 4.3), mechanism.estimate_noise(np.full(1000, 1.5), np.full(1000, 4.0)))
    assert answers.mean() == pytest.approx(mean, abs=0.25 * sd)
    assert answers.std() == pytest.approx(sd, rel=0.2)


def test_a_sweep_over_plain_noise_follows_the_central_mechanism(chain):
    mechanism, sweep = chain.causal_mechanism("y"), np.linspace(-4, 4, 20_000)
    parents = np.full((len(sweep), 1), 0.3)
    values = mechanism.evaluate(parents, sweep).ravel()
    assert np.all(np.diff(values) > 0)
    np.testing.assert_array_equal(values, mechanism.at_draw(CENTRAL).evaluate(parents, sweep).ravel())


def test_evaluate_is_a_pure_function_of_each_row(chain, chain_data):
    mechanism, parents = chain.causal_mechanism("z"), chain_data[["w", "y"]].to_numpy()
    noise = np.vstack([mechanism.estimate_noise(chain_data.z[:60], parents[:60]), mechanism.draw_noise_samples(60)])
    expected = mechanism.evaluate(parents, noise)
    for rows in (np.random.permutation(120), np.arange(5, 120, 7), [3], [4, 4, 4], slice(None, None, -1)):
        np.testing.assert_allclose(mechanism.evaluate(parents[rows], noise[rows]), expected[rows], atol=1e-10)
    np.testing.assert_array_equal(mechanism.evaluate(parents.astype(object), noise.astype(object).ravel()), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(mechanism)).evaluate(parents, noise), expected)


def test_worker_processes_give_the_same_values(chains, chain_data):
    mechanism, parents = chains["BW-GP"].causal_mechanism("z"), chain_data[["w", "y"]].to_numpy()
    noise = mechanism.draw_noise_samples(120)
    [from_worker] = joblib.Parallel(n_jobs=2)([joblib.delayed(mechanism.evaluate)(parents[60:], noise[60:])])
    np.testing.assert_allclose(from_worker, mechanism.evaluate(parents, noise)[60:], atol=1e-10)


def test_a_drawn_mechanism_is_deterministic_and_differs_from_the_next(chain):
    mechanism = chain.causal_mechanism("y")
    drawn, answers = [mechanism.at_draw(draw) for draw in (5, 70_000)], []
    for one in drawn:
        noise = one.estimate_noise(np.full(3, 1.5), np.full(3, 0.5))
        np.testing.assert_allclose(one.evaluate(np.full(3, 0.5), noise), 1.5)
        answers.append(one.evaluate(np.full(3, 2.0), noise).ravel())
        abducted = one.abduct([1.5], [[0.5]], np.arange(3), 0, 1.0, np.arange(1)).predict(
            [np.array([[2.0]])], np.array([0]), 3
        )
        np.testing.assert_allclose(np.append(answers[-1], abducted), answers[-1][0])
    assert abs(answers[0][0] - answers[1][0]) > 1e-4
    assert mechanism.has_posterior
    assert not drawn[0].has_posterior


@pytest.mark.parametrize("kind", [GPMechanism, BWGPMechanism])
def test_a_seed_repeats_the_answer_and_units_only_rescale_it(fitted, chain_data, kind):
    def answer(x_unit=1.0, y_unit=1.0, shift=0.0, seed=0):
        data = pd.DataFrame({"x": chain_data.x * x_unit + shift, "y": chain_data.y * y_unit - shift})[:60]
        model = fitted([("x", "y")], data, seed=seed, mechanism=kind())
        return (gcm.counterfactual_samples(model, {"x": lambda x: x + x_unit}, observed_data=data).y + shift) / y_unit

    first = answer()
    np.testing.assert_array_equal(answer(), first)
    np.testing.assert_allclose(answer(x_unit=1e6, y_unit=1e-3, shift=50.0), first, atol=1e-3)
    assert np.abs(answer(seed=1) - first).max() > 1e-2


def test_fitting_one_node_leaves_another_alone(chains, chain_data):
    mechanism, parents = chains["BW-GP"].causal_mechanism("y"), chain_data[["x"]].to_numpy()
    noise = mechanism.draw_noise_samples(120)
    before = mechanism.evaluate(parents, noise)
    mechanism.clone().fit(parents[:30], -5 * chain_data.z[:30])
    np.testing.assert_array_equal(mechanism.evaluate(parents, noise), before)
