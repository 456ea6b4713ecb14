"""How one mechanism predicts rows that it was not fitted to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import kernel_based
from dowhy.gcm.causal_mechanisms import ConditionalStochasticModel
from numpy.typing import NDArray
from scipy.stats import rankdata

from dowhy_bwgp.mechanisms import GPMechanism, PosteriorMechanism

Rows = tuple[NDArray[Any], NDArray[Any]]  # Parents (n, d) and targets (n,).

_SAMPLES_PER_ROW = 199
_ROWS_PER_CALL = 1000
_MOST_ROWS_FOR_KERNEL_TEST = 1000


@dataclass(frozen=True)
class HeldOutScores:
    """For each held-out row: its PIT, and its log score under the mechanism and a plain GP (NaN if undefined)."""

    pit: NDArray[np.float64]
    log_score: NDArray[np.float64]
    gp_log_score: NDArray[np.float64]


def score_held_out(
    mechanism: ConditionalStochasticModel, training: Rows, held_out: Rows, needs_fit: bool
) -> HeldOutScores:
    """Score ``held_out`` under ``mechanism``, or if it ``needs_fit``, under a clone that has seen only ``training``."""
    if needs_fit:
        mechanism = mechanism.clone()
        mechanism.fit(*training)
    parents, targets = held_out
    undefined = np.full(len(targets), np.nan)
    if not isinstance(mechanism, PosteriorMechanism) or mechanism.schema is None:
        return HeldOutScores(_sampled_pit(mechanism, parents, targets), undefined, undefined)
    log_score = mechanism.log_likelihood(targets, parents)
    if mechanism.schema.target.kind == "unordered":
        return HeldOutScores(_sampled_pit(mechanism, parents, targets), log_score, undefined)
    # With the same columns the GP is rounded and clipped as the node is, so the two scores can be compared.
    plain = GPMechanism()
    plain.set_columns(mechanism.schema.target, mechanism.schema.parents)
    plain.fit(*training)
    return HeldOutScores(mechanism.pit(targets, parents), log_score, plain.log_likelihood(targets, parents))


def independence_p_value(pit: NDArray[np.float64], parent: NDArray[Any], is_label: bool) -> float:
    """DoWhy's kernel test of whether the PIT, which is the noise on a uniform scale, depends on one parent."""
    # Ranks keep one wild value from hiding the rest, and the PIT's distance from ½ shows a change of spread.
    features = pd.get_dummies(parent).to_numpy(dtype=float) if is_label else rankdata(parent.astype(float))[:, None]
    noise = np.column_stack([pit, np.abs(2 * pit - 1)])
    return float(kernel_based(noise, features, max_num_samples_run=_MOST_ROWS_FOR_KERNEL_TEST, bootstrap_n_jobs=1))


def _sampled_pit(
    mechanism: ConditionalStochasticModel, parents: NDArray[Any], targets: NDArray[Any]
) -> NDArray[np.float64]:
    """Each target's randomised rank among the mechanism's samples. Any fixed order of labels makes it uniform."""
    ranks: list[NDArray[np.float64]] = []
    for start in range(0, len(targets), _ROWS_PER_CALL):
        observed = targets[start : start + _ROWS_PER_CALL, None]
        samples = mechanism.draw_samples(np.repeat(parents[start : start + _ROWS_PER_CALL], _SAMPLES_PER_ROW, axis=0))
        samples = np.reshape(samples, (len(observed), _SAMPLES_PER_ROW))
        if observed.dtype.kind not in "iuf":
            samples, observed = samples.astype(str), observed.astype(str)
        below, ties = (samples < observed).sum(axis=1), (samples == observed).sum(axis=1)
        ranks.append(below + np.random.uniform(size=len(observed)) * (ties + 1))
    return np.concatenate(ranks) / (_SAMPLES_PER_ROW + 1)
