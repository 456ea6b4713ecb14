"""How one mechanism predicts rows that it was not fitted to."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from dowhy.gcm import kernel_based
from dowhy.gcm.causal_mechanisms import ConditionalStochasticModel
from scipy.stats import rankdata

from dowhy_bwgp.arrays import Floats, Values, row_chunks
from dowhy_bwgp.mechanisms.base import PosteriorMechanism
from dowhy_bwgp.mechanisms.continuous import GPMechanism

_NodeArrays = tuple[Values, Values]  # Parents (n, d) and targets (n,).

_SAMPLES_PER_ROW = 199
_ROWS_PER_CALL = 1000
_MOST_ROWS_FOR_KERNEL_TEST = 1000


class HeldOutScores(NamedTuple):
    """A number for each held-out row, or NaN where the mechanism has none.

    Attributes:
        pit: The predictive CDF.
        log_score, gp_log_score: The log score under the mechanism, and under a plain GP.
        outside: 1 if the parents lie outside the mechanism's training rows, and otherwise 0.
        residual: The distance from the predictive median, where the PIT is from samples and so cannot resolve a tail.
    """

    pit: Floats
    log_score: Floats
    gp_log_score: Floats
    outside: Floats
    residual: Floats


def score_held_out(
    mechanism: ConditionalStochasticModel, training: _NodeArrays, held_out: _NodeArrays, needs_fit: bool
) -> HeldOutScores:
    """Score ``held_out`` under ``mechanism``, or if it ``needs_fit``, under a clone that has seen only ``training``."""
    if needs_fit:
        mechanism = mechanism.clone()
        mechanism.fit(*training)
    parents, targets = held_out
    undefined = np.full(len(targets), np.nan)
    if not isinstance(mechanism, PosteriorMechanism) or mechanism.schema is None:
        pit, residual = _compare_with_samples(mechanism, parents, targets)
        return HeldOutScores(pit, undefined, undefined, undefined, residual)
    log_score, outside = mechanism.log_likelihood(targets, parents), mechanism.outside_training(parents).astype(float)
    if mechanism.schema.target.kind == "unordered":
        pit, _ = _compare_with_samples(mechanism, parents, targets)
        return HeldOutScores(pit, log_score, undefined, outside, undefined)
    # With the same columns the GP is rounded and clipped as the node is, so the two scores can be compared.
    plain = GPMechanism()
    plain.set_columns(mechanism.schema.target, mechanism.schema.parents)
    plain.fit(*training)
    pit = np.clip(mechanism.pit(targets, parents), 0, 1)
    return HeldOutScores(pit, log_score, plain.log_likelihood(targets, parents), outside, undefined)


def independence_p_value(pit: Floats, parent: Values, is_label: bool) -> float:
    """DoWhy's kernel test of whether the PIT, which is the noise on a uniform scale, depends on one parent."""
    # Ranks keep one wild value from hiding the rest, and the PIT's distance from ½ shows a change of spread.
    features = pd.get_dummies(parent).to_numpy(dtype=float) if is_label else rankdata(parent.astype(float))[:, None]
    noise = np.column_stack([pit, np.abs(2 * pit - 1)])
    return float(kernel_based(noise, features, max_num_samples_run=_MOST_ROWS_FOR_KERNEL_TEST, bootstrap_n_jobs=1))


def _compare_with_samples(
    mechanism: ConditionalStochasticModel, parents: Values, targets: Values
) -> tuple[Floats, Floats]:
    """Each target's randomised rank among samples, uniform for any fixed order of labels, and a number's residual."""
    residuals = np.full(len(targets), np.nan)
    ranks: list[Floats] = []
    for rows in row_chunks(len(targets), 1, _ROWS_PER_CALL):
        observed = targets[rows, None]
        samples = mechanism.draw_samples(np.repeat(parents[rows], _SAMPLES_PER_ROW, axis=0))
        samples = np.reshape(samples, (len(observed), _SAMPLES_PER_ROW))
        if observed.dtype.kind not in "iuf":
            samples, observed = samples.astype(str), observed.astype(str)
        else:
            residuals[rows] = observed[:, 0] - np.median(samples.astype(float), axis=1)
        below, ties = (samples < observed).sum(axis=1), (samples == observed).sum(axis=1)
        ranks.append(below + np.random.uniform(size=len(observed)) * (ties + 1))
    return np.concatenate(ranks) / (_SAMPLES_PER_ROW + 1), residuals
