"""GPyTorch kernels: the default one, and how their values are read."""

import math
from typing import Any

import torch
from gpytorch import constraints, kernels, priors
from torch import Tensor

from .kernels import KernelSpec, StationaryTerm
from .observations import Observations
from .tensors import DTYPE

_SECOND_TERM_ROWS = 600
HYPERPARAMETER = {
    "RBFKernel": "lengthscale",
    "MaternKernel": "lengthscale",
    "LinearKernel": "variance",
    "ScaleKernel": "outputscale",
}


def default_kernel(data: Observations) -> kernels.Kernel:
    """Linear plus Matérn 5/2, for standardised data. The linear part carries a trend beyond the data.

    Many rows can show a weak effect beside a strong one. One set of lengths cannot suit both, and would call the
    weak one noise, so they get a second Matérn term.
    """
    free, num_varying = data.free_columns, data.num_varying
    columns = {"ard_num_dims": len(free), "active_dims": free if data.pooled else None}

    def around(centre: float, spread: float) -> priors.Prior:
        # The mode of a log-normal lies at exp(loc - spread²).
        return priors.LogNormalPrior(math.log(centre) + spread**2, spread)

    def logarithmic() -> constraints.Interval:
        return constraints.Positive(transform=torch.exp, inv_transform=torch.log)

    def matern(variance: float, length: float) -> kernels.Kernel:
        base = kernels.MaternKernel(
            nu=2.5, lengthscale_prior=around(length, 1.2), lengthscale_constraint=logarithmic(), **columns
        )
        scaled = kernels.ScaleKernel(
            base, outputscale_prior=around(variance, 2.3), outputscale_constraint=logarithmic()
        )
        scaled.double()
        base.lengthscale, scaled.outputscale = length, 3 * variance
        return scaled

    def linear(variance: float, **options: Any) -> kernels.Kernel:
        kernel = kernels.LinearKernel(
            variance_prior=around(variance, 2.0), variance_constraint=logarithmic(), **options
        )
        kernel.double().variance = variance
        return kernel

    parts = [linear(0.3 / num_varying, **columns), matern(0.1, 2 * math.sqrt(num_varying))] if free else []
    if num_varying > 1 and len(data) > _SECOND_TERM_ROWS:
        parts.append(matern(0.01, math.sqrt(num_varying)))
    if data.pooled:
        parts.append(linear(0.05, active_dims=data.pooled))
    return kernels.AdditiveKernel(*parts)


def read_kernel(kernel: kernels.Kernel, num_parents: int, constant: float) -> tuple[KernelSpec, Tensor]:
    """The kernel's current values, with a constant added, and the same numbers as `KernelSpec.gram` orders them.

    The numbers are differentiable in the kernel's parameters.
    """
    numbers = [torch.zeros(num_parents, dtype=DTYPE)]
    terms: list[StationaryTerm] = []

    def spread(values: Tensor, dims: Tensor) -> Tensor:
        if values.numel() not in (1, len(dims)):
            raise ValueError(f"The kernel has ard_num_dims={values.numel()}, but acts on {len(dims)} parent columns.")
        return torch.zeros(num_parents, dtype=DTYPE).index_put((dims,), values.double().reshape(-1))

    def visit(part: kernels.Kernel, scale: Tensor, dims: Tensor, narrow: bool = True) -> None:
        name = supported_name(part)
        if narrow and part.active_dims is not None:
            if int(part.active_dims.max()) >= len(dims):
                raise ValueError(
                    f"The kernel has active_dims={part.active_dims.tolist()}, but there are {len(dims)} parent columns."
                )
            dims = dims[part.active_dims]
        if name == "AdditiveKernel":
            for summand in part.kernels:
                visit(summand, scale, dims)
        elif name == "ScaleKernel":
            # A ScaleKernel takes over its base's active_dims, and the base does not apply them again.
            visit(part.base_kernel, scale * part.outputscale, dims, narrow=False)
        elif name == "LinearKernel":
            numbers[0] = numbers[0] + scale * spread(part.variance, dims)
        else:
            numbers.extend([scale, spread(1 / part.lengthscale, dims)])
            terms.append(StationaryTerm(getattr(part, "nu", math.inf), scale.item(), numbers[-1].detach()))

    visit(kernel, torch.ones(1, dtype=DTYPE), torch.arange(num_parents))
    linear = numbers[0].detach()
    return KernelSpec(constant, linear, torch.zeros_like(linear), tuple(terms)), torch.cat(numbers)


def supported_name(kernel: kernels.Kernel) -> str:
    name = type(kernel).__name__
    if name not in (*HYPERPARAMETER, "AdditiveKernel") or type(kernel) is not getattr(kernels, name):
        raise ValueError(
            f"The kernel must be built from GPyTorch's {', '.join(HYPERPARAMETER)} and sums of them, but got {name}."
        )
    if len(kernel.batch_shape):
        raise ValueError(f"The kernel must not be batched, but has batch_shape {tuple(kernel.batch_shape)}.")
    return name
