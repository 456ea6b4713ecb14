import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.stats import binom, norm, spearmanr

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


def ramp(seed=0):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, 200))
    return pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=200)}, index=[f"r{row}" for row in range(200)])


def linear():
    return gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())


def checked(fitted, data, mechanism=None, **options):
    model = fitted([(name, "y") for name in data if name != "y"], data, mechanism)
    return bwgp.diagnose(model, data, **{"num_folds": 3, **options})


@pytest.mark.parametrize("mechanism", [bwgp.GPMechanism, linear])
@pytest.mark.parametrize(
    ("column", "rows", "value"),
    [("y", ["r70"], 1e6), ("x", ["r5", "r90", "r150"], -999), ("y", ["r1"], 22)],
    ids=["a typo", "a code for missing", "in range, but not for its parent"],
)
def test_wild_values_are_named_with_their_rows(fitted, mechanism, column, rows, value):
    data = ramp()
    data.loc[rows, column] = value

    result = checked(fitted, data, mechanism())

    assert list(result.wild_values.itertuples(name=None)) == [(row, column, value) for row in rows]
    assert f"of {column}: {value:.0f} in row '{rows[0]}'" in repr(result)


def test_a_wild_row_leaves_the_other_columns_as_they_were(fitted):
    data, test = ramp(), ramp(seed=1)
    model = fitted([("x", "y")], data)

    clean = bwgp.diagnose(model, data, test_data=test.drop("r70")).table.loc["y"]
    dirty = bwgp.diagnose(model, data, test_data=test.assign(y=test.y.mask(test.index == "r70", 1e9))).table.loc["y"]

    assert dirty.problems == "wild value of y: 1000000000 in row 'r70'"
    assert dirty.coverage == pytest.approx(clean.coverage, abs=1 / 200)
    scores = ["log_score", "gain_over_gp", "gain_error"]
    assert list(dirty[scores]) == pytest.approx(list(clean[scores]), abs=1e-4)


def test_experiments_and_rare_causes_are_not_wild(fitted):
    data = ramp().assign(rare=np.arange(200) % 40 == 3)
    data.y += 300 * data.rare
    data.iloc[:2, :2] = [[500, 1000.3], [600, 1199.5]]

    result = checked(fitted, data, linear(), intervened=pd.DataFrame({"x": data.x > 10}))

    assert result.wild_values.empty


@pytest.mark.parametrize(("first", "jump", "side"), [(100, 4, "above"), (0, -5, "below")])
def test_a_misfit_in_nine_rows_is_located(fitted, first, jump, side):
    data = ramp()
    data.iloc[first : first + 9, 1] += jump

    problems = checked(fitted, data, linear()).table.problems["y"]

    assert f"9 rows with x from {data.x.iloc[first]:.6g} to {data.x.iloc[first + 8]:.6g}, which lie {side}" in problems


def test_a_label_whose_rows_scatter_is_located(fitted):
    data = ramp().assign(site=np.where(np.arange(200) % 20 == 0, "lab", "field"))
    data.loc[data.site == "lab", "y"] += np.tile([-4, 4], 5)

    assert "misfit in 10 rows with site = 'lab', which lie far from" in repr(checked(fitted, data))


def test_a_jump_that_is_taken_for_noise_is_a_misfit_and_no_typo(fitted):
    data = ramp().assign(y=lambda rows: rows.y - 2 * rows.x + 40 * (np.arange(200) > 190))

    result = checked(fitted, data, bwgp.GPMechanism(noise_variance=900.0))

    assert result.wild_values.empty
    assert f"misfit in 9 rows with x from {data.x.iloc[191]:.6g} to {data.x.iloc[199]:.6g}" in repr(result)


def test_dependent_roots_of_any_kind_are_named(fitted):
    rng = np.random.default_rng(0)
    age, other, free = rng.normal(size=(3, 300))
    town = rng.choice(list("abcd"), 300)
    roots = {"age": age, "years": age + 0.5 * rng.normal(size=300), "other": other, "bent": other**2, "free": free}
    data = pd.DataFrame({**roots, "town": town, "urban": (town == "b") ^ (rng.random(300) < 0.1)})
    data["y"] = age + rng.normal(size=300)

    result = checked(fitted, data, linear())

    found = result.dependent_roots.set_index(["first", "second"]).strength
    assert set(found.index) == {("age", "years"), ("other", "bent"), ("town", "urban")}
    assert found["age", "years"] == pytest.approx(spearmanr(data.age, data.years).statistic)
    assert "Roots age and years depend on each other" in repr(result)
    assert "Add an edge" in repr(result)


def test_clean_tables_raise_few_alarms(fitted):
    alarms = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({"pay": rng.lognormal(size=120), "kids": rng.poisson(0.4, 120), "z": rng.random(120) < 0.1})
        data["y"] = data.pay + data.kids + rng.normal(size=120)
        alarms += "No problem found" not in repr(checked(fitted, data, linear()))

    assert alarms <= binom.ppf(0.99, 30, 0.05)


def test_outside_data_is_the_share_of_held_out_rows_beyond_the_training_rows(fitted):
    data, test = ramp(), ramp(seed=1)[50:150]
    test.iloc[:25] += [20, 40]

    assert checked(fitted, data, test_data=test).table.outside_data["y"] == 0.25
    assert np.isnan(checked(fitted, data, linear()).table.outside_data["y"])


def test_bad_requests_name_their_cause(additive):
    with pytest.raises(ValueError, match="nodes that have parents"):
        bwgp.diagnose(additive, DATA, nodes=["x"])
    with pytest.raises(ValueError, match="at least 10 complete held-out rows, but got 3"):
        bwgp.diagnose(additive, DATA, test_data=TEST[:3])
    with pytest.raises(ValueError, match="num_folds must be"):
        bwgp.diagnose(additive, DATA, num_folds=1)
