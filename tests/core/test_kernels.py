"""Kernels beyond sums of linear, RBF and Matérn ones, against scikit-learn and closed forms."""

import copy
import io
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from dowhy import gcm
from gpytorch import constraints, kernels, likelihoods, priors
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, ExpSineSquared, RationalQuadratic

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning.risk.gaussian import PosteriorPart
from dowhy_bwgp.core import BANK_SIZE, Settings, fit_posterior, kernel_from_plain, kernel_on_features, kernel_to_plain
from dowhy_bwgp.core.kernels.general_term import kernel_matrix
from dowhy_bwgp.storage import _kernel_from_1

# scikit-learn takes the logarithm of the offset of a DotProduct, which is zero here.
pytestmark = pytest.mark.filterwarnings("ignore:divide by zero encountered in log")
NOISE = 0.09


def given(kernel, **values):
    return kernel.double().initialize(**{name: torch.tensor(v, dtype=torch.float64) for name, v in values.items()})


def periodic(period=1.3, **options):
    # GPyTorch's lengthscale is the square of scikit-learn's.
    return given(kernels.PeriodicKernel(**options), period_length=period, lengthscale=1.44)


def linear():
    return given(kernels.LinearKernel(), variance=1.0)


def rbf(length):
    return given(kernels.RBFKernel(), lengthscale=length)


def rational(length):
    return given(kernels.RQKernel(), lengthscale=length, alpha=0.8)


def rows(count, dims=1):
    rng = np.random.default_rng(0)
    x = 3 + 2 * rng.normal(size=(count, dims))
    return x, 1 + np.sin(2 * np.pi * x[:, 0] / 1.3) + 0.3 * rng.normal(size=count)


def fit(x, y, kernel, **settings):
    x, y = torch.tensor(x), torch.tensor(y)
    return fit_posterior(x, y, y, Settings(warp=False, terms=False, kernel=kernel, **settings), seed=0)


def fixed_fit(x, y, kernel):
    return fit(x, y, kernel, noise_variance=NOISE, fit_hyperparameters=False)


def draws_at(posterior, points):
    return posterior.value(torch.tensor(points), torch.zeros(1, 1).double(), torch.arange(BANK_SIZE)[None]).numpy()


def learnt(posterior, name):
    return posterior.gaussian().function.basis.kernel.general_terms[0].kernel["parameters"][name]["value"]


SINE = ExpSineSquared(1.2, 1.3)
TWINS = {
    "periodic": (periodic(), SINE, 1),
    "rational": (rational(1.5), RationalQuadratic(1.5, 0.8), 1),
    "rational in 5": (rational(4.0), RationalQuadratic(4.0, 0.8), 5),
    "fading period": (periodic() * rbf(6.0), SINE * RBF(6.0), 1),
    "growing period": (linear() * periodic() + rbf(2.0), DotProduct(0) * SINE + RBF(2.0), 1),
    "growing bumps": (linear() * rbf(2.0), DotProduct(0) * RBF(2.0), 2),
    "polynomial": (given(kernels.PolynomialKernel(3), offset=4.0), DotProduct(2.0) ** 3, 2),
    "nested": (
        given(kernels.ScaleKernel((linear() + rbf(3.0)) * (periodic() + rational(1.0))), outputscale=0.5)
        + given(kernels.ConstantKernel(), constant=2.0),
        0.5 * (DotProduct(0) + RBF(3.0)) * (SINE + RationalQuadratic(1.0, 0.8)) + ConstantKernel(2.0),
        1,
    ),
}


@pytest.mark.parametrize("name", TWINS)
def test_the_posterior_and_its_draws_match_scikit_learn_near_and_far(name):
    ours, theirs, dims = TWINS[name]
    x, y = rows(80, dims)
    posterior, reference = fixed_fit(x, y, ours), GaussianProcessRegressor(theirs, alpha=NOISE, optimizer=None)
    offsets = 2 * np.random.default_rng(1).normal(size=(30, dims))
    for centre in (3, 9, 60):
        points = centre + offsets
        mean, covariance = reference.fit(x, y).predict(points, return_cov=True)
        sd, draws, points = np.sqrt(covariance.diagonal()), draws_at(posterior, points), torch.tensor(points)
        np.testing.assert_allclose((posterior.gaussian().mean(points).numpy() - mean) / sd, 0, atol=0.01)
        np.testing.assert_allclose(posterior.gaussian().variance(points).sqrt(), sd, rtol=1e-3)
        errors = (posterior.gaussian().covariance(points, points).numpy() - covariance) / np.outer(sd, sd)
        np.testing.assert_allclose(errors, 0, atol=1e-3)
        # The bank's 512 pairs of draws estimate a standard deviation to 3%, and a correlation to 0.044.
        np.testing.assert_allclose(draws.std(1), sd, rtol=0.1)
        assert np.sqrt(np.mean(((np.cov(draws) - covariance) / np.outer(sd, sd)) ** 2)) < 0.07


def test_a_periodic_draw_repeats_far_from_the_origin():
    x, y = rows(80)
    points = 1e6 + np.linspace(0, 1, 30)[:, None]
    posterior = fixed_fit(x + 1e6, y, periodic())
    np.testing.assert_allclose(draws_at(posterior, points + 1300), draws_at(posterior, points), atol=1e-3)


def test_a_draw_does_not_depend_on_the_rows_beside_it():
    x, y = rows(60, 2)
    posterior = fixed_fit(x, y, kernels.MaternKernel(0.5) * kernels.RQKernel())
    points = np.vstack([x, x + 5, [[1e7, 0]]])
    together = draws_at(posterior, points)
    for row in (0, 7, 70):
        np.testing.assert_allclose(draws_at(posterior, points[[row]]), together[[row]], atol=1e-5)
    assert draws_at(posterior, points[:0]).shape == (0, BANK_SIZE)


def test_learnt_hyperparameters_match_scikit_learn():
    x, y = rows(120)
    x, y = (x - x.mean()) / x.std(ddof=1), (y - y.mean()) / y.std(ddof=1)
    posterior = fit(x, y, kernels.ScaleKernel(kernels.PeriodicKernel()), noise_variance=0.15)
    theirs = ConstantKernel() * ExpSineSquared(1, 0.68) + ConstantKernel(1, "fixed")
    reference = GaussianProcessRegressor(theirs, alpha=0.15).fit(x, y)
    assert learnt(posterior, "period_length") == pytest.approx(reference.kernel_.k1.k2.periodicity, rel=1e-3)
    np.testing.assert_allclose(posterior.gaussian().mean(torch.tensor(x + 5)), reference.predict(x + 5), atol=0.02)


@pytest.mark.parametrize(
    ("kernel", "period", "amplitude"),
    [
        (kernels.ScaleKernel(kernels.PeriodicKernel()), 0.11, np.ones_like),
        (kernels.ScaleKernel(kernels.PeriodicKernel()), 4.0, np.ones_like),
        (kernels.ScaleKernel(kernels.CosineKernel()), 0.7, np.ones_like),
        (kernels.SpectralMixtureKernel(2), 0.7, np.ones_like),
        (kernels.ScaleKernel(kernels.PeriodicKernel() * kernels.RBFKernel()), 0.7, np.ones_like),
        (kernels.LinearKernel() * kernels.PeriodicKernel(), 0.7, lambda x: x / 3),
    ],
)
def test_an_evident_period_is_found_from_the_default_values(kernel, period, amplitude):
    rng = np.random.default_rng(0)
    x, beyond = np.linspace(-5, 5, 150) + 0.03 * rng.normal(size=150), np.linspace(6, 8, 50)

    def truth(x):
        return amplitude(x) * np.sin(2 * np.pi * x / period)

    posterior = fit(x[:, None], truth(x) + 0.2 * rng.normal(size=150), kernel)
    assert (posterior.gaussian().mean(torch.tensor(beyond[:, None])).numpy() - truth(beyond)).std() < 0.2


def test_a_given_period_is_a_start_where_the_periodogram_misses_it():
    """The wave holds only the fifth and seventh harmonics of its period."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 12, size=150)
    y = np.sin(10 * np.pi * x) + np.sin(14 * np.pi * x) + 0.1 * rng.normal(size=150)
    kernel = given(kernels.PeriodicKernel(), period_length=1.001 / x.std(ddof=1), lengthscale=0.1)
    assert learnt(fit(x[:, None], y, kernel), "period_length") * x.std(ddof=1) == pytest.approx(1, abs=5e-4)


def test_bounds_priors_and_frozen_values_hold_and_the_kernel_is_left_alone():
    x, y = rows(60)
    kernel = periodic(2.5, period_length_constraint=constraints.Interval(2.0, 3.0)) * rational(1.0)
    kernel.kernels[0].raw_lengthscale.requires_grad_(False)
    kernel.kernels[1].register_prior("alpha_prior", priors.UniformPrior(5.0, 6.0), "alpha")
    before = copy.deepcopy(kernel.state_dict())
    first, second = (
        part["parameters"]
        for part in fit(x, y, kernel).gaussian().function.basis.kernel.general_terms[0].kernel["parts"]
    )
    assert 2 <= first["period_length"]["value"] <= 3
    assert first["lengthscale"]["value"] == pytest.approx(1.44)
    assert 5 <= second["alpha"]["value"] <= 6
    torch.testing.assert_close(kernel.state_dict(), before, rtol=0, atol=0)
    assert kernel.training


def needed_modules(thing):
    needed = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            needed.add(module.split(".")[0])
            return super().find_class(module, name)

    stored = pickle.dumps(thing)
    Recorder(io.BytesIO(stored)).load()
    return needed | {name for name in ("torch", "cloudpickle") if name.encode() in stored}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: kernels.PeriodicKernel(ard_num_dims=2, period_length_prior=priors.GammaPrior(2.0, 3.0)),
        lambda: kernels.CosineKernel(active_dims=[1]) * kernels.PiecewisePolynomialKernel(q=1),
        lambda: kernels.ScaleKernel(kernels.PolynomialKernel(3, active_dims=[1])) + kernels.ConstantKernel(),
        lambda: kernels.SpectralMixtureKernel(2, ard_num_dims=2),
        lambda: kernels.SpectralDeltaKernel(2, num_deltas=5),
        lambda: kernels.RFFKernel(6, num_dims=2),
        lambda: kernels.ArcKernel(kernels.MaternKernel(), ard_num_dims=2),
        lambda: kernels.AdditiveStructureKernel(kernels.RQKernel(), 2),
        lambda: kernels.NewtonGirardAdditiveKernel(kernels.RBFKernel(ard_num_dims=2), 2),
    ],
)
def test_a_stock_kernel_is_stored_as_plain_values(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        kernel, (x, y) = make().double(), rows(30, 2)
        for parameter in kernel.parameters():
            if parameter.requires_grad:
                parameter.data.normal_()
    mechanism = bwgp.GPMechanism(kernel=kernel, noise_variance=NOISE, fit_hyperparameters=False)
    mechanism.fit(x, y)
    assert needed_modules(mechanism) == {"numpy", "dowhy_bwgp"}
    points = torch.tensor(np.vstack([x, x[:10] + 1]))
    gram = kernel(points).to_dense().detach().numpy()
    expected = gram[:, :30] @ np.linalg.solve(gram[:30, :30] + NOISE * np.eye(30), y)
    reopened = pickle.loads(pickle.dumps(mechanism)).posterior
    np.testing.assert_allclose(reopened.gaussian().mean(points), expected, atol=1e-3)
    np.testing.assert_array_equal(draws_at(reopened, x + 9), draws_at(mechanism.posterior, x + 9))


def test_an_approximation_stands_for_its_base_kernel():
    base, x = rational(1.0), torch.tensor(rows(20)[0])
    for kernel in (
        kernels.GridInterpolationKernel(base, 10, 1),
        kernels.InducingPointKernel(base, x[:3], likelihoods.GaussianLikelihood()),
    ):
        matrix = kernel_matrix(kernel_from_plain(kernel_to_plain(kernel)), x, x)
        np.testing.assert_allclose(matrix.detach(), RationalQuadratic(1.0, 0.8)(x.numpy()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_product_over_the_parents_takes_any_two_sets_of_rows():
    x = rows(20, 2)[0]
    matrix = kernel_matrix(kernels.ProductStructureKernel(rbf(2.0), 2), torch.tensor(x), torch.tensor(x[:3]))
    np.testing.assert_allclose(matrix.detach(), RBF(2.0)(x, x[:3]))


def test_a_kernel_of_format_1_keeps_its_values_bounds_and_prior():
    stored = {"value": np.array([[2.0]]), "bounds": [np.array(1.0), np.array(3.0)], "learnt": False}
    base = {"name": "MaternKernel", "options": {"nu": 1.5, "ard_num_dims": None}, "prior": ["GammaPrior", 2.0, 4.0]}
    old = {"name": "AdditiveKernel", "options": {}, "parts": [base | stored]}
    (kernel,) = kernel_from_plain(kernel_on_features(_kernel_from_1(old), [0])).kernels
    assert (kernel.nu, kernel.lengthscale.item(), kernel.raw_lengthscale.requires_grad) == (1.5, 2, False)
    assert (kernel.raw_lengthscale_constraint.upper_bound, kernel.lengthscale_prior.rate) == (3, 4)


def test_a_users_class_matches_its_closed_form_and_survives_copies():
    class Brownian(kernels.Kernel):
        def forward(self, a, b, **ignored):
            return torch.minimum(a, b.T)

    x, y = rows(40, 2)
    x[:, 1] = np.abs(x[:, 1])
    mechanism = bwgp.GPMechanism(kernel=Brownian(active_dims=[1]), noise_variance=NOISE, fit_hyperparameters=False)
    mechanism.fit(x, y)
    times, later = x[:, 1], np.array([0.5, 3.0, 15.0, 40.0])
    across, points = np.minimum.outer(later, times), np.column_stack([later, later])
    solved = across @ np.linalg.inv(np.minimum.outer(times, times) + NOISE * np.eye(40))
    draws = draws_at(mechanism.posterior, points)
    np.testing.assert_allclose(draws.mean(1), solved @ y, atol=1e-5)
    np.testing.assert_allclose(draws.std(1), np.sqrt(later - (solved * across).sum(1)), rtol=0.1)
    for twin in (pickle.loads(pickle.dumps(mechanism)), copy.deepcopy(mechanism)):
        np.testing.assert_array_equal(draws_at(twin.posterior, points), draws)


def test_a_users_own_parameters_are_learnt():
    class Bell(kernels.Kernel):
        def __init__(self):
            super().__init__()
            self.sharpness, self.unused = torch.nn.Parameter(torch.tensor(8.0)), torch.nn.Parameter(torch.zeros(2))

        def forward(self, a, b, **ignored):
            return (-0.5 * (self.sharpness * (a - b.T)) ** 2).exp()

    x = np.linspace(0, 12, 100)[:, None]
    y = np.sin(6 * x[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=100)
    ours, stock = fit(x, y, Bell()), fit(x, y, kernels.RBFKernel())
    assert stock.gaussian().function.basis.kernel.terms[0].inverse_lengths > 9
    np.testing.assert_allclose(
        ours.gaussian().mean(torch.tensor(x)), stock.gaussian().mean(torch.tensor(x)), atol=0.003
    )


def test_values_by_parent_reach_every_feature_of_a_label():
    class Own(kernels.RBFKernel):
        pass

    own = given(Own(ard_num_dims=2, active_dims=[1, 0]), lengthscale=[1.0, 2.0])
    mixture = given(kernels.SpectralMixtureKernel(2, active_dims=[0]), mixture_weights=[1.0, 2.0])
    plain = kernel_to_plain(periodic([3.0, 4.0], ard_num_dims=2) * own * mixture)
    first, second, third = kernel_from_plain(kernel_on_features(plain, [0, 0, 0, 1])).kernels
    assert first.period_length[0].tolist() == pytest.approx([3, 3, 3, 4])
    assert second.active_dims.tolist() == [3, 0, 1, 2]
    assert second.lengthscale[0].tolist() == pytest.approx([1, 2, 2, 2])
    assert (third.mixture_means.shape, third.mixture_weights.tolist()) == ((2, 1, 3), pytest.approx([1, 2]))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (kernels.ScaleKernel(kernels.PeriodicKernel(batch_shape=torch.Size([2]))), "must not be batched"),
        (kernels.MultitaskKernel(kernels.RBFKernel(), 2), "MultitaskKernel is a multi-output kernel"),
        (kernels.RBFKernel() + kernels.ScaleKernel(kernels.RBFKernelGrad()), "RBFKernelGrad is a derivative kernel"),
        (kernels.IndexKernel(2), "defined only on the indices of tasks"),
        (kernels.CosineKernel(), "CosineKernel is so on one column only"),
        (kernels.RQKernel(ard_num_dims=3) * kernels.RBFKernel(), "ard_num_dims=3, but acts on 2"),
        (kernels.RFFKernel(4, num_dims=3), "fails on 2 parent column"),
    ],
)
def test_a_refusal_names_its_cause(kernel, message):
    with pytest.raises(ValueError, match=message):
        bwgp.GPMechanism(kernel=kernel).fit(*rows(30, 2))


@pytest.mark.parametrize(
    ("kind", "options"),
    [(bwgp.GPMechanism, {}), (bwgp.BWGPMechanism, {}), (bwgp.BWGPMechanism, {"hidden_dims": (4,), "steps": 60})],
)
def test_counterfactuals_follow_a_learnt_period_beyond_the_data(kind, options):
    x, y = rows(100)
    data = pd.DataFrame({"x": x[:, 0], "y": y})
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y")]))
    mechanism = kind(kernel=kernels.ScaleKernel(kernels.PeriodicKernel()), **options)
    bwgp.assign_causal_mechanisms(model, data, mechanism=mechanism)
    gcm.util.general.set_random_seed(0)
    gcm.fit(model, data)
    answers = gcm.counterfactual_samples(model, {"x": lambda x: x + 10.5 * 1.3}, observed_data=data)
    assert (answers["y"] - (y - 2 * np.sin(2 * np.pi * x[:, 0] / 1.3))).std() < 0.35


def test_active_learning_sees_the_exact_variance_of_a_growing_kernel():
    (x, y), (ours, theirs, _) = rows(40), TWINS["growing period"]
    targets, candidates = np.linspace(0, 20, 9)[:, None], np.linspace(-30, 30, 11)[:, None]
    reference = GaussianProcessRegressor(theirs, alpha=NOISE, optimizer=None).fit(x, y)
    features, unexplained, _ = PosteriorPart.build(fixed_fit(x, y, ours).gaussian(), targets[:0], targets).view(
        candidates
    )
    sd = reference.predict(candidates, return_std=True)[1]
    np.testing.assert_allclose((features**2).sum(1) + unexplained, sd**2, rtol=1e-3)
