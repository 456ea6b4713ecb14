"""A fitted kernel as plain numbers: its values, and random features that reproduce it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from .general_term import GeneralTerm
from .observations import Units
from .tensors import DTYPE


@dataclass(frozen=True)
class StationaryTerm:
    """A Matérn kernel of the given smoothness ν. An infinite ν is the RBF kernel."""

    smoothness: float
    variance: float
    inverse_lengths: Tensor

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        a, b = a * self.inverse_lengths, b * self.inverse_lengths
        if self.smoothness == 0.5:
            # The product form of the distance has an error of 1e-8 near zero, which only this kernel feels.
            return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist").neg_().exp_().mul_(self.variance)
        square = torch.addmm(b.square().sum(1), a, b.T, alpha=-2).add_(a.square().sum(1, keepdim=True)).clamp_(min=0)
        if math.isinf(self.smoothness):
            return square.mul_(-0.5).exp_().mul_(self.variance)
        distance = square.mul_(2 * self.smoothness).sqrt()
        polynomial = torch.add(distance, square, alpha=1 / 3 if self.smoothness == 2.5 else 0).add_(1)
        return distance.neg_().exp_().mul_(polynomial).mul_(self.variance)

    def derivative(self, x: Tensor) -> Tensor:
        """The derivative of the matrix at x in the squared scaled distance."""
        scaled = x * self.inverse_lengths
        distance = torch.cdist(scaled, scaled)
        if math.isinf(self.smoothness):
            return distance.square_().mul_(-0.5).exp_().mul_(-0.5 * self.variance)
        distance.mul_(math.sqrt(2 * self.smoothness))
        decay = distance.neg().exp_().mul_(-self.variance)
        if self.smoothness == 0.5:
            return decay.div_(2 * distance).masked_fill_(distance < 1e-7, 0)
        return decay.mul_(1.5) if self.smoothness == 1.5 else decay.mul_(distance.add_(1)).mul_(5 / 6)

    def spectrum(self, seed: int) -> tuple[Tensor, Tensor]:
        """Frequencies (f, d) and amplitudes (f,), with k(a, b) ≈ Σ amplitude² cos(frequency · (a - b)).

        What the data leave unknown lies in the spectrum's far tail, which plain sampling misses. So the radii are a
        quadrature rule that crowds its nodes there, and only the directions are random.
        """
        active = self.inverse_lengths > 0
        dims = max(1, int(active.sum()))
        count = min(32 + 16 * dims, 112)
        tail_mass = np.linspace(1, 0, count + 1) ** 3
        nodes = ((np.arange(count, 0, -1) - 0.5) / count) ** 3
        if math.isinf(self.smoothness):
            radii = stats.chi.isf(nodes, dims)
        else:
            radii = np.sqrt(dims * stats.f.isf(nodes, dims, 2 * self.smoothness))
        # Neighbouring radii get orthogonal directions, so that every direction sees every scale.
        normals = np.random.default_rng(seed).standard_normal((math.ceil(count / dims), dims, dims))
        directions = np.linalg.qr(normals)[0].transpose(0, 2, 1).reshape(-1, dims)[:count]
        frequencies = torch.zeros(count, len(active), dtype=DTYPE)
        frequencies[:, active] = torch.from_numpy(radii[:, None] * directions)
        return frequencies * self.inverse_lengths, torch.from_numpy(np.sqrt(-np.diff(tail_mass) * self.variance))


@dataclass(frozen=True)
class KernelSpec:
    """k(a, b) = constant + Σᵢ linearᵢ (aᵢ - originᵢ)(bᵢ - originᵢ) + a quadratic part + the nonlinear terms.

    Attributes:
        terms, general_terms: The nonlinear terms whose spectrum and gradient are known in closed form, and the rest.
        products: Pairs of columns whose product is a feature. Only models stored in format 1 have any.
    """

    constant: float
    linear: Tensor
    origin: Tensor
    terms: tuple[StationaryTerm, ...]
    products: tuple[tuple[int, int], ...] = ()
    general_terms: tuple[GeneralTerm, ...] = ()

    def nonlinear(self, a: Tensor, b: Tensor) -> Tensor:
        parts = [term(a, b) for term in self.terms] + [term(a, b) for term in self.general_terms]
        return sum(parts[1:], parts[0]) if parts else a.new_zeros(len(a), len(b))

    def nonlinear_variance(self, x: Tensor) -> Tensor:
        stationary = x.new_full((len(x),), sum(term.variance for term in self.terms))
        return sum((term.variance(x) for term in self.general_terms), stationary)

    def trend_features(self, x: Tensor) -> Tensor:
        """Features whose inner product is the constant, linear and quadratic part."""
        features = [x.new_full((len(x), 1), math.sqrt(self.constant)), (x - self.origin) * self.linear.sqrt()]
        if self.products:
            left, right = torch.tensor(self.products).T
            features.append((x[:, left] * x[:, right] - (left == right).double()) * math.sqrt(0.5 / len(left)))
        return torch.cat(features, 1)

    def gram(self, x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The matrix at x, and a function that carries a gradient in it back to the kernel's numbers.

        Those are `linear`, then each term's variance and inverse lengths. Autograd takes three times as long.
        """
        trend, parts = self.trend_features(x), [term(x, x) for term in self.terms]

        def pull_back(sensitivity: Tensor) -> Tensor:
            gradients = [((sensitivity @ (x - self.origin)) * (x - self.origin)).sum(0)]
            for term, part in zip(self.terms, parts, strict=True):
                weights = term.derivative(x).mul_(sensitivity)
                spread = weights.sum(0) @ x.square() - ((weights @ x) * x).sum(0)
                by_variance = sensitivity.flatten() @ part.flatten() / term.variance
                gradients += [by_variance[None], 4 * term.inverse_lengths * spread]
            return torch.cat(gradients)

        matrix = trend @ trend.T
        for part in parts + [term(x, x) for term in self.general_terms]:
            matrix += part
        return matrix, pull_back

    def standardised(self, units: Units) -> "KernelSpec":
        """The same prior, restated for standardised data."""
        x_scale, y_scale = units.x_scale, units.y_scale
        terms = tuple(
            replace(term, variance=term.variance / y_scale**2, inverse_lengths=term.inverse_lengths * x_scale)
            for term in self.terms
        )
        general_terms = tuple(
            replace(term, factor=term.factor / y_scale**2, x_centre=units.x_centre, x_scale=x_scale)
            for term in self.general_terms
        )
        linear = self.linear * (x_scale / y_scale) ** 2
        return KernelSpec(self.constant / y_scale**2, linear, units.x(self.origin), terms, (), general_terms)

    def describe(self) -> str:
        names = ["RBF" if math.isinf(term.smoothness) else f"Matérn {2 * term.smoothness:.0f}/2" for term in self.terms]
        names += [term.describe() for term in self.general_terms]
        return " + ".join(["linear"] * bool(self.linear.any()) + ["quadratic"] * bool(self.products) + names)
