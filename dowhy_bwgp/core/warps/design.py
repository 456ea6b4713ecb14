"""Laying the default warp out for a set of rows: its knots, its hidden units and the shape of its priors."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels.matern import Matern, matern_amplitudes
from ..observations import Observations
from ..priors import DRIFT_SHARE, LEAST_DRIFT
from ..tensors import DTYPE
from ..terms.dictionary import Dictionary
from .screening import NoiseParents
from .structured import (
    BEYOND,
    DETAIL,
    HEAPS,
    LEVEL,
    LINK,
    MODES,
    OUTER,
    REACH,
    SCALE,
    SHAPE,
    VARYING_SHAPE,
    Block,
    HiddenLayer,
    StructuredWarp,
)

DEFAULT_BINS = 15
_SAMPLE_ROWS = 5000


class _Unit(NamedTuple):
    frequency: Tensor
    phase: float
    gain: float
    group: int
    drives: tuple[str, ...]


def identity_warp() -> StructuredWarp:
    """No warp: its one weight is the log of the noise's standard deviation."""
    nothing = torch.zeros(0, dtype=DTYPE)
    level = _constant_block(LEVEL, None, [torch.ones(1, 1, dtype=DTYPE)])
    hidden = HiddenLayer(nothing, nothing, nothing, nothing, nothing, nothing, nothing)
    return StructuredWarp((), (level,), hidden, nothing, nothing, nothing, 0.0, 0.0)


def design_warp(
    data: Observations,
    bins: int,
    inputs: Dictionary | None,
    read: NoiseParents,
    freedom: float,
    generator: torch.Generator,
) -> StructuredWarp:
    """The warp with every part, for an f with so many degrees of freedom."""
    x = data.x if inputs is None else inputs.features(data.x)
    parents = torch.tensor(data.free_columns or [0])
    units = _hidden_units(x[:_SAMPLE_ROWS], torch.tensor(read.columns), read.num_varying, generator)
    phases, gains = torch.tensor([(unit.phase, unit.gain) for unit in units], dtype=DTYPE).T.contiguous()
    frequencies = torch.stack([unit.frequency for unit in units])
    drifts = x.new_zeros(2, x.shape[1])
    hidden = HiddenLayer(frequencies, phases, gains, torch.zeros_like(gains), x.amin(0), x.amax(0), drifts, inputs)
    noise_knots = noise_knots_of(bins)
    middles = (noise_knots[1:] + noise_knots[:-1]) / 2
    # Skew and tail weight stop growing where the rows end, so the furthest bins are no wider than rows have shown.
    seen = middles.clamp(-_furthest_score(data), _furthest_score(data))
    modes = torch.stack([seen / 2, seen.square() / 4, 2 * torch.exp(-8 * middles.square())])
    # Each bin also has a weight and a group of its own, for a gap or a wild value. These come last.
    shape_loadings = [modes[:2].T, _smooth_loadings(middles, 1.0), *torch.eye(len(middles), dtype=DTYPE)[:, :, None]]
    target_knots, outer_loadings = _target_spline(data)
    is_heap = (target_knots[:-1, None] >= data.heaps[:, 0]) & (target_knots[1:, None] <= data.heaps[:, 1])
    blocks = (
        *identity_warp().blocks,
        _constant_block(OUTER, OUTER, outer_loadings),
        _constant_block(HEAPS, HEAPS, [is_heap.double()]),
        _constant_block(LINK, SCALE, [torch.ones(1, 1, dtype=DTYPE)]),
        _varying_block(SCALE, SCALE, units, SCALE, grouped=True),
        _varying_block(DETAIL, SCALE, units, DETAIL),
        Block(BEYOND, SCALE, torch.zeros_like(parents), units=len(units) + parents),
        _constant_block(SHAPE, SHAPE, shape_loadings),
        *(_varying_block(mode, VARYING_SHAPE, units, VARYING_SHAPE) for mode in MODES),
    )
    return StructuredWarp(
        (HEAPS, OUTER, SCALE, SHAPE, VARYING_SHAPE),
        tuple(block for block in blocks if len(block.groups)),
        replace(hidden, offsets=hidden(data.x[:_SAMPLE_ROWS])[:, : len(units)].mean(0)),
        target_knots,
        noise_knots,
        modes,
        blur=min(math.sqrt((8 + freedom) / min(data.total_weight, 1e6)), 0.5),
        least_slope=min(0.02 + 3 / data.total_weight, 0.5),
    )


def noise_knots_of(bins: int) -> Tensor:
    """The values of the noise between the bins of its spline, which are narrowest in the middle."""
    spacing = torch.linspace(-1, 1, max(bins, 3) + 1, dtype=DTYPE)
    return 3.5 * (0.55 * spacing + 0.45 * spacing**3)


def with_drifts(warp: StructuredWarp, weights: Tensor, data: Observations) -> StructuredWarp:
    """The warp whose noise scale is as doubtful beyond each edge of the data as it is steep towards that edge.

    A weight of one carries the trend on, by a share of what it gains over a standard deviation of the parent.
    """
    if SCALE not in warp.parts:
        return warp
    x, hidden, drifts = data.x[:_SAMPLE_ROWS], warp.hidden, warp.hidden.drifts.clone()
    stations = x.quantile(x.new_tensor([0, 0.15, 0.85, 1]), 0)
    places = stations if hidden.inputs is None else hidden.inputs.features(stations)
    for parent in data.free_columns:
        rows = x.median(0).values.repeat(4, 1)
        rows[:, parent] = stations[:, parent]
        log_scales = warp.noise_map(rows, rows[:, :1], weights[None], torch.tensor([[0]])).log_scale[:, 0]
        slopes = log_scales.diff()[::2] / places[:, parent].diff()[::2].clamp(min=0.25)
        drifts[:, parent] = (LEAST_DRIFT**2 + (DRIFT_SHARE * slopes) ** 2).sqrt().clamp(max=1).copysign(slopes)
    return replace(warp, hidden=replace(hidden, drifts=drifts))


def _furthest_score(data: Observations) -> float:
    """The normal score of the most extreme row."""
    return float(torch.special.ndtri(torch.tensor(1 - 1 / (data.total_weight + 1), dtype=DTYPE)))


def _hidden_units(x: Tensor, parents: Tensor, num_varying: int, generator: torch.Generator) -> list[_Unit]:
    """Per parent, a slope, a smooth cosine series and a rough one. Then random units for interactions."""
    num_parents, axes = x.shape[1], torch.eye(x.shape[1], dtype=DTYPE)[parents]
    num_smooth, num_rough = min(max(36 // num_varying, 3), 16), 24 // num_varying
    units = []
    for parent, axis in zip(parents.tolist(), axes, strict=True):
        # A sine of very low frequency is a straight line.
        units.append(_Unit(0.01 * axis, -math.pi / 2, 100.0, 2 * parent, (SCALE, VARYING_SHAPE)))
        room = len(x[:, parent].unique()) - 2
        for order in range(2, 2 + min(num_smooth, room)):
            frequency = order * math.pi / (2 * REACH)
            gain = 2 * matern_amplitudes(2 * frequency, 1.5)
            drives = (SCALE, VARYING_SHAPE) if order <= num_smooth // 2 else (SCALE,)
            units.append(_Unit(frequency * axis, frequency * REACH, gain, 2 * parent + 1, drives))
        for order in range(4, 4 + num_rough if room > num_smooth and num_rough > 6 else 0):
            frequency = order * math.pi / (2 * REACH)
            units.append(_Unit(frequency * axis, frequency * REACH, 0.1 / math.sqrt(frequency), 0, (DETAIL,)))
    for _ in range(12 if num_varying > 1 else 0):
        direction = torch.randn(len(axes), dtype=DTYPE, generator=generator) @ axes / math.sqrt(num_varying)
        units += [_Unit(direction, phase, 0.4, 2 * num_parents, (SCALE,)) for phase in (0.0, math.pi / 2)]
    return units


def _target_spline(data: Observations) -> tuple[Tensor, list[Tensor]]:
    """Knots at the target's quantiles, and loadings for the bins' log slopes.

    In the normal score of the quantile, the log slope of a logarithm is about a line, and a logit's a parabola.
    """
    is_discrete = not data.exact.any()
    # A short scale must have this spline, so a bin out to a remote value would stretch its neighbours' answers.
    ordinary = ~data.is_remote if is_discrete else slice(None)
    ends = torch.cat([data.lower[ordinary], data.upper[ordinary]])
    ends = ends[ends.isfinite()].sort().values
    levels = torch.special.ndtr(torch.linspace(-1, 1, 13, dtype=DTYPE) * min(_furthest_score(data), 3.2))
    knots = ends[(levels * (len(ends) - 1)).round().long()].unique()
    if is_discrete and len(ends.unique()) <= 20:
        knots = ends.unique()
    knots = torch.cat([knots, data.heaps.flatten()]).unique()
    if len(knots) < 2:
        knots = torch.cat([knots, knots + 1])
    points = data.points.sort().values
    ranks = (torch.searchsorted(points, knots) + torch.searchsorted(points, knots, right=True)).double() / 2
    scores = torch.special.ndtri((ranks + 0.5) / (len(points) + 1))
    middles = (scores[1:] + scores[:-1]) / 2
    loadings = [middles[:, None] / 2, middles[:, None].square() / 4, _smooth_loadings(middles, 1.5)]
    if is_discrete:
        # Cut points need not be smooth. Those that make the target's margin normal are a likely choice.
        to_normal = (scores.diff().clamp(min=1e-3) / knots.diff()).log()
        loadings += [torch.eye(len(middles), dtype=DTYPE), to_normal[:, None]]
    # The mean log slope over the data stays zero: the latent function already has a free scale.
    mass = ranks.diff() + 1
    return knots, [part - mass @ part / mass.sum() for part in loadings]


def _smooth_loadings(positions: Tensor, length: float) -> Tensor:
    covariance = Matern(1.5, 1.0, positions.new_tensor([1 / length])).between(positions, positions)
    factor: Tensor = torch.linalg.cholesky(covariance + 1e-6 * torch.eye(len(positions), dtype=DTYPE))
    return factor


def _constant_block(name: str, part: str | None, loadings: list[Tensor]) -> Block:
    groups = torch.cat([torch.full((columns.shape[1],), group) for group, columns in enumerate(loadings)])
    return Block(name, part, groups, loadings=torch.cat(loadings, 1))


def _varying_block(name: str, part: str, units: list[_Unit], role: str, grouped: bool = False) -> Block:
    chosen = [number for number, unit in enumerate(units) if role in unit.drives]
    groups = torch.tensor([units[number].group if grouped else 0 for number in chosen], dtype=torch.long)
    return Block(name, part, groups.unique(return_inverse=True)[1], units=torch.tensor(chosen, dtype=torch.long))
