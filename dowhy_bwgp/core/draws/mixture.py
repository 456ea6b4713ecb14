"""Several components behind one bank of draws."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..kernels.function import KernelFunction
from ..tensors import map_rows
from ..warps.noise_map import NoiseMap
from .bank import split_draws
from .component import Component


@dataclass(frozen=True)
class Mixture:
    """Component c owns the next ``counts[c]`` first numbers of the bank. The first component holds the centre."""

    components: tuple[Component, ...]
    counts: tuple[int, ...]

    @cached_property
    def owners(self) -> Tensor:
        """(BANK_SIZE + 1,) the component of each first number."""
        owners = torch.arange(len(self.counts)).repeat_interleave(torch.tensor(self.counts))
        return torch.cat([owners, owners[:1]])

    @property
    def raw_kernel(self) -> Tensor | None:
        """The leading kernel's unconstrained parameters, for a warm start."""
        function = self.components[0].function
        return function.raw_kernel if isinstance(function, KernelFunction) else None

    def numbers_per_row(self, num_draws: int) -> int:
        """About how many numbers are alive at once when a row is evaluated under this many draws."""
        return max(part.numbers_per_row + num_draws * part.warp.numbers_per_draw // 2 for part in self.components)

    def owned(self, first: Tensor) -> Iterator[tuple[Component, Tensor]]:
        """Each component that owns some of the first numbers (n,), with their positions."""
        owners = self.owners[first]
        for number, component in enumerate(self.components):
            positions = (owners == number).nonzero()[:, 0]
            if len(positions):
                yield component, positions

    def per_row(self, read: Callable[[NoiseMap, Tensor], Tensor], x: Tensor, values: Tensor, draws: Tensor) -> Tensor:
        """``read(layers, values)`` for each row under its own draw."""

        def chunk(x: Tensor, values: Tensor, draws: Tensor) -> Tensor:
            result = torch.empty_like(values)
            for component, rows in self.owned(split_draws(draws)[0]):
                own = draws[rows, None]
                noise_map = component.drawn_map(x[rows], own[:1] if (own == own[0]).all() else own)
                result[rows] = read(noise_map, values[rows, None])[:, 0]
            return result

        return map_rows(chunk, self.numbers_per_row(1), x, values, draws)

    def table(self, read: Callable[..., Tensor], draws: Tensor, x: Tensor, *values: Tensor) -> Tensor:
        """``read(layers, *values)`` for every row under every draw (k,), where the values are (n, k)."""
        result = x.new_empty(len(x), len(draws))
        for component, columns in self.owned(split_draws(draws)[0]):
            noise_map = component.drawn_map(x, draws[None, columns])
            result[:, columns] = read(noise_map, *(value[:, columns] for value in values))
        return result

    def predictive_table(self, read: Callable[[NoiseMap], Tensor], first: Tensor, x: Tensor) -> Tensor:
        """``read(layers)`` for every row under every one of the warps `first` (k,), with δ integrated out."""
        result = x.new_empty(len(x), len(first))
        for component, columns in self.owned(first):
            result[:, columns] = read(component.predictive_map(x, first[None, columns]))
        return result
