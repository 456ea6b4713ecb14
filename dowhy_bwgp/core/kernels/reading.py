"""Reading a GPyTorch kernel: its parts, and their present values."""

import math
from collections.abc import Iterator

import torch
from gpytorch import kernels
from torch import Tensor

from ..tensors import DTYPE
from .general_term import GeneralTerm, kernel_matrix
from .matern import Matern
from .plain import kernel_to_plain
from .spec import KernelSpec

_CHECKED_ROWS = 200


def read_kernel(kernel: kernels.Kernel, num_parents: int, constant: float) -> tuple[KernelSpec, Tensor]:
    """The kernel's current values, with a constant added, and the same numbers as `KernelSpec.gram` orders them.

    The numbers are differentiable in the kernel's parameters. They leave out the general terms.
    """
    zeros = torch.zeros(num_parents, dtype=DTYPE)
    numbers, terms, general_terms = [zeros], [], []
    for part, scale, columns in components(kernel, torch.arange(num_parents)):
        if type(part) is kernels.LinearKernel:
            numbers[0] = numbers[0] + scale * zeros.index_put((columns,), part.variance.double().reshape(-1))
        elif type(part) in (kernels.RBFKernel, kernels.MaternKernel):
            numbers += [scale, zeros.index_put((columns,), 1 / part.lengthscale.double().reshape(-1))]
            terms.append(Matern(getattr(part, "nu", math.inf), scale.item(), numbers[-1].detach()))
        else:
            general_terms.append(GeneralTerm(kernel_to_plain(part), scale.item(), columns, zeros, zeros + 1))
    spec = KernelSpec(constant, numbers[0].detach(), zeros, tuple(terms), (), tuple(general_terms))
    return spec, torch.cat(numbers)


def components(
    kernel: kernels.Kernel, columns: Tensor, split_products: bool = False, narrow: bool = True
) -> Iterator[tuple[kernels.Kernel, Tensor, Tensor]]:
    """Each summand, or each factor of one, with the scale that it is multiplied by and the columns that it acts on."""
    if narrow and kernel.active_dims is not None:
        if int(kernel.active_dims.max()) >= len(columns):
            chosen = kernel.active_dims.tolist()
            raise ValueError(f"The kernel has active_dims={chosen}, but there are {len(columns)} parent columns.")
        columns = columns[kernel.active_dims]
    if kernel.ard_num_dims not in (None, 1, len(columns)):
        size = kernel.ard_num_dims
        raise ValueError(f"The kernel has ard_num_dims={size}, but acts on {len(columns)} parent columns.")
    if type(kernel) is kernels.AdditiveKernel or (split_products and type(kernel) is kernels.ProductKernel):
        for part in kernel.kernels:
            yield from components(part, columns, split_products)
    elif type(kernel) is kernels.ScaleKernel:
        # A ScaleKernel takes over its base's active_dims, and the base does not apply them again.
        for part, scale, own in components(kernel.base_kernel, columns, split_products, narrow=False):
            yield part, scale * kernel.outputscale, own
    else:
        yield kernel, torch.ones(1, dtype=DTYPE), columns


def require_covariance(kernel: kernels.Kernel, x: Tensor) -> None:
    """Refuse a kernel whose matrix at the first of these rows is not a covariance matrix."""
    x = x[:_CHECKED_ROWS]
    # A kernel may draw its random features when it is first called.
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            matrix = kernel_matrix(kernel, x, x)
        except (RuntimeError, IndexError) as error:
            raise ValueError(f"The kernel fails on {x.shape[1]} parent column(s) of float64: {error}") from error
    if matrix.shape != (len(x), len(x)):
        raise ValueError(f"The kernel must have one output, but gives shape {tuple(matrix.shape)} for {len(x)} rows.")
    if not matrix.isfinite().all():
        raise ValueError("The kernel's values at these parents are not all finite.")
    slack = 1e-6 * matrix.abs().sum(1).max()
    if (matrix - matrix.T).abs().max() > slack or torch.linalg.eigvalsh(matrix)[0] < -slack:
        has_cosine = any(isinstance(part, kernels.CosineKernel) for part in kernel.modules())
        hint = " A CosineKernel is so on one column only: choose a numeric parent with active_dims." * has_cosine
        raise ValueError(f"The kernel is not symmetric and positive semi-definite at these parents.{hint}")
