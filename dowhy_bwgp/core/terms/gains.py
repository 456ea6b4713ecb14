"""What a term would add to the log evidence, at each of many amplitudes."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from dowhy_bwgp.arrays import Floats

_SMALL = 4


def log_gains(batches: Sequence[tuple[Floats, Floats]], amplitudes: Floats, noise: float) -> Floats:
    """(terms, amplitudes), for batches of terms of one size, each as noise · A (m, k, k) and noise · q (m, k).

    With C the covariance of the targets so far, and a term's features Ψ at unit amplitude, A = ΨᵀC⁻¹Ψ and q = ΨᵀC⁻¹y.
    Amplitude a adds ½ a² qᵀ(I + a²A)⁻¹q - ½ log |I + a²A|. On axes where A is tridiagonal, that takes one pass along
    all the terms' diagonals.
    """
    diagonal, beside, along = np.concatenate([_tridiagonal(*batch) for batch in batches], axis=1)
    variances = amplitudes[:, None] ** 2 / noise
    pivots = _pivots((1 + variances * diagonal).ravel(), (variances * beside).ravel()[:-1]).reshape(len(amplitudes), -1)
    gains = variances / noise * along**2 / pivots - np.log(pivots)
    counts, sizes = zip(*(vectors.shape for _, vectors in batches), strict=True)
    lengths = np.repeat(sizes, counts)
    return np.asarray(0.5 * np.add.reduceat(gains, lengths.cumsum() - lengths, axis=1).T)


def _pivots(diagonal: Floats, beside: Floats) -> Floats:
    """Of a tridiagonal matrix that is at least the identity, but for rounding error. The inputs are used up."""
    pivots, _, failed = lapack.dpttrf(diagonal, beside)
    while failed:
        # LAPACK stops at a pivot that is not positive, so that entry is cut loose from its neighbours.
        diagonal[failed - 1], beside[max(failed - 2, 0) : failed] = 1.0, 0.0
        pivots, _, failed = lapack.dpttrf(diagonal, beside)
    return np.asarray(pivots.clip(min=1))


def _tridiagonal(matrices: Floats, vectors: Floats) -> Floats:
    """(3, m · k) the diagonals, the entries beside them and the vectors (m, k), on new axes for each matrix (m, k, k).

    The small ones become diagonal. That is slow for the large, whose vectors come to lie along their last axis instead.
    """
    count, size = vectors.shape
    form = np.zeros((3, count, size))
    if size == 1:
        form[0], form[2] = matrices[..., 0], vectors
    elif size <= _SMALL:
        form[0], axes = np.linalg.eigh(matrices)
        form[2] = (vectors[:, None] @ axes)[:, 0]
    else:
        bordered = np.zeros((size + 1, size + 1), order="F")
        for number in range(count):
            bordered[:size, :size], bordered[:size, size] = matrices[number], vectors[number]
            _, diagonal, beside, *_ = lapack.dsytrd(bordered)
            form[0, number], form[1, number, :-1], form[2, number, -1] = diagonal[:-1], beside[:-1], beside[-1]
    return form.reshape(3, -1)
