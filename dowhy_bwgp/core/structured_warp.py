"""The default warp: a spline of the target, a conditional scale, and a conditional spline of the noise.

Each part is optional. What depends on the parents comes from a network with one fixed hidden layer of bounded
units and a Bayesian output layer, so it stays bounded beyond the data and its doubt does not fade there. Weights
come in groups, and each group has its own prior spread, which is learnt.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .layers import Layers
from .observations import Observations
from .spline import Spline, cumulative
from .tensors import DTYPE, project

OUTER, SCALE, SHAPE, VARYING_SHAPE = "target spline", "noise scale", "noise shape", "varying noise shape"
_REACH = 4.0
_LOG_LIMIT = 16.0


@dataclass(frozen=True)
class Block:
    """The weights behind one output of the network.

    Attributes:
        name: What the output drives.
        groups: (p,) the prior group of each weight, numbered from zero.
        units: (p,) the hidden unit that each weight reads, if the output depends on the parents.
        loadings: (bins, p) the effect of each weight on a spline's log bin sizes, if it does not.
    """

    name: str
    groups: Tensor
    units: Tensor | None = None
    loadings: Tensor | None = None


@dataclass(frozen=True)
class StructuredWarp:
    """Hidden unit j is ``gains[j] * cos(frequencies[j] · squashed x + phases[j]) - offsets[j]``."""

    parts: tuple[str, ...]
    blocks: tuple[Block, ...]
    frequencies: Tensor
    phases: Tensor
    gains: Tensor
    offsets: Tensor
    target_knots: Tensor
    noise_knots: Tensor
    shape_modes: Tensor

    @cached_property
    def slices(self) -> dict[str, slice]:
        slices, start = {}, 0
        for block in self.blocks:
            slices[block.name] = slice(start, start + len(block.groups))
            start += len(block.groups)
        return slices

    @property
    def size(self) -> int:
        return sum(len(block.groups) for block in self.blocks)

    @property
    def numbers_per_draw(self) -> int:
        return 8 + 24 * len(self.parts)

    def describe(self) -> str:
        return " + ".join(self.parts) or "no warp"

    def hidden(self, x: Tensor) -> Tensor:
        squashed = _REACH * torch.tanh(x / _REACH)
        return torch.addmm(self.phases, squashed, self.frequencies.T).cos_().mul_(self.gains).sub_(self.offsets)

    def outputs(self, hidden: Tensor, weights: Tensor, index: Tensor) -> dict[str, Tensor]:
        """Each block's output under the weights ``weights[index]``: (n, k, 1), or (n or 1, k, bins)."""
        outputs = {}
        for block in self.blocks:
            table = weights[:, self.slices[block.name]]
            if block.loadings is not None:
                outputs[block.name] = (table @ block.loadings.T)[index]
            else:
                outputs[block.name] = project(hidden[:, block.units], table, index)[..., None]
        return outputs

    def assemble(self, location: Tensor, outputs: dict[str, Tensor]) -> Layers:
        log_scale = outputs["level"][..., 0]
        if SCALE in outputs:
            log_scale = log_scale + outputs[SCALE][..., 0]
        outer = self._outer(outputs[OUTER]) if OUTER in outputs else None
        shape = None
        if SHAPE in outputs:
            log_widths = outputs[SHAPE]
            if VARYING_SHAPE in self.parts:
                modes = torch.cat([outputs[mode_name(mode)] for mode in range(len(self.shape_modes))], -1)
                log_widths = log_widths + modes @ self.shape_modes
            shape = self._shape(log_widths)
        return Layers(location, log_scale, outer, shape)

    def layers(self, x: Tensor, location: Tensor, weights: Tensor, index: Tensor) -> Layers:
        hidden = self.hidden(x) if SCALE in self.parts or VARYING_SHAPE in self.parts else x
        return self.assemble(location, self.outputs(hidden, weights, index))

    def _outer(self, log_slopes: Tensor) -> Spline:
        log_slopes = log_slopes.clamp(-_LOG_LIMIT, _LOG_LIMIT)
        knots = self.target_knots
        heights = cumulative(log_slopes.exp() * knots.diff())
        middle = len(knots) // 2
        return Spline.smooth(knots, heights - heights[..., middle, None] + knots[middle], log_slopes)

    def _shape(self, log_widths: Tensor) -> Spline:
        """Each bin holds a fixed share of the noise. The knots nearest ±1 stay put, to leave f and s their roles."""
        log_widths = log_widths.clamp(-_LOG_LIMIT, 2 * _LOG_LIMIT)
        knots = self.noise_knots
        low = int((knots + 1).abs().argmin())
        lengths = log_widths.exp() * knots.diff()
        # Summed outwards from the fixed knot, so that a wide tail bin costs the others no precision.
        edges = torch.cat([-lengths[..., :low].flip(-1).cumsum(-1).flip(-1), cumulative(lengths[..., low:])], -1)
        stretch = edges[..., -1 - low, None] / (-2 * knots[low])
        return Spline.smooth(edges / stretch + knots[low], knots, stretch.log() - log_widths)


def mode_name(mode: int) -> str:
    return f"shape mode {mode}"


def design_warp(data: Observations, bins: int, generator: torch.Generator) -> StructuredWarp:
    """The warp with every part, laid out for these rows."""
    frequencies, phases, gains, groups, is_coarse = _hidden_layer(data.x, generator)
    spacing = torch.linspace(-1, 1, bins + 1, dtype=DTYPE)
    noise_knots = 3.5 * (0.55 * spacing + 0.45 * spacing**3)
    middles = (noise_knots[1:] + noise_knots[:-1]) / 2
    # Skew, tail weight, and a dip or peak in the middle.
    modes = torch.stack([middles / 2, middles.square() / 4, 2 * torch.exp(-8 * middles.square())])
    target_knots, outer = _outer_block(data)
    coarse = is_coarse.nonzero()[:, 0]
    blocks = (
        Block("level", torch.zeros(1, dtype=torch.long), loadings=torch.ones(1, 1, dtype=DTYPE)),
        outer,
        Block(SCALE, groups, units=torch.arange(len(groups))),
        # The last groups give each bin a weight of its own, for a gap or a wild value.
        _spline_block(SHAPE, [modes[:2].T, _smooth_loadings(middles, 1.0), *torch.eye(bins, dtype=DTYPE)[:, :, None]]),
        *(Block(mode_name(mode), torch.zeros_like(coarse), units=coarse) for mode in range(len(modes))),
    )
    parts = (OUTER, SCALE, SHAPE, VARYING_SHAPE)
    fields = (frequencies, phases, gains)
    uncentred = StructuredWarp(parts, blocks, *fields, torch.zeros_like(gains), target_knots, noise_knots, modes)
    offsets = uncentred.hidden(data.x[:5000]).mean(0)
    return StructuredWarp(parts, blocks, *fields, offsets, target_knots, noise_knots, modes)


def _hidden_layer(x: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Per parent, a slope and a cosine series with a Matérn 3/2 spectrum. Then random units for interactions."""
    num_parents = x.shape[1]
    num_cosines = min(max(36 // num_parents, 3), 16)
    axes = torch.eye(num_parents, dtype=DTYPE)
    units: list[tuple[Tensor, float, float, int, bool]] = []
    for parent, column in enumerate(x[:5000].T):
        # A sine of very low frequency is a straight line.
        units.append((0.01 * axes[parent], -math.pi / 2, 100.0, 2 * parent, True))
        for order in range(2, 2 + min(num_cosines, len(column.unique()) - 2)):
            frequency = order * math.pi / (2 * _REACH)
            gain = 2 / (1 + (2 * frequency) ** 2 / 3)
            units.append(
                (frequency * axes[parent], frequency * _REACH, gain, 2 * parent + 1, order <= num_cosines // 2)
            )
    for _ in range(12 if num_parents > 1 else 0):
        direction = torch.randn(num_parents, dtype=DTYPE, generator=generator) / math.sqrt(num_parents)
        units += [(direction, phase, 0.4, 2 * num_parents, False) for phase in (0.0, math.pi / 2)]
    frequencies, phases, gains, groups, is_coarse = zip(*units, strict=True)
    return (
        torch.stack(frequencies),
        torch.tensor(phases, dtype=DTYPE),
        torch.tensor(gains, dtype=DTYPE),
        torch.tensor(groups).unique(return_inverse=True)[1],
        torch.tensor(is_coarse),
    )


def _outer_block(data: Observations) -> tuple[Tensor, Block]:
    """Knots at the target's quantiles. In their normal score, a log's slope is a line and a logit's a parabola."""
    is_discrete = not data.exact.any()
    ends = torch.cat([data.lower, data.upper])
    ends = ends[ends.isfinite()].sort().values
    extreme = float(torch.special.ndtri(torch.tensor(1 - 1 / (len(data) + 1))))
    levels = torch.special.ndtr(torch.linspace(-1, 1, 13, dtype=DTYPE) * min(extreme, 3.2))
    knots = ends[(levels * (len(ends) - 1)).round().long()].unique()
    if is_discrete and len(data.cut_points) <= 20:
        knots = data.cut_points
    if len(knots) < 2:
        knots = torch.cat([knots, knots + 1])
    points = data.points.sort().values
    ranks = (torch.searchsorted(points, knots) + torch.searchsorted(points, knots, right=True)) / 2
    scores = torch.special.ndtri((ranks.double() + 0.5) / (len(points) + 1))
    middles = (scores[1:] + scores[:-1]) / 2
    loadings = [middles[:, None] / 2, middles[:, None].square() / 4, _smooth_loadings(middles, 1.5)]
    if is_discrete:
        # Cut points need not be smooth. Those that make the target's margin normal are a likely choice.
        to_normal = (scores.diff().clamp(min=1e-3) / knots.diff()).log()
        loadings += [torch.eye(len(middles), dtype=DTYPE), to_normal[:, None]]
    # The mean log slope over the data stays zero: the latent function already has a free scale.
    mass = ranks.diff().double() + 1
    return knots, _spline_block(OUTER, [part - mass @ part / mass.sum() for part in loadings])


def _smooth_loadings(positions: Tensor, length: float) -> Tensor:
    distance = math.sqrt(3) * (positions[:, None] - positions).abs() / length
    covariance = (1 + distance) * torch.exp(-distance) + 1e-6 * torch.eye(len(positions), dtype=DTYPE)
    factor: Tensor = torch.linalg.cholesky(covariance)
    return factor


def _spline_block(name: str, loadings: list[Tensor]) -> Block:
    groups = torch.cat([torch.full((part.shape[1],), group) for group, part in enumerate(loadings)])
    return Block(name, groups, loadings=torch.cat(loadings, 1))


def restrict(warp: StructuredWarp, parts: tuple[str, ...]) -> StructuredWarp:
    """The warp with only these parts."""
    names = {"level", *parts, *(mode_name(mode) for mode in range(len(warp.shape_modes)) if VARYING_SHAPE in parts)}
    return replace(warp, parts=parts, blocks=tuple(block for block in warp.blocks if block.name in names))
