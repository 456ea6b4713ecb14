"""The posterior under one structure of the warp, as a bank of whole mechanisms."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .bank import BANK_SIZE, HALF, balanced_normals, split_draws
from .basis import Basis
from .layers import Layers
from .network_warp import NetworkWarp
from .structured_warp import StructuredWarp
from .tails import Tails
from .tensors import project

NUM_WARPS = 512


@dataclass(frozen=True)
class Component:
    """A draw is a warp φ and f = m_φ + δ, where the law of δ does not depend on φ. All is in standard units.

    Attributes:
        warp_weights: (w + 1, warp.size) draws of φ, and last their centre.
        mean_weights: (w + 1, basis.size) the weights of m_φ for each.
        root: (basis.size, basis.size) a root of the covariance of δ's weights.
        frequencies, amplitudes: The Fourier features that sample the basis's remainder.
        raw_kernel: The kernel's unconstrained parameters, for a warm start.
        tails: The bounds on the warp's tails, if it has any that need them.
    """

    basis: Basis
    warp: StructuredWarp | NetworkWarp
    warp_weights: Tensor
    mean_weights: Tensor
    root: Tensor
    frequencies: Tensor
    amplitudes: Tensor
    raw_kernel: Tensor
    seed: int
    tails: Tails | None

    @staticmethod
    def build(
        basis: Basis,
        warp: StructuredWarp | NetworkWarp,
        warp_weights: Tensor,
        mean_weights: Tensor,
        root: Tensor,
        raw_kernel: Tensor,
        seed: int,
        tails: Tails | None = None,
    ) -> "Component":
        spectra = [term.spectrum(seed + number) for number, term in enumerate(basis.kernel.terms)]
        frequencies = torch.cat([basis.anchors[:0], *(spectrum[0] for spectrum in spectra)])
        amplitudes = torch.cat([root.new_zeros(0), *(spectrum[1] for spectrum in spectra)])
        return Component(
            basis, warp, warp_weights, mean_weights, root, frequencies, amplitudes, raw_kernel, seed, tails
        )

    @property
    def width(self) -> int:
        return self.basis.size + 2 * len(self.frequencies)

    def terms(self, x: Tensor) -> Tensor:
        """The (n, width) functions of which every draw of f is a weighted sum."""
        return torch.cat([self.basis.sections(x), *self._waves(x)], 1)

    @cached_property
    def deviation_root(self) -> Tensor:
        """(width, width): δ's weights on the terms are standard normals times this.

        The waves are a sample of the prior. Taking away their interpolant at the anchors (Matheron's rule) leaves
        a sample of the remainder.
        """
        basis, amplitudes = self.basis, self.amplitudes.repeat(2)
        at_anchors = torch.cat(self._waves(basis.anchors), 1) * amplitudes
        interpolant = torch.cholesky_solve(at_anchors, basis.factor).T
        root: Tensor = torch.block_diag(basis.on_sections(self.root.T), torch.diag(amplitudes))
        root[basis.size :, basis.num_trend : basis.size] = -interpolant
        return root

    @cached_property
    def deviations(self) -> Tensor:
        """(BANK_SIZE + 1, width) weights of each δ."""
        bank = balanced_normals(BANK_SIZE, self.width, self.seed) @ self.deviation_root
        return torch.nn.functional.pad(bank, (0, 0, 0, 1))

    @cached_property
    def means(self) -> Tensor:
        """(BANK_SIZE + 1, width) weights of each m_φ."""
        means = self.basis.on_sections(self.mean_weights)[self._warp_rows]
        return torch.nn.functional.pad(means, (0, self.width - self.basis.size))

    @cached_property
    def first_halves(self) -> Tensor:
        """(BANK_SIZE + 1, width) the part of f that a draw's first number fixes."""
        return self.means + HALF * self.deviations

    def layers(self, x: Tensor, location: Tensor, first: Tensor) -> Layers:
        """The layers at x (n, d) for the warps `first` (n or 1, k), around a location (n, k)."""
        return replace(self.warp.layers(x, location, self.warp_weights, self._warp_rows[first]), tails=self.tails)

    def drawn_layers(self, x: Tensor, draws: Tensor) -> Layers:
        """The layers at x (n, d) of whole draws (n or 1, k)."""
        terms = self.terms(x)
        first, second, weight = split_draws(draws)
        location = project(terms, self.first_halves, first) + weight * project(terms, self.deviations, second)
        return self.layers(x, location, first)

    def predictive_layers(self, x: Tensor, first: Tensor) -> Layers:
        """The layers of the warps `first`, with δ integrated out."""
        terms = self.terms(x)
        return self.layers(x, project(terms, self.means, first), first).widened(self.deviation_variance(terms))

    def deviation_variance(self, terms: Tensor) -> Tensor:
        """(n, 1) the variance of δ(x)."""
        return (terms @ self.deviation_root.T).square().sum(1, keepdim=True)

    def _waves(self, x: Tensor) -> tuple[Tensor, Tensor]:
        angles = x @ self.frequencies.T
        return angles.cos(), angles.sin_()

    @cached_property
    def _warp_rows(self) -> Tensor:
        count = len(self.warp_weights) - 1
        return torch.cat([torch.arange(BANK_SIZE) % max(count, 1), torch.tensor([count])])
