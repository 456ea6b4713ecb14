"""The marginal likelihood of a kernel's hyperparameters, times their prior."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..normal import LOG_ROOT_TWO_PI
from ..observations import Observations
from ..priors import NOISE_PRIOR_POWER
from ..tensors import DTYPE
from .family import KernelFamily

_MIN_BLOCK_ROWS = 500
_MAX_ROWS = 2000
# Makes the line search step back. An infinite loss would end it.
_HOPELESS = -1e12


@dataclass(frozen=True)
class GaussianRows:
    """Observations y (n,) of f at the data's parents. Row i's noise variance is variances[i], times σ² unless known."""

    data: Observations
    y: Tensor
    variances: Tensor

    @cached_property
    def blocks(self) -> list[Tensor]:
        """The rows of each term of a composite likelihood: one block while the exact likelihood is cheap.

        Random blocks see the long range. Once the rows outnumber them, blocks of neighbours see the fine detail.
        """
        x, rows = self.data.x, self.data.kernel_weights.nonzero()[:, 0]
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


def log_posterior(
    family: KernelFamily, rows: GaussianRows, blocks: list[Tensor], raw: Tensor, log_noise: float
) -> tuple[float, Tensor]:
    """log p(raw, σ) + Σ log N(y; 0, C) over the blocks, with C = K + the noise, and its gradient in (raw, log σ²).

    The gradient in C is ½ (α αᵀ - C⁻¹), where α = C⁻¹ y (Rasmussen and Williams 2006, Eq. 5.9). When torch's gradients
    are off, only the value is computed.
    """
    data = rows.data
    with family.at(raw):
        (gram_at, numbers), log_prior = family.differentiable(), family.log_prior()
        value = log_prior.item() + NOISE_PRIOR_POWER * log_noise
        by_numbers, gradient = torch.zeros_like(numbers), torch.zeros(len(raw) + 1, dtype=DTYPE)
        gradient[-1] = NOISE_PRIOR_POWER
        for block in blocks:
            (gram, pull_back), y = gram_at(data.x[block]), rows.y[block]
            # A row of weight w is one with 1/w of the noise, and w - 1 more that agree with it.
            is_learnt, weights = ~data.has_known_noise[block], data.kernel_weights[block]
            noise = rows.variances[block] / weights * (log_noise * is_learnt.double()).exp()
            repeats = float((weights - 1)[is_learnt].sum())
            value -= 0.5 * repeats * log_noise
            factor, failed = torch.linalg.cholesky_ex(with_noise(gram, noise))
            if failed or not math.isfinite(value):
                return _HOPELESS, torch.zeros_like(gradient)
            solved = torch.cholesky_solve(y[:, None], factor)
            value -= float(0.5 * y @ solved[:, 0] + factor.diagonal().log().sum()) + len(y) * LOG_ROOT_TWO_PI
            if torch.is_grad_enabled():
                # The inverse is symmetric, and its transpose is the one laid out by rows.
                sensitivity = torch.cholesky_inverse(factor).T.addmm_(solved, solved.T, beta=-0.5, alpha=0.5)
                gradient[-1] += sensitivity.diagonal() @ (noise * is_learnt) - 0.5 * repeats
                if family.parameters:
                    by_numbers += pull_back(sensitivity)
        if torch.is_grad_enabled() and family.parameters:
            gradient[:-1] = family.gradient(log_prior + by_numbers @ numbers)
    return value, gradient


def with_noise(gram: Tensor, noise: Tensor) -> Tensor:
    """gram + diag(noise), with a jitter that grows with the diagonal as rounding error does."""
    return gram.diagonal_scatter(noise + (1 + 1e-12) * gram.diagonal())
