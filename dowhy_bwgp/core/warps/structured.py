"""The default warp: a spline of the target, a conditional scale, and a conditional spline of the noise.

What depends on the parents comes from a network with one fixed hidden layer of bounded units and a Bayesian output
layer, so it stays bounded beyond the data and its doubt does not fade there.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..tensors import project, take
from ..terms.dictionary import Dictionary
from .noise_map import NoiseMap
from .spline import Spline, cumulative

# The parts that a warp may have. Each also names the block of weights at its heart.
OUTER, SCALE, SHAPE, VARYING_SHAPE = "target spline", "noise scale", "noise shape", "varying noise shape"
HEAPS = "heap widths"
# The other blocks.
LEVEL, LINK, DETAIL, BEYOND = "level", "link", "scale detail", "scale beyond the data"
MODES = ("skew", "tails", "dip")

REACH = 4.0
_LOG_LIMIT = 16.0
_MARGINS = {SCALE: 0.75, VARYING_SHAPE: 0.0}


@dataclass(frozen=True)
class Block:
    """The weights behind one output of the network.

    Attributes:
        part: The part that needs it, or None if every warp does.
        groups: (p,) the prior group of each weight, numbered from zero. A group shares one prior spread.
        units: (p,) the hidden unit that each weight reads, if the output depends on the parents.
        loadings: (outputs, p) the effect of each weight, if it does not.
    """

    name: str
    part: str | None
    groups: Tensor
    units: Tensor | None = None
    loadings: Tensor | None = None


@dataclass(frozen=True)
class HiddenLayer:
    """Unit j is ``gains[j] * cos(frequencies[j] · t + phases[j]) - offsets[j]``, where t is x squashed into ±REACH.

    Beyond the data, which run from `lowest` to `highest`, these units level off: their outputs are logs, so a trend
    that ran on would give absurd draws. One more unit for each parent is zero within the data, and tends to
    minus ``drifts[0]`` below them and to ``drifts[1]`` above. No training row informs its weight, so it makes the doubt
    grow there. `inputs` maps the parents first, if some are compressed.
    """

    frequencies: Tensor
    phases: Tensor
    gains: Tensor
    offsets: Tensor
    lowest: Tensor
    highest: Tensor
    drifts: Tensor
    inputs: Dictionary | None = None

    def __call__(self, x: Tensor, margin: float = 0.0) -> Tensor:
        """The units (n, units + d). Trends run on for at most `margin` standard deviations beyond the data."""
        x = x if self.inputs is None else self.inputs.features(x)
        inside = x.clamp(self.lowest, self.highest)
        followed = inside + margin * torch.tanh((x - inside) / margin) if margin else inside
        squashed = REACH * torch.tanh(followed / REACH)
        waves = torch.addmm(self.phases, squashed, self.frequencies.T).cos_().mul_(self.gains).sub_(self.offsets)
        drifts = torch.where(x < inside, self.drifts[0], self.drifts[1])
        return torch.cat([waves, (x - inside).tanh_() * drifts], 1)


@dataclass(frozen=True)
class StructuredWarp:
    """The layout of the weights, and the layers that they make.

    Attributes:
        target_knots: The fixed inputs of the target's spline.
        noise_knots: The fixed outputs of the noise's spline, so that each bin holds a fixed share of the noise.
        shape_modes: (len(MODES), bins) the ways in which the bins' log widths can vary with the parents.
        blur: The least width of a bin, relative to normal noise. Rows cannot place an edge of the noise more
            finely than they place f, and a sharper edge would make the posterior overconfident.
        least_slope: Of the target's spline, as a share of its mean slope. A flat end would make every answer beyond it
            huge.
    """

    parts: tuple[str, ...]
    blocks: tuple[Block, ...]
    hidden: HiddenLayer
    target_knots: Tensor
    noise_knots: Tensor
    shape_modes: Tensor
    blur: float
    least_slope: float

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
        return 8 + 4 * len(self.parts) + 80 * (VARYING_SHAPE in self.parts)

    def describe(self) -> str:
        return " + ".join(self.parts) or "no warp"

    def restricted(self, parts: tuple[str, ...]) -> "StructuredWarp":
        """The warp with only these parts."""
        return replace(self, parts=parts, blocks=tuple(block for block in self.blocks if block.part in (None, *parts)))

    def activations(self, x: Tensor) -> dict[str, Tensor]:
        """The hidden units that each block reads, for the blocks that depend on the parents."""
        hidden = {
            part: self.hidden(x.flatten(0, -2), margin).unflatten(0, x.shape[:-1])
            for part, margin in _MARGINS.items()
            if part in self.parts
        }
        return {
            block.name: hidden[str(block.part)][..., block.units] for block in self.blocks if block.units is not None
        }

    def outputs(
        self, activations: dict[str, Tensor], weights: Tensor, index: Tensor, tabled: Collection[str] = ()
    ) -> dict[str, Tensor]:
        """Each block's output under the weights ``weights[index]``: (n, k, 1), or (n or 1, k, outputs).

        The `tabled` blocks give theirs under each of the weights instead.
        """
        outputs = {}
        for block in self.blocks:
            table = weights[:, self.slices[block.name]]
            if block.loadings is None:
                outputs[block.name] = project(activations[block.name], table, index)[..., None]
            else:
                table = table @ block.loadings.T
                outputs[block.name] = table if block.name in tabled else take(table, index)
        return outputs

    def assemble(self, location: Tensor, outputs: dict[str, Tensor]) -> NoiseMap:
        """The map (n, k) with log s = level + log link(scale) + drift + detail, from the blocks' outputs."""
        log_scale = outputs[LEVEL]
        if SCALE in outputs:
            log_scale = log_scale + _log_link(outputs[SCALE], outputs[LINK]) + outputs[BEYOND] + outputs.get(DETAIL, 0)
        log_slopes = [outputs[name] for name in (OUTER, HEAPS) if name in outputs]
        outer = self._outer(sum(log_slopes[1:], log_slopes[0])) if log_slopes else None
        shape = None
        if SHAPE in outputs:
            log_widths = outputs[SHAPE]
            if VARYING_SHAPE in self.parts:
                log_widths = log_widths + torch.cat([outputs[mode] for mode in MODES], -1) @ self.shape_modes
            shape = self._shape(log_widths)
        return NoiseMap(
            location, log_scale[..., 0], outer, shape, drift=outputs[BEYOND][..., 0] if BEYOND in outputs else None
        )

    def noise_map(self, x: Tensor, location: Tensor, weights: Tensor, index: Tensor) -> NoiseMap:
        """Where draws repeat, a spline that ignores the parents is built once for each of the weights."""
        splines = (OUTER, HEAPS) if VARYING_SHAPE in self.parts else (OUTER, HEAPS, SHAPE)
        tabled = splines if index.numel() > len(weights) else ()
        noise_map = self.assemble(location, self.outputs(self.activations(x), weights, index, tabled))
        outer, shape = (
            replace(own, rows=index) if own and name in tabled else own
            for name, own in ((OUTER, noise_map.outer), (SHAPE, noise_map.shape))
        )
        return replace(noise_map, outer=outer, shape=shape)

    def _outer(self, log_slopes: Tensor) -> Spline:
        knots, steps, middle = self.target_knots, self.target_knots.diff(), len(self.target_knots) // 2
        slopes = log_slopes.clamp(-_LOG_LIMIT, _LOG_LIMIT).exp()
        slopes = (1 - self.least_slope) * slopes + self.least_slope * (slopes @ (steps / steps.sum()))[..., None]
        return Spline.smooth(knots, _outwards(slopes * steps, middle) + knots[middle], slopes.log())

    def _shape(self, log_widths: Tensor) -> Spline:
        """The knots nearest ±1 stay put, which leaves the centre to f and the spread to the scale."""
        knots, steps = self.noise_knots, self.noise_knots.diff()
        low = int((knots + 1).abs().argmin())
        inner = slice(low, len(steps) - low)
        widths = log_widths.clamp(-_LOG_LIMIT, 2 * _LOG_LIMIT).exp()
        typical = widths[..., inner] @ (steps[inner] / steps[inner].sum())
        widths = widths * ((1 - self.blur) / typical[..., None]) + self.blur
        return Spline.smooth(_outwards(widths * steps, low) + knots[low], knots, -widths.log())


def _outwards(lengths: Tensor, origin: int) -> Tensor:
    """Knots that are zero at `origin`. Summed outwards, a very wide tail bin costs the others no precision."""
    return torch.cat([-lengths[..., :origin].flip(-1).cumsum(-1).flip(-1), cumulative(lengths[..., origin:])], -1)


def _log_link(activation: Tensor, bend: Tensor) -> Tensor:
    """The log of a softplus with value and slope one at zero: from exp at a low bend, to a line at a high one.

    Noise that grows in proportion to a parent is as common as noise that grows exponentially, and far from it.
    """
    at_zero = softplus(bend)
    argument = bend + activation * (at_zero / bend.sigmoid())
    return softplus(argument.clamp(min=-2 * _LOG_LIMIT)).log() - at_zero.log()
