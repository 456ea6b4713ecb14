"""The parts that a known SCM is written in: structural equations and noise distributions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Generator = np.random.Generator | np.random.RandomState

# Halves a bracket of 2e6 interquartile ranges to below the spacing of floats.
_BISECTION_STEPS = 80
_BRACKET_IN_QUARTILE_RANGES = 1e6


class Distribution(Protocol):
    """Anything that samples like a frozen `scipy.stats` distribution."""

    def rvs(self, *, size: int, random_state: Generator | None) -> Array: ...


@dataclass(frozen=True)
class NormalMixture:
    """A mixture of normal distributions with equal weights, for root nodes."""

    means: Sequence[float]
    variances: Sequence[float]

    def rvs(self, *, size: int, random_state: Generator | None = None) -> Array:
        """Draw `size` values, from numpy's global generator unless another is given."""
        generator = random_state or np.random
        component = generator.choice(len(self.means), size=size)
        return generator.normal(np.asarray(self.means)[component], np.sqrt(self.variances)[component])


@dataclass(frozen=True)
class Equation:
    """The structural equation y = function(u, *parents) of a node that has parents.

    Args:
        parents: The parent nodes, in the order in which `function` takes them.
        function: Maps arrays `(u, *parents)` to the node's values.
        noise: The distribution of u, as a frozen `scipy.stats` distribution.
        inverse: Maps arrays `(y, *parents)` back to u. Without it u is found by bisection, which needs a continuous
            `noise` and a `function` that increases in u.
    """

    parents: Sequence[Hashable]
    function: Callable[..., Array]
    noise: Any
    inverse: Callable[..., Array] | None = None

    @classmethod
    def additive(cls, parents: Sequence[Hashable], mean: Callable[..., Array], noise: Any) -> Equation:
        """The equation y = mean(*parents) + u."""
        return cls(parents, partial(_add_mean, mean), noise, partial(_subtract_mean, mean))

    def solve_for_noise(self, values: Array, *parents: Array) -> Array:
        """The u under which these parents give these values."""
        if self.inverse is not None:
            return self.inverse(values, *parents)
        first_quartile, median, third_quartile = self.noise.ppf([0.25, 0.5, 0.75])
        reach = _BRACKET_IN_QUARTILE_RANGES * (third_quartile - first_quartile)
        low, high = (
            np.full(len(values), end) for end in np.clip([median - reach, median + reach], *self.noise.support())
        )
        with np.errstate(over="ignore"):
            for _ in range(_BISECTION_STEPS):
                middle = (low + high) / 2
                too_low = self.function(middle, *parents) < values
                low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
        return np.where(np.isnan(values), np.nan, high)


def _add_mean(mean: Callable[..., Array], noise: Array, *parents: Array) -> Array:
    return np.asarray(noise + mean(*parents))


def _subtract_mean(mean: Callable[..., Array], values: Array, *parents: Array) -> Array:
    return np.asarray(values - mean(*parents))
