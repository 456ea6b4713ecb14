"""One float that carries both a residual and the posterior draw that it belongs to.

DoWhy keeps a single float of noise for each row, and shuffles it, repeats it and sends it to other processes. So the
draw travels in the float's lowest mantissa bits, followed by check bits:

    sign, exponent | leading bits of the residual | draw | check

To DoWhy this is the residual, to five digits or more. A float that fails the check is plain noise, and goes with the
central mechanism. The 52 bits cannot hold a fine residual and a long draw at once, so there are two layouts. Two more
carry the exemptions of a fact that breaks a guessed rule, such as a value above a top code.
"""

from dataclasses import dataclass

import numpy as np

from dowhy_bwgp.arrays import Draws, Flags, Floats, Values
from dowhy_bwgp.columns.links import EXEMPTION_BITS, ORDINARY, Exemptions
from dowhy_bwgp.core import BANK_SIZE, CENTRAL, NUM_DRAWS
from dowhy_bwgp.hashing import mix

Bits = Values

_MAX_DENOMINATOR = 100_000
# Larger floats are nearly all within rounding of such a fraction.
_MAX_FRACTION = 1000


@dataclass(frozen=True)
class Layout:
    """A division of the lowest mantissa bits between the exemptions, the draw and the check."""

    draw_bits: int
    check_bits: int
    exemption_bits: int = 0

    def pack(self, residuals: Floats, draws: Draws, exemptions: Exemptions = ORDINARY) -> Floats:
        """Return the floats that carry these residuals, draws and exemptions."""
        load = (exemptions << self.draw_bits | draws % (1 << self.draw_bits)).astype(np.uint64)
        body = self._leading(residuals.view(np.uint64)) >> self.check_bits | load
        return np.asarray(body << self.check_bits | self._check(body)).view(np.float64)

    def matches(self, noise: Floats) -> Flags:
        """Tell which floats pass this layout's check."""
        bits = noise.view(np.uint64)
        return np.asarray(bits % (1 << self.check_bits) == self._check(bits >> self.check_bits))

    def unpack(self, noise: Floats) -> tuple[Floats, Draws, Exemptions]:
        """Return the residuals, each in the middle of the range that its leading bits leave, and what they carry."""
        bits = noise.view(np.uint64)
        residuals = self._leading(bits) | 1 << (self._load_bits + self.check_bits - 1)
        load = ((bits >> self.check_bits) % (1 << self._load_bits)).astype(np.int64)
        exemptions, draws = np.divmod(load, 1 << self.draw_bits)
        return residuals.view(np.float64), draws if self.draw_bits else np.full_like(draws, CENTRAL), exemptions

    @property
    def _load_bits(self) -> int:
        return self.exemption_bits + self.draw_bits

    def _leading(self, bits: Bits) -> Bits:
        spare = self._load_bits + self.check_bits
        return bits >> spare << spare

    def _check(self, body: Bits) -> Bits:
        return mix(body, self._load_bits) >> (64 - self.check_bits)


LONG = Layout(draw_bits=(NUM_DRAWS - 1).bit_length(), check_bits=15)
SHORT = Layout(draw_bits=(BANK_SIZE - 1).bit_length(), check_bits=16)
EXEMPT = Layout(SHORT.draw_bits, check_bits=16, exemption_bits=EXEMPTION_BITS)
EXEMPT_CENTRAL = Layout(draw_bits=0, check_bits=16, exemption_bits=EXEMPTION_BITS)
# A float that passes several checks has the last of these layouts.
LAYOUTS: tuple[Layout, ...] = (EXEMPT_CENTRAL, EXEMPT, SHORT, LONG)


def unpack(noise: Floats, layouts: tuple[Layout, ...] = LAYOUTS) -> tuple[Floats, Draws, Exemptions]:
    """Return what each float carries. Plain noise is its own residual, with the draw ``CENTRAL`` and no exemption."""
    noise = np.ascontiguousarray(noise)
    residuals, draws = noise.copy(), np.full(len(noise), CENTRAL, dtype=np.int64)
    exemptions = np.zeros_like(draws)
    for layout in layouts:
        rows = np.flatnonzero(layout.matches(noise))
        rows = rows[~_is_simple_fraction(noise[rows])]
        residuals[rows], draws[rows], exemptions[rows] = layout.unpack(noise[rows])
    return residuals, draws, exemptions


def pack_central(residuals: Floats, exemptions: Exemptions = ORDINARY) -> Floats:
    """Return noise that names no draw: plain, unless there is an exemption. Any that would be misread is nudged."""
    residuals, exemptions = residuals.copy(), np.broadcast_to(exemptions, len(residuals))
    while True:
        noise = np.where(exemptions, EXEMPT_CENTRAL.pack(residuals, np.zeros_like(exemptions), exemptions), residuals)
        _, draws, found = unpack(noise)
        if not (is_misread := (draws != CENTRAL) | (found != exemptions)).any():
            return noise
        nudges = np.where(exemptions, 2.0**-32, 2.0**-52) * np.maximum(np.abs(residuals), 1e-3)
        residuals[is_misread] += nudges[is_misread]


def _is_simple_fraction(noise: Floats) -> Flags:
    """Find fractions with a small denominator, up to rounding, through their continued fractions.

    One arbitrary float in 22,000 passes a check by chance. Evenly spaced sweeps and typed decimals are all such
    fractions, and hardly any other floats are, so ruling them out makes those sweeps safe at any length.
    """
    size = np.abs(noise)
    found = np.zeros(len(noise), dtype=bool)
    rows = np.flatnonzero(size < _MAX_FRACTION)
    remainder, previous, denominator = size[rows] % 1, np.zeros(len(rows)), np.ones(len(rows))
    while len(rows):
        multiple = size[rows] * denominator
        close = np.abs(multiple - np.round(multiple)) <= 4e-15 * np.maximum(multiple, denominator)
        found[rows[close]] = True
        quotient, remainder = np.divmod(1 / np.maximum(remainder, 1e-300), 1)
        previous, denominator = denominator, np.minimum(quotient, 2 * _MAX_DENOMINATOR) * denominator + previous
        going = ~close & (denominator <= _MAX_DENOMINATOR)
        rows, remainder, previous, denominator = rows[going], remainder[going], previous[going], denominator[going]
    return found
