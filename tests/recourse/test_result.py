import copy
import pickle
import re
import struct

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from dowhy.gcm.causal_models import PARENTS_DURING_FIT
from scipy.stats import norm
from sklearn.neighbors import KNeighborsClassifier

from dowhy_bwgp import recourse
from dowhy_bwgp.recourse import Actionable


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


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (
            lambda u, x: x * (1 + 0.1 * u + 1000 * (u > 2)),
            r"y goes from 0\.00 to about (\S+) \(90% interval (\S+) to (\S+)\)",
        ),
        (lambda u, x: x * 1000 * (u > 2), r"y stays 0 with probability 9[6-9]%"),
    ],
)
def test_a_rare_extreme_does_not_put_the_stated_value_outside_its_interval(find, response, words):
    class Jumpy(gcm.causal_mechanisms.InvertibleFunctionalCausalModel):
        fit = clone = None

        def draw_noise_samples(self, num_samples):
            return np.random.normal(size=(num_samples, 1))

        def estimate_noise(self, target_samples, parent_samples):
            return np.zeros((len(target_samples), 1))

        def evaluate(self, parent_samples, noise_samples):
            return response(np.reshape(noise_samples, (-1, 1)), parent_samples)

    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph({"x": ["y"], "z": []}))
    for node, mechanism in {"x": gcm.EmpiricalDistribution(), "y": Jumpy(), "z": gcm.EmpiricalDistribution()}.items():
        model.set_causal_mechanism(node, mechanism)
        model.graph.nodes[node][PARENTS_DURING_FIT] = list(model.graph.predecessors(node))
    result = find({"x": Actionable(values=[1])}, causal_model=model, classifier=lambda d: d.x > 0, noise_correlation=0)
    effect = result.effects().loc[0, "y"]
    assert effect.expected > effect.upper
    stated = [float(number) for number in re.search(words, result.explain()).groups()]
    np.testing.assert_allclose(stated, (1 + 0.1 * norm.ppf([0.5, 0.05, 0.95]))[: len(stated)], atol=0.04)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index,
        pd.CategoricalIndex,
        lambda names: pd.MultiIndex.from_arrays([names, range(len(names))]),
    ],
)
def test_a_pickle_holds_nobody_else(scm, labels):
    names = [f"person-{number:02}" for number in range(40)]
    data = scm.sample(40, seed=0)[0].set_axis(labels(names))
    model = gcm.InvertibleStructuralCausalModel(scm.graph)
    gcm.auto.assign_causal_mechanisms(model, data)
    gcm.fit(model, data)
    neighbours = KNeighborsClassifier(3).fit(data, data.z > 0.5)
    refused = data[~neighbours.predict(data)].head(3)
    everyone = recourse.find_recourse(model, [neighbours, lambda d: d.z > 0.5], refused, ["x", "z"], alternatives=2)
    label = refused.index[1]
    for result in (everyone.only(label), recourse.find_recourse(model, neighbours, refused.iloc[1:2], ["z"])):
        stored = pickle.dumps(result)
        others = data.drop(index=label).to_numpy().ravel()
        assert not any(struct.pack(order, value) in stored for value in others for order in ("<d", ">d"))
        assert sum(name.encode() in stored for name in names) == 1
        opened = pickle.loads(stored)
        assert opened.explain() == result.explain() and opened.actions.index.tolist() == [label]
        np.testing.assert_array_equal(opened.alternatives()["action"], result.alternatives()["action"])
        with pytest.raises(RuntimeError, match="cannot search again"):
            opened.tradeoff()
    assert everyone.only(label).explain() == everyone.explain(label)
    pd.testing.assert_frame_equal(everyone.only(label).actions, everyone.actions.iloc[1:2])
    assert copy.deepcopy(everyone.only(label)).tradeoff(confidences=[0.9])["summary"].found.all()
