"""One float that carries both a residual and the posterior draw that it belongs to.

DoWhy keeps a single float of noise for each row, and shuffles it, repeats it and sends it to other processes. So the
draw travels in the float's lowest mantissa bits, followed by check bits:

    sign, exponent | leading bits of the residual | draw | check

To DoWhy this is the residual, to five digits or more. A float that fails the check is plain noise, and goes with the
central mechanism. The 52 bits cannot hold a fine residual and a long draw at once, so there are two layouts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dowhy_bwgp.core import BANK_SIZE, CENTRAL, NUM_DRAWS
from dowhy_bwgp.mechanisms.columns import Floats
from dowhy_bwgp.mechanisms.hashing import mix

Draws = NDArray[np.int64]
Bits = NDArray[Any]

_MAX_DENOMINATOR = 100_000


@dataclass(frozen=True)
class Layout:
    """A division of the lowest mantissa bits between the draw and the check."""

    draw_bits: int
    check_bits: int

    def pack(self, residuals: Floats, draws: Draws) -> Floats:
        """Return the floats that carry these residuals and draws."""
        body = self._leading(residuals.view(np.uint64)) >> self.check_bits | draws.astype(np.uint64)
        return np.asarray(body << self.check_bits | self._check(body)).view(np.float64)

    def matches(self, noise: Floats) -> NDArray[np.bool_]:
        """Tell which floats pass this layout's check."""
        bits = noise.view(np.uint64)
        return np.asarray(bits % (1 << self.check_bits) == self._check(bits >> self.check_bits))

    def unpack(self, noise: Floats) -> tuple[Floats, Draws]:
        """Return the residuals, each in the middle of the range that its leading bits leave, and the draws."""
        bits = noise.view(np.uint64)
        residuals = self._leading(bits) | 1 << (self.draw_bits + self.check_bits - 1)
        return residuals.view(np.float64), ((bits >> self.check_bits) % (1 << self.draw_bits)).astype(np.int64)

    def _leading(self, bits: Bits) -> Bits:
        spare = self.draw_bits + self.check_bits
        return bits >> spare << spare

    def _check(self, body: Bits) -> Bits:
        return mix(body, self.draw_bits) >> (64 - self.check_bits)


LONG = Layout(draw_bits=(NUM_DRAWS - 1).bit_length(), check_bits=15)
SHORT = Layout(draw_bits=(BANK_SIZE - 1).bit_length(), check_bits=16)


def unpack(noise: Floats) -> tuple[Floats, Draws]:
    """Return the residual and the draw of each float. Plain noise is its own residual, with the draw ``CENTRAL``."""
    noise = np.ascontiguousarray(noise)
    residuals, draws = noise.copy(), np.full(len(noise), CENTRAL, dtype=np.int64)
    for layout in (SHORT, LONG):
        rows = np.flatnonzero(layout.matches(noise))
        rows = rows[~_is_simple_fraction(noise[rows])]
        residuals[rows], draws[rows] = layout.unpack(noise[rows])
    return residuals, draws


def pack_plain(residuals: Floats) -> Floats:
    """Return the residuals as plain noise, moving any that would pass a check to the next float."""
    noise = residuals.copy()
    while (passing := unpack(noise)[1] != CENTRAL).any():
        noise[passing] = np.nextafter(noise[passing], 0)
    return noise


def _is_simple_fraction(noise: Floats) -> NDArray[np.bool_]:
    """Find fractions with a small denominator, up to rounding, through their continued fractions.

    One arbitrary float in 22,000 passes a check by chance. Evenly spaced sweeps and typed decimals are all such
    fractions, and hardly any other floats are, so ruling them out makes those sweeps safe at any length.
    """
    size = np.abs(noise)
    found = np.zeros(len(noise), dtype=bool)
    rows, remainder = np.arange(len(noise)), size % 1
    previous, denominator = np.zeros(len(noise)), np.ones(len(noise))
    while len(rows):
        multiple = size[rows] * denominator
        close = np.abs(multiple - np.round(multiple)) <= 4e-15 * np.maximum(multiple, denominator)
        found[rows[close]] = True
        quotient, remainder = np.divmod(1 / np.maximum(remainder, 1e-300), 1)
        previous, denominator = denominator, np.minimum(quotient, 2 * _MAX_DENOMINATOR) * denominator + previous
        going = ~close & (denominator <= _MAX_DENOMINATOR)
        rows, remainder, previous, denominator = rows[going], remainder[going], previous[going], denominator[going]
    return found
