"""The kernel of a mechanism that is given none."""

import math
from typing import Any

import torch
from gpytorch import constraints, kernels, priors

from ..observations import Observations
from ..priors import (
    LINEAR_SPREAD,
    LINEAR_VARIANCE,
    MATERN_LENGTH_SPREAD,
    MATERN_LENGTHS,
    MATERN_VARIANCE_SPREAD,
    MATERN_VARIANCES,
    POOLED_VARIANCE,
)

_SECOND_TERM_ROWS = 600


def default_kernel(data: Observations) -> kernels.Kernel:
    """Linear plus Matérn 5/2, for standardised data. The linear part carries a trend beyond the data.

    Many rows can show a weak effect beside a strong one. One set of lengths cannot suit both, and would call the
    weak one noise, so they get a second Matérn term.
    """
    free, num_varying = data.free_columns, data.num_varying
    columns = {"ard_num_dims": len(free), "active_dims": free if data.pooled else None}

    def around(centre: float, spread: float) -> priors.Prior:
        # The mode of a log-normal lies at exp(loc - spread²).
        return priors.LogNormalPrior(math.log(centre) + spread**2, spread)

    def logarithmic() -> constraints.Interval:
        return constraints.Positive(transform=torch.exp, inv_transform=torch.log)

    def matern(number: int) -> kernels.Kernel:
        variance, length = MATERN_VARIANCES[number], MATERN_LENGTHS[number] * math.sqrt(num_varying)
        base = kernels.MaternKernel(
            nu=2.5,
            lengthscale_prior=around(length, MATERN_LENGTH_SPREAD),
            lengthscale_constraint=logarithmic(),
            **columns,
        )
        scaled = kernels.ScaleKernel(
            base, outputscale_prior=around(variance, MATERN_VARIANCE_SPREAD), outputscale_constraint=logarithmic()
        )
        scaled.double()
        base.lengthscale, scaled.outputscale = length, 3 * variance
        return scaled

    def linear(variance: float, **options: Any) -> kernels.Kernel:
        kernel = kernels.LinearKernel(
            variance_prior=around(variance, LINEAR_SPREAD), variance_constraint=logarithmic(), **options
        )
        kernel.double().variance = variance
        return kernel

    parts = [linear(LINEAR_VARIANCE / num_varying, **columns), matern(0)] if free else []
    if num_varying > 1 and len(data) > _SECOND_TERM_ROWS:
        parts.append(matern(1))
    if data.pooled:
        parts.append(linear(POOLED_VARIANCE, active_dims=data.pooled))
    return kernels.AdditiveKernel(*parts)
