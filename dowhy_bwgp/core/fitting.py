"""From training rows to a posterior."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from .bank import BANK_SIZE
from .isolation import isolated
from .mixture import Mixture
from .observations import standardise
from .posterior import Posterior
from .regression import Fit, fit_gp, fit_network
from .settings import Settings
from .structure_search import fit_structures

MAX_ROWS = 1_000_000
# A warm start chooses the structure anew once the rows have grown by this factor.
_REGROWTH = 1.25


def fit_posterior(
    x: Tensor, lower: Tensor, upper: Tensor, settings: Settings, seed: int, start: Posterior | None = None
) -> Posterior:
    """Fit a mechanism to parents (n, d) and targets in [lower, upper].

    An earlier posterior under the same settings, `start`, makes the fit quicker.
    """
    if len(x) > MAX_ROWS:
        raise ValueError(f"A fit takes at most {MAX_ROWS:,} rows, but got {len(x):,}. Fit on a random sample.")
    seed %= 2**31
    generator = torch.Generator().manual_seed(seed)
    is_censored = bool((lower != upper).any())
    if is_censored:
        settings = replace(settings, network=None)
    if start is not None and start.x.shape[1] != x.shape[1]:
        start = None
    is_gaussian = not settings.warp and not is_censored
    searched_rows = len(x)
    with isolated():
        data = standardise(x, lower, upper, settings, generator)
        if is_gaussian:
            fit = fit_gp(data, settings, seed, start.mixture.components[0].raw_kernel if start else None)
        elif settings.warp and settings.network is not None:
            fit = fit_network(data, settings, settings.network, generator, seed)
        elif start is not None and len(x) < _REGROWTH * start.searched_rows:
            fit, searched_rows = fit_structures(data, settings, generator, seed, start.mixture), start.searched_rows
        else:
            fit = fit_structures(data, settings, generator, seed, None)
    trace = fit.trace.numpy() - int(data.exact.sum()) * math.log(data.units.y_scale)
    rows = x.clone(), lower.clone(), upper.clone()
    return Posterior(_mix(fit), data.units, *rows, trace, bool(fit.converged), is_gaussian, searched_rows)


def _mix(fit: Fit) -> Mixture:
    """Share out the bank in mirrored pairs, the heaviest component first."""
    shares, order = torch.tensor(fit.log_weights).softmax(0).sort(descending=True, stable=True)
    counts = 2 * (shares * BANK_SIZE / 2).floor().long()
    counts[0] += BANK_SIZE - counts.sum()
    return Mixture(tuple(fit.components[number] for number in order[counts > 0]), tuple(counts[counts > 0].tolist()))
