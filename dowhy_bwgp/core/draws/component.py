"""The posterior under one structure of the warp, as a bank of whole mechanisms."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..kernels.function import KernelFunction
from ..tensors import project, take, take_columns
from ..terms.function import TermFunction
from ..warps.network import NetworkWarp
from ..warps.noise_map import NoiseMap
from ..warps.structured import StructuredWarp
from ..warps.tails import Tails
from .bank import BANK_SIZE, HALF, balanced_normals, counterparts, deviations_of, first_numbers, groups_of


@dataclass(frozen=True)
class Component:
    """A draw is a warp φ and f = m + δ, in standard units.

    A draw's first number gives φ and m, and puts the draw in a group. The law of δ depends on the group alone. A kernel
    has one group, and the default prior has one for each sampled structure.

    Attributes:
        warp_weights: (w + 1, warp.size) draws of φ, and last their centre.
        mean_weights: (w + 1, features) the weights of m for each.
        tails: The bounds on the warp's tails, if it has any that need them.
    """

    function: KernelFunction | TermFunction
    warp: StructuredWarp | NetworkWarp
    warp_weights: Tensor
    mean_weights: Tensor
    seed: int
    tails: Tails | None = None

    @property
    def numbers_per_row(self) -> int:
        return max(self.function.width, self.function.columns.numel() // 4)

    def terms(self, x: Tensor) -> Tensor:
        """The (n, width) functions of which every draw of f is a weighted sum."""
        return self.function.terms(x)

    @cached_property
    def groups(self) -> Tensor:
        """(BANK_SIZE + 1,) the group of each first number."""
        return groups_of(torch.arange(BANK_SIZE + 1), len(self.function.columns))

    def beside(self, numbers: Tensor, first: Tensor) -> Tensor:
        """For numbers of the bank, their counterparts in the groups of `first`."""
        count = len(self.function.columns)
        return (
            numbers if count == 1 else take(counterparts(count), take(self.groups, first) * (BANK_SIZE + 1) + numbers)
        )

    @property
    def deviations(self) -> Tensor:
        """(BANK_SIZE + 1, width) weights of each δ."""
        return self._parts[: BANK_SIZE + 1]

    @cached_property
    def short_draws(self) -> Tensor:
        """(BANK_SIZE, width) the weights of f in each short draw."""
        return self.weights(numbers := torch.arange(BANK_SIZE), numbers)

    def noise_map(self, x: Tensor, location: Tensor, first: Tensor) -> NoiseMap:
        """The layers at x (n, d) for the warps `first` (n or 1, k), around a location (n, k)."""
        warps, count = take(self._warp_rows, first), len(self.warp_weights)
        if x.dim() == 2 and warps.shape[1] > count:
            # Warps repeat, so each is worked out once.
            layers = self.warp.noise_map(x, location, self.warp_weights, torch.arange(count)[None]).columns(warps)
        else:
            layers = self.warp.noise_map(x, location, self.warp_weights, warps)
        return replace(layers, tails=self.tails)

    def mean(self, terms: Tensor, first: Tensor) -> Tensor:
        """(n, k) m at the rows' terms, for the first numbers (n or 1, k)."""
        return project(terms, self._parts[BANK_SIZE + 1 :], take(self._warp_rows, first))

    def deviation(self, terms: Tensor, draws: Tensor, first: Tensor) -> Tensor:
        """(n, k) δ = (δᵢ + δⱼ)/√2 at the rows' terms, for draws (n or 1, k) moved to the group of `first` (n, k)."""
        own, second, weight = deviations_of(draws, len(self.function.columns))
        numbers = self.beside(torch.stack([own, second], 1), first[:, None]).flatten(1)
        # A mirrored pair needs one product, and a counterpart lies on the same side.
        left, right = project(terms, self.deviations[::2], numbers >> 1).tensor_split(2, 1)
        return HALF * (1 - 2 * (own & 1)).double() * left + weight * (1 - 2 * (second & 1)) * right

    def weights(self, draws: Tensor, first: Tensor) -> Tensor:
        """(k, width) the weights of f, for draws (k,) moved to the warps `first` (k,)."""
        own, second, weight = deviations_of(draws, len(self.function.columns))
        parts = self.beside(own, first), self.beside(second, first), BANK_SIZE + 1 + take(self._warp_rows, first)
        factors = torch.stack([torch.full_like(weight, HALF), weight, torch.ones_like(weight)], 1)
        return embedding_bag(torch.stack(parts, 1), self._parts, mode="sum", per_sample_weights=factors)

    def drawn_map(self, x: Tensor, draws: Tensor) -> NoiseMap:
        """The noise map at x (n, d) or (n, k, d) of whole draws (n or 1, k)."""
        terms, first = self.terms(x.flatten(0, -2)).unflatten(0, x.shape[:-1]), first_numbers(draws)
        if x.dim() == 2 and len(draws) == len(x) and draws.shape[1] > 1:
            # Each row has many draws of its own, so it meets the whole bank.
            return self.noise_map(x, self.mean(terms, first) + self.deviation(terms, draws, first), first)
        weights = self.weights(draws.flatten(), first.flatten()).unflatten(0, draws.shape)
        if x.dim() == 3:
            location = torch.linalg.vecdot(terms, weights)
        else:
            location = terms @ weights[0].T if len(draws) == 1 else weights[:, 0].mul_(terms).sum(1, keepdim=True)
        return self.noise_map(x, location, first)

    def predictive_map(self, x: Tensor, first: Tensor) -> NoiseMap:
        """The layers of the warps `first`, with δ integrated out."""
        terms = self.terms(x)
        variances = self.by_group(self.deviation_variances(terms), first)
        return self.noise_map(x, self.mean(terms, first), first).widened(variances)

    def by_group(self, values: Tensor, first: Tensor) -> Tensor:
        """From values (n, groups), those of the first numbers (n or 1, k), in a shape that broadcasts to (n, k)."""
        return values if values.shape[1] == 1 else take_columns(values, take(self.groups, first))

    def in_groups(self, terms: Tensor) -> Tensor:
        """(groups, m, n) each group's own terms."""
        columns = self.function.columns
        return (
            terms.T[None] if len(columns) == 1 else terms.T.index_select(0, columns.flatten()).view(*columns.shape, -1)
        )

    def deviation_variances(self, terms: Tensor) -> Tensor:
        """(n, groups) the variance of δ(x)."""
        return (self.function.roots @ self.in_groups(terms)).square_().sum(1).T

    def regressions(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        """The same variances, and (n, groups, m) the weights of δ's regression on δ(x), on each group's own terms."""
        # One product with the covariances would be quicker, but loses the variance where there is almost no noise.
        whitened = self.function.roots @ self.in_groups(terms)
        variances = whitened.square().sum(1, keepdim=True).clamp(min=1e-300)
        return variances[:, 0].T, (whitened.div_(variances).mT @ self.function.roots).transpose(0, 1)

    @cached_property
    def _parts(self) -> Tensor:
        """The weights of each δ, and then those of each warp's m."""
        normals = balanced_normals(BANK_SIZE, self.function.width, self.seed)
        bank = normals.new_zeros(BANK_SIZE + 1, self.function.width)
        for group, (columns, root) in enumerate(zip(self.function.columns, self.function.roots, strict=True)):
            rows = (self.groups[:-1] == group).nonzero()
            bank.index_put_((rows, columns), normals[rows, columns] @ root, accumulate=True)
        return torch.cat([bank, self.function.on_terms(self.mean_weights)])

    @cached_property
    def _warp_rows(self) -> Tensor:
        count = len(self.warp_weights) - 1
        return torch.cat([torch.arange(BANK_SIZE) % max(count, 1), torch.tensor([count])])
