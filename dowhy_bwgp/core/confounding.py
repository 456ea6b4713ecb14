"""How a hidden confounder moves the outcome's noise when the treatment is set.

The treatment's and the outcome's true normal scores, s and u, have correlation ρ. A treatment's value confines s to an
interval I, so the outcome's score under its fitted mechanism is z with Φ(z) = F(u | s ∈ I). Setting the treatment keeps
u and changes I. For a point I this is z = (u - ρs) / √(1 - ρ²).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from .normal import log_normal_mass
from .tensors import DTYPE

_REACH, _NUM_ENDS = 6.0, 49
_FURTHEST, _NUM_SCORES, _FINENESS = 10.0, 81, 6
# An interval narrower than this stands for its middle, which changes z by under 0.3% at ρ = 0.7.
_NARROW = 0.25


@dataclass(frozen=True)
class Confounding:
    """`ends` are (n, k) each: the lower and upper score of the observed treatment, and then of the one that is set."""

    correlation: float
    ends: tuple[Tensor, ...]

    def __getitem__(self, rows: slice | Tensor) -> "Confounding":
        return replace(self, ends=tuple(end[rows] for end in self.ends))

    @property
    def is_moved(self) -> Tensor:
        """(n,) whether a row's treatment differs from the observed one."""
        return ((self.ends[0] != self.ends[2]) | (self.ends[1] != self.ends[3])).any(1)

    def move(self, scores: Tensor, ends: Sequence[Tensor], backwards: bool = False) -> Tensor:
        """Scores (j, n, k) under the observed treatment, as they are under the set one, for some of the `ends`."""
        rho, (old, new) = self.correlation, (ends[2:], ends[:2]) if backwards else (ends[:2], ends[2:])
        if self._are_points:
            return scores + rho / math.sqrt(1 - rho**2) * (old[0] + old[1] - new[0] - new[1]) / 2
        to_true, to_fitted = _tables(rho)
        return _look_up(to_fitted, _look_up(to_true, scores, *old), *new)

    @cached_property
    def _are_points(self) -> bool:
        return all((upper - lower < _NARROW).all() for lower, upper in (self.ends[:2], self.ends[2:]))


@lru_cache(maxsize=32)
def _tables(rho: float) -> tuple[Tensor, Tensor]:
    """u(z) and z(u), each (lower end, upper end, score), from the density φ(u) P(s ∈ I | u) on a fine grid."""
    ends, scores = (
        torch.linspace(-own, own, size, dtype=DTYPE) for own, size in ((_REACH, _NUM_ENDS), (_FURTHEST, _NUM_SCORES))
    )
    lower, upper = torch.minimum(ends[:, None], ends)[..., None], torch.maximum(ends[:, None], ends)[..., None] + 1e-4
    edges = torch.linspace(-_FURTHEST, _FURTHEST, _FINENESS * (_NUM_SCORES - 1) + 1, dtype=DTYPE)
    middles, spread = (edges[1:] + edges[:-1]) / 2, math.sqrt(1 - rho**2)
    masses = (
        log_normal_mass((lower - rho * middles) / spread, (upper - rho * middles) / spread) - middles**2 / 2
    ).softmax(-1)
    below, above = masses.cumsum(-1)[..., :-1], masses.flip(-1).cumsum(-1).flip(-1)[..., 1:]
    fitted = torch.where(below < above, torch.special.ndtri(below), -torch.special.ndtri(above)).clamp(-30, 30)
    lines, inner = fitted.flatten(0, 1).numpy(), edges[1:-1].numpy()
    to_true = np.array([np.interp(scores.numpy(), line, inner) for line in lines])
    to_fitted = np.array([np.interp(scores.numpy(), inner, line) for line in lines])
    shape = 1, 1, _NUM_ENDS, _NUM_ENDS, _NUM_SCORES
    return torch.from_numpy(to_true).view(shape), torch.from_numpy(to_fitted).view(shape)


def _look_up(table: Tensor, scores: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    points = torch.stack(torch.broadcast_tensors(scores / _FURTHEST, upper / _REACH, lower / _REACH), -1).clamp_(-1, 1)
    return torch.nn.functional.grid_sample(table, points[None], align_corners=True)[0, 0]
