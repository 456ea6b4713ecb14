import numpy as np
import pytest

from dowhy_bwgp.core.copies import is_copy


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
        "lookup": (age // 5, np.sin(age // 5), 0),
    }[kind]
    return x[:, None].astype(float), y - float(half_width), y + float(half_width)


@pytest.mark.parametrize(
    "kind", ["all coarse", "point mass", "point mass in one group", "rare event", "no event", "lookup"]
)
def test_chance_repeats_stay(kind):
    assert not is_copy(*table(kind, 5000)).any()


@pytest.mark.parametrize("kind", ["continuous", "groups", "rounded target", "binary"])
def test_a_bootstrap_is_reduced_to_its_distinct_rows(kind):
    picks = np.random.default_rng(1).integers(200, size=200)
    copies = is_copy(*(part[picks] for part in table(kind, 200)))
    assert sorted(picks[~copies]) == sorted(set(picks))
