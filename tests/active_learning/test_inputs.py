"""Other libraries' tables, wrong types, and values beyond limits that were only guessed."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dowhy import gcm

import dowhy_bwgp as bwgp
from dowhy_bwgp import active_learning as al

CANDIDATES = [{}, {"a": 2.0}, {"a": -2.0, "b": 1.0}]


@pytest.mark.parametrize("table", [pl.DataFrame, pa.table, pd.DataFrame])
def test_any_table_gives_what_lists_and_pandas_give(lab, observed, chain, table):
    marks, points = {"b": [True] + [False] * 19}, {"a": [-3.0, 0.0, 3.0], "b": [-1.0, 0.0, 2.0]}
    rows, listed = {"b": [1.0, 1.2], "c": [0.5, None]}, {"a": [None, 2.0, -2.0], "b": [None, None, 1.0]}

    def answers(convert, candidates):
        gcm.util.general.set_random_seed(0)
        options = {"domains": convert(points), "num_samples": 4}
        data = convert(observed.to_dict("list"))
        campaign = al.Campaign(lab.model(observed), data, candidates, intervened=convert(marks), **options)
        with pytest.warns(UserWarning):
            campaign.record({"a": 2.0}, convert(rows))
        return [
            *(campaign.data, campaign.intervened, campaign.suggest()),
            al.suggest_interventions(chain, candidates, pending=candidates, **options),
            al.plan(chain, candidates, 2, **options),
            al.expected_risk(chain, candidates=candidates).to_frame(),
            al.intervention_distances(chain, campaign.causal_model, candidates, num_samples=50),
        ]

    for given, expected in zip(answers(table, table(listed)), answers(pd.DataFrame, CANDIDATES), strict=True):
        pd.testing.assert_frame_equal(given, expected)


@pytest.mark.parametrize("column", [pl.Series, pa.array, lambda values: pa.chunked_array([values])])
def test_levels_may_be_a_column(chain, column):
    assert al.make_candidates({"a": column([1.0, 2.0])}) == [{}, {"a": 1.0}, {"a": 2.0}]
    given, expected = (al.expected_risk(chain, domains={"a": kind([1.0, 2.0, 4.0])}) for kind in (column, list))
    pd.testing.assert_series_equal(given, expected)


def test_marks_without_row_labels_go_by_position(lab, observed):
    data, marks = observed[::-1], pl.DataFrame({"b": [True] + [False] * 19})
    assert al.Campaign(lab.model(observed), data, CANDIDATES, intervened=marks).intervened["b"][0]
    with pytest.raises(ValueError, match="each of the data's 20"):
        al.Campaign(lab.model(observed), data, CANDIDATES, intervened=marks[:5])


def test_a_table_of_suggestions_can_be_ranked_again(chain):
    leaders = al.suggest_interventions(chain, CANDIDATES).head(2)
    assert sorted(map(str, al.suggest_interventions(chain, leaders)["intervention"])) == sorted(
        map(str, leaders["intervention"])
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda wrong, model, data: al.Campaign(wrong, data, CANDIDATES),
        lambda wrong, model, data: al.suggest_interventions(wrong, CANDIDATES),
        lambda wrong, model, data: al.plan(wrong, CANDIDATES, 2),
        lambda wrong, model, data: al.expected_risk(wrong),
        lambda wrong, model, data: al.model_distance(wrong, model, CANDIDATES),
        lambda wrong, model, data: al.intervention_distances(model, wrong, CANDIDATES),
    ],
)
def test_anything_else_in_place_of_a_model_is_named(chain, observed, call):
    for wrong in (chain.graph, observed, None):
        with pytest.raises(TypeError, match="must be a causal model of dowhy"):
            call(wrong, chain, observed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": [[1.0, 2.0, 3.0]]}, "data must be a pandas DataFrame"),
        ({"data": pl.DataFrame({"a": [1.0]}).lazy()}, "DataFrame.* but got a LazyFrame"),
        ({"intervened": ["a"]}, "intervened must be a pandas DataFrame"),
        ({"candidates": None}, "candidates must be a list of interventions"),
        ({"candidates": {"a": 1.0}}, "candidates must be a list of interventions"),
        ({"candidates": ["a"]}, "intervention must be a mapping"),
        ({"candidates": [{"a": np.sin}]}, "must set 'a' to a value"),
        ({"cost": {"a": 2}}, "cost of .* must be a positive, finite number, but got a dict"),
        ({"rows": "3"}, "rows must be a whole number of at least 1, but got '3'"),
        ({"budget": "10"}, "budget must be a positive"),
        ({"domains": [(0, 1)]}, "domains must be a mapping"),
        ({"domains": {"a": 3}}, "domain of 'a'"),
        ({"weights": [1, 2]}, "weights must be a mapping"),
        ({"target": ["c"]}, "target must be the name of one node"),
        ({"tolerance": [0.1]}, "tolerance must be"),
        ({"n_jobs": "all"}, "n_jobs must be a whole number"),
    ],
)
def test_a_wrong_type_of_option_is_named(lab, observed, options, message):
    with pytest.raises(TypeError, match=message):
        al.Campaign(lab.model(observed), **{"data": observed, "candidates": CANDIDATES, **options})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.record({"a": 2.0}, {"b": 1.0}), "rows must be a pandas DataFrame"),
        (lambda c: c.record(c.data, {"a": 2.0}), "intervention must be a mapping"),
        (lambda c: c.record_batch(c.data), "results must be a list"),
        (lambda c: c.record_batch(None), "results must be a list"),
        (lambda c: c.record_batch([({}, c.data)], costs=3), "costs must be a list"),
        (lambda c: c.start("a"), "intervention must be a mapping"),
        (lambda c: c.cancel(0), "intervention must be a mapping"),
        (lambda c: c.suggest("3"), "batch_size must be a whole number"),
        (lambda c: c.plot("figure.png"), "ax must be a matplotlib Axes"),
        (lambda c: setattr(c, "budget", lambda: 3), "budget must be"),
        (lambda c: al.make_candidates(["a"]), "settings must be a mapping"),
        (lambda c: al.plan(c.causal_model, CANDIDATES, 2, pending=3), "pending must be a list"),
        (lambda c: al.expected_risk(c.causal_model, estimates=np.sin), "estimates must be a mapping"),
        (lambda c: al.expected_risk(c.causal_model, estimates={"b": 0.0}), "estimate of 'b' must be a function"),
    ],
)
def test_a_wrong_type_of_argument_is_named(lab, observed, call, message):
    with pytest.raises(TypeError, match=message):
        call(al.Campaign(lab.model(observed), observed, CANDIDATES))


def dose_campaign(doses, candidates, **kinds):
    data = pd.DataFrame({"dose": doses, "y": np.maximum(np.random.normal(0.5, 1, len(doses)), 0)})
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("dose", "y")]))
    bwgp.assign_causal_mechanisms(model, data, mechanism=bwgp.GPMechanism(), kinds=kinds)
    return al.Campaign(model, data, candidates, num_samples=4)


@pytest.mark.parametrize("doses", [np.arange(40), np.arange(40) % 2, np.arange(40) % 4, np.arange(-9, 31).clip(0) / 7])
def test_guessed_limits_bind_neither_candidates_nor_rows(doses):
    candidates = [{"dose": -1.5}, {"dose": 2.5}, {"dose": 60}]
    campaign = dose_campaign(doses, candidates)
    assert len(campaign.suggest()) == 3
    campaign.record({"dose": -1.5}, pd.DataFrame({"dose": [-1.49], "y": [-2.0]}))
    assert campaign.data.iloc[-1].tolist() == [-1.49, -2.0]
    assert campaign.causal_model.causal_mechanism("y").training_targets[-1] == pytest.approx(-2)
    assert al.model_distance(campaign.causal_model, campaign.causal_model, candidates, metric="kl", num_samples=50) == 0


def test_declared_limits_do_bind():
    with pytest.raises(ValueError, match="'dose' is a count"):
        dose_campaign(np.arange(40), [{"dose": 2.5}], dose="count")
    campaign = dose_campaign(np.arange(40), [{"dose": 2}], y=bwgp.Bounded(0))
    with pytest.raises(ValueError, match="Expected values from 0 to inf"):
        campaign.record({"dose": 2}, pd.DataFrame({"y": [-2.0]}))


def test_an_experiment_may_bring_a_new_label_but_not_one_that_cannot_be_stored():
    campaign = dose_campaign(list("pqr") * 10, [{"dose": "p"}])
    campaign.record({"dose": "s"}, pd.DataFrame({"y": [1.0]}))
    assert campaign.data["dose"].iloc[-1] == "s"
    with pytest.raises(TypeError, match="label in column 'dose' must be a plain value"):
        campaign.record({}, pd.DataFrame({"dose": [lambda: "p"], "y": [1.0]}))
