import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.stats import norm

from dowhy_bwgp import recourse


def test_effects_give_the_knock_on_interval(find):
    result = find(["x"], noise_correlation=0)
    effects, x = result.effects().loc[0], result.actions.x[0]
    assert effects.is_set.to_dict() == {"x": True, "y": False}
    expected = 2 * x + norm.ppf([0.05, 0.5, 0.95])
    np.testing.assert_allclose(effects.loc["y", ["lower", "expected", "upper"]].astype(float), expected, atol=0.25)
    assert f"change x from 0.00 to {x:.2f}" in result.explain(0)
    assert f"y goes from 0.00 to about {effects.expected['y']:.2f}" in result.explain(0)


def test_tradeoff_follows_the_normal_quantiles(find):
    confidences = [0.5, 0.8, 0.95]
    costs = find(["x"], noise_correlation=0).tradeoff(0, confidences)["summary"].cost
    np.testing.assert_allclose(costs, (3 + norm.ppf(confidences)) / 20, atol=0.015)


def test_plot_shows_costs_and_keeps_names_as_text():
    name = r"_pay $\in$ $"
    data = pd.DataFrame({name: np.linspace(0, 1, 20)})
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph({name: []}))
    model.set_causal_mechanism(name, gcm.EmpiricalDistribution())
    gcm.fit(model, data)
    rules = [lambda d, cut=cut: d[name] > cut for cut in (0.2, 0.6, 2)]
    ax = recourse.find_recourse(model, rules, data.head(1), [name]).plot(confidences=[0.3, 0.6, 0.9])
    ax.figure.canvas.draw()
    np.testing.assert_allclose(ax.collections[0].get_offsets(), [[0.3, 0.2], [0.6, 0.6]], rtol=0.01)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"set _pay \$\in\$ \$", "no action found"]
    plt.close(ax.figure)


def test_rows_are_looked_up_by_label(find, problem):
    facts = pd.concat([problem["observed_data"]] * 3).set_axis(["ann", "bo", "ann"])
    result = find(["z"], observed_data=facts)
    assert result.actions.index.equals(facts.index) and result.summary().index.equals(facts.index)
    assert result.explain("ann").count("Row ann") == 2
    assert repr(result) == "Recourse(3 with an action, 0 already accepted, 0 with none found)"
    with pytest.raises(ValueError, match="2 rows have the label 'ann'"):
        result.tradeoff("ann")
    with pytest.raises(KeyError, match="no row with the index label 'cy'"):
        result.explain("cy")


def test_no_individuals_give_empty_tables(find, problem):
    result = find(["x"], observed_data=problem["observed_data"].head(0))
    assert result.actions.shape == (0, 1)
    assert result.summary().empty and result.effects().empty and result.alternatives().empty


def test_the_progress_bar_follows_dowhys_setting(evaluate, problem, capsys, monkeypatch):
    facts = pd.concat([problem["observed_data"]] * 101, ignore_index=True)
    for is_shown in (False, True):
        monkeypatch.setattr(gcm.config, "show_progress_bars", is_shown)
        evaluate({"x": 2}, observed_data=facts)
        assert ("Evaluating actions" in capsys.readouterr().err) == is_shown
