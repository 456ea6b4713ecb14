import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning import Campaign, expected_risk, suggest_interventions

ONE_EDGE = [("a", "b")]


def test_risk_is_the_weighted_integral_of_scikit_learns_variance(lab, chain, observed):
    grid = np.linspace(-4, 2, 2001)[:, None]
    gp = GaussianProcessRegressor(RBF(1.0), alpha=lab.noise_variance, optimizer=None)
    deviation = gp.fit(observed[["b"]].to_numpy(), observed["c"]).predict(grid, return_std=True)[1]
    risk = expected_risk(chain, domains={"b": (-4, 2)}, weights={"c": 3.0})
    assert risk["c"] == pytest.approx(3 * np.mean(deviation**2), rel=2e-3)
    assert risk["a"] == 0
    assert list(risk.index) == ["a", "b", "c"]


def test_risk_is_the_mean_true_loss_over_functions_from_the_prior(lab):
    rng = np.random.default_rng(0)
    x, grid = rng.normal(size=8), np.linspace(-3, 3, 40)
    covariance = RBF(1.0)(np.concatenate([x, grid])[:, None])
    losses = []
    for f in rng.multivariate_normal(np.zeros(48), covariance, size=100, method="eigh"):
        model = lab.model(pd.DataFrame({"a": x, "b": f[:8] + 0.3 * rng.normal(size=8)}), edges=ONE_EDGE)
        mechanism = model.causal_mechanism("b")
        losses.append(
            np.mean((mechanism.posterior.gaussian().mean(mechanism.encode_parents(grid)).numpy() - f[8:]) ** 2)
        )
    risk = expected_risk(model, domains=pd.DataFrame({"a": grid}), weights={"b": 1.0}).sum()
    assert abs(risk - np.mean(losses)) < 3 * np.std(losses) / 10


def test_another_estimate_adds_its_squared_distance_from_the_posterior_mean(lab, chain, observed, loss):
    gp = GaussianProcessRegressor(RBF(1.0), alpha=lab.noise_variance, optimizer=None)
    gp.fit(observed[["a"]].to_numpy(), observed["b"])
    shifted = expected_risk(chain, estimates={"b": lambda rows: gp.predict(rows[["a"]].to_numpy()) + 0.5}, **loss)
    assert (shifted - expected_risk(chain, **loss)).tolist() == pytest.approx([0, 0.25, 0], abs=1e-3)
    with pytest.raises(ValueError, match="estimate of 'b' must give 1 finite number"):
        expected_risk(chain, estimates={"b": lambda rows: 0.0})


def test_default_domain_covers_the_data_and_the_candidates(chain, observed):
    stated = expected_risk(chain, domains={"a": (observed["a"].min(), 5), "b": (-3, observed["b"].max())})
    pd.testing.assert_series_equal(expected_risk(chain, candidates=[{"a": 5}, {"b": (-3, 0)}]), stated)


def test_one_wild_value_does_not_stretch_the_default_domain(lab, chain, observed):
    wild = pd.concat([observed, pd.DataFrame({"a": [10_000.0], "b": [0.0], "c": [1.0]})])
    assert expected_risk(lab.model(wild))["b"] == pytest.approx(expected_risk(chain)["b"], rel=0.2)


def test_a_target_counts_only_itself_and_its_ancestors(chain, loss):
    whole = expected_risk(chain, **loss)
    assert expected_risk(chain, target="b", **loss).tolist() == [0, whole["b"], 0]
    table = suggest_interventions(chain, [{"c": 3.0}, {"a": 3.0}], target="b", **loss)
    assert table["teaches"].tolist() == [{"b": 1.0}, {"b": 1.0}]


@pytest.fixture(scope="module")
def flat_slice(lab):
    """A node whose rows look like pure noise, because its parent has had only two settings."""
    gcm.util.general.set_random_seed(0)
    a = np.repeat([-4.0, 4.0], 40) + np.random.normal(0, 0.05, 80)
    data = pd.DataFrame({"a": a, "b": 0.01 * a + np.random.normal(0, 0.3, 80)})
    return lab.model(data, bwgp.GPMechanism(), ONE_EDGE)


def test_the_guard_sends_a_confident_gp_to_where_it_has_not_been(flat_slice):
    candidates = [{"a": -4.0}, {"a": 0.0}, {"a": 4.0}]
    plain, guarded = (expected_risk(flat_slice, exploration=strength).sum() for strength in (0, 1))
    assert guarded > 3 * plain
    prices = {"cost": lambda candidate: 1 if candidate["a"] else 50}
    assert suggest_interventions(flat_slice, candidates, **prices)["intervention"][0] == {"a": 0.0}
    assert suggest_interventions(flat_slice, candidates, exploration=0, **prices)["intervention"][0] != {"a": 0.0}


def test_the_guard_is_silent_where_rows_cover_the_domain(lab):
    model = lab.model(lab.run({"a": (-3, 3)}, 150), bwgp.GPMechanism(), ONE_EDGE)
    assert expected_risk(model).sum() == pytest.approx(expected_risk(model, exploration=0).sum(), rel=0.01)


def test_a_node_that_has_not_moved_yet_does_not_drown_the_others(lab, observed):
    stuck = observed.assign(c=5.0)
    campaign = Campaign(lab.model(stuck, bwgp.GPMechanism(), fit=False), stuck, [{"b": 4}])
    assert 0 < campaign.risk()["c"] < 1
    campaign.record({"b": 4}, lab.run({"b": 4}, 2))
    assert campaign.risk()["c"] < 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"domains": {"z": (0, 1)}}, "no node 'z'"),
        ({"domains": {"a": (2, 1)}}, r"domain of 'a' must be \(low, high\)"),
        ({"domains": {"a": 3}}, r"domain of 'a' must be \(low, high\)"),
        ({"domains": pd.DataFrame({"a": [0.0]})}, "lacks 'b'"),
        ({"weights": {"b": -1}}, "weight of 'b' must be a finite number of at least 0"),
        ({"weights": {"z": 1}}, "no node 'z'"),
        ({"target": "z"}, "no node 'z'"),
        ({"target": "a"}, "nothing to learn"),
        ({"exploration": -1}, "exploration must be"),
    ],
)
def test_bad_input_is_named(chain, options, message):
    with pytest.raises(ValueError, match=message):
        expected_risk(chain, **options)
