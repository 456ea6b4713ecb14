"""The numbering of posterior draws, and the fixed normal variates behind them.

Draw ``first + BANK_SIZE * second`` has warp number ``first``, and both numbers give its deviation (δᵢ + δⱼ) / √2.
Two numbers give a million draws from a small bank, enough to find one that fits an unlikely fact. When ``second``
is zero, the deviation is δ_first alone, so a draw also fits in ten bits.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..tensors import DTYPE

BANK_SIZE = 1024
NUM_DRAWS = BANK_SIZE**2
NUM_WARPS = 512
CENTRAL = -1
HALF = math.sqrt(0.5)


def first_numbers(draws: Tensor) -> Tensor:
    """The numbers that give the draws' warps. Number BANK_SIZE is the centre."""
    return torch.where(draws == CENTRAL, BANK_SIZE, draws % BANK_SIZE)


def deviations_of(draws: Tensor, num_groups: int) -> tuple[Tensor, Tensor, Tensor]:
    """The numbers i and j of each draw's deviations, which their counterparts stand for, and the weight of δⱼ."""
    first, second = first_numbers(draws), draws // BANK_SIZE
    is_single = draws < BANK_SIZE
    # Both deviations come from the warp's group, so the group of `second` is spare information. It shifts i, so that
    # a fact which only a few warps explain still has many deviations.
    moved = (first + 2 * num_groups * groups_of(second, num_groups)) % BANK_SIZE
    weight = torch.full(draws.shape, HALF, dtype=DTYPE).masked_fill_(is_single, 1 - HALF)
    return torch.where(is_single, first, moved), torch.where(is_single, first, second), weight


def groups_of(first: Tensor, count: int) -> Tensor:
    """Which of `count` groups each first number is in. Mirrored pairs take turns."""
    return first % NUM_WARPS // 2 % count


@cache
def counterparts(count: int) -> Tensor:
    """At ``group * (BANK_SIZE + 1) + number``, that group's number in the same turn and on the same side."""
    numbers = torch.arange(BANK_SIZE + 1)
    steps = 2 * (torch.arange(count)[:, None] - groups_of(numbers, count))
    steps = torch.where(numbers % NUM_WARPS + steps < NUM_WARPS, steps, steps - 2 * count)
    return torch.where(numbers == BANK_SIZE, numbers, numbers + steps).flatten()


def spaced_warps(count: int) -> Tensor:
    """At least `count` first numbers, in mirrored pairs spread evenly over the bank, or all of them."""
    stride = 2 ** max(0, int(math.log2(BANK_SIZE / count)))
    return torch.arange(BANK_SIZE).view(-1, 2)[::stride].flatten()


def balanced_normals(count: int, size: int, seed: int) -> Tensor:
    """Normal rows (count, size) in mirrored pairs, whose sample covariance is as near the identity as can be."""
    # NumPy guarantees RandomState's stream for ever, so a stored seed always gives the same bank.
    normals = np.random.RandomState(seed).standard_normal((count // 2, size))
    blocks = []
    for block in torch.from_numpy(normals).split(count // 2, 1):
        orthogonal, triangle = torch.linalg.qr(block)
        blocks.append(orthogonal * triangle.diagonal().sign() * math.sqrt(count // 2))
    half = torch.cat(blocks, 1)
    return torch.stack([half, -half], 1).flatten(0, 1)
