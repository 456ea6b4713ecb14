"""A kernel with tuned hyperparameters, as the Gaussian prior of f under which a warp is fitted."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from ..normal import LOG_ROOT_TWO_PI
from ..observations import Observations
from .basis import Basis, select_basis
from .evidence import GaussianRows
from .family import KernelFamily
from .tuning import Tuned, search_kernel, tune_kernel

# The anchors may cost this many nats per root of the number of rows: half a nat at 250 rows.
_TOLERANCE = 0.03
_MAX_ANCHORS = 400


@dataclass(frozen=True)
class KernelPrior:
    """`raw` is the kernel's unconstrained parameters. `is_rival` says that it is compared with the default terms."""

    family: KernelFamily
    raw: Tensor
    is_rival: bool = False
    climbs: int = 2

    def first_fit(self, data: Observations, targets: Tensor, known_noise: float | None) -> tuple["KernelPrior", float]:
        """The prior that suits these targets under normal noise, and that noise's variance."""
        tuned = search_kernel(
            self.family, GaussianRows(data, targets, data.variances(1.0)), known_noise, self.raw, self.climbs
        )
        return replace(self, raw=tuned.raw), tuned.noise_variance

    def retuned(
        self, data: Observations, targets: Tensor, variances: Tensor, thoroughly: bool, afresh: bool = False
    ) -> "KernelPrior":
        """With better hyperparameters. Only a thorough search has several starts, and `afresh` changes nothing."""
        if not self.family.parameters:
            return self
        rows = GaussianRows(data, targets, variances)
        if thoroughly:
            return replace(self, raw=search_kernel(self.family, rows, 1.0, self.raw, self.climbs).raw)
        return replace(self, raw=tune_kernel(self.family, rows, Tuned(self.raw, 1.0), False, 6).raw)

    def basis(self, x: Tensor, precision: Tensor) -> Basis:
        """Features whose weights are standard normal."""
        with self.family.at(self.raw):
            return select_basis(self.family.spec(), x, precision, _TOLERANCE * math.sqrt(len(x)), _MAX_ANCHORS)

    def log_odds(self, basis: object, x: Tensor, features: Tensor, precision: Tensor) -> float:
        """The hyperparameters' log prior, less the cost of what the anchors leave out."""
        assert isinstance(basis, Basis)
        with self.family.at(self.raw):
            log_odds = self.family.log_prior().item() - 0.5 * float(basis.remainder_variance(x, features) @ precision)
        # Laplace's method in the logs of the hyperparameters, each of which the rows know to about one.
        return log_odds + self.is_rival * (float(self.raw.sum()) + LOG_ROOT_TWO_PI * len(self.raw))
