"""Mean-field variational inference in Pyro."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import TraceMeanField_ELBO
from torch import Tensor
from torch.optim.adam import adam

from ..tensors import DTYPE, antithetic_normals

_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}


@dataclass(frozen=True)
class MeanField:
    """q = N(mean, diag(scale²)), with the ELBO at each step that led to it."""

    mean: Tensor
    scale: Tensor
    trace: Tensor

    @property
    def converged(self) -> bool:
        """Whether the last quarter of the steps gained less than a nat, or no more than its own noise."""
        if len(self.trace) < 8:
            return False
        *_, earlier, later = self.trace.tensor_split(4)
        error = math.sqrt(float(earlier.var() + later.var()) / len(later))
        return float(later.mean() - earlier.mean()) < max(1.0, 3 * error)


class _AntitheticNormal(dist.Normal):
    """Draws mirrored pairs from a generator of its own, which leaves torch's global one alone."""

    generator: torch.Generator

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "_AntitheticNormal":
        expanded = _AntitheticNormal(self.loc.expand(batch_shape), self.scale.expand(batch_shape), validate_args=False)
        expanded.generator = self.generator
        return expanded

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        size = self.loc.shape[-1]
        normals = antithetic_normals(self.loc.numel() // size, size, self.generator)
        return self.loc + self.scale * normals.view(self.loc.shape)


def maximise_elbo(
    log_likelihood: Callable[[Tensor], Tensor],
    size: int,
    *,
    prior_scale: float,
    initial_scale: float,
    steps: int,
    draws: int,
    learning_rate: float,
    generator: torch.Generator,
    parameters: Sequence[Tensor] = (),
) -> MeanField:
    """Maximise E_q[log likelihood] - KL(q ‖ N(0, prior_scale² I)), the paper's Eq. 4, over q and any other parameters.

    The log likelihood maps weights (draws, size) to (draws,). Nothing enters Pyro's global parameter store.
    """
    mean = torch.zeros(size, dtype=DTYPE, requires_grad=True)
    log_scale = torch.full((size,), math.log(initial_scale), dtype=DTYPE, requires_grad=True)
    prior = dist.Normal(torch.zeros(size, dtype=DTYPE), prior_scale, validate_args=False).to_event(1)

    def model() -> None:
        weights = pyro.sample("weights", prior)
        pyro.factor("rows", log_likelihood(weights.reshape(-1, size)).reshape(weights.shape[:-1]))

    def guide() -> None:
        posterior = _AntitheticNormal(mean, log_scale.exp(), validate_args=False)
        posterior.generator = generator
        pyro.sample("weights", dist.Independent(posterior, 1))

    elbo = TraceMeanField_ELBO(num_particles=draws, vectorize_particles=True, max_plate_nesting=0)
    learnt = [own for own in (mean, log_scale, *parameters) if own.requires_grad]
    # Adam's functional form, because the first use of any optimiser class takes a second to import torch's compiler.
    averages, squares = ([torch.zeros_like(own) for own in learnt] for _ in range(2))
    counts = [torch.zeros(()) for _ in learnt]
    trace = torch.empty(steps, dtype=DTYPE)
    for step in range(steps):
        # The step size falls over the second half, so that the last iterate is not a noisy one.
        rate = learning_rate * min(1.0, 2 * (1 - step / steps))
        loss = elbo.differentiable_loss(model, guide)
        gradients = list(torch.autograd.grad(loss, learnt, materialize_grads=True))
        with torch.no_grad():
            adam(learnt, gradients, averages, squares, [], counts, lr=rate, **_ADAM)
        trace[step] = -loss.item()
    return MeanField(mean.detach(), log_scale.detach().exp(), trace)
