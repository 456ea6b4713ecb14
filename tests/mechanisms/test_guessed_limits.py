import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

import dowhy_bwgp as bwgp

X, U = np.random.default_rng(0).normal(size=(2, 100))


def fitted(y, dtype=float, **options):
    data = pd.DataFrame({"x": X, "y": y})
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y")]))
    bwgp.assign_causal_mechanisms(model, data.astype(dtype), mechanism=bwgp.GPMechanism(), **options)
    gcm.fit(model, data.astype(dtype))
    return model, data


@pytest.mark.parametrize("y", [np.minimum(X + U, 1), np.round(np.abs(5 * X + U))])
@pytest.mark.parametrize("warm", [False, True])
def test_a_refit_lifts_guessed_limits(y, warm):
    mechanism, new = fitted(y)[0].causal_mechanism("y"), 3 * X + 0.1 * U
    (mechanism.refit if warm else mechanism.fit)(X, new)
    assert np.abs(mechanism.evaluate(X, np.zeros(100))[:, 0] - 3 * X).mean() < 0.1


def test_a_refit_keeps_declared_limits():
    model, data = fitted(np.minimum(X + U, 1), kinds={"y": bwgp.Bounded(upper=1)})
    with pytest.raises(ValueError, match="from -inf to 1 in column 'y'"):
        gcm.fit(model, data + 1)


def test_a_rounded_measurement_is_not_capped_at_its_largest_value():
    model, data = fitted(np.round(20 + 0.8 * X + 0.4 * U).clip(18, 22))
    answer = gcm.counterfactual_samples(model, {"x": lambda x: 5.0}, observed_data=data)
    assert answer.y.median() > 22


@pytest.mark.parametrize("y", [np.maximum(X + U, 0.1), np.round(X + U).clip(-1, 1) / 10 + 0.2])
@pytest.mark.parametrize(("trained", "asked"), [("float32", "float64"), ("float64", "float32")])
def test_decimal_bounds_and_levels_survive_a_change_of_precision(y, trained, asked):
    model, data = fitted(y, trained)
    np.testing.assert_allclose(gcm.counterfactual_samples(model, {}, observed_data=data.astype(asked)).y, y, atol=1e-6)


def test_intervention_functions_get_booleans_and_integers():
    data = pd.DataFrame({"flag": X > 0, "count": np.arange(100) % 20, "y": X + U})
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("flag", "y"), ("count", "y")]))
    bwgp.assign_causal_mechanisms(model, data, mechanism=bwgp.GPMechanism())
    gcm.fit(model, data)
    actions = {"flag": lambda flag: ~flag, "count": lambda count: range(1, 21)[count]}
    samples = bwgp.counterfactual_distribution(model, actions, data, num_samples=1).samples
    assert samples["flag"].tolist() == (~data["flag"]).tolist()
    assert samples["count"].tolist() == (data["count"] + 1).tolist()
