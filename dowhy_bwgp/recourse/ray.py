"""Finding how far an action has to be stretched to just work."""

import numpy as np

from dowhy_bwgp.arrays import Floats
from dowhy_bwgp.recourse.action_space import ActionSpace

PRECISION = 0.002
"""Relative differences in cost below this are not worth a simulation."""

_LONGEST_STRETCH = 16.0


class Ray:
    """The multiples of one action, searched by false position (the Illinois variant) from doing nothing.

    Attributes:
        point: The action to try next, or None once the crossing is found or the limits stop the ray.
    """

    def __init__(self, space: ActionSpace, action: Floats, margin_at_rest: float) -> None:
        self.point: Floats | None = action
        self._space, self._action, self._margin_at_rest = space, action, margin_at_rest
        self._factor = 1.0
        self._low, self._low_margin = 0.0, margin_at_rest
        self._high, self._high_margin = np.inf, np.inf
        self._streak = 0  # Passes in a row if positive, failures if negative.
        self._margins: dict[bytes, float] = {}

    def advance(self, margin: float) -> None:
        """Take the margin of ``point`` and move on to the next one."""
        if self.point is not None:
            self._margins[self.point.tobytes()] = margin
        # Steps and limits map many factors to one action, whose margin is then known.
        while self.point is not None and self.point.tobytes() in self._margins:
            self._narrow(self._margins[self.point.tobytes()])
            self._factor = self._next_factor()
            is_open = self._factor < min(self._high * (1 - PRECISION), _LONGEST_STRETCH) and self._high > PRECISION
            self.point = self._space.stretch(self._action[None], np.array([self._factor]))[0] if is_open else None

    def _narrow(self, margin: float) -> None:
        if margin >= 0:
            self._streak = max(self._streak, 0) + 1
            self._high, self._high_margin = self._factor, margin
            self._low_margin /= min(self._streak, 2)
        else:
            self._streak = min(self._streak, 0) - 1
            self._low, self._low_margin = self._factor, margin
            self._high_margin /= min(-self._streak, 2)

    def _next_factor(self) -> float:
        """The estimated crossing, and a little more, so that the next point tends to work."""
        if np.isinf(self._high):
            gain = self._low_margin - self._margin_at_rest
            growth = min(-self._margin_at_rest / gain, 1.5) if gain > 0 else 1.1
            return float(self._low * growth * (1 + PRECISION * 3.0 ** (-self._streak - 1)))
        share = self._low_margin / (self._low_margin - self._high_margin)
        return (self._low + share * (self._high - self._low)) * (1 + PRECISION / 2)
