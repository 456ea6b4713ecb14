"""The default mechanism's counterfactual intervals, against SCMs whose noise is known."""

import numpy as np
import pytest
from scipy.stats import norm, uniform

import dowhy_bwgp as bwgp
from dowhy_bwgp.datasets import Equation, KnownSCM

EQUATIONS = [
    lambda u, x: np.exp(0.5 * x + 0.4 * u),
    lambda u, x: np.sin(1.5 * x) + 0.3 * np.exp(0.5 * x) * u,
    lambda u, x: x**2 / 2 + 0.5 * np.exp(0.6 * u),
]
SEEDS = range(5)


def test_counterfactual_intervals_cover_the_truth_at_their_stated_rate(fitted):
    ranks, errors = [], []
    for number, (equation, seed) in enumerate((equation, seed) for equation in EQUATIONS for seed in SEEDS):
        scm = KnownSCM({"x": uniform(-2, 4), "y": Equation(["x"], equation, norm())})
        model = fitted(scm.graph, scm.sample(60, seed=number)[0], bwgp.BWGPMechanism())
        facts, noise = scm.sample(200, seed=100 + number)
        action = {"x": np.random.default_rng(seed).uniform(-2, 2, 200)}
        truth = scm.counterfactuals(action, noise).y.to_numpy()

        draws = bwgp.counterfactual_distribution(model, action, facts, num_samples=300).draws("y")

        ranks.append((draws < truth[:, None]).mean(axis=1))
        errors.append(np.abs(np.median(draws, axis=1) - truth).mean() / np.abs(facts.y - truth).mean())
    distance = np.abs(np.array(ranks) - 0.5)
    # A data set's rows share its fit, so its two coverages vary by 0.12 and 0.19. These are three standard errors.
    assert (distance < 0.45).mean() == pytest.approx(0.9, abs=0.1)
    assert (distance < 0.25).mean() == pytest.approx(0.5, abs=0.15)
    assert np.mean(errors) < 0.25  # Of the error of answering with the fact.
