"""Any GPyTorch kernel as a term of a fitted kernel, known only through its values."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from gpytorch import kernels
from scipy import special
from torch import Tensor

from ..tensors import DTYPE, map_rows
from .plain import PlainKernel, kernel_from_plain

_DIAGONAL_ROWS = 64
# The lags, in standard units, from which a spectrum is read.
_LONGEST_LAG = 64
_NUM_LAGS = 2**15


def kernel_matrix(kernel: kernels.Kernel, a: Tensor, b: Tensor, narrow: bool = True) -> Tensor:
    """The kernel's dense matrix. Without `narrow`, its own ``active_dims`` have been applied already.

    Calling the kernel would multiply some matrices through approximate roots, and is not safe on several threads.
    """
    if narrow and kernel.active_dims is not None:
        a, b = a[:, kernel.active_dims], b[:, kernel.active_dims]
    matrix: Tensor
    if type(kernel) in (kernels.AdditiveKernel, kernels.ProductKernel):
        matrix, *others = (kernel_matrix(part, a, b) for part in kernel.kernels)
        for other in others:
            matrix = matrix + other if type(kernel) is kernels.AdditiveKernel else matrix * other
    elif type(kernel) is kernels.ScaleKernel:
        matrix = kernel.outputscale * kernel_matrix(kernel.base_kernel, a, b, narrow=False)
    elif type(kernel).__name__ == "ProductStructureKernel":  # Its own product takes only square matrices.
        matrix = kernel.base_kernel.forward(a, b, last_dim_is_batch=True).to_dense().prod(0)
    else:
        if type(kernel) in (kernels.PeriodicKernel, kernels.CosineKernel, kernels.PiecewisePolynomialKernel):
            # Their distances lose digits far from the origin, where dates lie.
            a, b = a - a[:1], b - a[:1]
        matrix = kernel.forward(a, b, diag=False).to_dense().double()
    return matrix


@dataclass(frozen=True)
class GeneralTerm:
    """factor · kernel(z(a), z(b)), where z(x) is these columns of x_centre + x_scale · x."""

    kernel: PlainKernel
    factor: float
    columns: Tensor
    x_centre: Tensor
    x_scale: Tensor

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        # GPyTorch centres on its first argument. With b there, a row of a does not depend on the rows beside it.
        return map_rows(lambda rows: self._matrix(b, rows).T, 4 * len(b), a)

    def variance(self, x: Tensor) -> Tensor:
        """The diagonal, from small matrices, since a user's class often ignores ``diag``."""
        return torch.cat([self._matrix(rows, rows).diagonal() for rows in x.split(_DIAGONAL_ROWS)])

    def frequencies(self, centre: Tensor, count: int, rng: np.random.Generator) -> Tensor:
        """(count, d) frequencies that cover the kernel's spectrum around a point, and its far tail.

        Each column's marginal spectrum is the Fourier transform of the kernel along that column.
        """
        lags = torch.linspace(0, _LONGEST_LAG, _NUM_LAGS + 1, dtype=DTYPE)
        taper = (lags * math.pi / (2 * _LONGEST_LAG)).cos() ** 4
        grid = np.arange(_NUM_LAGS + 1) * math.pi / _LONGEST_LAG
        # A shared stretch makes a frequency high, or low, in every column at once.
        normals = rng.standard_normal((count, len(self.columns))) * np.exp(rng.uniform(-1, 1, (count, 1)))
        levels = special.erf(np.abs(normals) / math.sqrt(2)).clip(max=1 - 1e-7)
        frequencies = np.zeros((count, len(centre)))
        for place, column in enumerate(self.columns.tolist()):
            steps = lags[:, None] * (torch.arange(len(centre)) == column)
            profile = sum(self(centre + side * steps, centre[None])[:, 0].nan_to_num(0, 0, 0) for side in (1, -1))
            mass = torch.cumulative_trapezoid(torch.fft.hfft(profile * taper)[: len(grid)].abs()).numpy()
            frequencies[:, column] = np.interp(levels[:, place] * mass[-1], np.append(0, mass), grid)
            frequencies[:, column] *= np.sign(normals[:, place])
        return torch.from_numpy(frequencies)

    def describe(self) -> str:
        return _describe(self.kernel)

    @cached_property
    def _gpytorch(self) -> kernels.Kernel:
        return kernel_from_plain(self.kernel).requires_grad_(False)

    def _matrix(self, a: Tensor, b: Tensor) -> Tensor:
        if not (len(a) and len(b)):
            return a.new_zeros(len(a), len(b))
        a, b = ((self.x_centre + self.x_scale * x)[:, self.columns] for x in (a, b))
        return self.factor * kernel_matrix(self._gpytorch, a, b, narrow=False)


def _describe(plain: PlainKernel) -> str:
    name, parts = plain["name"].removesuffix("Kernel"), [_describe(part) for part in plain["parts"]]
    composites = {"Additive": f"({' + '.join(parts)})", "Product": " × ".join(parts), "Scale": "".join(parts)}
    return str(composites.get(name, name) if parts else name)
