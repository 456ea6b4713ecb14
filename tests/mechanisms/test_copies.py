"""Rows that a join or a bootstrap copied count once, and rows that agree by chance count in full."""

import numpy as np
import pandas as pd
import pytest

import dowhy_bwgp as bwgp
from dowhy_bwgp.columns.copies import find_copies


def table(kind, count):
    """Independent rows of parents and a target."""
    rng = np.random.default_rng(0)
    fine, noise, other = rng.normal(size=(3, count))
    group, age = rng.integers(3, size=count), rng.integers(100, size=count)
    settings = rng.normal(size=30)[rng.integers(30, size=count)]
    columns = {
        "continuous": (fine, fine + noise),
        "groups": (group, group + noise),
        "rounded target": (fine, np.round(fine + noise)),
        "binary": (fine, fine + noise > 0),
        "rounded": (np.round(100 * fine), np.round(fine + noise, 1)),
        "skewed": (np.exp(3 * fine), np.exp(3 * fine + 0.3 * noise)),
        "all coarse": (group, np.round(group + noise)),
        "point mass": (group, np.maximum(noise, 0)),
        "point mass in one group": (group, np.where((group == 0) & (fine > 0), 0.4, noise)),
        "rare event": (age, noise > 3),
        "no event": (age, noise > 9),
        "lookup": (age // 20 / 10, np.sin(age // 20)),
        "zero gives zero": (np.maximum(fine, 0), np.where(fine > 0, 5 + noise, 0)),
        "zero gives no event": (np.maximum(fine, 0), (fine > 0) & (noise > 0)),
        "replicated settings": (settings, settings + noise > 0),
        "replicated settings, rare event": (settings, noise > 2.8),
        "zero earnings year after year": (age // 3, np.maximum(fine, 0), np.maximum(fine + 0.3 * other, 0)),
    }[kind]
    return np.column_stack(columns).astype(float)


@pytest.mark.parametrize("count", [300, 5000])
@pytest.mark.parametrize(
    "kind",
    [
        "rounded",
        "skewed",
        "all coarse",
        "point mass",
        "point mass in one group",
        "rare event",
        "no event",
        "lookup",
        "zero gives zero",
        "zero gives no event",
        "replicated settings",
        "replicated settings, rare event",
        "zero earnings year after year",
    ],
)
def test_chance_repeats_stay(kind, count):
    assert not find_copies(table(kind, count)).any()


@pytest.mark.parametrize("jitter", [0, 1e-6])
@pytest.mark.parametrize("kind", ["continuous", "groups", "rounded target", "binary"])
def test_uneven_copies_are_found(kind, jitter):
    rng = np.random.default_rng(1)
    picks = rng.permutation(np.repeat(np.arange(200), np.minimum(rng.zipf(2, 200), 50)))
    rows = table(kind, 200)[picks]
    assert sorted(picks[~find_copies(rows + jitter * rng.normal(size=rows.shape))]) == list(range(200))


def test_a_join_leaves_the_share_of_a_point_mass():
    rows = table("zero earnings year after year", 1000)
    joined = np.repeat(rows, np.random.default_rng(1).integers(1, 6, 1000), axis=0)
    kept = joined[~find_copies(joined)]
    assert len(kept) == pytest.approx(1000, abs=40)
    assert np.mean(kept[:, 2] == 0) == pytest.approx(np.mean(rows[:, 2] == 0), abs=0.03)


def test_a_formula_of_coarse_columns_reveals_no_copies():
    height, weight = np.round(np.random.default_rng(0).normal([170, 70], [8, 10], (3000, 2))).T
    assert not find_copies(np.column_stack([height, weight, weight / height**2]), any_may_be_derived=True).any()


@pytest.mark.parametrize("jitter", [0, 1e-6])
def test_copies_do_not_change_the_answer(fitted, jitter):
    rng = np.random.default_rng(0)
    x, z, u = rng.normal(size=(3, 100))
    data = pd.DataFrame({"x": x, "z": z, "y": np.sin(x) + x + 0.5 * z + 0.3 * u})
    joined = data.loc[data.index.repeat(np.minimum(rng.zipf(2, 100), 50))]
    clean, copied = (
        bwgp.counterfactual_distribution(fitted([("x", "y"), ("z", "y")], rows, mechanism=None), {"x": x + 0.5}, data)
        .summary()
        .xs("y", level="node")
        for rows in (data, joined + jitter * rng.normal(size=joined.shape))
    )
    assert np.abs(copied["median"] - clean["median"]).mean() < 0.01
    assert (copied.upper - copied.lower).mean() == pytest.approx((clean.upper - clean.lower).mean(), rel=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_uneven_copies_of_whole_numbers(seed):
    rng = np.random.default_rng(seed)
    age = rng.integers(20, 70, 250)
    rows = np.column_stack([age, rng.integers(2, size=250), np.round(2 * age + 10 * rng.normal(size=250))])
    assert not find_copies(rows).any()
    joined = np.repeat(rows, np.minimum(rng.zipf(2, 250), 10), axis=0)
    assert np.sum(~find_copies(joined)) == pytest.approx(250, abs=15)


def test_copies_of_the_highest_row_are_no_top_code():
    rows = table("continuous", 60)
    assert find_copies(np.vstack([rows, np.tile(rows[rows[:, 1].argmax()], (20, 1))])).sum() == 20
