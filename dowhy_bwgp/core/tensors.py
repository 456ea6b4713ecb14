"""Small tensor helpers that the whole core shares."""

from collections.abc import Callable
from itertools import chain

import torch
from scipy.linalg import lapack
from torch import Tensor

from dowhy_bwgp.arrays import row_chunks

DTYPE = torch.float64


def map_rows(function: Callable[..., Tensor], numbers_per_row: int, *tensors: Tensor) -> Tensor:
    """Apply a row-wise function in chunks. A later tensor of one row is the same for all."""
    num_rows = len(tensors[0])
    chunks = row_chunks(num_rows, numbers_per_row)
    parts = (function(*(own if len(own) == 1 else own[rows] for own in tensors)) for rows in chunks)
    head = next(parts)
    if len(chunks) == 1:
        return head
    # One output buffer: a list of small results would pin the freed chunks between them in the heap.
    shape = (num_rows, *head.shape[1:])
    result = head.new_empty(shape[::-1]).T if head.dim() == 2 and head.T.is_contiguous() else head.new_empty(shape)
    for rows, part in zip(chunks, chain([head], parts), strict=True):
        result[rows] = part
    return result


def take(table: Tensor, index: Tensor) -> Tensor:
    """``table[index]``, in a quarter of the time."""
    if table.shape[1:] == (1,):
        return take(table[:, 0], index)[..., None]
    return table.index_select(0, index.reshape(-1)).view(index.shape + table.shape[1:])


def take_columns(table: Tensor, index: Tensor) -> Tensor:
    """``table[i, index[i, j]]``, where either may have one row for all."""
    rows = max(len(table), len(index))
    return table.expand(rows, -1).gather(1, index.expand(rows, -1))


def bisect(edges: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Each value's bin among its own row of the edges (..., bins + 1). The outer bins are open."""
    starts, flat, size = rows.contiguous() * edges.shape[-1], edges.reshape(-1), edges.shape[-1] - 1
    places = starts.clone()
    while half := size // 2:
        places.add_(values >= take(flat[half:], places), alpha=half)
        size -= half
    return places.sub_(starts)


def project(features: Tensor, table: Tensor, index: Tensor) -> Tensor:
    """``features[i] @ table[index[i, j]]``, for features (n, p) or (n, k, p), a table (t, p), an index (n or 1, k)."""
    if features.dim() == 3:
        return torch.linalg.vecdot(features, take(table, index))  # type: ignore[no-any-return]
    if len(index) == 1 and len(features) != 1:
        return features @ table[index[0]].T
    if 32 * index.shape[1] >= len(table):
        return (features @ table.T).gather(1, index)
    return take(table, index).mul_(features[:, None]).sum(-1)


def antithetic_normals(count: int, size: int, generator: torch.Generator) -> Tensor:
    """Standard normal rows, (count, size), in which row 2i + 1 is minus row 2i."""
    half = torch.randn((count + 1) // 2, size, dtype=DTYPE, generator=generator)
    return torch.stack([half, -half], 1).flatten(0, 1)[:count]


def inverse_root(precision: Tensor) -> Tensor:
    """The upper triangular R with R Rᵀ = precision⁻¹."""
    # Rounding error in a sum of outer products grows with its diagonal, so the jitter does too.
    factor = torch.linalg.cholesky(precision + torch.diag(1e-13 * precision.diagonal()))
    return torch.from_numpy(lapack.dtrtri(factor.numpy(), lower=True, overwrite_c=True)[0].T)


def pivoted_cholesky(matrix: Tensor, smallest_pivot: float) -> tuple[Tensor, Tensor]:
    """The pivots (r,), most informative first, and the factor's columns (n, r) with its rows in pivot order."""
    columns, pivots, rank, _ = lapack.dpstrf(matrix.numpy(), tol=smallest_pivot, lower=True)
    return torch.from_numpy(pivots[:rank]).long() - 1, torch.from_numpy(columns[:, :rank]).tril()
