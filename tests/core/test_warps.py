import math
from dataclasses import replace

import pytest
import torch
from pyro.distributions.transforms.spline import ConditionedSpline
from scipy import stats

from dowhy_bwgp.core import Settings, truncated_normal
from dowhy_bwgp.core.normal import log_normal_mass, normal_quadrature
from dowhy_bwgp.core.observations import standardise
from dowhy_bwgp.core.warps.design import design_warp, noise_knots_of
from dowhy_bwgp.core.warps.network import NetworkWarp
from dowhy_bwgp.core.warps.noise_map import NoiseMap
from dowhy_bwgp.core.warps.screening import NoiseParents
from dowhy_bwgp.core.warps.spline import Spline, cumulative
from dowhy_bwgp.core.warps.structured import OUTER, SCALE, SHAPE, VARYING_SHAPE
from dowhy_bwgp.core.warps.tails import Tails


def normals(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def random_layers(kind, x):
    if kind == "paper":
        warp = NetworkWarp((2, 10, 10), bins=8, bound=3.0, log_noise_scale=-0.5)
    else:
        y, generator = normals(len(x), seed=1).exp(), torch.Generator().manual_seed(0)
        warp = design_warp(
            standardise(x, y, y, Settings(), generator), 15, None, NoiseParents([0, 1], 2, 0.0), 0.0, generator
        )
    index = torch.arange(5).expand(len(x), 5)
    return warp.noise_map(x, normals(len(x), 5, seed=2), 0.3 * normals(5, warp.size, seed=3), index)


@pytest.mark.parametrize("kind", ["default", "paper"])
def test_jacobian_matches_autograd(kind):
    y = (4 * normals(300, 5, seed=4)).requires_grad_()
    noise, log_derivative = random_layers(kind, normals(300, 2)).noise(y)
    torch.testing.assert_close(log_derivative.exp(), torch.autograd.grad(noise.sum(), y)[0], rtol=1e-9, atol=0)


@pytest.mark.parametrize("kind", ["default", "paper"])
@pytest.mark.parametrize("spread", [1, 1e6])
def test_value_inverts_noise(kind, spread):
    noise_map, y = random_layers(kind, normals(300, 2)), spread * normals(300, 5, seed=4)
    torch.testing.assert_close(noise_map.value(noise_map.noise(y)[0]), y, rtol=1e-10, atol=1e-10)


def test_tails_keep_any_warp_invertible_and_within_reach():
    noise_map = random_layers("default", normals(300, 2))
    bounded = replace(
        noise_map, log_scale=noise_map.log_scale + 2 * normals(300, 5, seed=5), tails=Tails(-1.0, 2.0, 3.0, 0.5)
    )
    noise = 4 * normals(300, 5, seed=4)
    y, median = bounded.value(noise), bounded.value(torch.zeros_like(noise))
    assert (y != replace(bounded, tails=None).value(noise)).double().mean() > 0.2
    assert (y - median.clamp(min=-1) <= 3 + noise.abs()).all()
    found, log_derivative = bounded.noise(y)
    torch.testing.assert_close(found, noise)
    torch.testing.assert_close((-log_derivative).exp(), (bounded.value(noise + 1e-7) - y) / 1e-7, rtol=1e-3, atol=1e-6)


def test_spline_matches_pyro_between_the_knots():
    widths, heights, inner = normals(1, 8).softmax(1), normals(1, 8, seed=1).softmax(1), normals(1, 7, seed=2).exp()
    theirs = ConditionedSpline(lambda: (widths, heights, inner, None), bound=3.0, order="quadratic")
    # Pyro adds a thousandth to every bin and derivative.
    inputs, outputs = (6 * cumulative(1e-3 + (1 - 8e-3) * shares[0]) - 3 for shares in (widths, heights))
    ours = Spline(inputs, outputs, torch.nn.functional.pad(inner[0] + 1e-3, (1, 1), value=1 - 1e-3))
    points = torch.linspace(-2.99, 2.99, 200, dtype=torch.float64)
    torch.testing.assert_close(ours.forward(points)[0], theirs(points[:, None])[:, 0])


def test_spline_is_exact_beside_its_knots():
    knots = cumulative((3 * normals(8)).exp())
    spline = Spline(knots, cumulative(normals(8, seed=1).exp()), (3 * normals(9, seed=2)).exp())
    points = torch.cat([knots + offset for offset in (-5e-7, 0, 5e-7)])
    images, log_derivative = spline.forward(points)
    assert log_derivative.isfinite().all()
    torch.testing.assert_close(spline.inverse(images), points, rtol=0, atol=1e-10)


def test_paper_warp_is_the_identity_at_zero_weights():
    warp, y = NetworkWarp((2, 4, 4), 8, 6.0, 0.0), 5 * normals(50, 1)
    spline = warp.spline(normals(50, 2), torch.zeros(1, 1, warp.size, dtype=torch.float64))
    torch.testing.assert_close(spline.forward(y)[0], y)


def test_interval_likelihood_matches_scipy():
    lower = torch.tensor([-torch.inf, -1.0, 0.5, 2.0], dtype=torch.float64)
    upper = torch.tensor([0.0, 3.0, 0.5, torch.inf], dtype=torch.float64)
    noise_map = NoiseMap(*torch.tensor([1.0, 0.5], dtype=torch.float64))
    normal = stats.norm(1, math.exp(0.5))
    expected = [normal.cdf(0), normal.cdf(3) - normal.cdf(-1), normal.pdf(0.5), normal.sf(2)]
    assert noise_map.log_likelihood(lower, upper).exp().tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("lower", "upper"), [(-1, 2), (9, 10), (-30, -29)])
def test_normal_intervals_hold_far_in_the_tails(lower, upper):
    ends, levels = torch.tensor([lower, upper], dtype=torch.float64), torch.tensor([0.1, 0.5, 0.9], dtype=torch.float64)
    truth = stats.truncnorm(lower, upper)
    assert truncated_normal(*ends, levels).tolist() == pytest.approx(truth.ppf(levels))
    assert log_normal_mass(*ends).item() == pytest.approx(stats.norm.logpdf(lower) - truth.logpdf(lower))


def restricted_warp(parts, x):
    y, generator = normals(len(x), seed=1).exp(), torch.Generator().manual_seed(0)
    data = standardise(x, y, y, Settings(), generator)
    warp = design_warp(data, 15, None, NoiseParents([0, 1], 2, 0.0), 0.0, generator).restricted(parts)
    return warp, 0.5 * normals(5, warp.size, seed=3)


def test_splines_that_are_looked_up_equal_those_built_for_one_draw():
    warp, weights = restricted_warp((OUTER, SCALE, SHAPE), x := normals(40, 2))
    index, noise = torch.randint(5, (40, 3), generator=torch.Generator().manual_seed(0)), 2 * normals(40, 3, seed=4)
    together = warp.noise_map(x, 0 * noise, weights, index).value(noise)
    for draw in range(5):
        alone = warp.noise_map(x, 0 * noise, weights, torch.tensor([[draw]])).value(noise)
        torch.testing.assert_close(together[index == draw], alone[index == draw])


@pytest.mark.parametrize("parts", [(), (SCALE,), (SCALE, SHAPE), (SCALE, SHAPE, VARYING_SHAPE)], ids=str)
def test_moments_in_closed_form_equal_those_of_the_values_with_their_tails(parts):
    warp, weights = restricted_warp(parts, x := normals(40, 2))
    unbounded = warp.noise_map(x, normals(40, 5, seed=2), weights, torch.arange(5)[None])
    layers, (nodes, shares) = replace(unbounded, tails=Tails(-1, 1, 3, 1)), normal_quadrature(noise_knots_of(15))
    values = layers.value(nodes[:, None, None])
    assert 0.05 < (values != unbounded.value(nodes[:, None, None])).any(0).double().mean() < 0.95
    mean, variance = layers.moments(nodes, shares)
    torch.testing.assert_close(mean, torch.einsum("q,qnk->nk", shares, values))
    torch.testing.assert_close(variance, torch.einsum("q,qnk->nk", shares, values**2) - mean**2)
