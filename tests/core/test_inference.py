import numpy as np
import pyro
import pytest
import torch
from scipy import stats
from scipy.special import ndtr

from dowhy_bwgp.core import NUM_DRAWS, NetworkSettings, Settings, fit_posterior
from dowhy_bwgp.core.inference import natural_gradient
from dowhy_bwgp.core.inference.curvature import DesignMatrix, expand
from dowhy_bwgp.core.inference.mean_field import maximise_elbo
from dowhy_bwgp.core.kernels.basis import select_basis
from dowhy_bwgp.core.kernels.default import default_kernel
from dowhy_bwgp.core.kernels.reading import read_kernel
from dowhy_bwgp.core.observations import standardise
from dowhy_bwgp.core.warps.design import design_warp
from dowhy_bwgp.core.warps.screening import NoiseParents
from dowhy_bwgp.storage import from_stored, to_stored

MECHANISMS = {
    "noise scale": lambda x, u: x + np.exp(0.6 * x - 0.7) * u,
    "noise shape": lambda x, u: np.sin(x) + 0.3 * stats.expon.ppf(ndtr(u)),
    "target spline": lambda x, u: np.exp(0.8 * x + 0.4 * u),
    "no warp": lambda x, u: np.sin(2 * x) + 0.3 * u,
}


def sample(mechanism, count, seed):
    x, u = np.random.default_rng(seed).normal(size=(2, count))
    return torch.tensor(x[:, None]), torch.tensor(mechanism(x, u)), u


def fit(x, y, **settings):
    return fit_posterior(x, y, y, Settings(**settings), seed=0)


def counterfactual_error(posterior, mechanism):
    x, y, u = sample(mechanism, 200, seed=1)
    conditioned = posterior.condition(x, y, y, torch.arange(100) * 10_007, seed=0)
    draws = conditioned.value(x.flip(0)[:, None], torch.arange(200), conditioned.noise)
    return np.abs(draws.median(1).values.numpy() - mechanism(x.flip(0)[:, 0].numpy(), u)).mean() / y.std().item()


@pytest.fixture(scope="module")
def fits():
    return {name: fit(*sample(mechanism, 250, seed=0)[:2]) for name, mechanism in MECHANISMS.items()}


@pytest.mark.parametrize("name", MECHANISMS)
def test_the_true_structure_leads_and_gives_true_counterfactuals(fits, name):
    assert fits[name].mixture.components[0].warp.describe() == name
    # Ten parameters from 250 rows leave about 0.2 noise standard deviations, and the noise is half the target's.
    assert counterfactual_error(fits[name], MECHANISMS[name]) < 0.1


@pytest.mark.parametrize("name", MECHANISMS)
def test_density_cdf_moments_and_samples_agree(fits, name):
    posterior, rng, count = fits[name], np.random.default_rng(0), 20_000
    x = torch.full((count, 1), 0.5, dtype=torch.float64)
    values = posterior.value(x, torch.tensor(rng.normal(size=count)), torch.tensor(rng.integers(NUM_DRAWS, size=count)))
    grid = torch.linspace(*values.quantile(torch.tensor([0.2, 0.9], dtype=torch.float64)), 200, dtype=torch.float64)
    assert posterior.cdf(x[:2], grid[[0, -1]]).tolist() == pytest.approx([0.2, 0.9], abs=0.015)
    assert torch.trapezoid(posterior.log_likelihood(x[:200], grid, grid).exp(), grid) == pytest.approx(0.7, abs=0.015)
    means, variances = posterior.moments(x[:1], torch.arange(1024))
    assert means.mean().item() == pytest.approx(values.mean().item(), abs=4 * values.std().item() / count**0.5)
    assert (variances.mean() + means.var()).item() == pytest.approx(values.var().item(), rel=0.08)


def test_stored_posterior_answers_the_same(fits):
    posterior, (x, y, _) = fits["noise shape"], sample(MECHANISMS["noise shape"], 50, seed=1)
    draws = torch.arange(50) * 10_007
    assert torch.equal(
        from_stored(to_stored(fit=posterior), "mechanism")["fit"].noise(x, y, draws), posterior.noise(x, y, draws)
    )


def test_doubt_about_the_scale_grows_beyond_the_data_but_stays_bounded(fits):
    x = torch.tensor([[0.0], [5.0], [1e6]], dtype=torch.float64)
    log_scales = fits["noise scale"].moments(x, torch.arange(1024))[1].log() / 2
    assert log_scales[1].std() > 4 * log_scales[0].std()
    assert log_scales[2].median() < log_scales[1].median() + 1


@pytest.mark.parametrize("seed", range(3))
def test_draws_stay_sane_far_beyond_a_finely_fitted_warp(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, 300)
    # The noise's scale and shape both swing with x, so their weights are large.
    noise = 0.03 * np.exp(np.sin(9 * x)) * stats.skewnorm.ppf(rng.random(300), 8 * np.sin(5 * x))
    posterior = fit(torch.tensor(x[:, None]), torch.tensor(x + noise))
    far = torch.full((20_000, 1), 4.0, dtype=torch.float64)
    normals, draws = torch.tensor(rng.normal(size=20_000)), torch.tensor(rng.integers(NUM_DRAWS, size=20_000))
    values = posterior.value(far, normals, draws)
    assert values.mean().item() == pytest.approx(4, abs=0.5)
    assert (values.quantile(0.75) - values.quantile(0.25)) < 2
    # A few draws of f grow exponentially out here, but the warp must not.
    assert (values - posterior.value(far, 0 * normals, draws)).std() < 2


def test_a_wild_value_does_not_move_the_answers():
    x, y, _ = sample(MECHANISMS["no warp"], 250, seed=0)
    y[0] = 1e4
    assert counterfactual_error(fit(x, y), MECHANISMS["no warp"]) < 0.1


def test_rows_beyond_the_structure_search_are_used():
    mechanism = MECHANISMS["noise scale"]
    x, y, _ = sample(mechanism, 1200, seed=0)
    grid, noise = torch.linspace(-1, 1, 9, dtype=torch.float64)[:, None], torch.ones(1, 1, dtype=torch.float64)
    few, many = (fit(x[:n], y[:n]).value(grid, noise, torch.arange(1024)[None]) for n in (300, 1200))
    assert many.std(1).mean() / few.std(1).mean() == pytest.approx(0.5, abs=0.15)
    assert ((many.mean(1) - torch.tensor(mechanism(grid[:, 0].numpy(), 1))).abs() < 3 * many.std(1)).all()


def test_a_slight_trend_in_the_noise_is_found_just_above_the_rows_that_are_searched():
    x, y, _ = sample(lambda x, u: x + np.exp(0.05 * x) * u, 31_000, seed=0)
    _, variances = fit(x, y).moments(x.new_tensor([[-1.0], [1.0]]), torch.arange(0, 1024, 8))
    # A slope of the log scale has a standard error of 0.004 on these rows, and a curve about twice that.
    assert variances.log().mean(1).diff().item() / 4 == pytest.approx(0.05, abs=0.025)


def test_the_papers_recipe_learns_noise_that_a_gp_cannot():
    mechanism = MECHANISMS["target spline"]
    x, y, _ = sample(mechanism, 120, seed=0)
    posterior = fit(x, y, network=NetworkSettings(), steps=250, draws_per_step=4)
    assert len(posterior.elbo_trace) == 250
    assert counterfactual_error(posterior, mechanism) < 0.75 * counterfactual_error(fit(x, y, warp=False), mechanism)


def test_mean_field_recovers_a_conjugate_posterior_and_its_evidence():
    observed = torch.tensor([2.0, -1.0], dtype=torch.float64)
    result = maximise_elbo(
        lambda weights: torch.distributions.Normal(weights, 0.5).log_prob(observed).sum(1),
        2,
        prior_scale=1.0,
        initial_scale=1.0,
        steps=200,
        draws=256,
        learning_rate=0.05,
        generator=torch.Generator().manual_seed(0),
    )
    assert result.mean.tolist() == pytest.approx([1.6, -0.8], abs=0.01)
    assert result.scale.tolist() == pytest.approx([0.2**0.5] * 2, rel=0.03)
    assert result.trace[-20:].mean() == pytest.approx(stats.norm(0, 1.25**0.5).logpdf(observed).sum(), abs=0.06)


@pytest.mark.parametrize("width", [0.0, 0.3])
def test_gradient_matches_autograd_and_curvature_matches_the_fisher_information(width):
    generator, count = torch.Generator().manual_seed(0), 20_000
    x, y = torch.randn(2, count, dtype=torch.float64, generator=generator)
    lower, upper = (y, y) if not width else ((y / width).floor() * width, (y / width).floor() * width + width)
    data = standardise(x[:, None], lower, upper, Settings(), generator)
    basis = select_basis(read_kernel(default_kernel(data), 1, 1.0)[0], data.x[:200], torch.ones_like(y), 1.0, 3)
    design = DesignMatrix.build(data, basis, design_warp(data, 7, None, NoiseParents([0], 1, 0.0), 0.0, generator))
    # At zero weights the model is y ~ N(0, 1), which is the truth.
    weights = torch.zeros(1, design.size, dtype=torch.float64, requires_grad=True)
    expansion = expand(design, weights.detach(), torch.zeros(count, 1, dtype=torch.long))
    torch.testing.assert_close(expansion.gradient, torch.autograd.grad(design.log_likelihood(weights), weights)[0][0])
    for direction in torch.randn(3, 1, design.size, dtype=torch.float64, generator=generator):
        ahead, behind = (
            design.noise_map(step * direction).log_likelihood(data.lower[:, None], data.upper[:, None])
            for step in (1e-6, -1e-6)
        )
        information = ((ahead - behind) / 2e-6).square()
        error = information.std() * count**0.5
        assert abs(direction @ expansion.curvature @ direction.T - information.sum()) < 4 * error


def test_a_fit_leaves_global_state_alone_and_works_without_gradients():
    x, y, _ = sample(MECHANISMS["no warp"], 30, seed=0)
    state, expected = torch.get_rng_state(), fit(x, y)
    torch.set_num_threads(2)
    try:
        with torch.no_grad():
            posterior = fit(x, y)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    np.testing.assert_array_equal(posterior.elbo_trace, expected.elbo_trace)
    assert torch.equal(torch.get_rng_state(), state)
    assert not list(pyro.get_param_store().keys())


def test_a_fit_works_in_inference_mode():
    with torch.inference_mode():
        x, y, _ = sample(MECHANISMS["no warp"], 40, seed=0)
        posterior = fit(x, y)
    assert torch.equal(posterior.noise(x, y, torch.arange(40)), fit(x.clone(), y.clone()).noise(x, y, torch.arange(40)))


def test_convergence_is_that_of_the_natural_gradient_stage(fits, monkeypatch):
    assert all(posterior.converged for posterior in fits.values())
    # Steps this short leave the warp far from its optimum.
    monkeypatch.setattr(natural_gradient, "_MAX_LOG_STEP", 0.005)
    assert not fit(*sample(MECHANISMS["noise scale"], 250, seed=0)[:2]).converged


def test_a_repeated_row_gets_the_answers_that_it_gets_among_others():
    posterior = fit(*sample(MECHANISMS["noise scale"], 100, seed=0)[:2])
    rng = np.random.default_rng(0)
    x = posterior.x[[0] * 300 + [1]]
    noise, draws = torch.tensor(rng.normal(size=301)), torch.tensor(rng.integers(NUM_DRAWS, size=301))
    torch.testing.assert_close(posterior.value(x[:-1], noise[:-1], draws[:-1]), posterior.value(x, noise, draws)[:-1])
