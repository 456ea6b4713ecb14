"""Which kind and mechanism each column gets."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

from dowhy_bwgp.columns.kinds import Bounded, Ordinal
from dowhy_bwgp.graph.assignment import assign_causal_mechanisms
from dowhy_bwgp.mechanisms.continuous import BWGPMechanism, GPMechanism

N = 300
rng = np.random.default_rng(0)
NORMAL = rng.normal(size=N)
SIZES = rng.choice(["small", "medium", "large"], N)


def new_model():
    return gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "y")]))


def assigned(values, **arguments):
    model = new_model()
    return model, assign_causal_mechanisms(model, pd.DataFrame({"x": NORMAL, "y": values}), **arguments)


@pytest.mark.parametrize(
    ("values", "kind", "mechanism"),
    [
        (NORMAL, "continuous", "BWGPMechanism"),
        (NORMAL.round(1), "continuous", "BWGPMechanism"),
        (np.resize(NORMAL[:8], N), "continuous", "BWGPMechanism"),
        (np.full(N, 7), "continuous", "BWGPMechanism"),
        (np.round(170 + 10 * NORMAL).astype(int), "continuous", "BWGPMechanism"),
        (np.round(20 * NORMAL), "continuous", "BWGPMechanism"),
        (NORMAL > 0, "binary", "BooleanMechanism"),
        ((NORMAL > 0) * 1.0, "binary", "OrderedMechanism"),
        (np.where(NORMAL > 0, "yes", "no"), "binary", "OrderedLabelMechanism"),
        (rng.integers(1, 6, N), "ordinal", "OrderedMechanism"),
        (rng.integers(0, 11, N), "ordinal", "OrderedMechanism"),
        (rng.integers(2, 11, N) / 2, "ordinal", "OrderedMechanism"),
        (pd.Categorical(SIZES, ["small", "medium", "large"], ordered=True), "ordinal", "OrderedLabelMechanism"),
        (pd.qcut(NORMAL, 4), "ordinal", "OrderedLabelMechanism"),
        (rng.poisson(1.0, N), "count", "OrderedMechanism"),
        (rng.poisson(40.0, N), "count", "OrderedMechanism"),
        (np.round(30 + NORMAL), "count", "OrderedMechanism"),
        (np.append(10_000, np.arange(N - 1) % 3 + 1), "count", "OrderedMechanism"),
        (SIZES, "unordered", "UnorderedMechanism"),
        (pd.Categorical(rng.integers(3, size=N)), "unordered", "UnorderedMechanism"),
        (rng.choice(["1", "2", "3"], N), "unordered", "UnorderedMechanism"),
    ],
)
def test_a_column_gets_its_kind(values, kind, mechanism):
    model, summary = assigned(values)
    assert type(model.causal_mechanism("y")).__name__ == mechanism
    assert summary.table.loc["y", ["kind", "mechanism"]].tolist() == [kind, mechanism]
    assert summary.table.loc["y", "reason"] in str(summary)


@pytest.mark.parametrize(
    ("values", "rules"),
    [
        (np.maximum(NORMAL, 0), ["piled up at 0"]),
        (np.clip(NORMAL, -1, 1.5), ["piled up at -1 and 1.5"]),
        (np.where(np.abs(NORMAL) < 0.3, 0, NORMAL), ["heaped at 0"]),
        (np.append([3.1, 4.2], np.minimum(NORMAL[2:], 0.7)), ["piled up at 0.7"]),
        (NORMAL.round(1), ["in steps of 0.1"]),
        (NORMAL.round(1).astype("float32"), ["in steps of 0.1"]),
        (np.round(5 * NORMAL) * 10 + 499, ["in steps of 10"]),
        (np.append(0.123, np.round(9 * NORMAL[1:]) / 3), ["in steps of 0.333333"]),
        (NORMAL.round(4), []),
        (NORMAL, []),
    ],
)
def test_the_summary_tells_how_a_column_was_recorded(values, rules):
    assert assigned(values)[1].table.reason["y"].split(", ")[1:] == rules


def test_kinds_overrule_nodes_and_parents():
    data = pd.DataFrame({"x": rng.integers(3, size=N), "y": SIZES})
    model = new_model()
    summary = assign_causal_mechanisms(
        model, data, kinds={"x": "unordered", "y": Ordinal(["small", "medium", "large"])}
    )
    assert model.causal_mechanism("y").levels == ("small", "medium", "large")
    assert model.causal_mechanism("y").clone().schema.parents[0].kind == "unordered"
    assert summary.table.reason.str.contains("declared").all()


@pytest.mark.parametrize(
    ("values", "kinds", "message"),
    [
        (NORMAL, {"q": "count"}, "kinds names 'q'"),
        (NORMAL, {"y": "nominal"}, "kind of column 'y' must be one of"),
        (np.abs(NORMAL), {"y": "count"}, "whole numbers in column 'y'"),
        (NORMAL, {"y": Bounded(0, 1)}, "from 0 to 1 in column 'y'"),
        (NORMAL, {"y": "ordinal"}, "at most 200 levels in column 'y'"),
        (SIZES, {"y": "binary"}, "column 'y' has 3"),
        (SIZES, {"y": "ordinal"}, "column 'y' have no known order"),
        (SIZES, {"y": Ordinal(["small", "large"])}, "column 'y' lack 'medium'"),
        (SIZES, {"y": "continuous"}, "Expected numbers in column 'y'"),
        (np.arange(N) % 40, {"y": "unordered"}, "at most 32 classes, but column 'y' has 40"),
    ],
)
def test_a_declaration_that_cannot_hold_is_refused_and_changes_nothing(values, kinds, message):
    model = new_model()
    with pytest.raises(ValueError, match=message):
        assign_causal_mechanisms(model, pd.DataFrame({"x": NORMAL, "y": values}), kinds=kinds)
    assert not any(model.graph.nodes[node] for node in model.graph)


def test_existing_mechanisms_stay_unless_overridden():
    data, model, own = pd.DataFrame({"x": NORMAL, "y": NORMAL**2}), new_model(), GPMechanism()
    model.set_causal_mechanism("y", own)
    with pytest.raises(ValueError, match="already has a GPMechanism that would ignore"):
        assign_causal_mechanisms(model, data.round(), kinds={"y": "count"})
    assign_causal_mechanisms(model, data)
    assert model.causal_mechanism("y") is own
    assert "column 'y'" in repr(own)
    with pytest.raises(ValueError, match="override_models=True"):
        assign_causal_mechanisms(model, data)
    assign_causal_mechanisms(model, data, override_models=True)
    assert isinstance(model.causal_mechanism("y"), BWGPMechanism)


def test_the_given_mechanism_is_cloned():
    template = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
    mechanism = assigned(NORMAL, mechanism=template)[0].causal_mechanism("y")
    assert isinstance(mechanism, gcm.AdditiveNoiseModel)
    assert mechanism is not template
    with pytest.raises(ValueError, match="cannot keep the bounds declared for column 'y'"):
        assigned(NORMAL, mechanism=template, kinds={"y": Bounded(-9, 9)})
    with pytest.raises(TypeError, match=r"such as GPMechanism\(\)"):
        assigned(NORMAL, mechanism=GPMechanism)


def test_the_frame_must_have_each_node_once():
    with pytest.raises(ValueError, match="lacks 'y'"):
        assign_causal_mechanisms(new_model(), pd.DataFrame({"x": NORMAL}))
    with pytest.raises(ValueError, match="more than one column named 'y'"):
        assign_causal_mechanisms(new_model(), pd.DataFrame(np.ones((9, 3)), columns=["x", "y", "y"]))
