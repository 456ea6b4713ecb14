"""A fitted kernel as plain numbers: its values, and random features that reproduce it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..observations import Units
from .general_term import GeneralTerm
from .matern import Matern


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
    terms: tuple[Matern, ...]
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
