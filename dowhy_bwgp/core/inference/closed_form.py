"""Fits in which f is integrated out in closed form: the plain GP, and the paper's BW-GP."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.utils import vector_to_parameters

from dowhy_bwgp.arrays import row_chunks

from ..draws.bank import NUM_WARPS, balanced_normals
from ..draws.component import Component
from ..kernels.basis import Basis, select_basis
from ..kernels.evidence import GaussianRows, with_noise
from ..kernels.family import KernelFamily
from ..kernels.function import KernelFunction
from ..kernels.tuning import search_kernel
from ..normal import LOG_ROOT_TWO_PI
from ..observations import Observations
from ..priors import MIN_NOISE_VARIANCE
from ..settings import NetworkSettings, Settings
from ..tensors import DTYPE, inverse_root, map_rows
from ..warps.design import identity_warp
from ..warps.network import NetworkWarp
from .mean_field import maximise_elbo

MAX_NETWORK_ROWS = 2000


@dataclass(frozen=True)
class MixtureFit:
    """Components with their log posterior weights, and how the leading one got there."""

    components: list[Component]
    log_weights: list[float]
    trace: Tensor
    converged: bool


def known_noise(settings: Settings, data: Observations) -> float | None:
    """The noise variance that the user gave, in standard units. If each row has its own, a new one has their mean."""
    if settings.noise_variance is None:
        return float(data.weights @ data.noise_variances / data.weights.sum()) if data.has_known_noise.all() else None
    return max(settings.noise_variance / data.units.y_scale**2, 1e-2 * MIN_NOISE_VARIANCE)


def regress(features: Tensor, targets: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
    """Bayesian linear regression on features Φ (n, p) with standard normal weights, and row precisions W (n,).

    Gives the means (I + ΦᵀWΦ)⁻¹ ΦᵀW y, (k, p), for targets (n, k), and a root of the covariance (I + ΦᵀWΦ)⁻¹.
    """
    size = features.shape[1]
    gram, projection = torch.eye(size, dtype=DTYPE), features.new_zeros(size, targets.shape[1])
    for rows in row_chunks(len(features), size // 4):
        weighted = features[rows].T * precision[rows]
        gram += weighted @ features[rows]
        projection += weighted @ targets[rows]
    root = inverse_root(gram)
    return (root @ (root.T @ projection)).T, root


def fit_gp(data: Observations, settings: Settings, seed: int, previous: Tensor | None) -> MixtureFit:
    """y = f(x) + σu (the paper's Proposition 3), at the mode of the hyperparameters."""
    family = KernelFamily(settings, data)
    tuned = search_kernel(
        family, GaussianRows(data, data.lower, data.variances(1.0)), known_noise(settings, data), previous
    )
    basis, means, root = _condition_gp(family, tuned.raw, tuned.noise_variance, data, data.lower[:, None])
    level = torch.tensor([[0.5 * math.log(tuned.noise_variance)]], dtype=DTYPE)
    component = Component(KernelFunction.build(basis, root, tuned.raw, seed), identity_warp(), level, means, seed)
    return MixtureFit([component], [0.0], torch.tensor(tuned.trace, dtype=DTYPE), tuned.converged)


def fit_network(
    data: Observations, settings: Settings, network: NetworkSettings, generator: torch.Generator, seed: int
) -> MixtureFit:
    """The paper's recipe: the warp, the kernel and the noise climb Eq. 4 together."""
    if len(data) > MAX_NETWORK_ROWS:
        raise ValueError(
            f"The paper's recipe takes at most {MAX_NETWORK_ROWS:,} rows, but got {len(data):,}. "
            "Leave out hidden_dims, bound and prior_variance to use the default warp, which scales."
        )
    family = KernelFamily(settings, data)
    known = known_noise(settings, data)
    if family.periods:
        # Adam can neither find a period's narrow peak nor stay on it, so the periods are those of a plain GP.
        start = search_kernel(family, GaussianRows(data, data.lower, data.variances(1.0)), known)
        vector_to_parameters(start.raw, family.parameters)
    held = {id(period.parameter.raw) for period in family.periods}
    log_noise = torch.tensor(math.log(known or 0.5), dtype=DTYPE, requires_grad=known is None)
    warp = NetworkWarp((data.x.shape[1], *network.hidden_dims), settings.bins or 8, network.bound, 0.0)
    floor = MIN_NOISE_VARIANCE if known is None else 0.0

    def log_likelihood(weights: Tensor) -> Tensor:
        latent, log_derivative = warp.spline(data.x, weights[None]).forward(data.lower[:, None])
        factor = torch.linalg.cholesky(with_noise(family.gram(data.x), log_noise.exp() + floor))
        whitened: Tensor = torch.linalg.solve_triangular(factor, latent, upper=False)
        constant: Tensor = family.log_prior() - factor.diagonal().log().sum() - len(data) * LOG_ROOT_TWO_PI
        return (log_derivative - 0.5 * whitened.square()).sum(0) + constant

    posterior = maximise_elbo(
        log_likelihood,
        warp.size,
        prior_scale=math.sqrt(network.prior_variance),
        initial_scale=0.1 * math.sqrt(network.prior_variance),
        steps=settings.steps or 5719,
        draws=settings.draws_per_step or 16,
        learning_rate=settings.learning_rate or 0.03,
        generator=generator,
        parameters=[*(p for p in family.parameters if id(p) not in held), log_noise],
    )
    normals = torch.nn.functional.pad(balanced_normals(NUM_WARPS, warp.size, seed + 1), (0, 0, 0, 1))
    weights = posterior.mean + posterior.scale * normals
    latent = map_rows(
        lambda x, y: warp.spline(x, weights[None]).forward(y[:, None])[0], 32 * len(weights), data.x, data.lower
    )
    noise_variance = math.exp(log_noise.item()) + floor
    basis, means, root = _condition_gp(family, family.raw(), noise_variance, data, latent)
    warp = replace(warp, log_noise_scale=0.5 * math.log(noise_variance))
    return MixtureFit(
        [Component(KernelFunction.build(basis, root, family.raw(), seed), warp, weights, means, seed)],
        [0.0],
        posterior.trace,
        posterior.converged,
    )


def _condition_gp(
    family: KernelFamily, raw: Tensor, noise_variance: float, data: Observations, targets: Tensor
) -> tuple[Basis, Tensor, Tensor]:
    """The basis, and the mean and root of its weights given the targets (n,), under Gaussian noise."""
    precision = data.weights / data.variances(noise_variance)
    # Every row may be an anchor up to 2,048 rows. From there the cap falls, to keep the cost n m² level.
    max_anchors = max(int(math.sqrt(2048**3 / len(data))), 600)
    tolerance = 1e-9 if len(data) <= 100 or family.fixed else 1e-3
    with family.at(raw):
        basis = select_basis(family.spec(), data.x, precision, tolerance, max_anchors)
    return basis, *regress(basis.features(data.x), targets, precision)
