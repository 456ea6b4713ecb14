"""GPyTorch kernels: the default one, and how they are read and stored."""

import math
from typing import Any

import numpy as np
import torch
from gpytorch import constraints, kernels, priors
from torch import Tensor

from .kernels import KernelSpec, StationaryTerm
from .observations import Observations
from .tensors import DTYPE

_SECOND_TERM_ROWS = 600
_HYPERPARAMETER = {
    "RBFKernel": "lengthscale",
    "MaternKernel": "lengthscale",
    "LinearKernel": "variance",
    "ScaleKernel": "outputscale",
}
_PRIOR_ARGUMENTS = {
    "NormalPrior": ("loc", "scale"),
    "LogNormalPrior": ("loc", "scale"),
    "HalfNormalPrior": ("scale",),
    "HalfCauchyPrior": ("scale",),
    "GammaPrior": ("concentration", "rate"),
    "UniformPrior": ("low", "high"),
    "SmoothedBoxPrior": ("a", "b", "sigma"),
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
        name = _supported_name(part)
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


def kernel_to_plain(kernel: kernels.Kernel) -> dict[str, Any]:
    """The kernel's structure, values, bounds and priors, as lists and arrays."""
    name = _supported_name(kernel)
    plain: dict[str, Any] = {"name": name, "options": {}}
    if kernel.active_dims is not None:
        plain["options"]["active_dims"] = kernel.active_dims.tolist()
    if name == "AdditiveKernel":
        return plain | {"parts": [kernel_to_plain(part) for part in kernel.kernels]}
    if name == "ScaleKernel":
        plain["parts"] = [kernel_to_plain(kernel.base_kernel)]
    else:
        plain["options"]["ard_num_dims"] = kernel.ard_num_dims
    if name == "MaternKernel":
        plain["options"]["nu"] = kernel.nu
    parameter = _HYPERPARAMETER[name]
    bounds = getattr(kernel, f"raw_{parameter}_constraint")
    plain["value"] = _array(getattr(kernel, parameter))
    plain["bounds"] = [_array(bounds.lower_bound), _array(bounds.upper_bound)]
    plain["learnt"] = getattr(kernel, f"raw_{parameter}").requires_grad
    for prior_name, owner, prior, _, _ in kernel.named_priors():
        if owner is not kernel:
            continue
        kind = type(prior).__name__
        if prior_name != f"{parameter}_prior" or kind not in _PRIOR_ARGUMENTS:
            raise ValueError(
                f"The kernel's prior {prior_name!r} ({kind}) is not supported. "
                f"Pass one of {', '.join(_PRIOR_ARGUMENTS)} as {parameter}_prior."
            )
        plain["prior"] = [kind, *(_array(getattr(prior, argument)) for argument in _PRIOR_ARGUMENTS[kind])]
    return plain


def kernel_from_plain(plain: dict[str, Any]) -> kernels.Kernel:
    """A new float64 kernel from `kernel_to_plain`."""
    name, options = plain["name"], dict(plain["options"])
    parts = [kernel_from_plain(part) for part in plain.get("parts", [])]
    if name == "AdditiveKernel":
        kernel = kernels.AdditiveKernel(*parts)
        kernel.active_dims = torch.tensor(options["active_dims"]) if options else None
        return kernel
    parameter = _HYPERPARAMETER[name]
    lower, upper = map(torch.tensor, plain["bounds"])
    if upper.isinf().all():
        options[f"{parameter}_constraint"] = constraints.GreaterThan(lower, torch.exp, torch.log)
    else:
        options[f"{parameter}_constraint"] = constraints.Interval(lower.clamp(min=0), upper)
    if "prior" in plain:
        kind, *arguments = plain["prior"]
        options[f"{parameter}_prior"] = getattr(priors, kind)(*map(torch.tensor, arguments))
    kernel = getattr(kernels, name)(*parts, **options).double()
    setattr(kernel, parameter, torch.tensor(plain["value"]))
    getattr(kernel, f"raw_{parameter}").requires_grad_(plain["learnt"])
    return kernel


def _supported_name(kernel: kernels.Kernel) -> str:
    name = type(kernel).__name__
    if name not in (*_HYPERPARAMETER, "AdditiveKernel") or type(kernel) is not getattr(kernels, name):
        raise ValueError(
            f"The kernel must be built from GPyTorch's {', '.join(_HYPERPARAMETER)} and sums of them, but got {name}."
        )
    if len(kernel.batch_shape):
        raise ValueError(f"The kernel must not be batched, but has batch_shape {tuple(kernel.batch_shape)}.")
    return name


def _array(tensor: Tensor) -> np.typing.NDArray[np.float64]:
    return tensor.detach().double().numpy().copy()
