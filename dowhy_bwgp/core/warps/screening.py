"""Which of many parents the noise may depend on."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..observations import Observations

# Every parent of the noise costs about two nats of evidence, so all of many would hide the few that matter.
_MAX_UNSCREENED, _FEWEST = 6, 2
# So many rows for each can afford that, and a rare flag, which a screen would miss, keeps its say.
_ROWS_PER_PARENT = 500
# In standard errors.
_VISIBLE = 2.5


class NoiseParents(NamedTuple):
    """The columns that the noise reads, how many of them vary, and the log prior of having picked them."""

    columns: list[int]
    num_varying: int
    log_mass: float


def noise_parents(data: Observations, find_residuals: Callable[[], Tensor]) -> NoiseParents:
    """All of a few parents, or those along which the first rows' residuals (n,) grow, or grow towards both ends."""
    if (total := data.num_varying) <= max(_MAX_UNSCREENED, len(data) / _ROWS_PER_PARENT):
        return NoiseParents(data.free_columns or [0], total, 0.0)
    columns, residuals = torch.tensor(data.free_columns), find_residuals()
    x = data.x[: len(residuals), columns].clamp(-3, 3)
    sizes = (residuals - residuals.median()).abs().argsort(stable=True).argsort().double()
    # The ranks become those of a half-normal, so that no outlier decides.
    sizes = torch.special.ndtri(0.5 + 0.5 * (sizes + 0.5) / len(sizes))
    shapes = torch.stack([x, x.square()])
    shapes, sizes = shapes - shapes.mean(1, keepdim=True), sizes - sizes.mean()
    scores = (sizes @ shapes).abs().div(shapes.norm(dim=1) * sizes.std(correction=0) + 1e-6).amax(0)
    count = max(_FEWEST, int((scores > _VISIBLE).sum()))
    return NoiseParents(sorted(columns[scores.topk(count).indices].tolist()), count, -math.log(math.comb(total, count)))
