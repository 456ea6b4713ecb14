"""The numerical core: float64 tensors in and out, and no knowledge of pandas or DoWhy.

Axes are always (row, draw, feature). docs/maths.md maps the symbols to names.
"""

from .confounding import Confounding
from .draws.bank import BANK_SIZE, CENTRAL, NUM_DRAWS
from .draws.conditioning import Conditioned
from .fitting import fit_posterior
from .gaussian import GaussianPosterior
from .kernels.matern import Matern
from .kernels.plain import kernel_from_plain, kernel_on_features, kernel_to_plain
from .normal import truncated_normal
from .observations import Notes
from .posterior import Posterior
from .settings import NetworkSettings, Settings
from .support import Stretches

__all__ = [
    "BANK_SIZE",
    "CENTRAL",
    "NUM_DRAWS",
    "Conditioned",
    "Confounding",
    "GaussianPosterior",
    "Matern",
    "NetworkSettings",
    "Notes",
    "Posterior",
    "Settings",
    "Stretches",
    "fit_posterior",
    "kernel_from_plain",
    "kernel_on_features",
    "kernel_to_plain",
    "truncated_normal",
]
