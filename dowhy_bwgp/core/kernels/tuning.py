"""The kernel's hyperparameters, at the mode of their posterior."""

import math
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from dowhy_bwgp.arrays import Floats

from ..priors import MIN_NOISE_VARIANCE
from .evidence import GaussianRows, log_posterior
from .family import KernelFamily
from .periods import move_to_peaks
from .reading import require_covariance

_RAW_BOUNDS = (-20.0, 9.0)
_PERIOD_ROWS = 300


@dataclass(frozen=True)
class Tuned:
    """A point in hyperparameter space. `raw` is the GPyTorch kernel's unconstrained parameters."""

    raw: Tensor
    noise_variance: float
    objective: float = -math.inf
    trace: tuple[float, ...] = ()
    converged: bool = True


def search_kernel(
    family: KernelFamily,
    rows: GaussianRows,
    noise_variance: float | None,
    previous: Tensor | None = None,
    climbs: int = 2,
) -> Tuned:
    """Climb from the most promising of several starts. The noise is learnt unless it is given.

    The likelihood often has one mode that calls a part of the signal noise, and one that does not. With periods it has
    many, so the periodogram's peaks are starts too, and one climb always begins at the given periods.
    """
    is_length, objective = family.entries_of("lengthscale", "mixture_scales"), attrgetter("objective")

    @torch.no_grad()
    def best_start(raw: Tensor) -> Tuned:
        noises = [noise_variance] if noise_variance else [0.02, 0.4]
        scores = [log_posterior(family, rows, rows.blocks[:1], raw, math.log(noise))[0] for noise in noises]
        return max(map(partial(Tuned, raw), noises, scores), key=objective)

    def at_several_lengths(raw: Tensor) -> list[Tuned]:
        return [
            best_start(raw + math.log(factor) * is_length) for factor in ((1, 0.1, 0.4) if is_length.any() else (1,))
        ]

    given, others = at_several_lengths(family.initial), []
    if previous is not None and previous.shape == family.initial.shape and not previous.equal(family.initial):
        others.append(best_start(previous))
    if family.periods:
        others += at_several_lengths(_at_peaks(family, rows, noise_variance or 0.1))
        starts = [max(given, key=objective), *sorted(others, key=objective)[-2:]]
    else:
        starts = sorted(given + others, key=objective)[-climbs:]
    best = max((tune_kernel(family, rows, start, noise_variance is None, 40) for start in starts), key=objective)
    if family.is_general and family.parameters:
        with family.at(best.raw):
            require_covariance(family.kernel, rows.data.x)
    return best


def tune_kernel(family: KernelFamily, rows: GaussianRows, start: Tuned, learn_noise: bool, max_steps: int) -> Tuned:
    """Climb `log_posterior` from `start`, by L-BFGS-B."""
    log_noise, units = math.log(start.noise_variance), _step_sizes(family, start.raw)
    trace: list[float] = []
    # The first step is the gradient itself, so the loss is brought to about unit curvature.
    scale = math.sqrt(max(1.0, float(rows.data.kernel_weights[torch.cat(rows.blocks)].sum())))

    def loss(point: Floats) -> tuple[float, Floats]:
        value, gradient = log_posterior(family, rows, rows.blocks, torch.tensor(point * units)[:-1], point[-1])
        trace.append(max([value, *trace[-1:]]))
        return -value / scale, -gradient.numpy() * units / scale

    noise_bounds = (math.log(MIN_NOISE_VARIANCE), 5.0) if learn_noise else (log_noise, log_noise)
    # A parameter of the user's own class need not be a logarithm, so its size is not limited.
    bounds = [
        (min(_RAW_BOUNDS[0], raw), max(_RAW_BOUNDS[1], raw)) if is_known else (-math.inf, math.inf)
        for raw, is_known in zip(start.raw.tolist(), family.entries_of().tolist(), strict=True)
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


@torch.no_grad()
def _at_peaks(family: KernelFamily, rows: GaussianRows, noise_variance: float) -> Tensor:
    """The initial parameters, with the periods that the data suggest."""
    used = rows.data.kernel_weights.nonzero()[:, 0]

    def score() -> float:
        return log_posterior(family, rows, [used[:_PERIOD_ROWS]], family.raw(), math.log(noise_variance))[0]

    with family.at(family.initial):
        move_to_peaks(family.periods, rows.data.x[used], rows.y[used], score)
        return family.raw()


def _step_sizes(family: KernelFamily, raw: Tensor) -> Floats:
    """The optimiser's unit for each of (raw, log noise). The more cycles, the narrower a period's peak."""
    sizes = {id(p): np.ones(p.numel()) for p in family.parameters}
    with family.at(raw):
        for period in family.periods:
            sizes[id(period.parameter.raw)][period.entry] = 1 / (1 + 20 * period.frequency)
    return np.concatenate([*sizes.values(), [1.0]])
