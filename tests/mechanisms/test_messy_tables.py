"""Ordinary mess gives the clean answer, or an error that names the column, through stock DoWhy."""

from decimal import Decimal

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

from dowhy_bwgp.graph.assignment import assign_causal_mechanisms
from dowhy_bwgp.graph.tables import read_frame
from dowhy_bwgp.mechanisms.continuous import GPMechanism

N = 60
rng = np.random.default_rng(0)
# Multiples of 1/1024 are exact in float32.
X, U, V = np.round(rng.normal(size=(3, N)) * 1024) / 1024
GROUP, FLAG, RATING = rng.choice(["a", "b", "c"], N), rng.random(N) < 0.5, rng.integers(1, 6, N)
CLEAN = pd.DataFrame({"x": X, "group": GROUP, "flag": FLAG, "rating": RATING})
CLEAN["y"] = 2 * X + (GROUP == "b") + FLAG + RATING / 2 + U / 4
CLEAN["passed"] = (CLEAN.y + V > 2.5).astype(int)
EDGES = [("x", "y"), ("group", "y"), ("flag", "y"), ("rating", "y"), ("y", "passed")]
SHIFT = {"x": lambda x: x + 1}


@pytest.fixture(scope="module")
def clean_model(fitted):
    return fitted(EDGES, CLEAN)


MESSES = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "float32": lambda d: d.astype({"x": "float32", "y": "float32", "rating": "int8", "passed": "float32"}),
    "object": lambda d: d.astype(object),
    "decimal": lambda d: d.assign(y=d.y.map(Decimal)),
    "category": lambda d: d.astype(
        {"group": pd.CategoricalDtype(list("cbaz")), "flag": "category", "passed": "category"}
    ),
    "repeated index": lambda d: d.set_axis(np.resize(["p", "q"], N)),
    "extra columns": lambda d: d.assign(when=pd.Timestamp("2020-01-01"), note=None).iloc[:, ::-1],
}


@pytest.mark.parametrize("mess", MESSES)
def test_dtypes_and_indexes_give_the_clean_answer(fitted, clean_model, mess):
    data = MESSES[mess](CLEAN)
    model = fitted(EDGES, data)
    result = gcm.counterfactual_samples(model, SHIFT, observed_data=data)
    expected = gcm.counterfactual_samples(clean_model, SHIFT, observed_data=CLEAN)
    np.testing.assert_allclose(result[["y", "passed"]], expected[["y", "passed"]], atol=1e-9)
    assert gcm.draw_samples(model, 5).x.dtype == np.float64
    pd.testing.assert_frame_equal(read_frame(model, data), read_frame(model, CLEAN).set_axis(data.index))


@pytest.mark.parametrize("names", [(0, 1), (2.5, "y")])
def test_node_names_need_not_be_strings(fitted, names):
    data = pd.DataFrame({0: X, 1: 2 * X + U / 4}).set_axis(pd.Index(names, tupleize_cols=False), axis=1)
    result = gcm.counterfactual_samples(fitted([names], data), {names[0]: lambda x: x + 1}, observed_data=data)
    assert np.mean(result[names[1]] - data[names[1]]) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("node", ["x", "y"])
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([f"{value:.2f}".replace(".", ",") for value in X], "written as text"),
        (np.resize(["1,5", "2,5", "3"], N), "written as text"),
        ([str(value) for value in range(N)], "written as text"),
        ([*map(str, X[1:]), "?"], "written as text"),
        ([*X[1:], "?"], r"numbers mixed with '\?'"),
        (pd.date_range("2020-01-01", periods=N).astype(str), "written as text"),
        (pd.period_range("2020-01", periods=N, freq="M"), "periods or times of day"),
        ([[1, 2]] * N, "one number or label in each cell"),
        ([*X[1:], {"a": 1}], "one number or label in each cell"),
        (list(np.ones((N, 2))), "one number or label in each cell"),
        ([f"customer {number}" for number in range(N)], "60 different labels"),
        ([*X[1:], np.inf], "infinite values"),
        (np.full(N, np.nan), "all 60 cells are missing"),
    ],
)
def test_unusable_columns_are_named(fitted, node, values, cause):
    with pytest.raises(ValueError, match=cause) as error:
        fitted(EDGES, CLEAN.assign(**{node: values}))
    assert f"column {node!r}" in str(error.value)


def test_mess_that_arrives_after_the_assignment_is_named(clean_model):
    for node, values in [
        ("x", "1,5"),
        ("y", "1,5"),
        ("x", np.inf),
        ("y", pd.Timestamp("2020-01-01")),
        ("group", [[1]] * N),
    ]:
        with pytest.raises(ValueError, match=f"column {node!r}"):
            gcm.fit(clean_model.clone(), CLEAN.assign(**{node: values}))
        with pytest.raises(ValueError, match=f"column {node!r}"):
            gcm.counterfactual_samples(clean_model, {}, observed_data=CLEAN.assign(**{node: values}))


def test_later_training_rows_may_bring_new_levels(clean_model):
    model = clean_model.clone()
    gcm.fit(model, CLEAN.assign(group=np.where(X > 1, "d", GROUP), passed=CLEAN.passed + (CLEAN.y > 5)))
    assert model.causal_mechanism("passed").levels == (0, 1, 2)
    assert set(gcm.draw_samples(model, 300).group) == set("abcd")


def test_an_intervention_with_an_unheard_of_label_is_named(clean_model):
    with pytest.raises(ValueError, match=r"'z' in column 'group', which was not seen in training.*'a', 'b', 'c'"):
        gcm.counterfactual_samples(clean_model, {"group": lambda _: "z"}, observed_data=CLEAN)


@pytest.mark.parametrize("mess", [lambda d: d, MESSES["nullable"], MESSES["arrow"]])
def test_missing_cells_are_left_out_counted_and_never_invented(mess):
    data = CLEAN.astype({"flag": object})
    for row, node in enumerate(["x", "group", "flag", "y", "passed"]):
        data.loc[row, node] = None
    data = mess(data)
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(EDGES))
    summary = assign_causal_mechanisms(model, data, mechanism=GPMechanism())
    assert summary.table.left_out.to_dict() == {"x": 1, "group": 1, "flag": 1, "rating": 0, "y": 4, "passed": 2}
    with pytest.warns(UserWarning, match="Left [13] of 59 rows out of the fit of column '(y|passed)'"):
        gcm.fit(model, data)
    np.testing.assert_array_equal(model.causal_mechanism("y").training_targets, CLEAN.y[4:])
    assert not gcm.draw_samples(model, 200).isna().any().any()

    result = gcm.counterfactual_samples(model, SHIFT, observed_data=data)
    assert np.flatnonzero(result.y.isna()).tolist() == [0, 1, 2, 3]
    assert np.flatnonzero(result.passed.isna()).tolist() == [0, 1, 2, 3, 4]
    abduction = model.causal_mechanism("passed").abduct(
        data.passed.to_numpy(), data[["y"]].to_numpy(), np.array([1, 2]), 0, 1.0, np.arange(len(data))
    )
    answers = abduction.predict([np.array([[0.0], [0.0], [np.nan], [0.0]])], np.array([3, 4, 5, 6]), 2)
    assert np.isnan(answers).all(axis=1).tolist() == [True, True, True, False]
    with pytest.raises(ValueError, match=r"1 missing value.* in column 'x'"):
        read_frame(model, data)


def awkward_tables():
    """Each has y = 2x + ..., so that raising x by one unit raises y by two."""
    base = pd.DataFrame({"x": X, "y": 2 * X + U / 4})
    wide = pd.DataFrame(rng.normal(size=(150, 30))).add_prefix("p").rename(columns={"p0": "x"})
    return {
        "constant parent": base.assign(c=3.0),
        "repeated rows": pd.concat([base.head(20)] * 4),
        "collinear parents": base.assign(a=V, b=-3 * V),
        "no noise": base.assign(y=2 * X),
        "ten rows": base.head(10),
        "thirty parents": wide.assign(y=2 * wide.x + wide.p1 + rng.normal(size=150) / 4),
        "wild target": base.assign(y=np.append(10_000, base.y[1:])),
        "wild parent": base.assign(x=np.append(10_000, X[1:])),
        "wild count": base.assign(y=np.append(10_000, np.round(30 + 2 * X + U)[1:])),
        "cauchy noise": base.assign(y=2 * X + rng.standard_cauchy(N) / 4),
        "values near 1e12": base + 1e12,
    }


@pytest.mark.parametrize(
    ("name", "data"), awkward_tables().items(), ids=lambda case: case if isinstance(case, str) else ""
)
def test_awkward_numbers_give_the_clean_answer(fitted, name, data):
    model = fitted([(parent, "y") for parent in data if parent != "y"], data, mechanism=None)
    same = gcm.counterfactual_samples(model, {}, observed_data=data)
    assert np.abs(same.y - data.y.to_numpy()).max() <= 1e-6 * data.y.std()
    effects = gcm.counterfactual_samples(model, SHIFT, observed_data=data).y - data.y.to_numpy()
    # Ten rows cannot pin the slope down to 2, so there the clean answer is that of least squares.
    slope = np.polyfit(data.x, data.y, 1)[0] if name == "ten rows" else 2
    assert effects.median() == pytest.approx(slope, abs=1e-2 if name == "no noise" else 0.4)
    # Even the row with the most extreme parent or noise must on average move the right way, and not twice as far.
    copies = data.iloc[np.repeat(np.arange(1, len(data)), 40)]
    draws = gcm.counterfactual_samples(model, SHIFT, observed_data=copies).y.to_numpy() - copies.y.to_numpy()
    assert np.abs(draws.reshape(-1, 40).mean(axis=1) - slope).max() < slope


def test_a_constant_node_stays_constant(fitted):
    data = pd.DataFrame({"x": X, "number": 7.0, "label": "same", "flag": True})
    model = fitted([("x", "number"), ("x", "label"), ("x", "flag")], data, mechanism=None)
    for result in (gcm.counterfactual_samples(model, SHIFT, observed_data=data), gcm.draw_samples(model, 200)):
        np.testing.assert_allclose(result.number, 7, atol=1e-6)
        assert set(result.label) == {"same"}
        assert result.flag.mean() > 0.9
