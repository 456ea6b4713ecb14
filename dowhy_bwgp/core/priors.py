"""Every prior and prior odds of the defaults, in standard units. docs/maths.md gives the model that they belong to.

The grids on which shapes are laid out are in `terms/catalogue.py` and `warps/design.py`, each with equal mass.
"""

import numpy as np

from dowhy_bwgp.arrays import Floats

from .warps.structured import HEAPS, LINK, OUTER, SCALE, SHAPE, VARYING_SHAPE

# The noise.

MIN_NOISE_VARIANCE = 1e-8
# Under a kernel the density of log σ² is σ² to this power: flat in σ, so that a few rows cannot talk it down to zero.
NOISE_PRIOR_POWER = 0.5
# Under terms σ is half-normal for the same reason, with this many times the targets' variance.
NOISE_PRIOR_VARIANCE = 2.0

# The default kernel: the mode and the spread in logs of each log-normal prior.

LINEAR_VARIANCE, POOLED_VARIANCE, LINEAR_SPREAD = 0.3, 0.05, 2.0
MATERN_VARIANCES, MATERN_VARIANCE_SPREAD = (0.1, 0.01), 2.3
MATERN_LENGTHS, MATERN_LENGTH_SPREAD = (2.0, 1.0), 1.2

# Which terms there are.

# Their number is negative binomial, with a mean of three and a long tail.
COUNT_SHAPE, COUNT_RATIO = 3.0, 0.5
# Pseudo-counts of terms with a weighted sum, and with one, two and three or more parents.
ORDER_COUNTS = (0.1, 1.0, 0.5, 0.1)
# Pseudo-counts of the forms but FLAG, for terms of one parent and for those of several.
FORM_COUNTS = 0.7 * np.array([[1, 1, 1, 1, 1, 0.5, 2, 0.7], [3, 1, 1, 1, 1, 0.5, 2, 0.7]])
# Pseudo-counts that all parents share, at most one each, and that the flags share beside. A flag has no curve to raise
# its count, yet its effect is the likeliest to vary.
PARENTS_COUNT, FLAGS_COUNT = 4, 3
# The odds of one smooth surface over all of a few parents. There is never a second.
SURFACE_ODDS = 1.0
# The number of a wave's cycles is log-uniform over so many nats.
CYCLE_NATS = 5
# On more rows than this the warp keeps its parts, and only parents with a visible gain are offered new curves.
AMPLE_ROWS = 30_000

# How large they are.

# A line's prior spread is at least so many standard errors, so that no effect is ever known to be absent. A parent
# with two values may well be the treatment, so its effect is hardly shrunk at all.
LINE_FLOOR, FLAG_FLOOR = 1.0, 3.0
# Pseudo-counts of lines with an amplitude from the ladder, and of those at their floor.
LARGE_LINES_COUNT, SMALL_LINES_COUNT = 3, 1.8
# The half-Cauchy scales of the slight curves, the slight interactions and a flag's modifiers, as shares of the effects
# that they modify.
SLIGHT_CURVES, SLIGHT_INTERACTIONS, SLIGHT_MODIFIERS = 0.1, 0.15, 0.3


def amplitude_masses(amplitudes: Floats) -> Floats:
    """Over a ladder of halvings: even in the middle, and falling off above one and below a tenth."""
    masses = 1 / (1 + amplitudes**2) / (1 + np.sqrt(0.1 / amplitudes))
    return np.asarray(masses / masses.sum())


# Beyond the data.

# On [-1, 1] the parabola t² has a spread of 0.3. Had it gone straight on from there, it would be 1 lower at t = 2. So
# much may a curve change course over half a range, nine times in ten. It is as likely as not to do so.
COURSE_CHANGE, COURSE_CHANGE_CHANCE = 1 / 0.3 / 1.645, 0.5
# Nothing tells what change in a constant is a large one, so the doubt grows with its log, from a thousandth to all.
CONSTANT_RATES, CONSTANT_VARIANCE = (4.0, 100.0, 2500.0), 2.0
# The doubt about the log of a noise scale where it shows no trend at the edge, and the share of a trend that runs on.
LEAST_DRIFT, DRIFT_SHARE = 0.25, 0.6
# A trend in the noise is likelier to run on than to turn back.
DRIFT_MEAN = 0.5

# The warp.

PART_LOG_ODDS = {HEAPS: 0.0, OUTER: -1.5, SCALE: -1.0, SHAPE: -1.0, VARYING_SHAPE: -2.0}
FIXED_SPREADS = {LINK: 3.0, HEAPS: 0.7}
# The mean of the exponential hyperprior on every other group's spread.
TYPICAL_SPREAD = 2.0
# The spread of the log noise scale: where rows measure it, where only intervals do, and where it is known or cannot be.
FREE_LEVEL, INTERVAL_LEVEL, FIXED_LEVEL = 3.0, 1.0, 1e-3
