"""The float that carries a residual and a posterior draw."""

import numpy as np
import pytest
from scipy import stats

from dowhy_bwgp.core import CENTRAL
from dowhy_bwgp.hashing import row_keys, uniforms
from dowhy_bwgp.mechanisms import noise


@pytest.mark.parametrize(("layout", "precision"), [(noise.LONG, 2.0**-18), (noise.SHORT, 2.0**-27)])
def test_a_packed_float_gives_back_its_draw_and_residual(layout, precision):
    rng = np.random.default_rng(0)
    residuals, draws = rng.normal(size=50_000), rng.integers(2**layout.draw_bits, size=50_000)
    packed = layout.pack(residuals, draws)
    unpacked, found, _ = noise.unpack(packed)
    # About one float in 20,000 also reads as the other layout or as a fraction, which abduction checks for.
    kept = found == draws
    assert np.sum(~kept) < 12
    np.testing.assert_allclose(unpacked[kept], residuals[kept], rtol=precision)
    np.testing.assert_allclose(packed, residuals, rtol=2 * precision)


@pytest.mark.parametrize(
    "sweep",
    [
        np.linspace(-3, 3, 100_000),
        np.linspace(-2.5, 4.5, 50_001),
        np.round(np.arange(-500_000, 500_000) * 1e-5, 5),
        np.array([0.0, -0.0, 1e-300, 1e300]),
    ],
)
def test_evenly_spaced_noise_is_never_taken_for_a_draw(sweep):
    residuals, draws, exemptions = noise.unpack(sweep)
    assert np.all(draws == CENTRAL)
    assert not exemptions.any()
    np.testing.assert_array_equal(residuals, sweep)


def test_arbitrary_floats_rarely_pass_and_plain_packing_never_does():
    residuals = np.random.default_rng(0).normal(size=1_000_000)
    assert 30 < np.sum(noise.unpack(residuals)[1] != CENTRAL) < 95  # 61 are expected.
    plain = noise.pack_central(residuals)
    assert np.all(noise.unpack(plain)[1] == CENTRAL)
    np.testing.assert_allclose(plain, residuals, rtol=1e-15, atol=1e-18)


def test_central_noise_carries_any_exemption_at_any_size():
    rng = np.random.default_rng(0)
    residuals, exemptions = (
        rng.normal(size=200_000) * 10.0 ** rng.integers(-2, 12, 200_000),
        rng.integers(16, size=200_000),
    )
    unpacked, draws, found = noise.unpack(noise.pack_central(residuals, exemptions))
    assert np.all((draws == CENTRAL) & (found == exemptions))
    np.testing.assert_allclose(unpacked, residuals, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("rows", [np.ones((5000, 2)), np.column_stack([np.arange(5000.0), np.zeros(5000)])])
def test_rows_get_independent_uniform_numbers(rows):
    numbers = np.hstack([uniforms(row_keys(rows, salt), 2) for salt in (1, 2)])
    assert all(stats.kstest(column, "uniform").pvalue > 1e-3 for column in numbers.T)
    assert np.abs(np.corrcoef(numbers.T) - np.eye(4)).max() < 4 / np.sqrt(5000)
