"""The kernel's hyperparameters, by maximum marginal likelihood under their GPyTorch priors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import torch
from gpytorch.kernels import Kernel
from scipy import optimize
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from dowhy_bwgp.arrays import Floats

from ..normal import LOG_ROOT_TWO_PI
from ..observations import Observations
from ..settings import Settings
from ..tensors import DTYPE
from .default import default_kernel
from .general_term import kernel_matrix
from .parameters import confine_to_priors, learnt_hyperparameters, log_prior_of
from .periods import learnt_periods, move_to_peaks
from .plain import kernel_from_plain, kernel_to_plain
from .reading import has_general_terms, read_kernel, require_covariance
from .spec import KernelSpec

MIN_NOISE_VARIANCE = 1e-8
_RAW_BOUNDS = (-20.0, 9.0)
_MIN_BLOCK_ROWS = 500
_PERIOD_ROWS = 300
_MAX_ROWS = 2000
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
        self.x, self.num_parents = data.x, data.x.shape[1]
        self.weights, self.has_known_noise = data.kernel_weights, data.has_known_noise
        self.kernel: Kernel = (
            default_kernel(data) if settings.kernel is None else kernel_from_plain(kernel_to_plain(settings.kernel))
        )
        if settings.kernel is not None and settings.fit_hyperparameters:
            confine_to_priors(self.kernel)
        self.is_general = has_general_terms(self.kernel, self.num_parents)
        if self.is_general:
            units = data.units
            seen = data.x if settings.fit_hyperparameters else units.x_centre + units.x_scale * data.x
            require_covariance(self.kernel, seen)
        # The intercept's prior variance. A kernel that is used as given gets none.
        self.constant = 1.0 if settings.fit_hyperparameters else 0.0
        self.fixed: KernelSpec | None = None
        if not settings.fit_hyperparameters:
            given, _ = read_kernel(self.kernel, self.num_parents, self.constant)
            self.fixed = given if settings.kernel is None else given.standardised(data.units)
        self.parameters = [p for p in self.kernel.parameters() if p.requires_grad and self.fixed is None]
        self.periods = learnt_periods(self.kernel, self.num_parents) if self.parameters else []
        self.initial = self.raw()
        if not self.log_prior().isfinite():
            raise ValueError("The kernel's initial values lie where one of its priors has no mass.")

    def raw(self) -> Tensor:
        return parameters_to_vector(self.parameters).detach() if self.parameters else torch.zeros(0, dtype=DTYPE)

    def move_to(self, raw: Tensor) -> None:
        vector_to_parameters(raw.clone(), self.parameters)

    def spec(self, raw: Tensor) -> KernelSpec:
        self.move_to(raw)
        return self.fixed or read_kernel(self.kernel, self.num_parents, self.constant)[0]

    def gram(self, x: Tensor) -> Tensor:
        """The differentiable kernel matrix, at the current parameters."""
        if self.fixed is not None:
            return self.fixed.gram(x)[0]
        return kernel_matrix(self.kernel, x, x) + self.constant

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

        The likelihood often has one mode that calls a part of the signal noise, and one that does not. With periods
        it has many, so the periodogram's peaks are starts too, and one climb always begins at the given periods.
        """
        is_new = previous is not None and previous.shape == self.initial.shape and not previous.equal(self.initial)
        first_block = _blocks(x, self.weights)[:1]
        is_length = self._entries_of("lengthscale", "mixture_scales")

        def best_start(raw: Tensor) -> Tuned:
            with torch.no_grad():
                objective, noise = max(
                    (self._objective(raw, math.log(noise), x, y, variances, first_block)[0], noise)
                    for noise in ([noise_variance] if noise_variance else [0.02, 0.4])
                )
            return Tuned(raw, noise, objective)

        def at_several_lengths(raw: Tensor) -> list[Tuned]:
            factors = (1, 0.1, 0.4) if is_length.any() else (1,)
            return [best_start(raw + math.log(factor) * is_length) for factor in factors]

        objective = attrgetter("objective")
        given = at_several_lengths(self.initial)
        others = [best_start(previous)] if previous is not None and is_new else []
        if self.periods:
            others += at_several_lengths(self._at_peaks(x, y, variances, noise_variance or 0.1))
            starts = [max(given, key=objective), *sorted(others, key=objective)[-2:]]
        else:
            starts = sorted(given + others, key=objective)[-2:]
        best = max((self.tune(start, x, y, variances, noise_variance is None, 40) for start in starts), key=objective)
        if self.is_general and self.parameters:
            self.move_to(best.raw)
            require_covariance(self.kernel, x)
        return best

    def tune(self, start: Tuned, x: Tensor, y: Tensor, variances: Tensor, learn_noise: bool, max_steps: int) -> Tuned:
        """Climb from `start`. Row i's noise variance is ``variances[i]``, times ``noise_variance`` unless known."""
        blocks = _blocks(x, self.weights)
        log_noise = math.log(start.noise_variance)
        trace: list[float] = []
        # L-BFGS-B's first step is the gradient itself, so the loss is brought to about unit curvature.
        scale = math.sqrt(max(1.0, float(self.weights[torch.cat(blocks)].sum())))
        units = self._step_sizes(start.raw)

        def loss(point: Floats) -> tuple[float, Floats]:
            value, gradient = self._objective(torch.tensor(point * units)[:-1], point[-1], x, y, variances, blocks)
            trace.append(max([value, *trace[-1:]]))
            return -value / scale, -gradient.numpy() * units / scale

        noise_bounds = (math.log(MIN_NOISE_VARIANCE), 5.0) if learn_noise else (log_noise, log_noise)
        # A parameter of the user's own class need not be a logarithm, so its size is not limited.
        bounds = [
            (min(_RAW_BOUNDS[0], raw), max(_RAW_BOUNDS[1], raw)) if is_known else (-math.inf, math.inf)
            for raw, is_known in zip(start.raw.tolist(), self._entries_of().tolist(), strict=True)
        ]
        result = optimize.minimize(
            loss,
            np.append(start.raw.numpy(), log_noise) / units,
            jac=True,
            method="L-BFGS-B",
            bounds=np.array([*bounds, noise_bounds]) / units[:, None],
            options={"maxiter": max_steps, "maxls": 8, "ftol": 1e-5, "gtol": 0.1 / scale},
        )
        raw, converged = torch.tensor(result.x * units)[:-1], result.get("nit", 0) < max_steps
        return Tuned(raw, math.exp(result.x[-1]), trace[-1], tuple(trace), converged)

    def _entries_of(self, *names: str) -> Tensor:
        """One at each entry of `raw` that belongs to a parameter of GPyTorch's with one of these names, or any name."""
        chosen = {id(own.raw) for own in learnt_hyperparameters(self.kernel) if not names or own.name in names}
        return torch.tensor([id(p) in chosen for p in self.parameters for _ in range(p.numel())], dtype=DTYPE)

    def _at_peaks(self, x: Tensor, y: Tensor, variances: Tensor, noise_variance: float) -> Tensor:
        """The initial parameters, with the periods that the data suggest."""
        rows = self.weights[: len(x)].nonzero()[:, 0]

        def score() -> float:
            with torch.no_grad():
                return self._objective(self.raw(), math.log(noise_variance), x, y, variances, [rows[:_PERIOD_ROWS]])[0]

        self.move_to(self.initial)
        move_to_peaks(self.periods, x[rows], y[rows], score)
        return self.raw()

    def _step_sizes(self, raw: Tensor) -> Floats:
        """The optimiser's unit for each of (raw, log noise). The more cycles, the narrower a period's peak."""
        self.move_to(raw)
        sizes = {id(p): np.ones(p.numel()) for p in self.parameters}
        for period in self.periods:
            sizes[id(period.parameter.raw)][period.entry] = 1 / (1 + 20 * period.frequency)
        return np.concatenate([*sizes.values(), [1.0]])

    def _differentiable(self) -> tuple[Callable[[Tensor], tuple[Tensor, Callable[[Tensor], Tensor]]], Tensor]:
        """A function like `KernelSpec.gram` at the current parameters, and the numbers that its gradient is in."""
        if not self.parameters:
            return self.spec(self.initial).gram, self.initial
        if not self.is_general:
            spec, numbers = read_kernel(self.kernel, self.num_parents, self.constant)
            return spec.gram, numbers

        def traced_gram(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            matrix = self.gram(x)
            return matrix.detach(), lambda sensitivity: self._gradient((matrix * sensitivity).sum())

        return traced_gram, parameters_to_vector(self.parameters)

    def _gradient(self, value: Tensor) -> Tensor:
        if not value.requires_grad:  # A user's class may hold parameters that it never uses.
            return torch.zeros_like(self.initial)
        gradients = torch.autograd.grad(value, self.parameters, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    def _objective(
        self, raw: Tensor, log_noise: float, x: Tensor, y: Tensor, variances: Tensor, blocks: list[Tensor]
    ) -> tuple[float, Tensor]:
        """The log posterior and its gradient in (raw, log noise), which is zero in raw when gradients are off."""
        self.move_to(raw)
        gram_at, numbers = self._differentiable()
        log_prior = self.log_prior()
        # The noise's prior is flat in its standard deviation, so that a few rows cannot talk it down to zero.
        value = log_prior.item() + 0.5 * log_noise
        by_numbers, gradient = torch.zeros_like(numbers), torch.zeros(len(raw) + 1, dtype=DTYPE)
        gradient[-1] = 0.5
        for rows in blocks:
            gram, pull_back = gram_at(x[rows])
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
                if self.parameters:
                    by_numbers += pull_back(sensitivity)
        if torch.is_grad_enabled() and self.parameters:
            gradient[:-1] = self._gradient(log_prior + by_numbers @ numbers)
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
