import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.stats import norm

import dowhy_bwgp as bwgp
from dowhy_bwgp.datasets import Equation, KnownSCM

FAN = KnownSCM({"x": norm(), "w": norm(), "y": Equation(["w", "x"], lambda u, w, x: w + np.exp(0.7 * x) * u, norm())})
DATA, TEST = FAN.sample(200, seed=0)[0], FAN.sample(400, seed=1)[0]


@pytest.fixture(scope="module")
def additive(fitted):
    return fitted(FAN.graph, DATA)


def test_a_right_model_passes_and_scores_near_the_true_density(chain, chain_data):
    before = repr(chain.causal_mechanism("m"))

    result = bwgp.diagnose(chain, chain_data, nodes=["m"], num_folds=3)

    line = result.table.loc["m"]
    assert (line.rows, line.problems, line.converged) == (150, "", True)
    assert line.coverage == pytest.approx(0.9, abs=0.07)
    assert line.log_score == pytest.approx(norm.logpdf(chain_data.m, 2 * chain_data.x, 0.5).mean(), abs=0.05)
    assert sorted(result.pit["m"].index) == list(chain_data.index)
    assert "No problem found" in repr(result)
    assert repr(chain.causal_mechanism("m")) == before


def test_an_additive_model_of_fanning_noise_is_caught_and_the_warp_is_not(fitted, additive):
    wrong = bwgp.diagnose(additive, DATA, test_data=TEST)
    right = bwgp.diagnose(fitted(FAN.graph, DATA, bwgp.BWGPMechanism()), DATA, test_data=TEST).table.loc["y"]

    assert "noise depends on x" in wrong.table.problems["y"]
    assert "y: " in repr(wrong)
    assert right.problems == ""
    assert right.gain_over_gp > 3 * right.gain_error
    assert right.log_score - wrong.table.log_score["y"] == pytest.approx(right.gain_over_gp, abs=0.02)


def test_rows_are_really_held_out(fitted, chain_data):
    """A forest that has seen a row predicts it well, so its residuals make intervals that are too narrow."""
    forest = gcm.AdditiveNoiseModel(gcm.ml.create_random_forest_regressor(n_estimators=10))
    model = fitted([("x", "m")], chain_data, own={"m": forest})

    line = bwgp.diagnose(model, chain_data).table.loc["m"]

    assert "intervals too narrow" in line.problems
    assert np.isnan(line.log_score)
    assert line.converged is pd.NA


def test_a_poor_mechanism_is_worse_than_the_plain_gp(fitted, chain_data):
    model = fitted([("x", "m")], chain_data, bwgp.GPMechanism(noise_variance=4.0))

    problems = bwgp.diagnose(model, chain_data, num_folds=2).table.problems["m"]

    assert "intervals too wide" in problems
    assert "worse than a plain GP" in problems


def test_set_and_missing_cells_are_left_out(chain, chain_data):
    data = chain_data.assign(m=chain_data.m.mask(chain_data.index < 30, 99.0).mask(chain_data.index >= 140))

    result = bwgp.diagnose(chain, data, intervened=pd.DataFrame({"m": data.index < 30}), nodes=["m"], num_folds=2)

    assert (result.table.rows["m"], result.table.problems["m"]) == (110, "")


def test_discrete_nodes_and_text_parents(table, table_data, new_table_data):
    result = bwgp.diagnose(table, table_data, test_data=new_table_data)
    mirrored = bwgp.diagnose(table, table_data, test_data=new_table_data.assign(dose=-new_table_data.dose))

    # Three standard errors, of 150 training rows and 400 test rows.
    assert list(result.table.coverage) == pytest.approx([0.9] * 3, abs=3 * np.sqrt(0.09 * (1 / 150 + 1 / 400)))
    assert "noise depends on dose" in mirrored.table.problems["grade"]
    assert result.table.log_score["grade"] > np.log(1 / 3)
    assert len(result.plot().axes) == 3


def test_a_label_that_occurs_once_is_not_held_out(fitted, table_data):
    data = table_data[:60].assign(region=["east", *table_data.region[1:60]])

    assert bwgp.diagnose(fitted([("region", "level")], data), data, num_folds=2).table.rows["level"] == 59


def test_bad_requests_name_their_cause(additive):
    with pytest.raises(ValueError, match="nodes that have parents"):
        bwgp.diagnose(additive, DATA, nodes=["x"])
    with pytest.raises(ValueError, match="at least 10 complete held-out rows, but got 3"):
        bwgp.diagnose(additive, DATA, test_data=TEST[:3])
    with pytest.raises(ValueError, match="num_folds must be"):
        bwgp.diagnose(additive, DATA, num_folds=1)
