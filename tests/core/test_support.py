"""Where the rows support an answer."""

import numpy as np
import pytest

from dowhy_bwgp.core.support import Support


def misses(rows, points):
    rows = np.column_stack(rows).astype(float)
    centre, scale = np.median(rows, axis=0), rows.std(axis=0)
    support = Support.of((rows - centre) / scale, np.ones(len(rows)))
    return support.misses((np.column_stack(np.broadcast_arrays(*points)) - centre) / scale)


def test_a_treatment_that_nobody_of_this_kind_received():
    rng = np.random.default_rng(0)
    x, others = rng.uniform(-1, 1, 400), rng.normal(size=(4, 400))
    treated = (x > 0) & (rng.random(400) < 0.7)
    marked = misses([x, treated, *others], [x, 1, *others])
    assert marked[x < -0.3].all()
    assert marked[x > 0.1].mean() < 0.05


def test_a_treatment_that_follows_a_sum_of_covariates():
    covariates = np.random.default_rng(0).normal(size=(5, 600))
    score = covariates.sum(axis=0) / np.sqrt(5)
    marked = misses([score > 0, *covariates], [1, *covariates])
    assert marked[score < -0.3].mean() > 0.95
    assert marked[score > 0.1].mean() < 0.05


def test_a_dose_that_follows_a_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 500)
    dose = x**2 + 0.2 * rng.normal(size=500)
    assert misses([x, dose], [[0, 1.9, 0, 1.9], [3, 0.3, 0, 3.6]]).tolist() == [True, True, False, False]


def test_a_gap_a_wild_value_and_a_missing_code():
    uniform = np.random.default_rng(0).uniform(size=200)
    assert misses([np.where(uniform < 0.5, 8 * uniform, 2 + 8 * uniform)], [[3, 4.5, 5, 7]]).tolist() == [0, 1, 1, 0]
    assert misses([np.append(999, uniform)], [[0.5, 2, 50, 999]]).tolist() == [0, 1, 1, 1]
    assert misses([np.append([-999] * 20, uniform)], [[0.5, -5, -999]]).tolist() == [0, 1, 0]


def test_levels_support_what_lies_between_them_but_two_do_not():
    assert not misses([np.arange(100) % 5], [[0, 1.5, 3.5]]).any()
    assert misses([np.arange(100) % 2], [[0, 0.5, 1]]).tolist() == [False, True, False]


@pytest.mark.parametrize("count", [30, 250, 3000])
@pytest.mark.parametrize("law", ["normal", "lognormal", "poisson"])
def test_new_rows_of_the_same_kind_are_seldom_marked(law, count):
    rng = np.random.default_rng(0)
    shared = getattr(rng, law)(size=count + 2000)
    columns = np.array(
        [*(shared + getattr(rng, law)(size=(3, count + 2000))), shared + rng.normal(size=count + 2000) > 1]
    )
    # Each of three ranges is passed by 2 / count of new rows.
    assert misses(columns[:, :count], columns[:, count:]).mean() < 0.02 + 12 / count


def test_a_treatment_that_nobody_in_a_corner_or_a_group_received():
    rng = np.random.default_rng(0)
    (a, b), chance = rng.uniform(-1, 1, (2, 400)), rng.random(400)
    marked = misses([(chance < 0.5) & ((a > 0) | (b > 0)), a, b], [1, a, b])
    assert marked[(a < -0.2) & (b < -0.2)].mean() > 0.9 > 0.05 > marked[(a > 0) | (b > 0)].mean()
    assert (misses([(chance < 0.1) & (a < 0.7), a > 0.7], [1, a > 0.7]) == (a > 0.7)).all()
