"""Every query takes Polars and Arrow tables, and names an argument of the wrong type."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from dowhy import gcm

import dowhy_bwgp as bwgp
from dowhy_bwgp.graph.facts import CounterfactualWorlds

WITH_ROWS = {
    "assign": lambda model, rows, **options: bwgp.assign_causal_mechanisms(model, rows, **options),
    "fit": bwgp.fit,
    "diagnose": bwgp.diagnose,
    "distribution": lambda model, rows, **options: bwgp.counterfactual_distribution(model, {}, rows, **options),
    "plot": lambda model, rows, **options: bwgp.plot_mechanism(model, "m", rows, **options),
    "worlds": lambda model, rows: CounterfactualWorlds(model, rows, 5, 0),
}
WITHOUT_ROWS = {
    "draw": lambda model, _: bwgp.draw_causal_model(model),
    "central": lambda model, _: bwgp.central_causal_model(model),
    "intervals": lambda model, _, **options: bwgp.credible_intervals(model, id, **options),
}
CALLS = WITH_ROWS | WITHOUT_ROWS


@pytest.fixture(params=[polars.DataFrame, pyarrow.table], ids=["polars", "arrow"])
def foreign(request):
    return lambda frame: request.param(frame.astype(object).where(frame.notna(), None).to_dict("list"))


@pytest.mark.parametrize("call", CALLS)
def test_a_graph_in_place_of_a_model(chain, chain_data, call):
    with pytest.raises(TypeError, match=r"must be a causal model.*DiGraph. Wrap the graph"):
        CALLS[call](chain.graph, chain_data)


@pytest.mark.parametrize("call", WITH_ROWS)
def test_rows_that_are_no_table(chain, chain_data, call):
    for rows in (chain_data.iterrows(), chain_data.to_numpy(), chain_data.iloc[0], None, polars.LazyFrame()):
        arrived = "None" if rows is None else f"a {type(rows).__name__}"
        with pytest.raises(TypeError, match=f"must be a pandas DataFrame.*but got {arrived}"):
            CALLS[call](chain, rows)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        ("assign", {"kinds": ["x"]}, "kinds must be a dict"),
        ("assign", {"kinds": "count"}, "kinds must be a dict"),
        ("fit", {"n_jobs": "all"}, "n_jobs must be"),
        ("fit", {"intervened": ["x"]}, "intervened must be a pandas DataFrame"),
        ("fit", {"intervened": polars.DataFrame({"x": [True]})}, "a row for each of the data's 150, but it has 1"),
        ("diagnose", {"nodes": [["m"]]}, r"no node \['m'\]"),
        ("diagnose", {"test_data": {"m": [1]}}, "test_data must be a pandas DataFrame"),
        ("intervals", {"n_jobs": 0}, "n_jobs must be"),
        ("distribution", {"max_bytes": "2GB"}, "max_bytes must be"),
        ("distribution", {"seed": None}, "seed must be"),
        ("plot", {"span": 3}, "span must be"),
        ("plot", {"span": ("a", "b")}, "span must be"),
        ("plot", {"fact": 15}, "fact must be a pandas DataFrame"),
        ("plot", {"ax": np.empty(2)}, "ax must be one Matplotlib Axes"),
    ],
)
def test_other_wrong_types(chain, chain_data, call, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        CALLS[call](chain, chain_data, **options)


def test_wrong_types_of_interventions_and_groups(chain, chain_data):
    with pytest.raises(TypeError, match=r"intervention on node 'x'.*generator"):
        bwgp.counterfactual_distribution(chain, {"x": (x for x in chain_data.x)}, chain_data)
    result = bwgp.counterfactual_distribution(chain, {}, chain_data[:2])
    for by in ([], {"x"}, len, (x for x in "ab"), [["x", "m", "y"]]):
        with pytest.raises(ValueError, match="by needs"):
            result.average_effect(by=by)
    with pytest.raises(ValueError, match="at least one node"):
        result.plot([])


@pytest.mark.filterwarnings("ignore:Of 60 rows")
def test_foreign_tables_are_assigned_fitted_and_diagnosed_as_pandas(table, table_data, new_table_data, foreign):
    data = table_data[:60].assign(dose=table_data.dose.mask(table_data.index == 9))
    intervened = pd.DataFrame({"level": data.index < 5})

    def run(convert):
        gcm.util.general.set_random_seed(0)
        model = gcm.InvertibleStructuralCausalModel(table.graph.subgraph(["region", "dose", "level", "cured"]))
        summary = bwgp.assign_causal_mechanisms(
            model, convert(data), mechanism=bwgp.GPMechanism(), override_models=True
        )
        counts = bwgp.fit(model, convert(data), intervened=convert(intervened))
        checks = bwgp.diagnose(
            model, convert(data), intervened=convert(intervened), test_data=convert(new_table_data[:30]), nodes="level"
        )
        return summary.table, counts, checks.table

    for theirs, ours in zip(run(foreign), run(lambda frame: frame), strict=True):
        pd.testing.assert_frame_equal(theirs, ours)


def test_foreign_interventions_and_groups_go_by_position(table, table_data, foreign):
    facts = table_data[:4].set_axis([3, 1, 2, 0])
    actions = pd.DataFrame({"dose": [1.0, np.nan, -1.0, 0.5], "region": [None, "north", None, "south"]}, facts.index)
    groups = pd.DataFrame({"team": list("aabb")}, facts.index)

    def effects(interventions, rows, by):
        return (
            bwgp.counterfactual_distribution(table, interventions, rows, num_samples=20).average_effect(by).to_numpy()
        )

    expected = effects(actions, facts, groups.team)

    np.testing.assert_array_equal(effects(foreign(actions), facts, foreign(groups)["team"]), expected)
    np.testing.assert_array_equal(effects({n: foreign(actions)[n] for n in actions}, facts, foreign(groups)), expected)
    np.testing.assert_array_equal(effects(foreign(actions), foreign(facts.join(groups)), "team"), expected)


def test_a_mechanism_is_plotted_from_foreign_tables(chain, chain_data, foreign):
    def curves(convert):
        gcm.util.general.set_random_seed(0)
        ax = bwgp.plot_mechanism(chain, "m", convert(chain_data), fact=convert(chain_data[3:4]))
        return np.concatenate([line.get_xydata() for line in ax.lines])

    np.testing.assert_array_equal(curves(foreign), curves(lambda frame: frame))
