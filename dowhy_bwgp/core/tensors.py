"""Small tensor helpers that the whole core shares."""

from collections.abc import Callable

import torch
from torch import Tensor

DTYPE = torch.float64
# Work on this many numbers at a time, so that memory stays flat and the work stays in the cache.
CHUNK_NUMBERS = 2**19


def row_chunks(num_rows: int, numbers_per_row: int) -> list[slice]:
    """Slices that cover the rows. There is always one, so that empty input keeps its shape."""
    size = max(1, CHUNK_NUMBERS // max(1, numbers_per_row))
    return [slice(start, start + size) for start in range(0, max(1, num_rows), size)]


def map_rows(function: Callable[..., Tensor], numbers_per_row: int, *tensors: Tensor) -> Tensor:
    """Apply a row-wise function in chunks."""
    num_rows = len(tensors[0])
    first, *others = row_chunks(num_rows, numbers_per_row)
    head = function(*(tensor[first] for tensor in tensors))
    if not others:
        return head
    # One output buffer: a list of small results would pin the freed chunks between them in the heap.
    result = head.new_empty((num_rows, *head.shape[1:]))
    result[first] = head
    for rows in others:
        result[rows] = function(*(tensor[rows] for tensor in tensors))
    return result


def project(features: Tensor, table: Tensor, index: Tensor) -> Tensor:
    """``features[i] @ table[index[i, j]]``, for features (n, p), a table (t, p) and an index (n or 1, k)."""
    if len(index) == 1:
        return features @ table[index[0]].T
    if 32 * index.shape[1] >= len(table):
        return (features @ table.T).gather(1, index)
    chosen = table.index_select(0, index.reshape(-1)).view(*index.shape, table.shape[1])
    return chosen.mul_(features[:, None]).sum(-1)


def antithetic_normals(count: int, size: int, generator: torch.Generator) -> Tensor:
    """Standard normal rows, (count, size), in which row 2i + 1 is minus row 2i."""
    half = torch.randn((count + 1) // 2, size, dtype=DTYPE, generator=generator)
    return torch.stack([half, -half], 1).flatten(0, 1)[:count]


def inverse_root(precision: Tensor) -> Tensor:
    """The upper triangular R with R Rᵀ = precision⁻¹."""
    # Rounding error in a sum of outer products grows with its diagonal, so the jitter does too.
    factor = torch.linalg.cholesky(precision + torch.diag(1e-13 * precision.diagonal()))
    identity = torch.eye(len(precision), dtype=DTYPE)
    root: Tensor = torch.linalg.solve_triangular(factor.T, identity, upper=True)
    return root
