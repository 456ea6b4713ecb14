"""What a fact says of f at its own parents, against brute force with SciPy's densities."""

import numpy as np
import pytest
import torch
from scipy import stats

from dowhy_bwgp.core.draws.deviation import condition_deviation, log_evidence
from dowhy_bwgp.core.warps.noise_map import NoiseMap
from dowhy_bwgp.core.warps.spline import Spline

LAWS = {"heavy": stats.t(3), "skewed": stats.gumbel_r()}
CASES = [("heavy", 25.0, 0.4), ("heavy", -25.0, 3.0), ("skewed", -4.0, 0.7), ("skewed", 11.0, 0.7)]
SHIFTS = np.linspace(-40, 40, 400_001)


def noise_map_of(law, count):
    scores = np.linspace(-7, 7, 281)
    values = np.where(scores < 0, law.ppf(stats.norm.cdf(scores)), law.isf(stats.norm.sf(scores)))
    shape = Spline(*map(torch.tensor, (values, scores, law.pdf(values) / stats.norm.pdf(scores))))
    return NoiseMap(torch.zeros(1, count, dtype=torch.float64), cell(0), shape=shape)


def cell(value):
    return torch.full((1, 1), value, dtype=torch.float64)


@pytest.mark.parametrize("width", [0.0, 0.5])
@pytest.mark.parametrize(("name", "y", "spread"), CASES)
def test_the_evidence_of_a_fact_in_the_tail(name, y, spread, width):
    law = LAWS[name]
    likelihood = law.cdf(y + width - SHIFTS) - law.cdf(y - SHIFTS) if width else law.pdf(y - SHIFTS)
    expected = np.log(np.sum(likelihood * stats.norm.pdf(SHIFTS, scale=spread)) * (SHIFTS[1] - SHIFTS[0]))
    found = log_evidence(noise_map_of(law, 1), cell(spread**2), cell(y), cell(y + width))
    assert found.item() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(("name", "y", "spread"), CASES)
def test_a_fact_in_the_tail_moves_each_draw_to_its_posterior_quantile(name, y, spread):
    levels, law = np.array([0.05, 0.25, 0.5, 0.75, 0.95]), LAWS[name]
    masses = np.cumsum(law.pdf(y - SHIFTS) * stats.norm.pdf(SHIFTS, scale=spread))
    expected = np.interp(levels, masses / masses[-1], SHIFTS)
    before = torch.tensor(spread * stats.norm.ppf(levels))[None]
    shift, noise = condition_deviation(
        noise_map_of(law, len(levels)), cell(spread**2), before, cell(1).bool(), cell(y), cell(y), cell(0.5)
    )
    after = (before + shift)[0].numpy()
    np.testing.assert_allclose(after, expected, atol=0.05 * (expected[-1] - expected[0]))
    np.testing.assert_allclose(noise[0], stats.norm.ppf(law.cdf(y - after)), atol=1e-3)
