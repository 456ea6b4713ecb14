"""The work that speed.py times. Each function does its set-up, and returns the call to be timed."""

import pickle
from functools import partial
from tempfile import TemporaryDirectory

import effects
import harness
import networkx as nx
import numpy as np
import pandas as pd
import torch
from accuracy_cases import NORMAL, one_mechanism
from dowhy import gcm
from paper_recipe import PaperRecipe
from processes import PROCESSES
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression

import dowhy_bwgp as bwgp
from dowhy_bwgp import active_learning as al
from dowhy_bwgp import recourse
from dowhy_bwgp.datasets import Equation, KnownSCM, loan_scm

SHIFT = {"x1": lambda x: x + 1}


def node_scm(num_parents=4):
    """A curve, an interaction and noise whose scale varies. Any further parents are lines."""
    return one_mechanism(
        lambda u, a, b, c, d, *rest: np.sin(a) + 0.5 * b * np.tanh(c) + 0.1 * sum(rest) + np.exp(0.3 * d - 0.7) * u,
        *[NORMAL] * num_parents,
    )


def graph_scm(num_nodes):
    """One root, then nodes with up to three parents among the five before them. Every other one's noise varies."""
    generator, nodes = np.random.default_rng(0), {"x1": NORMAL}

    def equation(growth, u, first, *rest):
        return np.tanh(first) + 0.3 * sum(rest) + (0.5 + growth * np.tanh(first)) * u

    while len(nodes) < num_nodes:
        parents = generator.choice(list(nodes)[-5:], size=min(len(nodes), 3), replace=False).tolist()
        nodes[f"x{len(nodes) + 1}"] = Equation(parents, partial(equation, 0.2 * (len(nodes) % 2)), NORMAL)
    return KnownSCM(nodes)


def rows(scm, count, seed=0):
    return scm.sample(count, seed=seed)[0]


def automatic_model(graph, data):
    model = gcm.InvertibleStructuralCausalModel(graph)
    gcm.auto.assign_causal_mechanisms(model, data)
    gcm.fit(model, data)
    return model


def point_gp_model(graph, data):
    return harness.fitted_model(
        graph, data, mechanism=gcm.AdditiveNoiseModel(gcm.ml.create_gaussian_process_regressor())
    )


def fitted(scm, num_rows=1000, build=harness.fitted_model):
    return build(scm.graph, rows(scm, num_rows))


def fit_graph(num_nodes, num_rows, build=harness.fitted_model):
    return partial(build, (scm := graph_scm(num_nodes)).graph, rows(scm, num_rows))


def fit_copies(num_nodes):
    """Unconnected graphs of five nodes, so that each node is as hard at every size."""
    scm, copies = graph_scm(5), range(num_nodes // 5)
    graph = nx.union_all([scm.graph] * len(copies), rename=[f"{copy}_" for copy in copies])
    data = pd.concat([rows(scm, 250, seed=copy).add_prefix(f"{copy}_") for copy in copies], axis=1)
    return partial(harness.fitted_model, graph, data)


def fit_node(num_rows, num_parents=4):
    return partial(harness.fitted_model, (scm := node_scm(num_parents)).graph, rows(scm, num_rows))


def fit_with_workers(num_nodes, num_rows, earlier_fits=0):
    data = rows(scm := graph_scm(num_nodes), num_rows)
    fit = partial(bwgp.fit, harness.assigned_model(scm.graph, data), data)
    for _ in range(earlier_fits):
        fit()
    return fit


def fit_boosting(num_rows):
    data = rows(node_scm(), num_rows)
    return partial(
        HistGradientBoostingRegressor(max_iter=300, early_stopping=False).fit, data.drop(columns="y"), data.y
    )


def fit_paper_recipe(num_rows):
    data = torch.tensor(rows(node_scm(), num_rows).to_numpy())
    return partial(PaperRecipe(data[:, :-1], data[:, -1]).fit, 5719)


def matrix_product():
    return partial(np.matmul, np.ones((20_000, 400)), np.ones((400, 1000)), out=np.ones((20_000, 1000)))


def acic_effects(method):
    tables = [effects.acic(instance, 1000)[:3] for instance in (2, 4, 6)]
    return lambda: [method(*table) for table in tables]


def on_node(query, num_facts, build=harness.fitted_model):
    """``query(model, facts)`` for one mechanism that was fitted on 1,000 rows."""
    return partial(query, fitted(node_scm(), build=build), rows(node_scm(), num_facts, seed=1))


def on_graph(query, num_facts, build=harness.fitted_model):
    """The same for five nodes that were fitted on 500."""
    return partial(query, fitted(graph_scm(5), 500, build), rows(graph_scm(5), num_facts, seed=1))


def stock_counterfactuals(model, facts):
    return gcm.counterfactual_samples(model, SHIFT, facts)


def distribution(model, facts):
    return bwgp.counterfactual_distribution(model, SHIFT, facts)


def effect(target):
    return lambda model, facts: bwgp.average_causal_effect(model, target, {"x1": 1.0}, {"x1": 0.0}, facts).summary()


def intervals(model, facts):
    return bwgp.credible_intervals(model, lambda drawn: stock_counterfactuals(drawn, facts).x5.mean())


def count_node(log_mean, num_facts):
    generator, scm = np.random.default_rng(0), node_scm()
    data = rows(scm, 500).assign(y=lambda data: generator.poisson(np.exp(log_mean + 0.5 * data.x1)))
    model = harness.fitted_model(scm.graph, data, kinds={"y": "count"})
    return model, data.sample(num_facts, replace=True, random_state=0, ignore_index=True)


def count_probabilities(num_rows):
    return partial(distribution(*count_node(5, num_rows)).probabilities, "y")


def with_label_parents(num_parents):
    """A model's first query, which also works out where its rows support an answer. Labels have five levels."""
    data = rows(scm := node_scm(num_parents), 1000)
    labels = {name: pd.qcut(data[name], 5, labels=list("abcde")).astype(str) for name in data.drop(columns=["x1", "y"])}
    data = data.assign(**labels)
    return partial(distribution, harness.fitted_model(scm.graph, data), data.head(10))


def sensitivity(num_rows):
    facts = rows(graph_scm(5), num_rows, seed=1)
    return bwgp.average_causal_effect(fitted(graph_scm(5), 500), "x3", {"x2": 1.0}, {"x2": 0.0}, facts).sensitivity


def on_applicants(query, num_people):
    """``query(model, classifier, refused)`` for a loan."""
    data = rows(scm := loan_scm(), 2000, seed=1)[list(scm.graph)]
    classifier = LogisticRegression().fit(data, data.income + data.savings - data.loan_amount > 0)
    refused = data[~classifier.predict(data)][:num_people]
    return partial(query, fitted(scm, 500), classifier, refused)


def advice(model, classifier, refused):
    return recourse.find_recourse(model, classifier, refused, ["education", "income", "savings"])


def verdicts(model, classifier, refused):
    return recourse.evaluate_actions(model, classifier, refused, refused[["income"]] + 2)


def on_candidates(choose, num_candidates=200):
    """``choose(model, candidates)`` for five nodes."""
    settings = dict.fromkeys(["x1", "x2", "x3", "x4"], (-3, 3))
    return partial(choose, fitted(graph_scm(5), 250), al.make_candidates(settings, steps=num_candidates // 4))


def with_pending(count):
    return on_candidates(lambda model, own: al.suggest_interventions(model, own, pending=own[1 : 9 * count : 9]))


def distances(num_interventions):
    settings = [{"x2": value} for value in np.linspace(-1, 1, num_interventions)]
    return partial(al.intervention_distances, fitted(graph_scm(5), 500), fitted(graph_scm(5), 100), settings)


def running_campaign(num_runs, goal=None):
    """Among 1,000 candidates, for three knobs and three stages."""
    process, generator = PROCESSES["furnace"], np.random.default_rng(0)
    candidates = al.make_candidates(dict.fromkeys(process.knobs, (0, 1)), num_candidates=1000)
    campaign = al.Campaign(gcm.InvertibleStructuralCausalModel(process.graph.copy()), None, candidates, goal=goal)
    campaign.record_batch([(own, process.run(own, 1, generator)) for own in candidates[:num_runs]])
    return campaign


def campaign_step(num_runs, goal):
    """Record a run and suggest the next."""
    setting = (campaign := running_campaign(num_runs, goal)).suggest().intervention[0]
    measured = PROCESSES["furnace"].run(setting, 1, np.random.default_rng(1))
    return lambda: (campaign.record(setting, measured), campaign.suggest())


def save_campaign(num_runs):
    campaign, folder = running_campaign(num_runs), TemporaryDirectory()
    return lambda: campaign.save(f"{folder.name}/campaign.pkl")


def load(num_nodes):
    """Open a stored model, and take a first answer from it."""
    stored = pickle.dumps(fit_copies(num_nodes)())
    return lambda: gcm.draw_samples(pickle.loads(stored), 100)


def distribution_change(build):
    old, new = rows(scm := graph_scm(5), 500), rows(scm, 500, seed=1).assign(x3=lambda data: data.x3 + 0.5)
    return partial(gcm.distribution_change, build(scm.graph, old), old, new, "x5")
