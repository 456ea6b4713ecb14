"""A kernel as a function of its unconstrained parameters."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from gpytorch.kernels import Kernel
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ..observations import Observations
from ..settings import Settings
from ..tensors import DTYPE
from .default import default_kernel
from .general_term import kernel_matrix
from .parameters import confine_to_priors, learnt_hyperparameters, log_prior_of
from .periods import learnt_periods
from .plain import kernel_from_plain, kernel_to_plain
from .reading import read_kernel, require_covariance
from .spec import KernelSpec


class KernelFamily:
    """Owns a private copy of the kernel. A member is named by `raw`, the flat vector of the learnt parameters.

    Attributes:
        constant: The intercept's prior variance. A kernel that is used as given gets none.
        fixed: The only member, if the kernel is used as given.
        is_general: Whether the kernel is more than a sum of scaled linear, RBF and Matérn kernels.
    """

    def __init__(self, settings: Settings, data: Observations) -> None:
        is_learnt, units = settings.fit_hyperparameters, data.units
        self.num_parents, self.constant = data.x.shape[1], float(is_learnt)
        self.kernel: Kernel = (
            default_kernel(data) if settings.kernel is None else kernel_from_plain(kernel_to_plain(settings.kernel))
        )
        if settings.kernel is not None and is_learnt:
            confine_to_priors(self.kernel)
        given, _ = read_kernel(self.kernel, self.num_parents, self.constant)
        self.is_general = bool(given.general_terms)
        if self.is_general:
            require_covariance(self.kernel, data.x if is_learnt else units.x_centre + units.x_scale * data.x)
        self.fixed = None if is_learnt else given if settings.kernel is None else given.standardised(units)
        self.parameters = [p for p in self.kernel.parameters() if p.requires_grad and is_learnt]
        self.periods = learnt_periods(self.kernel, self.num_parents) if self.parameters else []
        self.initial = self.raw()
        if not self.log_prior().isfinite():
            raise ValueError("The kernel's initial values lie where one of its priors has no mass.")

    @contextmanager
    def at(self, raw: Tensor) -> Iterator[None]:
        """Within the block, the kernel and the methods below are those of this member."""
        before = self.raw()
        vector_to_parameters(raw.clone(), self.parameters)
        try:
            yield
        finally:
            vector_to_parameters(before, self.parameters)

    def raw(self) -> Tensor:
        return parameters_to_vector(self.parameters).detach() if self.parameters else torch.zeros(0, dtype=DTYPE)

    def spec(self) -> KernelSpec:
        return self.fixed or read_kernel(self.kernel, self.num_parents, self.constant)[0]

    def gram(self, x: Tensor) -> Tensor:
        """The differentiable kernel matrix (n, n)."""
        return self.fixed.gram(x)[0] if self.fixed else kernel_matrix(self.kernel, x, x) + self.constant

    def log_prior(self) -> Tensor:
        values = [(prior, value(owner)) for _, owner, prior, value, _ in self.kernel.named_priors()]
        return sum((log_prior_of(*pair) for pair in values if self.parameters), torch.zeros((), dtype=DTYPE))

    def differentiable(self) -> tuple[Callable[[Tensor], tuple[Tensor, Callable[[Tensor], Tensor]]], Tensor]:
        """A function like `KernelSpec.gram`, and the numbers that its gradient is in."""
        if not self.parameters:
            return self.spec().gram, self.initial
        if not self.is_general:
            spec, numbers = read_kernel(self.kernel, self.num_parents, self.constant)
            return spec.gram, numbers

        def traced_gram(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            matrix = self.gram(x)
            return matrix.detach(), lambda sensitivity: self.gradient((matrix * sensitivity).sum())

        return traced_gram, parameters_to_vector(self.parameters)

    def gradient(self, value: Tensor) -> Tensor:
        """In `raw`."""
        if not value.requires_grad:  # A user's class may hold parameters that it never uses.
            return torch.zeros_like(self.initial)
        gradients = torch.autograd.grad(value, self.parameters, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    def entries_of(self, *names: str) -> Tensor:
        """One at each entry of `raw` that belongs to a parameter of GPyTorch's with one of these names, or any name."""
        chosen = {id(own.raw) for own in learnt_hyperparameters(self.kernel) if not names or own.name in names}
        return torch.tensor([id(p) in chosen for p in self.parameters for _ in range(p.numel())], dtype=DTYPE)
