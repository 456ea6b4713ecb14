"""Features that are products of a few simple functions of the parents."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dowhy_bwgp.arrays import Floats

from ..tensors import DTYPE, map_rows


class Family(IntEnum):
    """A function of one number. The values are part of the stored format. Degree k of HERMITE is HERMITE + k - 1."""

    LINE = 0
    SQUARE = 1
    SIGMOID = 2
    SOFTPLUS = 3
    STEP = 4
    COSINE = 5
    RAMP = 6
    GROWTH = 7
    HERMITE = 8


_FUNCTIONS: dict[int, Callable[[Tensor], Tensor]] = {
    Family.LINE: lambda z: z,
    Family.SQUARE: torch.square,
    Family.SIGMOID: torch.sigmoid,
    Family.SOFTPLUS: lambda z: torch.nn.functional.softplus(z, threshold=40),
    Family.STEP: lambda z: z > 0,
    Family.COSINE: torch.cos,
    Family.RAMP: lambda z: z.clamp_(min=0) * z.sqrt(),
    # Growth straightens out at twelve times its largest value in the data, so that it cannot carry a mean away.
    Family.GROWTH: lambda z: torch.nn.functional.elu(z - 2.5).add_(1).mul_(math.exp(2.5)),
}


@dataclass(frozen=True, eq=False)
class Axis:
    """The coordinate (t - centre) / spread, where t is Σ weights · x[parents] + shift, or if compressed its asinh."""

    parents: tuple[int, ...]
    weights: tuple[float, ...] = (1.0,)
    shift: float = 0.0
    is_compressed: bool = False
    centre: float = 0.0
    spread: float = 1.0


class Factor(NamedTuple):
    """family(rate · axis + shift)."""

    family: int
    axis: Axis
    rate: float = 1.0
    shift: float = 0.0


# The product of its factors. With none it is the constant one.
Product = tuple[Factor, ...]


@dataclass(frozen=True)
class Dictionary:
    """Products, laid out so that all are evaluated at once. Feature j is (product j - offsets[j]) · gains[j].

    Attributes:
        directions, axis_shifts, is_compressed: (a, d), (a,) and (a,) give each axis's t.
        families, axes, rates, shifts: (f,) give each factor from its t. They are sorted by family.
        members: (size, most factors) the factors of each product. Number f stands for none.
    """

    directions: Tensor
    axis_shifts: Tensor
    is_compressed: Tensor
    families: Tensor
    axes: Tensor
    rates: Tensor
    shifts: Tensor
    members: Tensor
    offsets: Tensor
    gains: Tensor

    @staticmethod
    def of(products: Sequence[Product], num_parents: int) -> "Dictionary":
        """The products as they are."""
        factors = sorted(dict.fromkeys(factor for product in products for factor in product), key=lambda own: own[0])
        axes = {axis: number for number, axis in enumerate(dict.fromkeys(factor.axis for factor in factors))}
        directions = np.zeros((len(axes), num_parents))
        for axis, number in axes.items():
            directions[number, axis.parents] = axis.weights
        numbers, depth = {factor: number for number, factor in enumerate(factors)}, max([1, *map(len, products)])
        members = [[numbers[factor] for factor in own] + [len(factors)] * (depth - len(own)) for own in products]
        table = np.reshape(
            [
                (family, axes[axis], rate / axis.spread, shift - rate * axis.centre / axis.spread)
                for family, axis, rate, shift in factors
            ],
            (-1, 4),
        )
        families, own_axes, rates, shifts = torch.from_numpy(table.T.copy())
        return Dictionary(
            torch.from_numpy(directions),
            torch.tensor([axis.shift for axis in axes], dtype=DTYPE),
            torch.tensor([axis.is_compressed for axis in axes], dtype=torch.bool),
            families.long(),
            own_axes.long(),
            rates,
            shifts,
            torch.from_numpy(np.array(members, dtype=np.int64).reshape(-1, depth)),
            torch.zeros(len(products), dtype=DTYPE),
            torch.ones(len(products), dtype=DTYPE),
        )

    @property
    def size(self) -> int:
        return len(self.members)

    def centred(self, x: Tensor, which: Tensor) -> "Dictionary":
        """The dictionary in which these features have a mean of zero over x."""
        return replace(self, offsets=self.features(x).mean(0) * which)

    def features(self, x: Tensor) -> Tensor:
        """(n, size) at x (n, d)."""
        return map_rows(self._features, self.size, x)

    def _features(self, x: Tensor) -> Tensor:
        """(n, features) from (n, d): gain · (∏ family(rate · coordinate + shift) - offset), over each one's factors."""
        # Rows run along the last axis here, so that picking a factor copies one stretch of memory.
        coordinates = torch.addmm(self.axis_shifts[:, None], self.directions, x.T)
        if self.is_compressed.any():
            coordinates[self.is_compressed] = coordinates[self.is_compressed].asinh()
        factors = x.new_ones(len(self.axes) + 1, len(x))
        torch.addcmul(
            self.shifts[:, None], coordinates.index_select(0, self.axes), self.rates[:, None], out=factors[:-1]
        )
        for family, span in self._spans:
            factors[span] = _apply(family, factors[span])
        products = factors.index_select(0, self.members[:, 0])
        for positions, members in self._later_members:
            products[positions] *= factors.index_select(0, members)
        return products.sub_(self.offsets[:, None]).mul_(self.gains[:, None]).T

    @cached_property
    def _spans(self) -> list[tuple[int, slice]]:
        spans, start = [], 0
        for family, run in groupby(self.families.tolist()):
            spans.append((family, slice(start, start := start + len(list(run)))))
        return spans

    @cached_property
    def _later_members(self) -> list[tuple[Tensor, Tensor]]:
        return [((own < len(self.axes)).nonzero()[:, 0], own[own < len(self.axes)]) for own in self.members.T[1:]]


def evaluate(products: Sequence[Product], x: Tensor) -> Floats:
    """(n, products) their values at x."""
    return Dictionary.of(products, x.shape[1]).features(x).numpy()


def _apply(family: int, z: Tensor) -> Tensor:
    """A family's function of z, elementwise."""
    if family < Family.HERMITE:
        return _FUNCTIONS[family](z)
    # Hermite polynomials are orthonormal over normal parents. Where those end, they level off.
    degree = family - Family.HERMITE + 1
    polynomial: Tensor = torch.special.hermite_polynomial_he(z.div(3.2).tanh_().mul_(3.2), degree)
    return polynomial / math.sqrt(math.factorial(degree))
