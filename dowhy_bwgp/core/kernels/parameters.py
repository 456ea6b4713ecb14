"""The positive parameters that GPyTorch defines on its kernels, with their bounds and priors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from gpytorch import constraints, priors
from gpytorch.kernels import Kernel
from torch import Tensor

from ..tensors import DTYPE

# The unconstrained form of a value that lies on its bound.
_AT_BOUND = 50.0


@dataclass(frozen=True)
class Hyperparameter:
    """One parameter of one kernel, by its public name, such as ``lengthscale``."""

    kernel: Kernel
    name: str

    @property
    def raw(self) -> Tensor:
        raw: Tensor = getattr(self.kernel, f"raw_{self.name}")
        return raw

    @property
    def value(self) -> Tensor:
        value: Tensor = getattr(self.kernel, self.name)
        return value.detach()

    @property
    def constraint(self) -> constraints.Interval:
        return self.kernel.constraint_for_parameter_name(f"raw_{self.name}")

    @property
    def prior(self) -> priors.Prior | None:
        """The prior on the value itself, under its usual name."""
        for name, _, prior, closure, _ in self.kernel.named_priors():
            if name == f"{self.name}_prior" and torch.equal(closure(self.kernel), self.value):
                return prior
        return None

    def assign(self, value: Tensor, lower: Tensor, upper: Tensor) -> None:
        """Set the value and its bounds. Without an upper bound, the unconstrained form is a logarithm."""
        lower = lower.clamp(min=0)
        is_open = upper.isinf().all()
        bounds = constraints.GreaterThan(lower, torch.exp, torch.log) if is_open else constraints.Interval(lower, upper)
        self.kernel.register_constraint(f"raw_{self.name}", bounds.double())
        raw = bounds.inverse_transform(value.clamp(bounds.lower_bound, bounds.upper_bound))
        self.raw.data = raw.nan_to_num(math.nan, _AT_BOUND, -_AT_BOUND)


def own_hyperparameters(kernel: Kernel) -> Iterator[Hyperparameter]:
    """Those of this kernel, without its parts. Nothing is known of a parameter that a user's class adds."""
    for raw_name, _ in kernel.named_parameters(recurse=False):
        name = raw_name.removeprefix("raw_")
        definition = getattr(type(kernel), name, None)
        if isinstance(definition, property) and definition.fget.__module__.startswith("gpytorch."):
            yield Hyperparameter(kernel, name)


def learnt_hyperparameters(kernel: Kernel) -> list[Hyperparameter]:
    parts = kernel, *kernel.sub_kernels()
    return [parameter for part in parts for parameter in own_hyperparameters(part) if parameter.raw.requires_grad]


def confine_to_priors(kernel: Kernel) -> None:
    """Bound each learnt value, in place, by where its prior has mass."""
    for parameter, value in [(parameter, parameter.value) for parameter in learnt_hyperparameters(kernel)]:
        prior, (lower, upper) = parameter.prior, parameter.constraint
        parameter.assign(*((value, lower, upper) if prior is None else _within(prior, value, lower, upper)))


def log_prior_of(prior: priors.Prior, value: Tensor) -> Tensor:
    """The log density, which is -inf outside the prior's support, where torch would raise."""
    try:
        return torch.nan_to_num(prior.log_prob(value).sum(), nan=-math.inf, neginf=-math.inf)
    except ValueError:
        return value.new_tensor(-math.inf)


def _within(prior: priors.Prior, value: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A value and bounds around it, inside the prior's support."""
    if prior.transform(value) is value:
        support = getattr(prior.support, "base_constraint", prior.support)
        least, most = getattr(support, "lower_bound", 0.0), getattr(support, "upper_bound", math.inf)
    else:
        grid = torch.logspace(-8, 8, 641, dtype=DTYPE)
        possible = grid[[bool(log_prior_of(prior, torch.full_like(value, size)).isfinite()) for size in grid.tolist()]]
        least, most = (possible[0], possible[-1]) if 1 < len(possible) < len(grid) else (0.0, math.inf)
    lower, upper = lower.maximum(torch.as_tensor(least)), upper.minimum(torch.as_tensor(most))
    if (lower >= upper).any():
        raise ValueError(f"The kernel's {type(prior).__name__} has no mass within the constraint on the same value.")
    middle = torch.where(upper.isinf(), 2 * lower, torch.where(lower > 0, (lower * upper).sqrt(), upper / 2))
    return torch.where((lower < value) & (value < upper), value, middle), lower, upper
