"""The posterior of f under one kernel."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .basis import Basis
from .remainder import Remainder, fit_remainder, fourier_features


@dataclass(frozen=True)
class KernelFunction:
    """δ is the basis's features under Gaussian weights, plus a sample of the basis's remainder.

    Attributes:
        root: (basis.size, basis.size) a root of the covariance of those weights.
        frequencies, amplitudes: The Fourier features that sample the remainder.
        raw_kernel: The kernel's unconstrained parameters, for a warm start.
        remainder: Takes the place of the Fourier features where the kernel's spectrum is unknown, or it has none.
    """

    basis: Basis
    root: Tensor
    frequencies: Tensor
    amplitudes: Tensor
    raw_kernel: Tensor
    remainder: Remainder | None = None

    @staticmethod
    def build(basis: Basis, root: Tensor, raw_kernel: Tensor, seed: int) -> "KernelFunction":
        """f from its weights' posterior root, with the rest of the prior in Fourier features or a `Remainder`."""
        if basis.kernel.general_terms:
            remainder = fit_remainder(basis, root, seed)
            return KernelFunction(basis, root, basis.anchors[:0], root.new_zeros(0), raw_kernel, remainder)
        spectra = [term.spectrum(seed + number) for number, term in enumerate(basis.kernel.terms)]
        frequencies = torch.cat([basis.anchors[:0], *(spectrum[0] for spectrum in spectra)])
        amplitudes = torch.cat([root.new_zeros(0), *(spectrum[1] for spectrum in spectra)])
        return KernelFunction(basis, root, frequencies, amplitudes, raw_kernel)

    @property
    def width(self) -> int:
        if self.remainder is None:
            return self.basis.size + 2 * len(self.frequencies)
        return self.remainder.wide.size + 2 * len(self.remainder.frequencies)

    def terms(self, x: Tensor) -> Tensor:
        if self.remainder is None:
            return torch.cat([self.basis.sections(x), fourier_features(x, self.frequencies)], 1)
        sections, size = self.remainder.wide.sections(x), self.basis.size
        features = self.remainder.wide.whitened(sections)
        return torch.cat([sections[:, :size], features[:, size:], self.remainder.scaled_waves(x, features)], 1)

    def on_terms(self, weights: Tensor) -> Tensor:
        """Weights of the basis's features, restated as weights of the terms."""
        return torch.nn.functional.pad(self.basis.on_sections(weights), (0, self.width - self.basis.size))

    @cached_property
    def columns(self) -> Tensor:
        return torch.arange(self.width)[None]

    @cached_property
    def roots(self) -> Tensor:
        """(1, width, width): δ's weights on the terms are standard normals times this.

        The waves are a sample of the prior. Taking away their interpolant at the anchors (Matheron's rule) leaves
        a sample of the remainder.
        """
        basis, amplitudes = self.basis, self.amplitudes.repeat(2)
        root: Tensor = basis.on_sections(self.root.T)
        if self.remainder is not None:
            root = torch.block_diag(root, torch.eye(self.width - basis.size, dtype=root.dtype))
            return root[None]
        at_anchors = fourier_features(basis.anchors, self.frequencies) * amplitudes
        interpolant = torch.cholesky_solve(at_anchors, basis.factor).T
        root = torch.block_diag(root, torch.diag(amplitudes))
        root[basis.size :, basis.num_trend : basis.size] = -interpolant
        return root[None]

    def describe(self) -> str:
        return f"{self.basis.kernel.describe()} kernel"
