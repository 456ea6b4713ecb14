"""Hamiltonian Monte Carlo, for the dozen or so hyperparameters of a kernel.

Pyro's sampler draws from torch's global generator, which a fit must leave alone, and takes its gradients from autograd.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from .tensors import DTYPE

_LEAPFROG_STEPS = 5
_FIRST_STEP_SIZE = 0.3
_WANTED_ACCEPTANCE = 0.75


def sample_chain(
    log_density: Callable[[Tensor], tuple[float, Tensor]],
    start: Tensor,
    warm_up: int,
    length: int,
    generator: torch.Generator,
) -> Tensor:
    """The states (length, d) of a chain. `log_density` gives its gradient too. The step size adapts first."""
    position, step_size, states = start, _FIRST_STEP_SIZE, []
    value, gradient = log_density(position)
    for number in range(warm_up + length):
        first_momentum = torch.randn(len(start), dtype=DTYPE, generator=generator)
        # A step size that varies keeps a trajectory from coming back to its start.
        step = step_size * (0.5 + float(torch.rand((), generator=generator)))
        proposal, momentum, new_value, new_gradient = position, first_momentum, value, gradient
        for _ in range(_LEAPFROG_STEPS):
            momentum = momentum + 0.5 * step * new_gradient
            proposal = proposal + (step * momentum).clamp(-3, 3)
            new_value, new_gradient = log_density(proposal)
            momentum = momentum + 0.5 * step * new_gradient
        gain = new_value - value + 0.5 * float(first_momentum.square().sum() - momentum.square().sum())
        acceptance = math.exp(min(gain, 0.0)) if math.isfinite(gain) else 0.0
        if float(torch.rand((), generator=generator)) < acceptance:
            position, value, gradient = proposal, new_value, new_gradient
        if number < warm_up:
            step_size *= math.exp((acceptance - _WANTED_ACCEPTANCE) / math.sqrt(number + 1))
        states.append(position)
    return torch.stack(states[warm_up:])
