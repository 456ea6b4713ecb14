"""Several components behind one bank of draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from ..kernels.function import KernelFunction
from ..tensors import DTYPE, map_rows, take
from .bank import BANK_SIZE, NUM_WARPS, first_numbers
from .component import Component


@dataclass(frozen=True)
class Share:
    """The cells of an (n, k) table that a component evaluates: some rows, and columns (c,), or (rows, c) for each."""

    number: int
    component: Component
    rows: Tensor | slice
    columns: Tensor | slice

    def of(self, table: Tensor) -> Tensor:
        """That part of a table (n or 1, k or 1, ...)."""
        if table.shape[1] > 1 and isinstance(self.columns, Tensor) and self.columns.dim() == 2:
            assert isinstance(self.rows, Tensor)
            return take(table[0], self.columns) if len(table) == 1 else table[self.rows[:, None], self.columns]
        table = table if len(table) == 1 else table[self.rows]
        return table if table.shape[1] == 1 else table[:, self.columns]


@dataclass(frozen=True)
class Mixture:
    """Component c owns the next ``counts[c]`` first numbers of the bank. The first component holds the centre."""

    components: tuple[Component, ...]
    counts: tuple[int, ...]

    @property
    def raw_kernel(self) -> Tensor | None:
        """The leading kernel's unconstrained parameters, for a warm start."""
        function = self.components[0].function
        return function.raw_kernel if isinstance(function, KernelFunction) else None

    def numbers_per_row(self, num_draws: int) -> int:
        """About how many numbers are alive at once when a row is evaluated under this many draws."""
        return max(part.numbers_per_row + num_draws * part.warp.numbers_per_draw // 2 for part in self.components)

    def combine(self, evaluate: Callable[[Share], Tensor], first: Tensor, shape: tuple[int, ...]) -> Tensor:
        """A table of `shape` (..., n, k), each cell from the component that owns its first number (n or 1, k or 1).

        This is the only place that hands draws to components. `evaluate` gives the whole of a share, though other
        components may own some of its cells.
        """
        result, owners = torch.empty(shape, dtype=DTYPE), take(self._owners, first)
        for number, component in enumerate(self.components):
            if not (is_owned := owners == number).any():
                continue
            if len(first) == 1:
                columns = _positions(is_owned[0])
                result[..., columns] = evaluate(Share(number, component, slice(None), columns))
            elif first.shape[1] == 1 or not number:
                # The heaviest component takes whole rows, and the others then write over their cells.
                rows = _positions(is_owned.any(1))
                result[..., rows, :] = evaluate(Share(number, component, rows, slice(None)))
            else:
                rows, columns = is_owned.nonzero().T
                distinct, lines, counts = rows.unique_consecutive(return_inverse=True, return_counts=True)
                places = torch.arange(len(rows)) - (counts.cumsum(0) - counts)[lines]
                packed = rows.new_zeros(len(distinct), int(counts.max())).index_put_((lines, places), columns)
                result[..., rows, columns] = evaluate(Share(number, component, distinct, packed))[..., lines, places]
        return result

    def read(self, read: Callable[..., Tensor], x: Tensor, draws: Tensor, *values: Tensor, outputs: int = 1) -> Tensor:
        """(n, k, outputs) ``read(noise_map, *values)`` under whole draws, which gives (outputs, n, k) or (n, k).

        The parents are (n, d), or (n, 1 or k, d). The draws and the values broadcast to (n, k).
        """
        x = x[:, 0] if x.shape[1:-1] == (1,) else x
        count = max(*x.shape[1:-1], *(part.shape[1] for part in (draws, *values)), 1)

        def read_part(part: Component, x: Tensor, draws: Tensor, *values: Tensor) -> Tensor:
            table = read(part.drawn_map(x, draws), *values)
            return table.reshape(outputs, *table.shape[-2:]).movedim(0, -1)

        def chunk(x: Tensor, draws: Tensor, *values: Tensor) -> Tensor:
            def evaluate(share: Share) -> Tensor:
                part, parents = share.component, x[share.rows] if x.dim() == 2 else share.of(x)
                width = (part.function.width + part.warp.size) * (parents.shape[1] if x.dim() == 3 else 1)
                own = parents, share.of(draws), *map(share.of, values)
                return map_rows(partial(read_part, part), width, *own).movedim(-1, 0)

            is_column = x.dim() == 2 and all(own.shape == (len(x), 1) for own in (draws, *values))
            if is_column and len(x) > 1 and (x == x[0]).all():
                # DoWhy samples at one point by repeating it.
                return chunk(x[:1], draws.T, *(own.T for own in values)).transpose(0, 1)
            draws = draws[:1] if (draws == draws[:1]).all() else draws
            return self.combine(evaluate, first_numbers(draws), (outputs, len(x), max(count, draws.shape[1]))).movedim(
                0, -1
            )

        numbers_per_draw = max(part.warp.numbers_per_draw for part in self.components)
        return map_rows(chunk, outputs * count * numbers_per_draw // 2, x, draws, *values)

    def read_predictive(self, read: Callable[..., Tensor], x: Tensor, first: Tensor, *values: Tensor) -> Tensor:
        """(n, k) ``read(noise_map, *values)`` under the warps `first` (k,), with δ integrated out. Values are (n,)."""

        def evaluate(share: Share) -> Tensor:
            return read(share.component.predictive_map(x, share.of(first[None])), *(own[:, None] for own in values))

        return self.combine(evaluate, first[None], (len(x), len(first)))

    def earliest_alike(self, first: Tensor) -> Tensor:
        """For first numbers, the lowest ones with the same component, warp and group."""
        earlier = torch.where(first < BANK_SIZE, first % NUM_WARPS, first)
        return torch.where(self._owners[earlier] == self._owners[first], earlier, first)

    @cached_property
    def _owners(self) -> Tensor:
        """(BANK_SIZE + 1,) the component of each first number."""
        owners = torch.arange(len(self.counts)).repeat_interleave(torch.tensor(self.counts))
        return torch.cat([owners, owners[:1]])


def _positions(is_chosen: Tensor) -> Tensor | slice:
    return slice(None) if is_chosen.all() else is_chosen.nonzero()[:, 0]
