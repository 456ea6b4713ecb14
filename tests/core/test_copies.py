import numpy as np
import pytest
import torch

from dowhy_bwgp.core import Settings, fit_posterior
from dowhy_bwgp.core.copies import classify_repeats


def table(kind, count):
    """Parents and intervals of independent rows."""
    rng = np.random.default_rng(0)
    fine, noise = rng.normal(size=(2, count))
    group, age = rng.integers(3, size=count), rng.integers(100, size=count)
    x, y, half_width = {
        "continuous": (fine, fine + noise, 0),
        "groups": (group, group + noise, 0),
        "rounded target": (fine, np.round(fine + noise), 0),
        "binary": (fine, fine + noise > 0, 0.5),
        "all coarse": (group, np.round(group + noise), 0),
        "point mass": (group, np.maximum(noise, 0), 0),
        "point mass in one group": (group, np.where((group == 0) & (fine > 0), 0, noise), 0),
        "rare event": (age, noise > 3, 0.5),
        "no event": (age, noise > 9, 0.5),
        "lookup": (age // 20 / 10, np.sin(age // 20), 0),
        "zero gives zero": (np.maximum(fine, 0), np.where(fine > 0, 5 + noise, 0), 0),
        "zero gives no event": (np.maximum(fine, 0), (fine > 0) & (noise > 0), 0.5),
        "rounded": (np.round(100 * fine), np.round(fine + noise, 1), 0),
    }[kind]
    return x[:, None].astype(float), y - float(half_width), y + float(half_width)


@pytest.mark.parametrize(
    "kind",
    [
        "all coarse",
        "point mass",
        "point mass in one group",
        "rare event",
        "no event",
        "lookup",
        "zero gives zero",
        "zero gives no event",
    ],
)
def test_chance_repeats_stay(kind):
    assert not classify_repeats(*table(kind, 5000))[0].any()


@pytest.mark.parametrize(
    ("kind", "verdict"), [("continuous", 0), ("groups", 0), ("rounded", 0), ("rounded target", 1), ("binary", 1)]
)
def test_a_bootstraps_copies_are_dropped_or_doubted(kind, verdict):
    picks = np.random.default_rng(1).integers(200, size=200)
    rows = [part[picks] for part in table(kind, 200)]
    kept = ~classify_repeats(*rows)[verdict]
    assert kept.sum() == len(np.unique(np.column_stack(rows), axis=0))


def test_doubtful_copies_do_not_erase_the_noise():
    x, y, _ = (torch.tensor(part).repeat_interleave(4, 0) for part in table("rounded target", 80))
    posterior = fit_posterior(x, y, y, Settings(warp=False), seed=0)
    assert posterior.noise_variance == pytest.approx(1 + 1 / 12, rel=3 * (2 / 80) ** 0.5)
