import pickle

import numpy as np
import pytest
import torch
from gpytorch import constraints, kernels, priors
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, Matern, WhiteKernel

from dowhy_bwgp.core import BANK_SIZE, Settings, fit_posterior, kernel_from_plain, kernel_on_features, kernel_to_plain
from dowhy_bwgp.core.kernels.reading import read_kernel


def rows(count, dims=2, noise=0.3):
    rng = np.random.default_rng(0)
    x = 3 + rng.normal(size=(count, dims))
    return x, 2 + np.sin(2 * x[:, 0]) + x[:, -1] + noise * rng.normal(size=count)


def fit(x, y, **settings):
    return fit_posterior(
        torch.tensor(x), torch.tensor(y), torch.tensor(y), Settings(warp=False, terms=False, **settings), seed=0
    )


def scaled(base, length, variance):
    kernel = kernels.ScaleKernel(base).double()
    base.lengthscale, kernel.outputscale = (torch.tensor(value, dtype=torch.float64) for value in (length, variance))
    return kernel


def twin_kernels(name):
    if name == "rbf":
        return scaled(kernels.RBFKernel(), 0.9, 4.0), 4.0 * RBF(0.9)
    linear = kernels.LinearKernel().double()
    linear.variance = 0.5
    return linear + scaled(kernels.MaternKernel(nu=name), 1.5, 2.0), 0.5 * DotProduct(0) + 2.0 * Matern(1.5, nu=name)


@pytest.mark.parametrize(("name", "count"), [("rbf", 60), (0.5, 60), (1.5, 60), (2.5, 60), ("rbf", 900), (2.5, 900)])
def test_posterior_matches_scikit_learn(name, count):
    (x, y), (ours, theirs) = rows(count), twin_kernels(name)
    posterior = fit(x, y, kernel=ours, noise_variance=0.09, fit_hyperparameters=False)
    points = 3 + 2.5 * np.random.default_rng(1).normal(size=(40, 2))
    reference = GaussianProcessRegressor(theirs, alpha=0.09, optimizer=None).fit(x, y)
    mean, covariance = reference.predict(points, return_cov=True)
    points = torch.tensor(points)
    np.testing.assert_allclose(posterior.gaussian().mean(points), mean, atol=1e-3)
    np.testing.assert_allclose(posterior.gaussian().covariance(points, points), covariance, atol=1e-4)
    np.testing.assert_allclose(posterior.gaussian().variance(points), covariance.diagonal(), atol=1e-4)


def test_inducing_points_agree_with_the_exact_posterior():
    x, y = rows(3200)
    ours, theirs = twin_kernels(2.5)
    posterior = fit(x, y, kernel=ours, noise_variance=0.09, fit_hyperparameters=False)
    assert len(posterior.gaussian().function.basis.anchors) < len(x)
    points = 3 + np.random.default_rng(1).normal(size=(40, 2))
    mean, sd = GaussianProcessRegressor(theirs, alpha=0.09, optimizer=None).fit(x, y).predict(points, return_std=True)
    assert (np.abs(posterior.gaussian().mean(torch.tensor(points)).numpy() - mean) < 0.02 * sd).all()


def test_learnt_hyperparameters_match_scikit_learn():
    x, y = rows(200)
    x, y = (x - x.mean(0)) / x.std(0, ddof=1), (y - y.mean()) / y.std(ddof=1)
    posterior = fit(x, y, kernel=kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=2)))
    theirs = ConstantKernel() * RBF([1, 1]) + ConstantKernel(1, "fixed") + WhiteKernel()
    reference = GaussianProcessRegressor(theirs).fit(x, y)
    assert posterior.gaussian().noise_variance == pytest.approx(reference.kernel_.k2.noise_level, rel=0.02)
    np.testing.assert_allclose(posterior.gaussian().mean(torch.tensor(x)), reference.predict(x), atol=0.01)


@pytest.mark.parametrize("dims", [1, 2, 5])
@pytest.mark.parametrize("name", ["rbf", 1.5, 2.5])
def test_draws_have_the_exact_spread_near_and_far_from_the_data(name, dims):
    x, y = rows(100, dims)
    posterior = fit(x, y, kernel=twin_kernels(name)[0], noise_variance=0.09, fit_hyperparameters=False)
    points = torch.tensor(3 + np.random.default_rng(1).normal(size=(60, dims)) * np.geomspace(0.3, 6, 60)[:, None])
    draws = posterior.value(points, torch.zeros(1, 1, dtype=torch.float64), torch.arange(BANK_SIZE)[None])
    # About 100 frequencies estimate a variance to 14%, so a standard deviation to 7%.
    np.testing.assert_allclose(draws.std(1) / posterior.gaussian().variance(points).sqrt(), 1, atol=0.21)
    np.testing.assert_allclose(draws.mean(1), posterior.gaussian().mean(points), atol=1e-6)


def composite_kernel():
    bounded = kernels.RBFKernel(active_dims=[0, 2], ard_num_dims=2, lengthscale_constraint=constraints.Interval(0.5, 4))
    inner = kernels.LinearKernel(ard_num_dims=3) + kernels.MaternKernel(nu=0.5, active_dims=[1])
    rough = kernels.MaternKernel(nu=1.5, lengthscale_prior=priors.GammaPrior(3.0, 6.0))
    return (kernels.ScaleKernel(bounded) + kernels.ScaleKernel(inner) + rough + kernels.MaternKernel()).double()


def test_kernel_values_and_gradients_match_gpytorch():
    kernel, x = composite_kernel(), torch.tensor(rows(30, 3)[0])
    spec, numbers = read_kernel(kernel, 3, 0.0)
    (matrix, pull_back), theirs = spec.gram(x), kernel(x).to_dense()
    torch.testing.assert_close(matrix, theirs, atol=1e-6, rtol=0)
    sensitivity = torch.cos(x @ x.T).fill_diagonal_(0)
    ours = torch.autograd.grad(pull_back(sensitivity) @ numbers, list(kernel.parameters()))
    torch.testing.assert_close(ours, torch.autograd.grad((sensitivity * theirs).sum(), list(kernel.parameters())))


def test_stored_kernel_keeps_values_bounds_and_priors():
    kernel, x = composite_kernel(), torch.tensor(rows(30, 3)[0])
    copy = kernel_from_plain(kernel_to_plain(kernel))
    torch.testing.assert_close(copy(x).to_dense(), kernel(x).to_dense())
    assert copy.kernels[0].base_kernel.raw_lengthscale_constraint.upper_bound == 4
    assert [(prior.concentration, prior.rate) for _, _, prior, _, _ in copy.named_priors()] == [(3, 6)]


def test_a_fit_obeys_bounds_and_leaves_the_kernel_alone():
    kernel = kernels.ScaleKernel(kernels.RBFKernel(lengthscale_constraint=constraints.Interval(3.0, 4.0)))
    posterior = fit(*rows(80), kernel=kernel)
    assert kernel.base_kernel.lengthscale.item() == 3.5
    assert 3 <= 1 / posterior.gaussian().function.basis.kernel.terms[0].inverse_lengths[0] < 3.2


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (kernels.RBFKernel(ard_num_dims=3), "ard_num_dims=3, but acts on 2"),
        (kernels.RBFKernel(active_dims=[2]), "there are 2 parent columns"),
    ],
)
def test_unusable_kernels_are_named(kernel, message):
    with pytest.raises(ValueError, match=message):
        fit(*rows(20), kernel=kernel)


def test_copied_rows_are_not_proof_of_no_noise():
    x, y = rows(60)
    assert fit(np.tile(x, (3, 1)), np.tile(y, 3)).gaussian().noise_variance == pytest.approx(
        fit(x, y).gaussian().noise_variance, rel=0.01
    )


class Tilted(priors.NormalPrior):
    def log_prob(self, x):
        return super().log_prob(x.log())


@pytest.mark.parametrize(
    ("prior", "low", "high"),
    [
        (priors.UniformPrior(3.0, 5.0), 3, 5),
        (priors.UniformPrior(1.0, 1.5, transform=torch.log), np.e, np.exp(1.5)),
        (priors.NormalPrior(2.0, 0.001, transform=lambda x: x.sqrt()), 3.9, 4.1),
        (priors.SmoothedBoxPrior(3.0, 5.0), 2.9, 5.1),
        (priors.MultivariateNormalPrior(torch.tensor([3.0, 4.0]), 1e-4 * torch.eye(2)), 2.9, 4.1),
        (priors.HorseshoePrior(1.0), 0.3, 100),
        (Tilted(1.0, 0.001), 2.6, 2.8),
    ],
)
def test_any_prior_holds_the_lengths_where_it_has_mass(prior, low, high):
    kernel = kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=2, lengthscale_prior=prior))
    posterior = fit(*rows(80), kernel=kernel_from_plain(pickle.loads(pickle.dumps(kernel_to_plain(kernel)))))
    lengths = 1 / posterior.gaussian().function.basis.kernel.terms[0].inverse_lengths
    assert posterior.converged
    assert ((low <= lengths) & (lengths <= high)).all()


def test_a_prior_on_a_function_of_the_parameters():
    kernel = kernels.RBFKernel(ard_num_dims=2)
    kernel.register_prior(
        "ratio_prior", priors.NormalPrior(2.0, 0.001), lambda k: k.lengthscale[0, 0] / k.lengthscale[0, 1]
    )
    inverse_lengths = fit(*rows(80), kernel=kernel).gaussian().function.basis.kernel.terms[0].inverse_lengths
    assert inverse_lengths[1] / inverse_lengths[0] == pytest.approx(2, abs=0.05)


def test_a_kernel_of_the_parents_acts_on_all_of_each_ones_features():
    kernel = kernels.ScaleKernel(kernels.RBFKernel(active_dims=[2, 0], ard_num_dims=2)) + kernels.LinearKernel(
        active_dims=[1]
    )
    kernel.kernels[0].base_kernel.lengthscale = torch.tensor([2.0, 4.0])
    spec, _ = read_kernel(kernel_from_plain(kernel_on_features(kernel_to_plain(kernel), [0, 0, 0, 1, 2])), 5, 0.0)
    assert spec.terms[0].inverse_lengths.tolist() == pytest.approx([0.25, 0.25, 0.25, 0, 0.5])
    assert (spec.linear > 0).tolist() == [False, False, False, True, False]
    with pytest.raises(ValueError, match=r"active_dims=\[2, 0\], but there are 2 parent"):
        kernel_on_features(kernel_to_plain(kernel), [0, 0, 0, 1])


@pytest.mark.parametrize(
    "kernel",
    [
        kernels.RFFKernel(20, num_dims=2),
        kernels.SpectralDeltaKernel(num_dims=2),
        kernels.RBFKernel(
            ard_num_dims=2, lengthscale_prior=priors.MultivariateNormalPrior(torch.ones(2), torch.eye(2))
        ),
        kernels.RBFKernel(ard_num_dims=2, lengthscale_prior=priors.NormalPrior(torch.ones(2), 1, transform=torch.log)),
    ],
)
def test_a_kernel_that_cannot_be_spread_over_a_labels_columns_says_so(kernel):
    plain = kernel_to_plain(kernel)
    assert kernel_from_plain(kernel_on_features(plain, [0, 1]))(torch.ones(3, 2).double()).shape == (3, 3)
    with pytest.raises(ValueError, match="a parent that holds labels takes a column for each label"):
        kernel_on_features(plain, [0, 1, 1, 1])
