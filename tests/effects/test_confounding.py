"""A hidden confounder of known strength."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import multivariate_normal, norm

import dowhy_bwgp as bwgp
from dowhy_bwgp.core import Confounding

RHO = 0.5
GRAPH = {"t": ["x"], "y": ["t", "x"]}


@pytest.mark.parametrize("rho", [-0.9, 0.3, 0.7])
@pytest.mark.parametrize(("old", "new"), [((-np.inf, 0.4), (0.4, np.inf)), ((-1.1, -0.3), (0.9, 2.2))])
def test_a_moved_score_keeps_its_true_noise_under_scipys_bivariate_normal(rho, old, new):
    law = multivariate_normal([0, 0], [[1, rho], [rho, 1]])

    def score(u, ends):
        return norm.ppf(law.cdf([ends[1], u], lower_limit=[ends[0], -np.inf]) / np.diff(norm.cdf(ends))[0])

    middle = rho * (np.clip(old, -1, 1).mean() + np.clip(new, -1, 1).mean()) / 2
    before, after = (torch.tensor([score(middle + u, own) for u in (-0.3, 0.2)])[:, None, None] for own in (old, new))
    confounding = Confounding(rho, tuple(torch.tensor([[end]], dtype=torch.float64) for end in (*old, *new)))
    np.testing.assert_allclose(confounding.move(before, confounding.ends), after, atol=0.03)
    np.testing.assert_allclose(confounding.move(after, confounding.ends, backwards=True), before, atol=0.03)


TREATMENTS = {
    "continuous": lambda latent: np.sinh(latent / 2),
    "binary": lambda latent: 1.0 * (latent > 0.3),
    "ordinal": lambda latent: np.digitize(latent, [-0.6, 0.7]).astype(float),
}
OUTCOMES = {
    "skewed": lambda t, x, u: np.exp(0.3 * t + 0.2 * x + 0.4 * u),
    "binary": lambda t, x, u: 1.0 * (0.4 * t + 0.5 * x + u > 0.3),
}


@pytest.mark.parametrize(
    ("treatment", "outcome", "slope"),
    [
        ("continuous", "skewed", 0.7),
        ("binary", "skewed", 0.7),
        ("ordinal", "binary", 0.7),
        ("binary", "binary", 0.0),
        ("continuous", "skewed", 0.0),
    ],
)
def test_the_true_correlation_gives_the_true_effect_back(fitted, treatment, outcome, slope):
    """With no slope, the treatment is a root."""
    x, s, other = np.random.default_rng(3).normal(size=(3, 100_000))
    t, u, respond = TREATMENTS[treatment](slope * x + s), RHO * s + np.sqrt(1 - RHO**2) * other, OUTCOMES[outcome]
    data, truth = (
        pd.DataFrame({"x": x, "t": t, "y": respond(t, x, u)})[:1500],
        np.mean(respond(1, x, u) - respond(0, x, u)),
    )
    model = fitted(GRAPH if slope else {"y": ["t", "x"]}, data)
    effect = bwgp.average_causal_effect(model, "y", {"t": 1}, {"t": 0}, data[:400], num_samples=200)
    naive, corrected = effect.sensitivity([0, RHO]).summary(0.99).itertuples()
    assert corrected.lower < truth < corrected.upper < naive.lower


def test_the_tipping_point_does_not_depend_on_the_grid_and_is_zero_without_an_effect(clinic, clinic_data):
    effect = bwgp.average_causal_effect(clinic, "stroke", {"pressure": 130}, {"pressure": 125}, clinic_data[:60])
    assert effect.sensitivity([0]).tipping_point == pytest.approx(
        effect.sensitivity([-0.5, 0.9]).tipping_point, abs=0.003
    )
    nothing = bwgp.average_causal_effect(clinic, "stroke", {"pressure": lambda own: own}, {}, clinic_data[:60])
    assert nothing.sensitivity([0.4]).tipping_point == 0


@pytest.mark.parametrize(
    ("target", "alternative", "correlations", "message"),
    [
        ("pressure", {"treated": True, "age": 30}, None, "needs one treatment node"),
        ("ward", {"treated": True}, None, "labels of 'ward' have none"),
        ("height", {"treated": True}, None, "'treated' cannot reach 'height'"),
        ("pressure", {"treated": True}, [1.0], "from -0.99 to 0.99"),
        ("pressure", {"treated": True}, [], "correlations must be a list"),
    ],
)
def test_what_has_no_sensitivity_is_named(clinic, clinic_data, target, alternative, correlations, message):
    effect = bwgp.average_causal_effect(clinic, target, alternative, {}, clinic_data[:5], num_samples=4)
    with pytest.raises(ValueError, match=message):
        effect.sensitivity(correlations)
