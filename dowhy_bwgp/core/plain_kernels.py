"""A user's GPyTorch kernel as lists and arrays: its structure, values, bounds and priors."""

import math
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import numpy as np
import torch
from gpytorch import constraints, kernels, priors
from torch import Tensor

from .gpytorch_kernels import HYPERPARAMETER, supported_name
from .tensors import DTYPE

PlainKernel = dict[str, Any]

_PRIOR_ARGUMENTS = {
    "NormalPrior": ("loc", "scale"),
    "LogNormalPrior": ("loc", "scale"),
    "HalfNormalPrior": ("scale",),
    "HalfCauchyPrior": ("scale",),
    "HorseshoePrior": ("scale",),
    "GammaPrior": ("concentration", "rate"),
    "UniformPrior": ("low", "high"),
    "SmoothedBoxPrior": ("a", "b", "sigma"),
    "MultivariateNormalPrior": ("loc", "covariance_matrix"),
}


def kernel_to_plain(kernel: kernels.Kernel) -> PlainKernel:
    """A prior that is more than a name and some numbers, as with a transform or a closure, is kept as pickled bytes."""
    name = supported_name(kernel)
    plain: PlainKernel = {"name": name, "options": {}}
    if kernel.active_dims is not None:
        plain["options"]["active_dims"] = kernel.active_dims.tolist()
    parameter = HYPERPARAMETER.get(name)
    for prior_name, owner, prior, closure, _ in kernel.named_priors():
        if owner is not kernel:
            continue
        kind, is_usual, probe = type(prior).__name__, prior_name == f"{parameter}_prior", torch.ones(1)
        is_stock = kind in _PRIOR_ARGUMENTS and type(prior) is getattr(priors, kind)
        if is_usual and is_stock and prior.transform(probe) is probe:
            plain["prior"] = [kind, *(_array(getattr(prior, argument)) for argument in _PRIOR_ARGUMENTS[kind])]
        else:
            kept = cloudpickle.dumps((prior, parameter if is_usual else closure))
            plain.setdefault("other_priors", {})[prior_name] = kept
    if parameter is None:
        return plain | {"parts": [kernel_to_plain(part) for part in kernel.kernels]}
    if name == "ScaleKernel":
        plain["parts"] = [kernel_to_plain(kernel.base_kernel)]
    else:
        size = getattr(kernel, parameter).shape[-1]  # GPyTorch 1.14's LinearKernel leaves ard_num_dims unset.
        plain["options"]["ard_num_dims"] = size if size > 1 else kernel.ard_num_dims
    if name == "MaternKernel":
        plain["options"]["nu"] = kernel.nu
    bounds = getattr(kernel, f"raw_{parameter}_constraint")
    plain["value"] = _array(getattr(kernel, parameter))
    plain["bounds"] = [_array(bounds.lower_bound), _array(bounds.upper_bound)]
    plain["learnt"] = getattr(kernel, f"raw_{parameter}").requires_grad
    return plain


def kernel_from_plain(plain: PlainKernel, within_priors: bool = False) -> kernels.Kernel:
    """A new float64 kernel. With `within_priors`, each learnt value is bounded by where its prior has mass."""
    name, options = plain["name"], dict(plain["options"])
    parts = [kernel_from_plain(part, within_priors) for part in plain.get("parts", [])]
    own_priors = {prior_name: pickle.loads(kept) for prior_name, kept in plain.get("other_priors", {}).items()}
    if name == "AdditiveKernel":
        kernel = kernels.AdditiveKernel(*parts)
        kernel.active_dims = torch.tensor(options["active_dims"]) if options else None
    else:
        parameter = HYPERPARAMETER[name]
        lower, upper, value = map(torch.tensor, (*plain["bounds"], plain["value"]))
        if "prior" in plain:
            kind, *arguments = plain["prior"]
            own_priors[f"{parameter}_prior"] = getattr(priors, kind)(*map(torch.tensor, arguments)), parameter
        if within_priors and plain["learnt"] and f"{parameter}_prior" in own_priors:
            lower, upper, value = _within(own_priors[f"{parameter}_prior"][0].double(), lower, upper, value)
        if upper.isinf().all():
            options[f"{parameter}_constraint"] = constraints.GreaterThan(lower, torch.exp, torch.log)
        else:
            options[f"{parameter}_constraint"] = constraints.Interval(lower.clamp(min=0), upper)
        kernel = getattr(kernels, name)(*parts, **options).double()
        setattr(kernel, parameter, value)
        getattr(kernel, f"raw_{parameter}").requires_grad_(plain["learnt"])
    for prior_name, (prior, closure) in own_priors.items():
        kernel.register_prior(prior_name, prior, closure)
    return kernel.double()


def kernel_on_features(plain: PlainKernel, owners: Sequence[int]) -> PlainKernel:
    """Restate a kernel of the parents for their features, where feature j encodes parent ``owners[j]``."""
    plain, options, visible = dict(plain), dict(plain["options"]), owners
    if "active_dims" in options:
        chosen, count = options["active_dims"], max(owners) + 1
        if not all(-count <= parent < count for parent in chosen):
            raise ValueError(f"The kernel has active_dims={chosen}, but there are {count} parent(s).")
        features = [
            (j, at) for at, parent in enumerate(chosen) for j, own in enumerate(owners) if own == parent % count
        ]
        options["active_dims"], visible = [j for j, _ in features], [at for _, at in features]
    if (size := options.get("ard_num_dims") or 1) > 1:
        if size != max(visible) + 1:
            raise ValueError(f"The kernel has ard_num_dims={size}, but acts on {max(visible) + 1} parent(s).")
        options["ard_num_dims"] = len(visible)

        def spread(item: Any) -> Any:
            return item[..., list(visible)] if np.shape(item)[-1:] == (size,) else item

        plain["value"] = spread(plain["value"])
        plain |= {key: list(map(spread, plain[key])) for key in ("bounds", "prior") if key in plain}
    # A ScaleKernel takes over its base's active_dims, so both count the same parents.
    is_shared = plain["name"] == "ScaleKernel" and "active_dims" in plain["parts"][0]["options"]
    parts = [kernel_on_features(part, owners if is_shared else visible) for part in plain.get("parts", [])]
    return plain | {"options": options, "parts": parts}


def log_prior_of(prior: priors.Prior, value: Tensor) -> Tensor:
    """The log density, which is -inf outside the prior's support, where torch would raise."""
    try:
        return torch.nan_to_num(prior.log_prob(value).sum(), nan=-math.inf, neginf=-math.inf)
    except ValueError:
        return value.new_tensor(-math.inf)


def _within(prior: priors.Prior, lower: Tensor, upper: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Bounds inside the prior's support, and a value inside those."""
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
    return lower, upper, torch.where((lower < value) & (value < upper), value, middle)


def _array(tensor: Tensor) -> np.typing.NDArray[np.float64]:
    return tensor.detach().double().numpy().copy()
