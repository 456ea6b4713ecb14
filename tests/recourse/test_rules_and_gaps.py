"""Rules as people write them, on rows that lack some values."""

import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.special import expit
from scipy.stats import norm
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from dowhy_bwgp import recourse
from dowhy_bwgp.datasets import Equation, KnownSCM
from dowhy_bwgp.recourse.row_functions import ask_rows

BARS = pd.Series({"north": 1.0, "south": 3.0}, name="bar")
OWN_BARS = pd.Series([1.0, 3.0, 3.0, 1.0], index=[2, 0, 3, 1])


def by_region(d):
    return pd.concat([group.z > BARS[name] for name, group in d.groupby("region")])


@pytest.fixture
def regions():
    return pd.DataFrame({"x": 0.0, "y": 0.0, "z": 0.0, "region": ["north", "south", "south", "north"]}, OWN_BARS.index)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    "rule",
    [
        by_region,
        lambda d: expit(d.z - d.region.map(BARS)).sort_values(),
        lambda d: d.groupby("region")[["z"]].apply(lambda group: group.z > BARS[group.name]),
        lambda d: by_region(d).reindex(d.index),
        lambda d: d.assign(accepted=by_region(d))[["accepted"]],
        lambda d: d.merge(BARS.rename_axis("region").reset_index(), how="left").eval("z > bar"),
        lambda d: (d.z > d.index.map(OWN_BARS)).sort_index(kind="stable"),
    ],
)
def test_a_rule_may_reorder_its_rows(find, regions, rule, count):
    result = find(["z"], classifier=rule, observed_data=regions.head(count))
    assert result.summary().found.all()
    assert (result.actions.z >= OWN_BARS.head(count)).all()
    np.testing.assert_allclose(result.actions.z, OWN_BARS.head(count), rtol=0.01)


def test_draws_keep_their_order_under_nested_labels(evaluate, regions):
    facts = regions.set_index(["region", regions.index], drop=False).rename_axis(["area", "id"])
    actions = {"x": [0.0, 0.5, 1.0, 1.5]}
    summary = evaluate(actions, classifier=lambda d: d.sort_values("y").y > 1, observed_data=facts, noise_correlation=0)
    np.testing.assert_allclose(summary.success_probability, norm.cdf([-1, 0, 1, 2]), atol=3.5 * 0.5 / np.sqrt(1000))


def test_costs_and_feasibility_rules_may_reorder_too(find, regions):
    result = find(
        ["z"],
        classifier=lambda d: d.z > 2,
        observed_data=regions,
        cost=lambda old, new: (new.z - old.z).abs().sort_values(),
        feasible=lambda old, new: ~by_region(new),
    )
    assert result.summary().found.equals(OWN_BARS > 2)
    np.testing.assert_allclose(result.summary().cost[OWN_BARS > 2], 2, rtol=0.01)


def test_answers_that_cannot_be_traced_to_their_rows_are_refused(find, regions):
    with pytest.raises(ValueError, match="return a Series that keeps their index"):
        find(["z"], classifier=lambda d: by_region(d).to_numpy(), observed_data=regions)


def test_a_rule_may_decide_at_random(evaluate, regions):
    def lottery(frame):
        return np.random.random(len(frame)) < 0.3

    summary = evaluate({"x": [1, 1, np.nan, np.nan]}, classifier=lottery, observed_data=regions, noise_correlation=0)
    np.testing.assert_allclose(summary.success_probability.iloc[:2], 0.3, atol=3.5 * np.sqrt(0.21 / 1000))


@pytest.fixture(scope="module")
def bank():
    """x and w cause y, which causes the outcome. z stands apart."""
    equations = {
        "y": Equation.additive(["x", "w"], np.add, norm()),
        "repaid": Equation.additive(["y"], np.positive, norm()),
    }
    scm = KnownSCM(dict.fromkeys("xwz", norm()) | equations)
    data = scm.sample(200, seed=0)[0]
    origin = pd.DataFrame(0.0, index=[0, 1], columns=data.columns)

    def find(rule, facts, actionable=("x",), **options):
        return recourse.find_recourse(scm.causal_model(), rule, facts, actionable, reference_data=data, **options)

    return find, data, origin


@pytest.mark.parametrize("gap", ["repaid", "z"])
def test_a_value_that_nothing_depends_on_may_be_missing(bank, gap):
    find, data, origin = bank
    only_y = make_pipeline(make_column_transformer(("passthrough", ["y"])), LogisticRegression(C=1e4))
    only_y.fit(data, data.y > 1)
    on_the_rest = LogisticRegression(C=1e4).fit(data.drop(columns=gap), data.y > 1)
    options = {"feasible": lambda old, new: new.y < 9}
    for rule in (lambda d: d.y > 1, only_y, lambda d: on_the_rest.predict(d.drop(columns=gap, errors="ignore"))):
        complete = find(rule, origin, **options).actions.x
        for facts in (origin.assign(**{gap: [np.nan, 0]}), origin.assign(**{gap: None}), origin.drop(columns=gap)):
            result = find(rule, facts, ["x", gap] if rule is only_y else ["x"], budget=100, **options)
            assert result.summary().found.all()
            np.testing.assert_allclose(result.actions.x, complete, rtol=0.02)


@pytest.mark.parametrize(
    ("rule", "gap", "options"),
    [
        (lambda d: d.y > 1, "w", {}),
        (lambda d: d.repaid > 1, "w", {}),
        (lambda d: (d.y > 1) & ~(d.z < 0), "z", {}),
        (lambda d: (d.y > 1) & ~d.z.isin([1]), "z", {}),
        (lambda d: np.where(d.sum(axis=1) > 1, 0.9, 0.1), "z", {}),
        (lambda d: d.x > 1, "z", {"feasible": lambda old, new: ~(new.z > 0)}),
        (lambda d: d.x > 1, "z", {"cost": lambda old, new: abs(new.x - old.x) * (1 + old.z**2)}),
        (lambda d: d.x > 1, "repaid", {"must_not_move": {"repaid": 5}}),
    ],
)
def test_a_value_that_matters_is_named_alone(bank, rule, gap, options):
    find, _, origin = bank
    facts = origin.assign(note=np.nan, **{gap: [np.nan, 0]})
    assert find(rule, facts, **options).summary().blocked_by.tolist() == [f"no value for {gap}", ""]


def test_a_cost_that_skips_gaps_is_not_blocked_by_them(bank):
    find, _, origin = bank
    facts = origin.head(1).assign(repaid=np.nan)
    summary = find(lambda d: d.y > 1, facts, cost=lambda old, new: (new - old).abs().sum(axis=1)).summary()
    assert summary.cost[0] == pytest.approx(1, rel=0.01)


def test_an_absent_cause_of_what_is_read_is_named(bank):
    find, _, origin = bank
    with pytest.raises(ValueError, match="lacks 'w', on which the advice depends"):
        find(lambda d: d.y > 1, origin.drop(columns=["w", "repaid"]))


def test_a_classifier_that_takes_gaps_gets_those_that_no_action_touches(bank):
    find, data, origin = bank
    booster = HistGradientBoostingClassifier(max_iter=15).fit(data[["y", "z"]], data.y > 1)
    result = find(booster, origin.assign(z=np.nan, y=[0, np.nan]))
    assert result.summary().blocked_by.tolist() == ["", "no value for y"]
    assert booster.predict(pd.DataFrame({"y": result.actions.x[:1], "z": np.nan})).all()


def test_a_change_from_an_unknown_value_gets_no_cost(evaluate, problem):
    facts = pd.concat([problem["observed_data"].assign(z=np.nan)] * 2, ignore_index=True)
    summary = evaluate({"x": 2, "z": [1, np.nan]}, classifier=lambda d: d.y > 3, observed_data=facts)
    assert summary.blocked_by.tolist() == ["no value for z", ""]


@pytest.mark.parametrize("seed", range(8))
def test_a_merge_that_reorders_is_refused_under_any_seed(find, regions, seed):
    gcm.util.general.set_random_seed(seed)
    bars = BARS.rename_axis("region").reset_index()
    with pytest.raises(ValueError, match="return a Series that keeps their index"):
        find(["z"], classifier=lambda d: bars.merge(d).eval("z > bar"), observed_data=regions)


def test_one_rare_answer_in_the_wrong_row_is_noticed():
    frame = pd.DataFrame({"z": np.where(np.arange(1000) == 500, -1.0, 1.0)})
    with pytest.raises(ValueError, match="different company"):
        ask_rows(lambda d: np.sort(d.z) > 0, [frame], "The rule")


@pytest.mark.parametrize("look_up", [lambda index: index.map(OWN_BARS), lambda index: OWN_BARS.loc[index].to_numpy()])
def test_a_rule_may_sort_and_look_up_labels(find, regions, look_up):
    def rule(frame):
        ordered = frame.sort_values("z")
        return ordered.z > look_up(ordered.index)

    result = find(["z"], classifier=rule, observed_data=regions.head(2), budget=50)
    assert result.summary().found.all()
    np.testing.assert_allclose(result.actions.z, OWN_BARS.head(2), rtol=0.01)


@pytest.mark.parametrize("gap", ["z", "note"])
def test_a_function_that_ignores_or_takes_a_gap_gives_advice(bank, gap):
    find, data, origin = bank
    data, facts = data.assign(note=data.z)[["y", gap]], origin.head(1).assign(**{gap: np.nan})
    imputing = make_pipeline(SimpleImputer(), LogisticRegression(C=1e4)).fit(data, data.y > 1)
    for rule in (
        lambda d: d.astype(float).y > 1,
        lambda d: d.y + d[gap].fillna(0) > 1,
        lambda d: (d.y > 1) & (d.fillna(0)[gap] < 5),
        lambda d: (d.y > 1) & (d[gap].isna() | (d[gap] > 0)),
        lambda d: imputing.predict(d[["y", gap]]),
        lambda d: imputing.predict_proba(d[["y", gap]])[:, 1],
    ):
        result = find(rule, facts, budget=50)
        assert result.summary().found.all()
        assert result.actions.x[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("gap", ["z", "note"])
def test_a_comparison_with_a_gap_never_decides(bank, gap):
    find, _, origin = bank
    facts = origin.head(1).assign(**{gap: np.nan})
    for rule, options in (
        (lambda d: (d.y > 1) & ~(d.astype(float)[gap].abs() > 2), {}),
        (lambda d: (d.y > 1) & ~(d[gap].to_numpy(float) > 1e6), {}),
        (lambda d: (d.y + d[gap].fillna(0) > 1) & ~(d[gap] > 5), {}),
        (lambda d: expit(d.y - 1 - (d[gap] > 0)), {}),
        (lambda d: d.y > 1, {"feasible": lambda old, new: ~(new[gap] > 0)}),
        (lambda d: d.y > 1, {"cost": lambda old, new: abs(new.x - old.x) * np.where(old[gap] > 0, 2, 1)}),
    ):
        assert find(rule, facts, **options).summary().blocked_by[0] == f"no value for {gap}"


def test_one_gap_does_not_hide_another(bank):
    find, _, origin = bank
    facts = origin.head(1).assign(z=np.nan, note=np.nan)
    result = find(lambda d: (d.y > 1) & (d[["z", "note"]].to_numpy(float) > 0).all(axis=1), facts)
    assert result.summary().blocked_by[0] == "no value for z, note"


@pytest.mark.parametrize("gap", ["x", "w"])
def test_a_gap_rules_out_only_the_nodes_whose_effects_need_it(bank, gap):
    find, _, origin = bank
    facts = origin.head(1).assign(**{gap: np.nan})
    np.testing.assert_allclose(find(lambda d: d.y > 1, facts, ["x", "y"]).actions.loc[0], [np.nan, 1], rtol=0.01)
    limited = find(lambda d: d.y > 1, facts, {"x": recourse.Actionable(), "y": recourse.Actionable(upper=0.5)})
    assert limited.summary().blocked_by[0] == f"no value for {gap}; y is at its upper limit"
    assert find(lambda d: d.y > 1, facts, ["x"]).summary().blocked_by[0] == f"no value for {gap}"
