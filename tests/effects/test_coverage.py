"""Intervals over many data sets."""

import numpy as np
import pandas as pd
from dowhy import gcm
from scipy.special import expit
from scipy.stats import binom

import dowhy_bwgp as bwgp

NUM_SETS = 30


def test_intervals_hold_the_populations_effect_and_each_rows(fitted):
    """The effect varies so much that the population's sampling error is most of the doubt."""
    averages, rows = [], []
    for seed in range(NUM_SETS):
        rng = np.random.default_rng(seed)
        x, u = rng.normal(size=(2, 150))
        t = rng.random(150) < expit(x)
        data = pd.DataFrame({"x": x, "t": t, "y": np.sin(x) + t * (1 + 2 * x) + 0.3 * u})
        effect = bwgp.average_causal_effect(fitted({"y": ["t", "x"]}, data), "y", {"t": True}, {"t": False})
        table, each = effect.summary(0.8).iloc[0], effect.per_row(0.8)
        averages.append(table.lower < 1 < table.upper)
        rows.append(np.mean((each.lower < 1 + 2 * x) & (1 + 2 * x < each.upper)))
    low, high = binom.interval(0.995, NUM_SETS, 0.8)
    assert low <= sum(averages) <= high
    assert np.mean(rows) > 0.8 - 3 * np.std(rows) / np.sqrt(NUM_SETS)


def test_credible_intervals_hold_the_roots_sampling_error(linear):
    data, fit, _ = linear
    model = fit({"t": ["x"]})
    result = bwgp.credible_intervals(model, lambda drawn: gcm.draw_samples(drawn, 4000).x.mean(), num_draws=200)
    # The standard deviation of 200 draws has a relative error of 5%.
    np.testing.assert_allclose(result.draws.std(), data.x.std() / np.sqrt(len(data)), rtol=0.2)
