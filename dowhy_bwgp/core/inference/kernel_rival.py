"""When a kernel over all the parents rivals the default terms, and what share of the posterior it gets.

A sum of terms in a few parents each cannot follow a surface that twists in all of them, as in a panel of units.
"""

import math
from dataclasses import replace

import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..kernels.basis import Basis
from ..observations import Observations
from ..terms.prior import TermPrior
from .closed_form import regress
from .curvature import DesignMatrix
from .warp_fit import WarpFit, stand_ins

# No one row decides the comparison.
_WORST_SCORE = -20.0
_ROWS_PER_PARENT = 50
# In nats: what the best of many interactions may gain on noise alone.
_BY_CHANCE = 6.0


def leaves_structure(fit: WarpFit, data: Observations) -> bool:
    """Whether the rows' residuals follow those of their nearest neighbours, or are far larger than the noise."""
    targets, variances = stand_ins(fit)
    rows = data.kernel_weights.nonzero()[:, 0]
    x, residuals = data.x[rows][:, data.free_columns], ((targets - fit.start.latent) / variances.sqrt())[rows]
    if len(x) < 2 or not x.shape[1]:
        return False
    nearest = torch.from_numpy(KDTree(x.numpy()).query(x.numpy(), k=2)[1])
    products = residuals * residuals[torch.where(nearest[:, 0] == torch.arange(len(x)), nearest[:, 1], nearest[:, 0])]
    return bool(products.sum() > 3 * products.norm() or residuals.square().mean() > 4)


def is_plainly_additive(fit: WarpFit, data: Observations) -> bool:
    """Whether rows that are enough to show an interaction have shown none."""
    prior = fit.start.prior
    assert isinstance(prior, TermPrior)
    if len(data) < _ROWS_PER_PARENT * data.num_varying:
        return False
    products = prior.structure.variances(prior.catalogue.lines)
    is_joint = [len({parent for factor in own for parent in factor.axis.parents}) > 1 for own in products]
    return fit.approximation.log_bayes_factor(torch.tensor(is_joint).nonzero()[:, 0]) < _BY_CHANCE


def log_odds_of_terms(terms: WarpFit, kernel: WarpFit, data: Observations) -> float:
    """The log odds that the terms would be ahead on rows drawn anew, as in pseudo-BMA+ (Yao et al. 2018).

    Where neither model is true, plain posterior odds pick one with a certainty that other rows would overturn. The
    evidence is too hard on a kernel that is short of anchors, and leaving rows out is too kind to terms that were
    chosen on them. So the terms must pass both tests, the second to within a standard error.
    """
    differences = (_left_out_scores(terms, data) - _left_out_scores(kernel, data))[data.kernel_weights > 0]
    # A log odds is itself a logistic variable, of this variance.
    error = (math.pi**2 / 3 + differences.var(correction=0) * len(differences)).sqrt()
    lead = (differences.sum() + error).clamp(max=terms.log_evidence - kernel.log_evidence) / error
    return float(torch.special.log_ndtr(lead) - torch.special.log_ndtr(-lead))


def _left_out_scores(fit: WarpFit, data: Observations) -> Tensor:
    """Each row's log likelihood, with f fitted to the Gaussian stand-ins of the other rows."""
    design, (targets, variances) = DesignMatrix.build(data, fit.basis, fit.warp), stand_ins(fit)
    features = design.features
    remainders = fit.basis.remainder_variance(data.x, features) if isinstance(fit.basis, Basis) else 0 * variances
    precisions = data.weights / (variances + remainders)
    means, root = regress(features, targets[:, None], precisions)
    doubts = (features @ root).square().sum(1)
    kept = (1 - doubts * precisions).clamp(min=1e-9)
    locations = targets - (targets - features @ means[0]) / kept
    noise_map = replace(design.noise_map(fit.approximation.mean[None]), location=locations[:, None])
    scores = noise_map.widened((doubts / kept + remainders)[:, None]).log_likelihood(
        data.lower[:, None], data.upper[:, None]
    )
    return scores[:, 0].nan_to_num(nan=_WORST_SCORE).clamp(min=_WORST_SCORE)
