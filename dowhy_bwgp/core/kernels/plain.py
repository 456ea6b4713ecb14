"""A user's GPyTorch kernel as lists and arrays: its structure, values, bounds and priors."""

import inspect
import pickle
from collections.abc import Sequence
from numbers import Real
from typing import Any

import cloudpickle
import numpy as np
import torch
from gpytorch import kernels, priors
from torch import Tensor

from dowhy_bwgp.arrays import Floats

from .parameters import Hyperparameter, own_hyperparameters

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
# These only speed up GPyTorch's own solvers, which are not used, and they change as they are called.
_SHORTCUTS = ("GridKernel", "GridInterpolationKernel", "InducingPointKernel", "MultiDeviceKernel")
_NARROW_DOMAINS = {
    "CylindricalKernel": "inside the unit ball",
    "HammingIMQKernel": "on one-hot sequences",
    "IndexKernel": "on the indices of tasks",
}


def kernel_to_plain(kernel: kernels.Kernel) -> PlainKernel:
    """The user's own code is kept as pickled bytes: a kernel's class, or a prior's class, transform or closure."""
    _require_usable(kernel)
    name, options = type(kernel).__name__, {}
    if kernel.active_dims is not None:
        options["active_dims"] = kernel.active_dims.reshape(-1).tolist()
    if _is_stock(kernel) and name in _SHORTCUTS:
        whole = kernel_to_plain(kernels.AdditiveKernel(kernel.base_kernel))
        return whole | {"options": options}
    parameters = {parameter.name: _parameter_to_plain(parameter) for parameter in own_hyperparameters(kernel)}
    # GPyTorch 1.14's LinearKernel leaves ard_num_dims unset.
    size = kernel.variance.shape[-1] if isinstance(kernel, kernels.LinearKernel) else kernel.ard_num_dims
    if size:
        options["ard_num_dims"] = size
    plain: PlainKernel = {"name": name, "options": options, "parameters": parameters, "parts": []}
    arguments = {key: getattr(kernel, key, None) for key in inspect.signature(type(kernel).__init__).parameters}
    if not _is_stock(kernel) or any(map(_is_users_function, arguments.values())):
        return plain | {"pickled": cloudpickle.dumps(kernel)}
    numbers = {key: np.asarray(value).item() for key, value in arguments.items() if isinstance(value, Real)}
    parts = getattr(kernel, "kernels", [kernel.base_kernel] if "base_kernel" in arguments else [])
    return plain | {
        "options": numbers | options,
        "parts": [kernel_to_plain(part) for part in parts],
        "buffers": {key: _array(value) for key, value in kernel.named_buffers(recurse=False) if key != "active_dims"},
        "other_priors": _other_priors(kernel, parameters),
    }


def kernel_from_plain(plain: PlainKernel) -> kernels.Kernel:
    """A new float64 kernel."""
    options = dict(plain["options"])
    active_dims, size = options.pop("active_dims", None), options.pop("ard_num_dims", None)
    if "pickled" in plain:
        kernel = pickle.loads(plain["pickled"])
    else:
        kernel = getattr(kernels, plain["name"])(*map(kernel_from_plain, plain["parts"]), **options)
    kernel.double().ard_num_dims = size
    if active_dims is not None:
        kernel.active_dims = torch.tensor(active_dims)
    for name, values in plain.get("buffers", {}).items():
        kernel.register_buffer(name, torch.tensor(values))
    for name, stored in plain["parameters"].items():
        parameter = Hyperparameter(kernel, name)
        parameter.assign(*map(torch.tensor, (stored["value"], *stored["bounds"])))
        parameter.raw.requires_grad_(stored["learnt"])
        if "prior" in stored:
            kind, *arguments = stored["prior"]
            kernel.register_prior(f"{name}_prior", getattr(priors, kind)(*map(torch.tensor, arguments)), name)
    for name, kept in plain.get("other_priors", {}).items():
        kernel.register_prior(name, *pickle.loads(kept))
    return kernel.double().eval()


def kernel_on_features(plain: PlainKernel, owners: Sequence[int]) -> PlainKernel:
    """Restate a kernel of the parents for their features, where feature j encodes parent ``owners[j]``."""
    options, parameters, visible = dict(plain["options"]), plain["parameters"], list(owners)
    if "active_dims" in options:
        chosen, count = options["active_dims"], max(owners) + 1
        if not all(-count <= parent < count for parent in chosen):
            raise ValueError(f"The kernel has active_dims={chosen}, but there are {count} parent(s).")
        features = [
            (j, at) for at, parent in enumerate(chosen) for j, own in enumerate(owners) if own == parent % count
        ]
        options["active_dims"], visible = [j for j, _ in features], [at for _, at in features]
    size = options.get("ard_num_dims") or 1
    if size not in (1, max(visible) + 1):
        raise ValueError(f"The kernel has ard_num_dims={size}, but acts on {max(visible) + 1} parent(s).")
    if len(visible) > max(visible) + 1 and (part := _part_over_all_parents(plain, size)):
        raise ValueError(
            f"The {plain['name']} has {part} with one place for each parent, but a parent that holds labels takes a "
            "column for each label. Give that parent a kernel of its own, through active_dims."
        )
    # A spectral mixture cannot share its values between columns, so each gets a copy.
    if size > 1 or "mixture_means" in parameters:
        options["ard_num_dims"] = len(visible)
        sources = [parent % size for parent in visible]
        parameters = {name: _spread(stored, size, sources) for name, stored in parameters.items()}
    parts = plain["parts"]
    # A ScaleKernel takes over its base's active_dims, so both count the same parents.
    is_shared = plain["name"] == "ScaleKernel" and any("active_dims" in part["options"] for part in parts)
    if plain["name"] != "ArcKernel":  # Its base acts on an embedding of the parents.
        parts = [kernel_on_features(part, owners if is_shared else visible) for part in parts]
    return plain | {"options": options, "parameters": parameters, "parts": parts}


def _require_usable(kernel: kernels.Kernel) -> None:
    name, row = type(kernel).__name__, torch.zeros(1, 1)
    if len(kernel.batch_shape):
        raise ValueError(f"The kernel must not be batched, but has batch_shape {tuple(kernel.batch_shape)}.")
    is_composite = type(kernel) in (kernels.AdditiveKernel, kernels.ProductKernel, kernels.ScaleKernel)
    has_tasks = isinstance(kernel, kernels.MultitaskKernel | kernels.LCMKernel)
    if has_tasks or (not is_composite and kernel.num_outputs_per_input(row, row) != 1):
        cause = "is a derivative kernel" if "Grad" in name else "is a multi-output kernel"
        raise ValueError(f"The kernel must have one output for each row, but {name} {cause}.")
    if _is_stock(kernel) and name in _NARROW_DOMAINS:
        raise ValueError(f"The kernel must take any parents, but {name} is defined only {_NARROW_DOMAINS[name]}.")


def _is_stock(thing: object) -> bool:
    return type(thing).__module__.startswith("gpytorch.")


def _is_users_function(argument: Any) -> bool:
    is_function = callable(argument) and not isinstance(argument, kernels.Kernel | priors.Prior | torch.nn.ModuleList)
    return is_function and not (getattr(argument, "__module__", None) or "").startswith("gpytorch.")


def _parameter_to_plain(parameter: Hyperparameter) -> dict[str, Any]:
    bounds, prior, probe = [*map(_array, parameter.constraint)], parameter.prior, torch.ones(1)
    stored = {"value": _array(parameter.value), "bounds": bounds, "learnt": parameter.raw.requires_grad}
    kind = type(prior).__name__
    if prior is not None and _is_stock(prior) and kind in _PRIOR_ARGUMENTS and prior.transform(probe) is probe:
        stored["prior"] = [kind, *(_array(getattr(prior, argument)) for argument in _PRIOR_ARGUMENTS[kind])]
    return stored


def _other_priors(kernel: kernels.Kernel, parameters: dict[str, Any]) -> dict[str, bytes]:
    """The priors that are more than a name and some numbers."""
    others = {}
    for name, owner, prior, closure, _ in kernel.named_priors():
        target = name.removesuffix("_prior")
        if owner is kernel and "prior" not in parameters.get(target, {}):
            is_usual = target in parameters and Hyperparameter(kernel, target).prior is prior
            others[name] = cloudpickle.dumps((prior, target if is_usual else closure))
    return others


def _part_over_all_parents(plain: PlainKernel, size: int) -> str | None:
    """What, in words, has no meaning for more columns than there are parents."""
    if plain["name"] == "SpectralDeltaKernel" or "randn_weights" in plain.get("buffers", {}):
        return "frequencies"
    is_joint = any(own.get("prior", [""])[0] == "MultivariateNormalPrior" for own in plain["parameters"].values())
    others = (pickle.loads(kept)[0] for kept in plain.get("other_priors", {}).values())
    is_sized = any((*own.batch_shape, *own.event_shape)[-1:] == (size,) for own in others)
    return "a prior" if size > 1 and (is_joint or is_sized) else None


def _spread(stored: dict[str, Any], size: int, sources: list[int]) -> dict[str, Any]:
    """Give each feature its parent's entry. GPyTorch lays out values by column as (..., 1, size)."""
    if stored["value"].ndim < 2 or stored["value"].shape[-1] != size:
        return stored

    def pick(item: Any) -> Any:
        return item[..., sources] if np.shape(item)[-1:] == (size,) else item

    lists = {key: list(map(pick, stored[key])) for key in ("bounds", "prior") if key in stored}
    return stored | lists | {"value": pick(stored["value"])}


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy().copy()
