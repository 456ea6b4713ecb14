"""What one node's held-out scores say: its line of `diagnose`'s table, with the problems in words."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from scipy.stats import binomtest, kstest

from dowhy_bwgp.arrays import Flags
from dowhy_bwgp.queries.diagnostics.held_out import HeldOutScores, independence_p_value
from dowhy_bwgp.queries.diagnostics.local_misfit import Group, describe_local_misfit

TESTS_PER_NODE = 6

_SMALLEST_P_VALUE = 1e-15  # The kernel test cannot resolve less.
_SWAMPING_DEFICIT = 50.0  # In nats: ten standard deviations. A lesser miss counts against the mechanism.
# Smaller gaps pass even where many rows make them significant.
_NEGLIGIBLE_GAIN = 0.01  # In nats a row.
_NEGLIGIBLE_COVERAGE_GAP = 0.03
_NEGLIGIBLE_CDF_GAP = 0.05


@dataclass(frozen=True)
class Bar:
    """How strong the evidence for a finding must be.

    Attributes:
        rate: The false alarm rate of each test.
        inflation: Test rows all share the errors of one fit, which multiplies each statistic's variance by one plus
            their number for each training row. Across folds those errors cancel, and it is 1.
    """

    rate: float
    inflation: float

    @property
    def p_value(self) -> float:
        """The p-value under which a test that takes the rows for independent names a problem."""
        return max(2 * float(ndtr(ndtri(self.rate / 2) * np.sqrt(self.inflation))), _SMALLEST_P_VALUE)


def judge(
    scores: HeldOutScores,
    parents: pd.DataFrame,
    labels: Collection[Hashable],
    wild: Flags,
    suspects: Group | None,
    converged: bool | None,
    level: float,
    bar: Bar,
) -> tuple[dict[str, Any], list[str]]:
    """One node's numbers, and its problems.

    Args:
        scores: The node's held-out scores.
        parents: The parents of those rows.
        labels: The columns whose values are labels.
        wild: The rows that hold a wild value. The log scores leave out those that would swamp their mean.
        suspects: Rows that stand apart together.
        converged: Whether the user's fit converged, if that is known.
        level: The probability of the interval whose coverage is reported.
        bar: The evidence that a problem needs.
    """
    pit, threshold = scores.pit, bar.p_value
    both = np.stack([scores.log_score, scores.gp_log_score])
    swamps = wild & (both < np.median(both, axis=1, keepdims=True) - _SWAMPING_DEFICIT).any(axis=0)
    log_score = scores.log_score[~swamps]
    gain = log_score - scores.gp_log_score[~swamps]
    gain_error = gain.std(ddof=1) / np.sqrt(len(gain))
    covered = np.abs(pit - 0.5) <= level / 2
    by_parent = {name: independence_p_value(pit, column.to_numpy(), name in labels) for name, column in parents.items()}
    calibration = kstest(pit, "uniform")
    suspect = min(by_parent, key=by_parent.__getitem__)
    line = {
        "rows": len(pit),
        "coverage": covered.mean(),
        "calibration_p": calibration.pvalue,
        "independence_p": min(1.0, by_parent[suspect] * len(by_parent)),
        "log_score": log_score.mean(),
        "gain_over_gp": gain.mean(),
        "gain_error": gain_error,
        "outside_data": scores.outside.mean(),
        "converged": converged,
    }
    coverage_p = binomtest(covered.sum(), len(pit), level).pvalue
    width = "narrow" if covered.mean() < level else "wide"
    misfit = describe_local_misfit(pit, parents, labels, suspects, bar.rate, bar.inflation)
    problems = {
        misfit: bool(misfit),
        f"intervals too {width}": coverage_p < threshold and abs(covered.mean() - level) > _NEGLIGIBLE_COVERAGE_GAP,
        "noise has the wrong shape": calibration.pvalue < threshold and calibration.statistic > _NEGLIGIBLE_CDF_GAP,
        f"noise depends on {suspect}": line["independence_p"] < threshold,
        "worse than a plain GP": gain.mean() < min(-_NEGLIGIBLE_GAIN, ndtri(threshold) * gain_error),
        "fit did not converge": converged is not None and not converged,
    }
    return line, [text for text, found in problems.items() if found]
