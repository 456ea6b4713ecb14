"""The map between a target and its noise, once the parents and a draw are fixed, and its likelihood."""

import math
from dataclasses import dataclass, replace

import torch
from scipy.special import ndtri_exp
from torch import Tensor

from .spline import Spline
from .tails import LAST_NOISE, Tails

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Stands for an open end of an interval, in noise units, so that no infinity reaches a gradient.
OPEN_END = 1e9


@dataclass(frozen=True)
class Layers:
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
        if self.tails is not None and (far := self.tails.may_hold(y, noise)).any():
            noise = noise.expand_as(y)
            last_noise, last_value, is_beyond = self._end_of_warp(self.tails, far, noise[far])
            far = far.masked_scatter(far, is_beyond)
            y[far] = last_value + self.tails.excess(noise[far], last_noise)
        return y

    def _end_of_warp(self, tails: Tails, chosen: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """u and y at the end of the warp, for those chosen elements that lie beyond it, and which they are."""
        location, log_scale = (part.expand(chosen.shape)[chosen] for part in (self.location, self.log_scale))
        warp = Layers(location, log_scale, self.outer and self.outer.at(chosen), self.shape and self.shape.at(chosen))
        drift = torch.zeros_like(noise) if self.drift is None else self.drift.expand(chosen.shape)[chosen]
        fence = tails.fence(warp.value(torch.zeros_like(noise)), noise > 0, drift)
        last_noise = warp.noise(fence)[0].clamp(-LAST_NOISE, LAST_NOISE)
        is_beyond = noise.abs() > last_noise.abs()
        return last_noise[is_beyond], warp.value(last_noise)[is_beyond], is_beyond

    def widened(self, variance: Tensor) -> "Layers":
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
    """The log likelihood from `Layers.statistics`."""
    density = log_normal_density(first) + second
    if exact.all():
        return density
    return torch.where(exact, density, log_normal_mass(first.masked_fill(exact, 0), second.masked_fill(exact, 1)))


def log_normal_density(noise: Tensor) -> Tensor:
    return -0.5 * noise.square() - LOG_ROOT_TWO_PI


def log_normal_mass(lower: Tensor, upper: Tensor) -> Tensor:
    """log(Φ(upper) - Φ(lower)), accurate in both tails."""
    flip = lower + upper > 0
    near = torch.special.log_ndtr(torch.where(flip, -lower, upper).clamp(-1e4, 40))
    far = torch.special.log_ndtr(torch.where(flip, -upper, lower).clamp(-2e4, 40))
    log_mass: Tensor = near + (-torch.expm1((far - near).clamp(max=-1e-300))).log()
    return log_mass


def truncated_normal(lower: Tensor, upper: Tensor, uniforms: Tensor) -> Tensor:
    """The quantiles of a standard normal that is confined to [lower, upper]."""
    flip = lower + upper > 0
    far, near = torch.where(flip, -upper, lower), torch.where(flip, -lower, upper)
    share = torch.where(flip, 1 - uniforms, uniforms).clamp(1e-16, 1 - 1e-16)
    # In logs, because the normal's CDF underflows far out in the tail.
    log_level = torch.logaddexp(
        torch.special.log_ndtr(far) + (-share).log1p(), torch.special.log_ndtr(near) + share.log()
    )
    quantile = torch.as_tensor(ndtri_exp(log_level.clamp(max=-1e-16).numpy()))
    return torch.where(flip, -quantile, quantile).clamp(lower, upper)
