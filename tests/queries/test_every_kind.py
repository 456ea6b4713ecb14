"""Each of gcm's queries on each kind of column, in x → v → y, beside DoWhy's own mechanisms on the same rows."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from dowhy.gcm.model_evaluation import EvaluateCausalModelConfig
from dowhy.gcm.shapley import ShapleyConfig

import dowhy_bwgp as bwgp

ROWS = 200
SERIAL = ShapleyConfig(n_jobs=1)
UP, DOWN = {"x": lambda _: 1.0}, {"x": lambda _: -1.0}
# Each kind: its number of levels, how the user holds the level, and any declaration.
KINDS = {
    "boolean": (2, lambda level: level == 1, None),
    "two labels": (2, lambda level: np.array(["no", "yes"])[level], None),
    "two codes": (2, lambda level: level, "unordered"),
    "two bins": (2, lambda level: pd.cut(level, [-1, 0, 1]), None),
    "three labels": (3, lambda level: np.array(["b", "c", "a"])[level], None),
    "three codes": (3, lambda level: level, "unordered"),
    "four bins": (4, lambda level: pd.cut(level, range(-1, 4)), None),
    "half steps": (7, lambda level: 1 + level / 2, None),
    "count": (16, lambda level: level, None),
    "tenths": (40, lambda level: 100 + level / 10, None),
}


def table(kind, seed, shift=0.0):
    size, hold, _ = KINDS[kind]
    x, u, w = np.random.default_rng(seed).normal(size=(3, ROWS))
    level = np.digitize(x + u + shift, np.linspace(-2.5, 2.5, size + 1)[1:-1])
    return pd.DataFrame({"x": x, "v": hold(level), "y": 3 * level / (size - 1) + 0.3 * w})


def for_dowhy(data, kind):
    """DoWhy knows a class only as text or as a boolean."""
    return data.astype({"v": str}) if "codes" in kind or "bins" in kind else data


@pytest.fixture(scope="module", params=KINDS)
def pair(request):
    kind, data = request.param, table(request.param, seed=0)
    gcm.util.general.set_random_seed(0)
    ours, theirs = (gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", "v"), ("v", "y")])) for _ in range(2))
    kinds = {"v": KINDS[kind][2]} if KINDS[kind][2] else None
    bwgp.assign_causal_mechanisms(ours, data, mechanism=bwgp.GPMechanism(), kinds=kinds)
    gcm.fit(ours, data)
    is_class = for_dowhy(data, kind).v.dtype.kind not in "if"
    line, classifier = gcm.ml.create_linear_regressor, gcm.ml.create_logistic_regression_classifier
    theirs.set_causal_mechanism("x", gcm.EmpiricalDistribution())
    theirs.set_causal_mechanism("v", gcm.ClassifierFCM(classifier()) if is_class else gcm.AdditiveNoiseModel(line()))
    theirs.set_causal_mechanism("y", gcm.AdditiveNoiseModel(line()))
    gcm.fit(theirs, for_dowhy(data, kind))
    return kind, data, ours, theirs


def shares(values):
    return np.array([value for _, value in sorted(values.items())]) / sum(values.values())


QUERIES = {
    "draw_samples": lambda model: gcm.draw_samples(model, 3000).y.agg(["mean", "std"]).to_numpy() / 2,
    "interventional_samples": lambda model: (
        gcm.interventional_samples(model, UP, num_samples_to_draw=3000).y.mean() / 2
    ),
    "average_causal_effect": lambda model: (
        gcm.average_causal_effect(model, "y", UP, DOWN, num_samples_to_draw=3000) / 2
    ),
    "arrow_strength": lambda model: gcm.arrow_strength(model, "y", max_num_runs=5, n_jobs=1)["v", "y"] / 2,
    "parent_relevance": lambda model: (
        gcm.parent_relevance(
            model, "y", num_samples_randomization=200, num_samples_baseline=200, shapley_config=SERIAL
        )[0]["v", "y"]
        / 2
    ),
    "intrinsic_causal_influence": lambda model: shares(
        gcm.intrinsic_causal_influence(
            model,
            "y",
            gcm.ml.create_hist_gradient_boost_regressor(max_iter=40, learning_rate=0.2),
            num_training_samples=3000,
            num_samples_randomization=100,
            num_samples_baseline=200,
            shapley_config=SERIAL,
        )
    ),
}


@pytest.mark.parametrize("query", QUERIES)
def test_a_query_through_the_column_agrees_with_dowhys(pair, query):
    """The answers are scaled to about one. Both fits have 200 rows, and both queries are simulated."""
    _, _, ours, theirs = pair
    np.testing.assert_allclose(QUERIES[query](ours), QUERIES[query](theirs), atol=0.15)


def test_queries_about_the_column_itself(pair):
    kind, data, ours, theirs = pair
    if KINDS[kind][0] == 2 or kind in ("half steps", "count", "tenths"):
        mine = gcm.average_causal_effect(ours, "v", UP, DOWN, num_samples_to_draw=3000)
        if kind == "boolean":  # DoWhy's own classifier fails here.
            assert mine == pytest.approx(0.68, abs=0.15)
        else:
            assert mine == pytest.approx(
                gcm.average_causal_effect(theirs, "v", UP, DOWN, num_samples_to_draw=3000), rel=0.2
            )
    assert gcm.arrow_strength(ours, "v", num_samples_conditional=100, max_num_runs=5, n_jobs=1)["x", "v"] > 0
    relevance = gcm.parent_relevance(
        ours, "v", num_samples_randomization=50, num_samples_baseline=50, shapley_config=SERIAL
    )
    assert abs(relevance[0]["x", "v"]) > 0
    same = gcm.counterfactual_samples(ours, {}, observed_data=data)
    assert same.v.tolist() == data.v.tolist()


def test_an_anomaly_behind_the_column_is_traced(pair):
    _, data, ours, _ = pair
    odd = data.loc[[data.y.idxmax()]].assign(y=8.0)
    blame = gcm.attribute_anomalies(ours, "y", odd, num_distribution_samples=300, shapley_config=SERIAL)
    assert max(blame, key=lambda node: blame[node][0]) == "y"


def with_bins_as_text(kind, data, model):
    """DoWhy's independence tests and scores fail on intervals, whatever the mechanism."""
    if "bins" not in kind:
        return data, model
    data, model = data.assign(v=data.v.cat.rename_categories(str)), model.clone()
    bwgp.assign_causal_mechanisms(model, data, mechanism=bwgp.GPMechanism(), override_models=True)
    gcm.fit(model, data)
    return data, model


def test_a_change_in_the_column_is_found(pair):
    kind = pair[0]
    (data, ours), changed = with_bins_as_text(*pair[:3]), table(kind, seed=1, shift=1.5)
    changed = for_dowhy(changed, kind) if "bins" in kind else changed
    for target in ("y", "v") if kind not in ("two codes", "three codes") else ("y",):
        change = gcm.distribution_change(ours, data, changed, target, num_samples=1000, shapley_config=SERIAL)
        assert max(change, key=change.get) == "v"
        assert change["v"] > 0.15


def test_the_model_can_be_evaluated_and_refuted(pair):
    data, ours = with_bins_as_text(*pair[:3])
    config = EvaluateCausalModelConfig(mechanism_evaluation_kfolds=2, n_jobs=1)
    result = gcm.evaluate_causal_model(ours, data, config=config, evaluate_causal_structure=False)
    assert result.mechanism_performances["y"].r2 > 0.75
    assert gcm.refute_invertible_model(ours, data, significance_level=0.001) == gcm.RejectionResult.NOT_REJECTED


def test_anomaly_scores_and_the_influence_on_the_column(pair):
    kind, data, ours, _ = pair
    if kind in ("half steps", "count", "tenths"):
        odd = data.loc[[data.x.idxmax()]].assign(v=data.v.min())
        scores = gcm.anomaly_scores(ours, odd, num_samples_conditional=1000, num_samples_unconditional=1000)
        assert scores["v"][0] > 4
    if "bins" not in kind and "codes" not in kind:
        own = gcm.StructuralCausalModel(ours.graph.subgraph(["x", "v"]))
        influence = gcm.intrinsic_causal_influence(
            own, "v", "exact", num_training_samples=300, num_samples_randomization=60, num_samples_baseline=100
        )
        assert min(influence.values()) > 0.1 * sum(influence.values()) > 0
