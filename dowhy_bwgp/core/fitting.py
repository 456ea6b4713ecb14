"""From training rows to a posterior."""

import math

import torch
from torch import Tensor

from .draws.bank import BANK_SIZE
from .draws.mixture import Mixture
from .inference.closed_form import MixtureFit, fit_gp, fit_network
from .inference.prior_search import fit_warps
from .isolation import isolated
from .observations import Notes, standardise
from .posterior import Posterior
from .settings import Settings

# A warm start chooses the structure anew once the rows have grown by this factor.
_REGROWTH = 1.25


def fit_posterior(
    x: Tensor,
    lower: Tensor,
    upper: Tensor,
    settings: Settings,
    seed: int,
    start: Posterior | None = None,
    notes: Notes | None = None,
) -> Posterior:
    """Fit a mechanism to parents (n, d) and targets in [lower, upper].

    An earlier posterior under the same settings, `start`, makes the fit quicker.
    """
    seed %= 2**31
    generator = torch.Generator().manual_seed(seed)
    if start is not None and start.x.shape[1] != x.shape[1]:
        start = None
    searched_rows = len(x)
    with isolated():
        data = standardise(x, lower, upper, settings, generator, notes)
        is_gaussian = not settings.warp and not settings.has_terms and bool(data.exact.all())
        suits_network = bool((data.exact & (data.weights == 1) & ~data.has_known_noise).all())
        if is_gaussian:
            fit = fit_gp(data, settings, seed, start.mixture.raw_kernel if start else None)
        elif settings.warp and settings.network is not None and suits_network:
            fit = fit_network(data, settings, settings.network, generator, seed)
        elif start is not None and len(x) < _REGROWTH * start.searched_rows:
            fit, searched_rows = fit_warps(data, settings, generator, seed, start.mixture), start.searched_rows
        else:
            fit = fit_warps(data, settings, generator, seed, None)
    trace = fit.trace.numpy() - float(data.weights[data.exact].sum()) * math.log(data.units.y_scale)
    weights = torch.ones_like(lower) if notes is None or notes.weights is None else notes.weights
    rows = x.clone(), lower.clone(), upper.clone(), weights.clone()
    return Posterior(_mix(fit), data.units, *rows, trace, bool(fit.converged), is_gaussian, searched_rows)


def _mix(fit: MixtureFit) -> Mixture:
    """Share out the bank in mirrored pairs, the heaviest component first."""
    shares, order = torch.tensor(fit.log_weights).softmax(0).sort(descending=True, stable=True)
    counts = 2 * (shares * BANK_SIZE / 2).floor().long()
    counts[0] += BANK_SIZE - counts.sum()
    return Mixture(tuple(fit.components[number] for number in order[counts > 0]), tuple(counts[counts > 0].tolist()))
