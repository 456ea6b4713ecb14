"""The kernel's hyperparameters, by maximum marginal likelihood under their GPyTorch priors."""

import math
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from operator import attrgetter

import numpy as np
import torch
from gpytorch.kernels import Kernel
from scipy import optimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from .gpytorch_kernels import default_kernel, read_kernel
from .hamiltonian import sample_chain
from .kernels import KernelSpec
from .layers import LOG_ROOT_TWO_PI
from .observations import Observations
from .plain_kernels import kernel_from_plain, kernel_to_plain, log_prior_of
from .settings import Settings
from .tensors import DTYPE

MIN_NOISE_VARIANCE = 1e-8
_RAW_BOUNDS = (-20.0, 9.0)
_MIN_BLOCK_ROWS = 500
# The rows fix the noise more closely than the kernel, so it takes shorter steps.
_NOISE_STEP = 0.4
_WARM_UP = 6
_MAX_ROWS = 2000
_MAX_QUADRATIC_PARENTS = 6
# A wrong parabola does much harm beyond the data, so the prior odds are against it.
_QUADRATIC_LOG_ODDS = 2.5
# Makes the line search step back. An infinite loss would end it.
_HOPELESS = -1e12


@dataclass(frozen=True)
class Tuned:
    """A point in hyperparameter space. `raw` is the GPyTorch kernel's unconstrained parameters."""

    raw: Tensor
    noise_variance: float
    objective: float = -math.inf
    trace: tuple[float, ...] = ()
    converged: bool = True


class KernelTuner:
    """Owns a private copy of the kernel, and fits it to Gaussian observations of the latent function."""

    def __init__(self, settings: Settings, data: Observations) -> None:
        self.num_parents, self.free_columns = data.x.shape[1], data.free_columns
        self.weights, self.has_known_noise = data.kernel_weights, data.has_known_noise
        self.kernel: Kernel = (
            default_kernel(data)
            if settings.kernel is None
            else kernel_from_plain(kernel_to_plain(settings.kernel), within_priors=settings.fit_hyperparameters)
        )
        # The intercept's prior variance. A kernel that is used as given gets none.
        self.constant = 1.0 if settings.fit_hyperparameters else 0.0
        self.products: tuple[tuple[int, int], ...] = ()
        self.fixed: KernelSpec | None = None
        given, _ = read_kernel(self.kernel, self.num_parents, self.constant)
        if not settings.fit_hyperparameters:
            self.fixed = given if settings.kernel is None else given.standardised(data.units)
        self.parameters = [p for p in self.kernel.parameters() if p.requires_grad and self.fixed is None]
        self.initial = self.raw()

    def raw(self) -> Tensor:
        return parameters_to_vector(self.parameters).detach() if self.parameters else torch.zeros(0, dtype=DTYPE)

    def spec(self, raw: Tensor) -> KernelSpec:
        return self._read(raw)[0]

    def gram(self, x: Tensor) -> Tensor:
        """The differentiable kernel matrix, at the current parameters."""
        if self.fixed is not None:
            return self.fixed.gram(x)[0]
        matrix: Tensor = self.kernel(x).to_dense() + self.constant
        return matrix

    def log_prior(self) -> Tensor:
        values = [(prior, value(owner)) for _, owner, prior, value, _ in self.kernel.named_priors()]
        return sum((log_prior_of(*pair) for pair in values if self.parameters), torch.zeros((), dtype=DTYPE))

    def search(
        self,
        x: Tensor,
        y: Tensor,
        variances: Tensor,
        noise_variance: float | None,
        previous: Tensor | None = None,
    ) -> Tuned:
        """Climb from the two most promising of several starts. The noise is learnt unless it is given.

        The likelihood often has one mode that calls a part of the signal noise, and one that does not.
        """
        raws = [self.initial] if previous is None or previous.shape != self.initial.shape else [self.initial, previous]
        if self.parameters:
            named = [(name, p) for name, p in self.kernel.named_parameters() if p.requires_grad]
            is_length = parameters_to_vector(torch.full_like(p, name.endswith("lengthscale")) for name, p in named)
            raws += [self.initial + math.log(factor) * is_length for factor in (0.1, 0.4)]
        first_block = _blocks(x, self.weights)[:1]

        def best_start(raw: Tensor) -> Tuned:
            with torch.no_grad():
                objective, noise = max(
                    (self._objective(raw, math.log(noise), x, y, variances, first_block)[0], noise)
                    for noise in ([noise_variance] if noise_variance else [0.02, 0.4])
                )
            return Tuned(raw, noise, objective)

        starts = sorted(map(best_start, raws), key=attrgetter("objective"))[-2:]
        climbs = (self.tune(start, x, y, variances, noise_variance is None, 40) for start in starts)
        return max(climbs, key=attrgetter("objective"))

    def tune(self, start: Tuned, x: Tensor, y: Tensor, variances: Tensor, learn_noise: bool, max_steps: int) -> Tuned:
        """Climb from `start`. Row i's noise variance is ``variances[i]``, times ``noise_variance`` unless known."""
        blocks = _blocks(x, self.weights)
        log_noise = math.log(start.noise_variance)
        trace: list[float] = []
        # L-BFGS-B's first step is the gradient itself, so the loss is brought to about unit curvature.
        scale = math.sqrt(max(1.0, float(self.weights[torch.cat(blocks)].sum())))

        def loss(point: np.typing.NDArray[np.float64]) -> tuple[float, np.typing.NDArray[np.float64]]:
            value, gradient = self._objective(torch.tensor(point[:-1]), point[-1], x, y, variances, blocks)
            trace.append(max([value, *trace[-1:]]))
            return -value / scale, -gradient.numpy() / scale

        noise_bounds = (math.log(MIN_NOISE_VARIANCE), 5.0) if learn_noise else (log_noise, log_noise)
        result = optimize.minimize(
            loss,
            np.append(start.raw.numpy(), log_noise),
            jac=True,
            method="L-BFGS-B",
            bounds=[(min(_RAW_BOUNDS[0], r), max(_RAW_BOUNDS[1], r)) for r in start.raw.tolist()] + [noise_bounds],
            options={"maxiter": max_steps, "maxls": 8, "ftol": 1e-5, "gtol": 0.1 / scale},
        )
        raw, converged = torch.tensor(result.x[:-1]), result.get("nit", 0) < max_steps
        return Tuned(raw, math.exp(result.x[-1]), trace[-1], tuple(trace), converged)

    def sample(
        self,
        raw: Tensor,
        x: Tensor,
        y: Tensor,
        variances: Tensor,
        learn_noise: bool,
        length: int,
        generator: torch.Generator,
    ) -> Tensor:
        """A chain from the posterior of the raw parameters and, last, the log of a factor on the noise variances."""
        blocks = _blocks(x, self.weights)

        def log_density(point: Tensor) -> tuple[float, Tensor]:
            value, gradient = self._objective(
                point[:-1], float(point[-1]) * _NOISE_STEP * learn_noise, x, y, variances, blocks
            )
            gradient[-1] *= _NOISE_STEP * learn_noise
            return value, gradient

        chain = sample_chain(log_density, torch.cat([raw, raw.new_zeros(1)]), _WARM_UP, length, generator)
        chain[:, -1] *= _NOISE_STEP * learn_noise
        return chain

    def try_quadratic(self, linear: Tuned, x: Tensor, y: Tensor, variances: Tensor, learn_noise: bool) -> Tuned:
        """Add a quadratic trend if the evidence for it is strong, and return the hyperparameters that then hold."""
        num_values = {column: len(x[:, column].unique()) for column in self.free_columns}
        varying = [column for column, count in num_values.items() if count > 1]
        if not 0 < len(varying) <= _MAX_QUADRATIC_PARENTS:
            return linear
        self.products = tuple(
            (a, b) for a, b in combinations_with_replacement(varying, 2) if a != b or num_values[a] > 2
        )
        start = replace(linear, raw=self.initial)
        quadratic = self.tune(start, x, y, variances, learn_noise, max_steps=8)
        if quadratic.objective > linear.objective + _QUADRATIC_LOG_ODDS:
            return quadratic
        self.products = ()
        return linear

    def _read(self, raw: Tensor) -> tuple[KernelSpec, Tensor]:
        vector_to_parameters(raw.clone(), self.parameters)
        spec, numbers = read_kernel(self.kernel, self.num_parents, self.constant)
        return self.fixed or replace(spec, products=self.products), numbers

    def _objective(
        self, raw: Tensor, log_noise: float, x: Tensor, y: Tensor, variances: Tensor, blocks: list[Tensor]
    ) -> tuple[float, Tensor]:
        """The log posterior and its gradient in (raw, log noise), which is zero in raw when gradients are off."""
        spec, numbers = self._read(raw)
        log_prior = self.log_prior()
        # The noise's prior is flat in its standard deviation, so that a few rows cannot talk it down to zero.
        value = log_prior.item() + 0.5 * log_noise
        by_numbers, gradient = torch.zeros_like(numbers), torch.zeros(len(raw) + 1, dtype=DTYPE)
        gradient[-1] = 0.5
        for rows in blocks:
            gram, pull_back = spec.gram(x[rows])
            # A row of weight w is one with 1/w of the noise, and w - 1 more that agree with it.
            is_learnt, weights = ~self.has_known_noise[rows], self.weights[rows]
            noise = variances[rows] / weights * (log_noise * is_learnt.double()).exp()
            repeats = float((weights - 1)[is_learnt].sum())
            value -= 0.5 * repeats * log_noise
            factor, failed = torch.linalg.cholesky_ex(with_noise(gram, noise))
            if failed or not math.isfinite(value):
                return _HOPELESS, torch.zeros_like(gradient)
            solved = torch.cholesky_solve(y[rows, None], factor)
            value -= float(0.5 * y[rows] @ solved[:, 0] + factor.diagonal().log().sum()) + len(rows) * LOG_ROOT_TWO_PI
            if torch.is_grad_enabled():
                # The inverse is symmetric, and its transpose is the one laid out by rows.
                sensitivity = torch.cholesky_inverse(factor).T.addmm_(solved, solved.T, beta=-0.5, alpha=0.5)
                gradient[-1] += sensitivity.diagonal() @ (noise * is_learnt) - 0.5 * repeats
                by_numbers += pull_back(sensitivity)
        if torch.is_grad_enabled() and self.parameters:
            gradient[:-1] = parameters_to_vector(torch.autograd.grad(log_prior + by_numbers @ numbers, self.parameters))
        return value, gradient


def with_noise(gram: Tensor, noise: Tensor) -> Tensor:
    """gram + diag(noise), with a jitter that grows with the diagonal as rounding error does."""
    return gram.diagonal_scatter(noise + (1 + 1e-12) * gram.diagonal())


def _blocks(x: Tensor, weights: Tensor) -> list[Tensor]:
    """The rows of each term of a composite likelihood: one block while the exact likelihood is cheap.

    Random blocks see the long range. Once the rows outnumber them, blocks of neighbours see the fine detail.
    """
    rows = weights[: len(x)].nonzero()[:, 0]
    size = min(max(len(rows) // 8, _MIN_BLOCK_ROWS), _MAX_ROWS // 2)
    if len(rows) <= _MAX_ROWS:
        return list(rows.tensor_split(math.ceil(len(rows) / size)))
    count = _MAX_ROWS // size // 2
    blocks, remaining = list(rows[: count * size].split(size)), rows[count * size :]
    for _ in range(count):
        order = (x[remaining] - x[remaining[0]]).square().sum(1).argsort(stable=True)
        blocks.append(remaining[order[:size]])
        remaining = remaining[order[size:]].sort().values
    return blocks
