"""The default prior's sampler, against dense Gaussian algebra and plain enumeration."""

import math
from collections import Counter
from itertools import combinations_with_replacement

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal

from dowhy_bwgp.core import Settings
from dowhy_bwgp.core.observations import standardise
from dowhy_bwgp.core.terms.beyond import unseen_variances
from dowhy_bwgp.core.terms.catalogue import Catalogue, atom
from dowhy_bwgp.core.terms.chain import Chain
from dowhy_bwgp.core.terms.dictionary import Axis, Factor, Family, evaluate
from dowhy_bwgp.core.terms.gains import log_gains
from dowhy_bwgp.core.terms.regression import Evidence, Regression
from dowhy_bwgp.core.terms.ridges import new_ridges
from dowhy_bwgp.core.terms.structure import Form, Structure, Urns

NOISE = 0.4


def problem(function, count, num_parents=1):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, num_parents))
    y = torch.tensor(function(x) + NOISE * rng.normal(size=count))
    data = standardise(torch.tensor(x), y, y, Settings(), torch.Generator().manual_seed(0))
    precisions = np.full(count, (data.units.y_scale / NOISE) ** 2)
    return Catalogue(data), Evidence(data.x, data.points.numpy(), precisions, count, learns_noise=False)


def covariance(catalogue, evidence, products, spreads):
    features = catalogue.dictionary(products).features(evidence.x).numpy() * spreads
    return features @ features.T


def log_evidence(catalogue, evidence, covariances):
    total = covariance(catalogue, evidence, catalogue.lines, 1.0) + np.diag(1 / evidence.precisions) + sum(covariances)
    return multivariate_normal(cov=total).logpdf(evidence.targets)


def test_products_have_the_values_that_they_name():
    x = np.random.default_rng(0).normal(size=(50, 3))
    summed, compressed = Axis((0, 2), (2.0, -1.0)), Axis((1,), (5.0,), 1.0, True, 0.5, 2.0)
    products = [
        (),
        (Factor(Family.SIGMOID, summed, 3.0, 1.0),),
        (Factor(Family.COSINE, compressed), Factor(Family.STEP, Axis((0,)), -1.0, 0.3)),
        (Factor(Family.RAMP, Axis((2,))),),
    ]
    expected = [
        np.ones(50),
        expit(3 * (2 * x[:, 0] - x[:, 2]) + 1),
        np.cos((np.arcsinh(5 * x[:, 1] + 1) - 0.5) / 2) * (x[:, 0] < 0.3),
        x[:, 2].clip(min=0) ** 1.5,
    ]
    np.testing.assert_allclose(evaluate(products, torch.tensor(x)).T, expected, atol=1e-12)


def test_bayes_factors_are_ratios_of_normal_densities():
    catalogue, evidence = problem(lambda x: np.sin(2 * x[:, 0]), 40)
    chain = Chain(catalogue, evidence, Structure(np.ones(2)), catalogue.alone(0), 1.0, np.random.default_rng(0))
    gains = chain.pool.log_bayes_factors((0,), chain.solve([]), np.array([0.7]))[:, 0]
    for gain, own in zip(gains, chain.pool.shelves[(0,)].candidates, strict=True):
        added = covariance(catalogue, evidence, own.term.products, 0.7 * own.spreads)
        expected = log_evidence(catalogue, evidence, [added]) - log_evidence(catalogue, evidence, [])
        assert gain == pytest.approx(expected, abs=1e-6)


def test_a_term_that_rounding_has_made_indefinite_spoils_no_other():
    rng = np.random.default_rng(0)
    roots, pulls, amplitudes = rng.normal(size=(2, 6, 6)), rng.normal(size=(2, 6)), np.array([30.0, 1.0])
    grams = roots @ roots.mT
    grams[0] -= (np.linalg.eigvalsh(grams[0])[0] + 0.01) * np.eye(6)
    gains = log_gains([(grams, pulls)], amplitudes, 1.0)
    for gain, amplitude in zip(gains[1], amplitudes, strict=True):
        inner = np.eye(6) + amplitude**2 * grams[1]
        quadratic = amplitude**2 * pulls[1] @ np.linalg.solve(inner, pulls[1])
        assert gain == pytest.approx(0.5 * (quadratic - np.linalg.slogdet(inner)[1]))


def test_the_chain_visits_structures_as_often_as_their_posterior_says():
    catalogue, evidence = problem(lambda x: 0.25 * x[:, 0] ** 2, 20)
    shapes = {Form.PARABOLA: Family.SQUARE, Form.STEP: Family.STEP}
    terms = [atom(form, Factor(family, Axis((0,))), -0.5) for form, family in shapes.items()]
    chain = Chain(catalogue, evidence, Structure(np.ones(2)), terms, 1.0, np.random.default_rng(0))
    choices = [
        (own.term, covariance(catalogue, evidence, own.term.products, size * own.spreads), log_mass)
        for own in chain.pool.shelves[(0,)].candidates
        for size, log_mass in zip(chain.amplitudes, chain.log_masses, strict=True)
    ]
    kinds, scores = [], []
    for numbers in (own for count in range(5) for own in combinations_with_replacement(range(len(choices)), count)):
        chosen = [choices[number] for number in numbers]
        score = log_evidence(catalogue, evidence, [added for _, added, _ in chosen])
        for position, (term, _, log_mass) in enumerate(chosen):
            urns = Urns([earlier for earlier, _, _ in chosen[:position]], catalogue.pseudo_counts)
            score += urns.log_odds((0,)) + urns.log_shares((0,))[term.forms[0]] + term.log_mass + log_mass
        scores.append(score - sum(math.lgamma(1 + repeats) for repeats in Counter(numbers).values()))
        kinds.append(tuple(sorted(term.forms for term, _, _ in chosen)))
    expected, visits = Counter(), Counter()
    for kind, share in zip(kinds, softmax(scores), strict=True):
        expected[kind] += share
    for _ in range(8000):
        chain.step([(0,)])
        visits[tuple(sorted(term.forms for term in chain.structure().terms))] += 1 / 8000
    assert sum(share > 0.05 for share in expected.values()) >= 3
    # With about 2,500 independent visits, a share's standard error is at most 0.01.
    assert max(abs(visits[kind] - share) for kind, share in expected.items()) < 0.03


@pytest.mark.parametrize("curve", [np.exp, np.square, lambda t: 3 * np.tanh(2 * t)])
def test_a_ridge_is_found_along_its_true_direction(curve):
    direction = np.array([0.6, -0.6, 0.0, 0.5, 0.0, 0.2])
    catalogue, evidence = problem(lambda x: curve(x @ direction), 400, 6)
    (term,) = new_ridges(catalogue, Regression(catalogue, Structure(np.ones(7)), evidence, 1.0))
    found = np.array(term.products[0][0].axis.weights) / np.random.default_rng(0).normal(size=(400, 6)).std(0)
    assert abs(found @ direction) > 0.99 * np.linalg.norm(found) * np.linalg.norm(direction)


def test_without_evidence_there_is_one_surface_half_of_the_time():
    catalogue, evidence = problem(lambda x: 0 * x[:, 0], 30, 2)
    silent = Evidence(evidence.x, evidence.targets, 1e-9 * evidence.precisions, 30, learns_noise=False)
    chain = Chain(catalogue, silent, Structure(np.ones(3)), catalogue.surfaces, 1.0, np.random.default_rng(0))
    counts = []
    for _ in range(2000):
        chain.step([(0, 1)])
        counts.append(len(chain.structure().terms))
    assert max(counts) == 1
    # About 700 independent visits give a standard error of 0.02.
    assert np.mean(counts) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("bent", [0, 1])
def test_a_surface_may_change_course_along_the_parent_in_which_it_bends(bent):
    catalogue, _ = problem(lambda x: x[:, 0], 100, 2)
    surface = catalogue.surfaces[0]
    weights = [0, 0, 0, *(product == (catalogue.polynomial(bent, 2),) for product in surface.products)]
    values = dict(zip(surface.products, evaluate(surface.products, catalogue.sample).T, strict=True))
    structure, sizes = Structure(np.ones(3), (surface,), (np.ones(len(values)),)), Counter()
    for generator in map(np.random.default_rng, range(10)):
        for (ramp,), variance in unseen_variances(catalogue, structure, np.array(weights), values, generator).items():
            sizes[ramp.axis.parents[0]] += variance
    assert sizes[bent] > 1 > 1e-9 > sizes[1 - bent]
