"""Options, errors and bookkeeping of the mechanisms."""

import copy

import gpytorch
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy import stats

import dowhy_bwgp as bwgp
from dowhy_bwgp.mechanisms.continuous import BWGPMechanism, GPMechanism

X = np.linspace(-2, 2, 40)[:, None]
Y = np.sin(X[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=40)


@pytest.fixture
def mechanism():
    mechanism = GPMechanism()
    mechanism.fit(X, Y)
    return mechanism


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.evaluate(X, Y),
        lambda m: m.estimate_noise(Y, X),
        lambda m: m.draw_samples(X),
        lambda m: m.draw_noise_samples(3),
        lambda m: m.elbo_trace,
    ],
)
def test_an_unfitted_mechanism_says_so(call):
    with pytest.raises(RuntimeError, match=r"BWGPMechanism .* is not fitted\. Call `gcm.fit"):
        call(BWGPMechanism())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.evaluate(np.hstack([X, X]), Y), r"has 1 parent\(s\), but got 2"),
        (lambda m: m.evaluate(X, Y[:5]), "one value of the noise .* each of the 40 rows"),
        (lambda m: m.evaluate([[np.inf]], [0.0]), "finite numbers in parent 1 of 1"),
        (lambda m: m.evaluate([[0.0]], [np.inf]), "finite numbers in the noise"),
        (lambda m: m.estimate_noise([-np.inf], [[0.0]]), "finite numbers in the target"),
        (lambda m: m.evaluate([["a"]], [0.0]), "Expected numbers in parent 1 of 1 .*'a'"),
        (lambda m: m.at_draw(-7), "A draw is a whole number"),
    ],
)
def test_a_bad_query_names_its_cause(mechanism, call, message):
    with pytest.raises(ValueError, match=message):
        call(mechanism)


def test_a_failed_fit_names_its_cause_and_leaves_no_trace(mechanism):
    noise = mechanism.draw_noise_samples(40)
    before = mechanism.evaluate(X, noise)
    for parents, target, message in [
        (X[:3], Y[:3], "Too few rows .* at least 5 .* got 3"),
        (np.hstack([X, X]), np.where(Y > 0.9, np.inf, Y), "infinite values"),
        (X, np.where(Y > 0, "yes", "no"), "Expected numbers .*'no'.*assign_causal_mechanisms"),
        (X, Y[:30], "each of the 40 rows"),
        (X[:, :0], Y, "at least one parent"),
    ]:
        with pytest.raises(ValueError, match=message):
            mechanism.fit(parents, target)
        np.testing.assert_array_equal(mechanism.evaluate(X, noise), before)


@pytest.mark.parametrize(
    "option",
    [
        {"noise_variance": 0},
        {"bins": 1},
        {"steps": 2.5},
        {"learning_rate": np.nan},
        {"hidden_dims": 10},
        {"kernel": "rbf"},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(option))} must"):
        BWGPMechanism(**option)


def test_options_reach_the_fit_and_survive_cloning():
    kernel = gpytorch.kernels.RBFKernel()
    original = GPMechanism(kernel=kernel, noise_variance=0.04, fit_hyperparameters=False)
    lengthscale = kernel.lengthscale.item()
    kernel.lengthscale = 99.0
    mechanism = original.clone()
    mechanism.fit(X, Y)
    gram = np.exp(-0.5 * (X - X.T) ** 2 / lengthscale**2)
    expected = gram @ np.linalg.solve(gram + 0.04 * np.eye(40), Y)
    np.testing.assert_allclose(mechanism.evaluate(X, np.zeros(40)).ravel(), expected, atol=1e-5)
    assert not original.is_fitted
    assert not mechanism.clone().is_fitted


def test_the_papers_recipe_is_reachable_and_keeps_its_trace():
    mechanism = BWGPMechanism(kernel=gpytorch.kernels.RBFKernel(), hidden_dims=[4], bins=4, steps=30, draws_per_step=2)
    mechanism.fit(X, Y)
    assert "ReLU network (4,)" in repr(mechanism)
    assert len(mechanism.elbo_trace) == 30
    np.testing.assert_allclose(mechanism.evaluate(X, mechanism.estimate_noise(Y, X)).ravel(), Y, atol=1e-6)


def test_repr_says_what_was_fitted(chains):
    assert repr(GPMechanism(noise_variance=0.5)) == "GPMechanism(noise_variance=0.5, not fitted)"
    mechanism = chains["BW-GP"].causal_mechanism("z")
    assert repr(mechanism).startswith("BWGPMechanism(column 'z', fitted on 2 parent(s): 120 rows")
    assert mechanism.posterior.describe() in repr(mechanism)
    assert "fixed at draw 3" in repr(mechanism.at_draw(3))
    assert repr(mechanism.clone()) == "BWGPMechanism(column 'z', not fitted)"


def test_labels_work_as_parents_without_an_assignment():
    labels = np.resize(["a", "b", "c"], 40)
    parents = np.column_stack([labels.astype(object), (np.arange(40) % 2 == 0).astype(object)])
    mechanism = GPMechanism()
    mechanism.fit(parents, 3.0 * (labels == "b") + (np.arange(40) % 2 == 0) + Y - np.sin(X[:, 0]))
    means = mechanism.evaluate(np.array([["a", False], ["b", False], ["c", True]], dtype=object), np.zeros(3))
    np.testing.assert_allclose(means.ravel(), [0, 3, 1], atol=0.2)
    np.testing.assert_array_equal(mechanism.training_parents, parents)


def test_a_clone_serves_other_parents_but_remembers_labels(mechanism):
    mechanism.clone().fit(np.hstack([X, X**2]), Y)
    labels = np.array(["rare", *np.resize(["a", "b"], 39)])
    mechanism.fit(labels, Y)
    fold = mechanism.clone()
    fold.fit(labels[1:], Y[1:])
    assert np.isfinite(fold.draw_samples(labels[:1])).all()
    assert fold.outside_training(labels[:2]).tolist() == [True, False]


def test_refit_takes_in_new_rows(mechanism):
    assert mechanism.outside_training([[0.0], [5.0]]).tolist() == [False, True]
    more = np.linspace(2, 6, 40)[:, None]
    mechanism.refit(np.vstack([X, more]), np.append(Y, np.sin(more[:, 0]) + Y - np.sin(X[:, 0])))
    assert mechanism.evaluate([[5.0]], [0.0]).item() == pytest.approx(np.sin(5), abs=0.15)
    assert not mechanism.outside_training([[5.0]])[0]


def test_samples_follow_the_predictive_distribution(chain):
    mechanism, parents = chain.causal_mechanism("y"), np.full((1000, 1), 1.5)
    for samples in (mechanism.draw_samples(parents), mechanism.evaluate(parents, mechanism.draw_noise_samples(1000))):
        assert stats.kstest(mechanism.pit(samples, parents), "uniform").pvalue > 1e-3


def test_no_rows_give_no_answers(mechanism):
    assert mechanism.evaluate(X[:0], Y[:0]).shape == mechanism.estimate_noise(Y[:0], X[:0]).shape == (0, 1)


@pytest.mark.parametrize("fit", [gcm.fit, bwgp.fit])
def test_a_refit_after_the_graph_was_edited(fitted, fit):
    price, u = np.random.normal(size=(2, 150))
    data = pd.DataFrame({"region": np.arange(150) % 3, "price": price, "y": 2 * price + 0.2 * u})
    model = fitted({"region": ["y"], "price": []}, data, kinds={"region": "unordered"})
    for change in (lambda: model.graph.add_edge("price", "y"), lambda: model.graph.remove_edge("region", "y")):
        change()
        fit(model, data)
        effect = gcm.average_causal_effect(
            model, "y", {"price": lambda _: 1}, {"price": lambda _: 0}, num_samples_to_draw=2000
        )
        assert effect == pytest.approx(2, abs=0.1)


def test_a_bootstrap_that_drops_a_rare_label(fitted):
    x, u = np.random.normal(size=(2, 120))
    data = pd.DataFrame({"x": x, "group": ["rare"] + ["common", "usual"] * 59 + ["usual"], "y": x + 0.3 * u})
    model = fitted([("x", "y"), ("group", "y")], data)
    gcm.fit(model, data[1:])
    moved = gcm.counterfactual_samples(model, {"x": lambda x: x + 1}, observed_data=data).y
    assert (moved - data.y).mean() == pytest.approx(1, abs=0.1)


def test_a_subclass_keeps_its_attributes_when_copied():
    mechanism = bwgp.GPMechanism()
    mechanism.tag = "mine"
    assert copy.deepcopy(mechanism).tag == "mine"
