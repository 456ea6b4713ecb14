import pickle

import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.stats import ks_2samp, norm, t

from dowhy_bwgp import datasets
from dowhy_bwgp.datasets import Equation, KnownSCM

SCMS = {
    "linear": (datasets.linear_scm(), "x1"),
    "nonlinear": (datasets.nonlinear_scm(), "x1"),
    "nonadditive": (datasets.nonadditive_scm(), "x1"),
    "loan": (datasets.loan_scm(), "age"),
    "rank_shuffling": (datasets.rank_shuffling_scm(0.3), "x1"),
}
every_scm = pytest.mark.parametrize(("scm", "root"), SCMS.values(), ids=SCMS)


@every_scm
def test_dowhy_abducts_the_true_counterfactual_from_the_data_alone(scm, root):
    data, noise = scm.sample(200, seed=0)
    interventions = {root: lambda x: 0.5 * x + 0.3}
    model = pickle.loads(pickle.dumps(scm.causal_model()))
    answer = gcm.counterfactual_samples(model, interventions, observed_data=data)
    np.testing.assert_allclose(answer[data.columns], scm.counterfactuals(interventions, noise), atol=1e-9)


@every_scm
def test_the_dowhy_model_draws_from_the_same_distribution(scm, root):
    data, _ = scm.sample(2000, seed=0)
    drawn = gcm.draw_samples(scm.causal_model(), 2000)
    assert min(ks_2samp(data[node], drawn[node]).pvalue for node in data) > 1e-3


def test_a_seed_repeats_a_sample_and_spares_the_global_generator():
    scm = datasets.nonadditive_scm()
    expected_next = np.random.RandomState(0).random()
    first, again, other = (scm.sample(5, seed)[0] for seed in (1, 1, 2))
    scm.causal_model()
    assert first.equals(again)
    assert not first.equals(other)
    assert np.random.random() == expected_next


def test_without_a_seed_dowhys_seed_applies():
    first, _ = datasets.linear_scm().sample(5)
    gcm.util.general.set_random_seed(0)
    assert first.equals(datasets.linear_scm().sample(5)[0])


@pytest.mark.parametrize(
    ("scm", "noise", "expected"),
    [
        (datasets.linear_scm(), [2, 1, 1], [2, -1, 0.85]),
        (datasets.nonlinear_scm(), [0, 1.5, 3], [0, 2, 2]),
        (datasets.nonadditive_scm(), [2, -1, 0.5], [2, -2, 0.3]),
        (datasets.loan_scm(), [1, 0, 0, 1, 2, 3, 4], [1, 0, 0, 2.75, 5.75, 4.5, 6.75]),
        (datasets.rank_shuffling_scm(0.3), [0.8, 0.9], [0.8, 0.16]),
    ],
)
def test_equations_match_values_worked_out_on_paper(scm, noise, expected):
    values = scm.counterfactuals({}, pd.DataFrame([noise], columns=list(scm.graph)))
    np.testing.assert_allclose(values.iloc[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("scm", "variances"),
    [
        (datasets.linear_scm(), [3.5, 1, 1]),
        (datasets.nonlinear_scm(), [3.5, 0.1, 1]),
        (datasets.nonadditive_scm(), [7.25, 0.25, 0.0625]),
        (datasets.loan_scm(), [0.25, 122.5, 0.25, 4, 9, 4, 25]),
    ],
)
def test_noise_has_the_published_variances(scm, variances):
    # The relative standard error is at most sqrt(2.6 / 20,000) = 1.1%.
    np.testing.assert_allclose(scm.sample(20_000, seed=0)[1].var(), variances, rtol=0.045)


def test_rank_shuffling_changes_counterfactuals_but_not_interventional_distributions():
    _, noise = datasets.rank_shuffling_scm(0).sample(2000, seed=0)
    kept, shuffled = (datasets.rank_shuffling_scm(phi).counterfactuals({"x1": 0.8}, noise).x2 for phi in (0, 0.5))
    assert ks_2samp(kept, shuffled).pvalue > 1e-3
    np.testing.assert_allclose((kept - shuffled).abs(), 0.4)


def test_values_per_row_follow_the_index_and_missing_ones_leave_the_node_alone():
    scm = datasets.linear_scm()
    data, noise = (frame.set_axis(["a", "b"]) for frame in scm.sample(2, seed=0))
    answer = scm.counterfactuals(pd.DataFrame({"x2": [5.0, np.nan]}, index=["b", "a"]), noise)
    assert answer.loc["a"].equals(data.loc["a"])
    assert answer.x3["b"] == pytest.approx(data.x3["b"] + 0.25 * (5 - data.x2["b"]))


def test_bisection_recovers_heavy_tailed_noise_with_parents_out_of_name_order():
    equation = Equation(["b", "a"], lambda u, b, a: b + np.exp(a) * np.arcsinh(u), t(1))
    scm = KnownSCM({"a": norm(), "b": norm(), "y": equation})
    data, noise = scm.sample(500, seed=0)
    found = scm.causal_model().causal_mechanism("y").estimate_noise(data.y.to_numpy(), data[["a", "b"]].to_numpy())
    np.testing.assert_allclose(found.ravel(), noise.y, rtol=1e-9)


def test_mistakes_are_named():
    scm = datasets.linear_scm()
    _, noise = scm.sample(3, seed=0)
    with pytest.raises(ValueError, match=r"Cannot intervene on \['x9'\]"):
        scm.counterfactuals({"x9": 1.0}, noise)
    with pytest.raises(ValueError, match="one for each of the 3 rows"):
        scm.counterfactuals({"x1": [1.0, 2.0]}, noise)
    with pytest.raises(ValueError, match=r"parents \['x'\] of 'y' must be listed before it"):
        KnownSCM({"y": Equation.additive(["x"], np.sin, norm()), "x": norm()})
    with pytest.raises(ValueError, match="phi must be"):
        datasets.rank_shuffling_scm(1.5)
