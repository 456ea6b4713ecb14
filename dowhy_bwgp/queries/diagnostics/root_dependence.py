"""Roots that depend on each other in the data, though the graph draws them independently."""

from collections.abc import Collection, Hashable, Mapping
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
from scipy.special import xlogy
from scipy.stats import chi2, norm
from scipy.stats.contingency import crosstab, expected_freq

from dowhy_bwgp.arrays import Indices

_FEWEST_ROWS = 10
_MOST_BINS, _ROWS_PER_CELL = 6, 5
_NEGLIGIBLE_STRENGTH = 0.1


def dependent_roots(
    roots: Mapping[Hashable, pd.Series], labels: Collection[Hashable], threshold: float
) -> pd.DataFrame:
    """A line for each dependent pair of roots, strongest first. Any line is false with probability ``threshold``."""
    lines, num_tests = [], 2 * comb(len(roots), 2)
    for (first, a), (second, b) in combinations(roots.items(), 2):
        known = a.notna().to_numpy() & b.notna().to_numpy()
        a, b = a[known], b[known]
        if known.sum() < _FEWEST_ROWS or a.nunique() < 2 or b.nunique() < 2:
            continue
        tests = [("Cramér's V", *_table_test(_classes(a, first in labels), _classes(b, second in labels)))]
        if first not in labels and second not in labels:
            tests.insert(0, ("rank correlation", *_rank_test(a, b)))
        found = [test for test in tests if abs(test[1]) > _NEGLIGIBLE_STRENGTH and test[2] * num_tests < threshold]
        if found:
            measure, strength, p_value = max(found, key=lambda test: abs(test[1]))
            lines.append((first, second, measure, strength, p_value * num_tests))
    lines.sort(key=lambda line: -abs(line[3]))
    return pd.DataFrame(lines, columns=["first", "second", "measure", "strength", "p_value"])


def _classes(values: pd.Series, is_label: bool) -> Indices:
    """Labels as codes, and quantities in bins of about equal counts."""
    num_bins = int(np.clip(np.sqrt(len(values) / _ROWS_PER_CELL), 2, _MOST_BINS))
    if not is_label and values.nunique() > num_bins:
        values = (values.rank() - 0.5) * num_bins // len(values)
    return np.asarray(pd.factorize(values)[0])


def _table_test(first: Indices, second: Indices) -> tuple[float, float]:
    """Cramér's V, less what chance gives, and its p-value. It sees dependence of any shape."""
    counts = crosstab(first, second).count
    expected, freedom = expected_freq(counts), (counts.shape[0] - 1) * (counts.shape[1] - 1)
    if not freedom:
        return 0.0, 1.0
    pearson = np.sum((counts - expected) ** 2 / expected)
    strength = np.sqrt(max(0.0, pearson - freedom) / (len(first) * (min(counts.shape) - 1)))
    # Pearson's statistic overstates a chance meeting of rare labels, and the likelihood ratio many thin cells.
    return float(strength), float(chi2.sf(min(pearson, 2 * xlogy(counts, counts / expected).sum()), freedom))


def _rank_test(first: pd.Series, second: pd.Series) -> tuple[float, float]:
    """Spearman's correlation and its p-value, which is the sharper test of a trend."""
    ranks = np.stack([first.rank(), second.rank()])
    correlation = float(np.corrcoef(ranks)[0, 1])
    # Where nearly all values tie, a few rows decide the correlation, and its law is far from normal.
    shares = [1 - column.value_counts(normalize=True).iloc[0] for column in (first, second)]
    if len(first) * shares[0] * shares[1] < _ROWS_PER_CELL:
        return correlation, 1.0
    return correlation, float(2 * norm.sf(abs(correlation) * np.sqrt(len(first) - 1)))
