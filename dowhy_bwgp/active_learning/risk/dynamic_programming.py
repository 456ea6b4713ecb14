"""Algorithm 2 of Rubenstein et al.: the value of all candidates at once, where each node has one parent.

A node's gain Δₙ then depends on one variable, so it is tabulated once on a grid, as is the step from a parent's grid to
its child's. The slides run the recursion from the leaves up. Here it runs from the roots down, on every candidate's
distribution over the grid: the sum is the same, but it keeps each node's share and allows several nodes to be set.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import sparse

from dowhy_bwgp.active_learning.candidates import Experiment
from dowhy_bwgp.active_learning.objective import Gains
from dowhy_bwgp.active_learning.risk.objective import MechanismRisk
from dowhy_bwgp.arrays import Floats, Indices
from dowhy_bwgp.graph.interventions import values_of
from dowhy_bwgp.graph.nodes import causes_of, column_of, holds_objects

# The tables hold a row of the grid's length for each distinct setting upstream of a node.
_MAX_EXPERIMENTS = 10_000
# A grid has this many points spread evenly, as many at quantiles, and at most as many at values that are set.
_GRID_POINTS = 96
_QUANTILES = 256


def obstacle(risk: MechanismRisk, experiments: Sequence[Experiment]) -> str | None:
    """Say why dynamic programming cannot value these experiments, or return None if it can."""
    if any(experiment.rows > 1 for experiment in experiments):
        return "an experiment takes several rows"
    if len(experiments) > _MAX_EXPERIMENTS:
        return f"there are more than {_MAX_EXPERIMENTS:,} candidates"
    graph = risk.model.graph
    ancestors = causes_of(graph, risk.weights)
    for node in graph:
        if (node in ancestors or node in risk.weights) and graph.in_degree(node) > 1:
            return f"node {node!r} has {graph.in_degree(node)} parents"
        if node in ancestors and holds_objects(risk.model, node, column_of(risk.model, node)):
            return f"node {node!r} holds labels"
    return None


def gains_by_dynamic_programming(risk: MechanismRisk, experiments: Sequence[Experiment]) -> Gains:
    """Return the value of experiments of one row each. The result does not depend on any seed."""
    population = risk.population(1, _QUANTILES, seed=0)
    needed = causes_of(risk.model.graph, risk.points)
    interventions = [experiment.intervention for experiment in experiments]
    grids: dict[Hashable, Floats] = {}
    # For each node and candidate, which row of `tables[node]` is the node's distribution over its grid.
    choices: dict[Hashable, Indices] = {}
    tables: dict[Hashable, Floats] = {}
    for node in filter(needed.__contains__, population.parents):
        if population.parents[node]:
            (parent,) = population.parents[node]
            given, before, inherited = {parent: grids[parent]}, tables[parent], choices[parent]
        else:
            given, before, inherited = {}, np.ones((1, 1)), np.zeros(len(interventions), dtype=np.intp)
        outcomes = population.simulate(given, np.zeros(before.shape[1], dtype=np.intp), nodes=[node])[node]
        column, quantiles = population.columns[node], population.quantiles(node)[0]
        settings = dict.fromkeys(intervention[node] for intervention in interventions if node in intervention)
        forced = [values_of(column, s, quantiles if isinstance(s, tuple) else quantiles[:1]) for s in settings]
        grids[node] = _grid(outcomes, before.mean(axis=0), forced)
        tables[node] = np.vstack([before @ _spread(list(outcomes), grids[node]), _spread(forced, grids[node])])
        row_of = {setting: len(before) + index for index, setting in enumerate(settings)}
        choices[node] = np.array(
            [row_of[i[node]] if node in i else row for i, row in zip(interventions, inherited, strict=True)]
        )

    by_node = []
    for node in risk.nodes:
        (parent,) = population.parents[node]
        belief = risk.belief(node)
        views = belief.rows([grids[parent][None, :, None]], np.ones(len(grids[parent])))
        gain = sum(part.gain(rows)[0] for part, rows in zip(belief.today(), views, strict=True))
        left_alone = [node not in intervention for intervention in interventions]
        by_node.append(risk.weights[node] * (tables[parent] @ gain)[choices[parent]].clip(min=0) * left_alone)
    return Gains(np.column_stack(by_node), np.zeros(len(experiments)))


def _grid(outcomes: Floats, chances: Floats, forced: list[Floats]) -> Floats:
    """Points for a node that takes each row of ``outcomes`` with its chance, or else one of the ``forced`` values."""
    weights = np.broadcast_to(chances[:, None], outcomes.shape).ravel()
    levels = np.linspace(1e-4, 1 - 1e-4, _GRID_POINTS)
    points = np.quantile(outcomes.ravel(), levels, weights=weights, method="inverted_cdf")
    if forced:
        values = np.unique(np.concatenate(forced))
        points = np.append(points, values[np.linspace(0, len(values) - 1, _GRID_POINTS).round().astype(np.intp)])
    return np.unique(np.append(points, np.linspace(points.min(), points.max(), _GRID_POINTS)))


def _spread(samples: list[Floats], grid: Floats) -> Floats:
    """Turn each set of equally likely values into a distribution over the grid, by linear interpolation."""
    if not samples:
        return np.zeros((0, len(grid)))
    sizes = np.array([len(values) for values in samples])
    rows = np.repeat(np.arange(len(samples)), sizes)
    fraction, below = np.modf(np.interp(np.concatenate(samples), grid, np.arange(len(grid))))
    columns = np.concatenate([below, np.minimum(below + 1, len(grid) - 1)]).astype(np.intp)
    masses = np.concatenate([1 - fraction, fraction]) / np.tile(sizes[rows], 2)
    return np.asarray(sparse.coo_array((masses, (np.tile(rows, 2), columns)), (len(samples), len(grid))).toarray())
