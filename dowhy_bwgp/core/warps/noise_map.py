"""The map between a target and its noise, once the parents and a draw are fixed, and its likelihood."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..normal import log_normal_density, log_normal_mass
from ..tensors import take_columns
from .spline import Spline
from .tails import LAST_NOISE, Tails

# Stands for an open end of an interval, in noise units, so that no infinity reaches a gradient.
OPEN_END = 1e9


@dataclass(frozen=True)
class NoiseMap:
    """u = shape((outer(y) - location) / scale), elementwise, as far as the tails. A missing spline is the identity.

    `drift` is the part of the log scale that only acts beyond the data.
    """

    location: Tensor
    log_scale: Tensor
    outer: Spline | None = None
    shape: Spline | None = None
    tails: Tails | None = None
    drift: Tensor | None = None

    def residual(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The value that enters the shape spline, and the log of its derivative in y."""
        log_derivative = -self.log_scale
        if self.outer is not None:
            y, log_outer = self.outer.forward(y)
            log_derivative = log_derivative + log_outer
        return (y - self.location) * (-self.log_scale).exp(), log_derivative

    def noise(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The noise u behind y, and log du/dy. An infinite y gives ±OPEN_END."""
        is_open = y.isinf()
        any_open = bool(is_open.any())
        finite = y.masked_fill(is_open, 0.0) if any_open else y
        noise, log_derivative = self.residual(finite)
        if self.shape is not None:
            noise, log_shape = self.shape.forward(noise)
            log_derivative = log_derivative + log_shape
        log_derivative = log_derivative.expand_as(noise)
        if self.tails is not None and (far := self.tails.may_hold(finite, noise) & ~is_open).any():
            last_noise, last_value, is_beyond = self._end_of_warp(self.tails, far, noise[far])
            far = far.masked_scatter(far, is_beyond)
            noise[far], log_tail = self.tails.noise(finite.expand_as(noise)[far] - last_value, last_noise)
            log_derivative = log_derivative.masked_scatter(far, log_tail)
        return torch.where(is_open, y.sign() * OPEN_END, noise) if any_open else noise, log_derivative

    def value(self, noise: Tensor) -> Tensor:
        """The y that a finite noise value gives."""
        residual = noise if self.shape is None else self.shape.inverse(noise)
        latent = self.location + self.log_scale.exp() * residual
        y = latent if self.outer is None else self.outer.inverse(latent)
        if self.tails is None:
            return y
        # Where many values share a median, it is cheaper than following each suspect.
        median = replace(self, tails=None).value(y.new_zeros(())) if y.dim() > self.location.dim() else None
        if (far := self.tails.may_hold(y, noise, median)).any():
            noise = noise.expand_as(y)
            last_noise, last_value, is_beyond = self._end_of_warp(self.tails, far, noise[far])
            far = far.masked_scatter(far, is_beyond)
            y[far] = last_value + self.tails.excess(noise[far], last_noise)
        return y

    def moments(self, nodes: Tensor, weights: Tensor) -> Tensor:
        """(2, n, k) the mean and the variance of y, by a quadrature rule over the noise whose nodes are in order."""
        noise = nodes[:, None, None]
        if self.outer is not None:
            return weighted_moments(self.value(noise), weights)
        # Short of the tails, y only shifts and scales a residual that many rows share.
        residual, scale = noise if self.shape is None else self.shape.inverse(noise), self.log_scale.exp()
        mean, variance = weighted_moments(residual, weights)
        moments = torch.stack(torch.broadcast_tensors(self.location + scale * mean, scale.square() * variance))
        if self.tails is not None:
            median = replace(self, tails=None).value(nodes.new_zeros(()))
            if (far := self.tails.may_hold(self.location + scale * residual[[0, -1]], noise[0], median).any(0)).any():
                moments[:, far] = weighted_moments(self.at(far).value(nodes[:, None]), weights)
        return moments

    def columns(self, index: Tensor) -> "NoiseMap":
        """The layers of these columns (n or 1, k), around the same location."""
        outer, shape = (own and replace(own, rows=take_columns(own.maps, index)) for own in (self.outer, self.shape))
        drift = None if self.drift is None else take_columns(self.drift, index)
        log_scale = take_columns(self.log_scale, index) if self.log_scale.dim() else self.log_scale
        return replace(self, log_scale=log_scale, outer=outer, shape=shape, drift=drift)

    def at(self, chosen: Tensor) -> "NoiseMap":
        """The maps of the elements that a mask picks, in a row."""
        location, log_scale, drift = (
            part.expand(chosen.shape)[chosen]
            for part in (
                self.location,
                self.log_scale,
                self.location.new_zeros(()) if self.drift is None else self.drift,
            )
        )
        outer, shape = (spline and spline.at(chosen) for spline in (self.outer, self.shape))
        return NoiseMap(location, log_scale, outer, shape, self.tails, drift)

    def _end_of_warp(self, tails: Tails, chosen: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """u and y at the end of the warp, for those chosen elements that lie beyond it, and which they are."""
        warp = replace(self.at(chosen), tails=None)
        assert warp.drift is not None
        fence = tails.fence(warp.value(torch.zeros_like(noise)), noise > 0, warp.drift)
        last_noise = warp.noise(fence)[0].clamp(-LAST_NOISE, LAST_NOISE)
        is_beyond = noise.abs() > last_noise.abs()
        return last_noise[is_beyond], warp.value(last_noise)[is_beyond], is_beyond

    def widened(self, variance: Tensor) -> "NoiseMap":
        """The predictive layers when the location has this variance: exact for normal noise, or no variance."""
        return replace(self, log_scale=0.5 * ((2 * self.log_scale).exp() + variance).log())

    def statistics(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """The two numbers that a row's likelihood depends on: (u, log du/dy), or u at both ends of its interval."""
        first, second = self.noise(lower)
        exact = lower == upper
        return first, second if exact.all() else torch.where(exact, second, self.noise(upper)[0])

    def log_likelihood(self, lower: Tensor, upper: Tensor) -> Tensor:
        """The log density where lower equals upper, and the log probability of the interval elsewhere."""
        return log_likelihood(*self.statistics(lower, upper), lower == upper)


def log_likelihood(first: Tensor, second: Tensor, exact: Tensor) -> Tensor:
    """The log likelihood from `NoiseMap.statistics`."""
    density = log_normal_density(first) + second
    if exact.all():
        return density
    return torch.where(exact, density, log_normal_mass(first.masked_fill(exact, 0), second.masked_fill(exact, 1)))


def weighted_moments(values: Tensor, weights: Tensor) -> Tensor:
    """(2, ...) the mean and the variance along the first axis."""
    mean = torch.tensordot(weights, values, 1)
    return torch.stack([mean, torch.tensordot(weights, (values - mean).square_(), 1)])
