"""The methods that the accuracy benchmark compares.

Each takes a graph and training rows, and returns a function `predict(facts, roots)`. That gives, for every other node,
an array (facts, draws) of its counterfactual when each fact's roots are set to its row of `roots`. A point answer is
one draw.
"""

import copy
from functools import partial

import harness
import networkx as nx
import numpy as np
import torch
from dowhy import gcm
from paper_recipe import PaperRecipe

import dowhy_bwgp as bwgp

NUM_DRAWS = 500


def fit_ours(graph, training, warp):
    model = harness.fitted_model(graph, training, mechanism=None if warp else bwgp.GPMechanism())

    def predict(facts, roots):
        samples = bwgp.counterfactual_distribution(model, dict(roots.items()), facts, num_samples=NUM_DRAWS).samples
        return {node: samples[node].to_numpy(float).reshape(len(facts), -1) for node in graph if node not in roots}

    return predict


def fit_dowhy(graph, training, quality):
    model = gcm.InvertibleStructuralCausalModel(graph)
    gcm.auto.assign_causal_mechanisms(model, training, quality=quality)
    gcm.fit(model, training)

    def predict(facts, roots):
        # DoWhy calls an intervention once for each row, in order.
        interventions = {node: partial(next, iter(values)) for node, values in roots.items()}
        answer = gcm.counterfactual_samples(model, interventions, observed_data=facts)
        return {node: answer[[node]].to_numpy() for node in graph if node not in roots}

    return predict


def fit_paper_recipe(graph, training):
    *parents, child = nx.topological_sort(graph)
    recipe = PaperRecipe(as_tensor(training[parents]), as_tensor(training[child])).fit()

    def predict(facts, roots):
        fact = as_tensor(facts[parents]), as_tensor(facts[child])
        return {child: recipe.counterfactuals(*fact, as_tensor(roots[parents]), NUM_DRAWS).numpy()}

    return predict


def fit_causalflows(graph, training, max_epochs=2000, patience=50):
    """A causal neural spline flow with two hidden layers of 32, stopped early on a fifth of the rows."""
    # Importing this switches off torch's argument checks for the whole process.
    from causalflows.flows import CausalNSF

    nodes = list(nx.topological_sort(graph))
    mean, sd = training[nodes].mean(), training[nodes].std()

    def standardise(frame):
        return as_tensor((frame[nodes] - mean) / sd).float()

    rows = standardise(training)
    # A flow needs a density, so two-valued columns are blurred.
    rows += 0.1 * torch.randn_like(rows) * torch.tensor((training[nodes].nunique() == 2).to_numpy())
    held_out, kept = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    adjacency = torch.tensor(nx.to_numpy_array(graph, nodes).T + np.eye(len(nodes))).bool()
    flow = CausalNSF(len(nodes), adjacency=adjacency, hidden_features=(32, 32))
    optimiser = torch.optim.Adam(flow.parameters(), lr=3e-3)
    best_score, best_epoch, best_state = -np.inf, 0, None
    for epoch in range(max_epochs):
        for batch in kept[torch.randperm(len(kept))].split(256):
            optimiser.zero_grad()
            (-flow().log_prob(batch).mean()).backward()
            optimiser.step()
        with torch.no_grad():
            score = flow().log_prob(held_out).mean()
        if score > best_score:
            best_score, best_epoch, best_state = score, epoch, copy.deepcopy(flow.state_dict())
        elif epoch - best_epoch >= patience:
            break
    flow.load_state_dict(best_state)

    @torch.no_grad()
    def predict(facts, roots):
        # The steps of the library's compute_counterfactual, with other values for each row.
        transform = flow().transform
        is_root = torch.tensor([node in roots for node in nodes])
        noise = torch.where(is_root, transform(standardise(facts.assign(**roots))), transform(standardise(facts)))
        answer = transform.inv(noise).numpy() * sd.to_numpy() + mean.to_numpy()
        return {node: answer[:, [i]] for i, node in enumerate(nodes) if node not in roots}

    return predict


def as_tensor(frame):
    return torch.tensor(frame.to_numpy(float).copy())


METHODS = {
    "bwgp": partial(fit_ours, warp=True),
    "gp": partial(fit_ours, warp=False),
    "paper": fit_paper_recipe,
    "dowhy_good": partial(fit_dowhy, quality=gcm.auto.AssignmentQuality.GOOD),
    "dowhy_better": partial(fit_dowhy, quality=gcm.auto.AssignmentQuality.BETTER),
    "causalflows": fit_causalflows,
}
NAMES = {
    "bwgp": "BW-GP",
    "gp": "GP",
    "paper": "Paper's recipe",
    "dowhy_good": "DoWhy GOOD",
    "dowhy_better": "DoWhy BETTER",
    "causalflows": "causalflows",
}
