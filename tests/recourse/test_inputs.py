"""Tables from other libraries, arguments of the wrong type, and limits that the data only suggested."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dowhy import gcm

import dowhy_bwgp as bwgp
from dowhy_bwgp import recourse
from dowhy_bwgp.recourse import Actionable


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table])
def test_polars_and_arrow_tables(find, evaluate, table):
    facts = table({"x": [0.0, 0.0], "y": [0.0, 0.0], "z": [0.0, 1.0]})
    extras = table({"cap": [2.0, None], "allowed": [0.5, 2.5]})
    limits = {"z": Actionable(upper=extras["cap"])}
    result = find(limits, observed_data=facts, reference_data=table({"z": [-10.0, 0.1, 10.0]}))
    assert result.summary().found.tolist() == [False, True]
    np.testing.assert_allclose(result.summary().cost, [0.1, 0.1], rtol=0.01)
    assert find({"x": Actionable(values=extras["allowed"])}, observed_data=facts).actions.x.tolist() == [2.5, 2.5]

    # They have no row labels, so they go by position even where the individuals' labels are the same numbers.
    labelled, actions = facts.to_pandas().set_axis([1, 0]), table({"z": [4.0, None]})
    for given in (actions, {"z": actions["z"]}):
        assert evaluate(given, observed_data=labelled).cost.to_dict() == {1: 0.4, 0: 0}
    assert find(limits, observed_data=labelled).summary().found.to_dict() == {1: False, 0: True}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"causal_model": nx.DiGraph([("x", "y")])}, "causal.?model.*DiGraph"),
        ({"causal_model": None}, "causal.?model.*got None"),
        ({"observed_data": (row for row in [{"x": 0.0}])}, "observed_data must be a pandas DataFrame.*generator"),
        ({"reference_data": (row for row in [{"x": 0.0}])}, "reference_data must be a pandas DataFrame"),
        ({"actionable": Actionable()}, "actionable must be a list of column names"),
        ({"actionable": [["x"]]}, "actionable must be a list of column names"),
        ({"must_not_move": None}, "must_not_move must be a list of column names"),
        ({"features": [["y", "z"]]}, "features must be a list of column names"),
        ({"actionable": {"x": Actionable(upper=(cap for cap in [1]))}}, "upper of 'x' must be a constant.*generator"),
    ],
)
def test_a_wrong_type_is_named(find, evaluate, options, message):
    with pytest.raises(TypeError, match=message):
        find(**{"actionable": ["x"]} | options)
    with pytest.raises(TypeError, match=message):
        evaluate({"x": 1}, **options)


def test_an_action_is_a_value_and_not_a_dowhy_function(evaluate):
    with pytest.raises(TypeError, match="The action on 'x' must be a value"):
        evaluate({"x": lambda x: x + 1})


def model_of(**kinds):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "rating": np.resize([1, 2, 3, 4, 5], 100),
            "halves": np.resize([1, 1.5, 2, 2.5], 100),
            "term": np.resize([12, 36], 100),
            "visits": rng.geometric(0.2, 100) - 1,
            "share": rng.normal(0.5, 0.5, 100).clip(0, 1),
        }
    )
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph({node: [] for node in data}))
    bwgp.assign_causal_mechanisms(model, data, kinds=kinds)
    gcm.fit(model, data)
    return model, data.head(1)


@pytest.mark.parametrize(
    ("node", "kind", "goal", "limits", "expected"),
    [
        ("rating", "ordinal", lambda v: v > 6.5, {"upper": 9}, 7),
        ("rating", "ordinal", lambda v: v > 6.5, {"upper": np.inf}, 7),
        ("rating", "ordinal", lambda v: v > 6.5, {"values": [2, 8]}, 8),
        ("rating", "ordinal", lambda v: v % 1 > 0, {"step": 0.5, "max_change": 0.5}, 1.5),
        ("halves", "ordinal", lambda v: v < 0.2, {"lower": -1}, 0),
        ("term", "binary", lambda v: v > 47.5, {"upper": 60}, 48),
        ("visits", "count", lambda v: v < -1.5, {"lower": -5}, -2),
        ("visits", "count", lambda v: v == 0.5, {"values": [0.5]}, 0.5),
        ("share", bwgp.Bounded(0, 1), lambda v: v > 1.2, {"lower": 1.1, "upper": 2}, 1.2),
    ],
)
def test_stated_limits_lift_guessed_ones_but_not_declared_ones(node, kind, goal, limits, expected):
    def rule(frame):
        return goal(frame[node])

    model, fact = model_of()
    assert not recourse.find_recourse(model, rule, fact, [node]).summary().found[0]
    result = recourse.find_recourse(model, rule, fact, {node: Actionable(**limits)})
    assert result.summary().found[0] and result.actions[node][0] == pytest.approx(expected, rel=0.01)
    assert recourse.evaluate_actions(model, rule, fact, result.actions).found[0]

    declared = recourse.evaluate_actions(model_of(**{node: kind})[0], rule, fact, result.actions)
    assert declared.blocked_by[0] == f"the value of {node} is not allowed"


def test_a_bound_past_guessed_levels_adds_none_between_them():
    model, fact = model_of()
    assert (
        recourse.find_recourse(model, lambda d: d.term > 20, fact, {"term": Actionable(lower=0)}).actions.term[0] == 36
    )
