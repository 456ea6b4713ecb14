import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

import dowhy_bwgp as bwgp
from dowhy_bwgp.graph import worlds

PLUS_ONE = {"x": lambda x: x + 1}


def distribution(model, interventions, facts, **options):
    gcm.util.general.set_random_seed(0)
    return bwgp.counterfactual_distribution(model, interventions, facts, **{"num_samples": 100, **options})


def test_summary_is_the_samples_own_statistics(chain, chain_data):
    facts = chain_data[:3].set_axis(["c", "a", "b"])
    result = distribution(chain, PLUS_ONE, facts)

    summary = result.summary(level=0.8)

    assert list(summary.columns) == ["factual", "mean", "median", "lower", "upper", "outside_data"]
    assert list(summary.index.unique("row")) == ["c", "a", "b"]
    assert result.samples.index.names == ["row", "draw"]
    for (row, node), line in summary.iterrows():
        draws = result.samples.loc[row, node]
        expected = [facts.loc[row, node], draws.mean(), *np.quantile(draws, [0.5, 0.1, 0.9], method="weibull")]
        assert list(line[:5]) == pytest.approx(expected)


def test_answers_are_near_the_truth_and_unreached_nodes_keep_their_facts(chain, chain_scm):
    facts, noise = chain_scm.sample(50, seed=5)
    intervention = {"x": lambda x: 0.5 * x}

    result = distribution(chain, intervention, facts, noise_correlation=1.0)

    error = np.median(result.draws("y"), axis=1) - chain_scm.counterfactuals(intervention, noise).y
    assert np.abs(error).mean() < 0.15
    assert (result.draws("side") == facts[["side"]].to_numpy()).all()
    assert result.affected_nodes == ["x", "m", "y"]
    assert result.nodes_without_posterior == []


def test_no_intervention_gives_the_facts_at_any_correlation(chain, chain_data):
    summary = distribution(chain, {}, chain_data[:4], noise_correlation=0).summary()

    assert summary[["mean", "median", "lower", "upper"]].eq(summary.factual, axis=0).all(axis=None)


def test_every_form_of_an_intervention_gives_the_same_draws(chain, chain_data):
    facts = chain_data[:3].set_axis([7, 3, 5])
    values = facts.x + 1
    forms = [
        {"x": list(values)},
        {"x": values[::-1]},
        values.to_frame().assign(m=np.nan),
        {"x": values.astype("Float64")},
    ]

    expected = distribution(chain, PLUS_ONE, facts).samples

    for form in forms:
        pd.testing.assert_frame_equal(distribution(chain, form, facts).samples, expected)
    constant = distribution(chain, {"x": 2}, facts).samples
    for function in (lambda _: 2, lambda x: np.where(x < 99, 2, x)):
        pd.testing.assert_frame_equal(distribution(chain, {"x": function}, facts).samples, constant)


@pytest.mark.parametrize("values", [[1.0, np.nan], [1.0, None], pd.array([1, pd.NA], dtype="Int64")])
def test_a_missing_action_leaves_the_row_alone(chain, chain_data, values):
    result = distribution(chain, {"x": values}, chain_data[:2], noise_correlation=0)

    assert result.draws("y")[0].std() > 0.1
    assert (result.draws("y")[1] == chain_data.y[1]).all()


def test_a_function_gets_the_recomputed_value_and_may_be_random(chain, chain_data):
    plain = distribution(chain, PLUS_ONE, chain_data[:2])
    doubled = distribution(chain, {**PLUS_ONE, "m": lambda m: 2 * m}, chain_data[:2])
    random = distribution(chain, {"x": lambda _: np.random.normal()}, chain_data[:1], num_samples=1000)

    np.testing.assert_allclose(doubled.draws("m"), 2 * plain.draws("m"))
    assert random.draws("m").std() == pytest.approx(2, rel=0.15)


def test_a_missing_fact_never_yields_a_number_that_depends_on_it(chain, chain_data):
    facts = chain_data[:5].copy()
    for row, node in enumerate(["x", "m", "w", "side"]):
        facts.loc[row, node] = np.nan

    result = distribution(chain, {"x": lambda x: max(0.0, x)}, facts)
    constant = distribution(chain, {"x": 1.0}, facts)

    missing = result.summary()["median"].isna()
    expected = {0: "x m y", 1: "m y", 2: "w y", 3: "side"}
    assert set(missing.index[missing]) == {(row, node) for row, nodes in expected.items() for node in nodes.split()}
    assert constant.summary().loc[0, "median"].isna().to_dict() == {
        "x": False,
        "w": False,
        "m": True,
        "side": False,
        "y": True,
    }
    assert result.average_effect().rows.to_dict() == {"x": 4, "w": 4, "m": 3, "side": 4, "y": 2}


def test_average_effect_is_taken_within_each_draw(chain, chain_data):
    facts = chain_data[:8].assign(team=["b", "a", None, "a"] * 2, old=[True] * 4 + [False] * 4)
    result = distribution(chain, PLUS_ONE, facts)

    by_team = result.average_effect(by="team", level=0.8)

    effects = (result.draws("y") - facts[["y"]].to_numpy())[facts.team == "a"].mean(axis=0)
    expected = [
        facts.y[facts.team == "a"].mean(),
        effects.mean(),
        *np.quantile(effects, [0.5, 0.1, 0.9], method="weibull"),
        4,
    ]
    assert list(by_team.loc[("a", "y")][:6]) == pytest.approx(expected)
    assert by_team.xs("y", level="node").rows.sum() == 8
    np.testing.assert_array_equal(result.average_effect(by=facts.team.to_numpy(), level=0.8), by_team)
    assert result.average_effect(by=["team", "old"]).loc[("b", True, "x"), "mean"] == pytest.approx(1)


def test_pieces_share_their_posterior_draws(chain, chain_data, monkeypatch):
    whole = distribution(chain, PLUS_ONE, chain_data[:9])
    monkeypatch.setattr(worlds, "_VALUES_PER_PIECE", 1500)

    pieces = distribution(chain, PLUS_ONE, chain_data[:9])
    loose = distribution(chain, {"m": 0.0}, chain_data.iloc[[0] * 9], noise_correlation=0)

    np.testing.assert_allclose(pieces.draws("y"), whole.draws("y"), atol=1e-9)
    assert len(np.unique(loose.draws("y"), axis=0)) == 9


def test_answers_outside_the_training_data_are_marked(chain):
    facts = pd.DataFrame({"x": [0.0, 0.0, 9.0], "w": 0.0, "m": [0.0, 0.0, 1.0], "y": 0.0, "side": 0.0})

    result = distribution(chain, {"x": [0.5, 9.0, 0.5]}, facts)

    outside = result.summary().outside_data
    assert set(outside.index[outside]) == {(1, "m"), (1, "y"), (2, "m"), (2, "y")}
    assert result.average_effect().loc["y", "outside_data"] == pytest.approx(2 / 3)
    assert "outside the training data: 2" in repr(result)


def test_discrete_nodes_get_class_probabilities(table, table_data):
    facts = table_data[(table_data.dose < -0.5) & (table_data.grade == "a") & ~table_data.cured][:6]
    result = distribution(table, {"dose": 1.5}, facts, num_samples=300)

    grades, summary = result.probabilities("grade"), result.summary()

    assert list(grades.columns) == ["a", "b", "c"]
    np.testing.assert_allclose(grades["c"], (result.samples.grade == "c").groupby("row").mean())
    np.testing.assert_allclose(grades.sum(axis=1), 1)
    assert (summary.xs("grade", level="node")[["factual", "mode"]] == ["a", "c"]).all(axis=None)
    np.testing.assert_allclose(summary.xs("cured", level="node")["mean"], result.probabilities("cured")[True])
    assert summary.xs("cured", level="node")[["lower", "median", "upper"]].isin([0, 1]).all(axis=None)
    assert result.average_effect().loc["grade=c", "mean"] == pytest.approx(grades["c"].mean())
    assert result.samples.cured.dtype == bool
    with pytest.raises(ValueError, match="'level' is continuous"):
        result.probabilities("level")


def test_labels_can_be_set_and_can_be_missing(table, table_data):
    facts = table_data[table_data.region == "south"][:3].astype({"region": "category", "cured": "boolean"})
    facts.iloc[2, [0, 3, 4]] = np.nan

    result = distribution(table, {"region": ["north", None, "north"]}, facts)

    change = result.draws("level").mean(axis=1) - facts.level.to_numpy()
    np.testing.assert_allclose(change, [2, 0, np.nan], atol=0.25)
    assert result.probabilities("cured").isna().all(axis=1).tolist() == [False, False, True]
    assert result.summary().xs("grade", level="node")["mode"].isna().tolist() == [False, False, True]
    with pytest.raises(ValueError, match="'east' in the intervention on column 'region'"):
        distribution(table, {"region": "east"}, facts)


def test_classes_coded_as_numbers_have_no_mean(fitted, table_data):
    data = table_data.assign(grade=table_data.grade.map({"a": 30, "b": 10, "c": 20}))
    model = fitted([("grade", "level")], data, kinds={"grade": "unordered"})

    summary = distribution(model, {"grade": 20}, data[:1]).summary()

    assert np.isnan(summary.loc[(0, "grade"), "mean"])
    assert summary.loc[(0, "grade"), "mode"] == 20


@pytest.mark.parametrize("names", [(0, 1), (("a", 1), ("b", 2))])
@pytest.mark.parametrize("index", [pd.Index([4, 4, 1]), pd.MultiIndex.from_tuples([("p", 2), ("p", 1), ("q", 1)])])
def test_any_index_and_any_node_names(chain_data, names, index):
    data = chain_data[["x", "m"]][:40].set_axis(pd.Index(names, tupleize_cols=False), axis=1)
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([names]))
    bwgp.assign_causal_mechanisms(model, data, mechanism=bwgp.GPMechanism())
    bwgp.fit(model, data)  # gcm.fit fails on a name that is a tuple.
    facts = data[:3].set_axis(index)

    result = distribution(model, {names[0]: facts.iloc[:, 0] + 1}, facts)

    summary = result.summary()
    assert list(summary.index.droplevel("node")[::2]) == list(index)
    assert list(summary.index.get_level_values("node")[:2]) == list(result.samples.columns) == list(names)
    np.testing.assert_allclose((summary["median"] - summary.factual)[1::2], 2, atol=0.4)
    assert list(result.average_effect().index) == list(names)
    assert len(result.plot(names[1]).axes) == 1


def test_a_result_pickles(chain, chain_data):
    result = distribution(chain, PLUS_ONE, chain_data[:2])

    assert pickle.loads(pickle.dumps(result)).samples.equals(result.samples)


def test_a_request_too_large_for_memory_is_refused_with_its_size(chain, chain_data):
    with pytest.raises(MemoryError, match=r"1,050,000 rows × 1,000 draws × 2 node.*16.8 GB.*limit is 2 GB"):
        bwgp.counterfactual_distribution(chain, PLUS_ONE, chain_data.iloc[np.tile(np.arange(150), 7000)])

    result = distribution(chain, PLUS_ONE, chain_data[:10], max_bytes=20_000)
    assert len(result.summary()) == 50
    with pytest.raises(MemoryError, match="5 node"):
        _ = result.samples


def test_a_table_of_too_many_classes_is_refused():
    data = pd.DataFrame({"x": (x := np.linspace(0, 1, 60)), "y": np.random.poisson(5000 * (1 + x))})
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y")]))
    bwgp.assign_causal_mechanisms(model, data, kinds={"y": "count"})
    gcm.fit(model, data)

    with pytest.raises(MemoryError, match=r"60 rows × [\d,]+ classes"):
        distribution(model, PLUS_ONE, data, max_bytes=100_000).probabilities("y")


@pytest.mark.parametrize(
    ("interventions", "options", "message"),
    [
        ({"z": 1}, {}, "no node 'z'"),
        ({"x": [1, 2, 3]}, {}, "each of the 2 rows.*shape \\(3,\\)"),
        ({"x": pd.Series([1.0], index=[0])}, {}, "lacks 1 of them: \\[1\\]"),
        ({"x": "1,5"}, {}, "numbers in the intervention on column 'x'.*'1,5'"),
        ({"x": np.inf}, {}, "finite numbers in the intervention on column 'x'"),
        ({"x": lambda x: [x, x]}, {}, "must return one value"),
        ({"x": lambda x: None}, {}, "returned a missing value"),
        ({}, {"num_samples": 0}, "num_samples must be"),
        ({}, {"num_samples": 10**6}, "from 1 to 100,000"),
        ({}, {"noise_correlation": 1.5}, "noise_correlation must be"),
    ],
)
def test_bad_requests_name_their_cause(chain, chain_data, interventions, options, message):
    with pytest.raises(ValueError, match=message):
        distribution(chain, interventions, chain_data[:2], **options)


def test_bad_facts_levels_and_models_name_their_cause(chain, chain_data):
    with pytest.raises(TypeError, match="but got a dict"):
        distribution(chain, {"x": {0: 1.0}}, chain_data)
    with pytest.raises(ValueError, match="one column per node"):
        distribution(chain, chain_data[["x", "x"]], chain_data)
    with pytest.raises(ValueError, match="no rows"):
        distribution(chain, PLUS_ONE, chain_data[:0])
    with pytest.raises(ValueError, match="lacks 'y'"):
        distribution(chain, PLUS_ONE, chain_data.drop(columns="y"))
    with pytest.raises(ValueError, match="level must be a probability"):
        distribution(chain, PLUS_ONE, chain_data[:1]).summary(level=95)
    with pytest.raises(ValueError, match=r"by needs columns.*'team'"):
        distribution(chain, PLUS_ONE, chain_data[:1]).average_effect(by="team")
    unfitted = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "m")]))
    bwgp.assign_causal_mechanisms(unfitted, chain_data)
    with pytest.raises(RuntimeError, match="not fitted"):
        distribution(unfitted, PLUS_ONE, chain_data)
