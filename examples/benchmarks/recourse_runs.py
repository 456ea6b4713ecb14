"""Measuring one method in one setting: validity, cost, time and MMD."""

import itertools
import time
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from dowhy import gcm
from recourse_settings import Task, make_task
from scipy.spatial.distance import cdist, pdist

import dowhy_bwgp as bwgp
from dowhy_bwgp import recourse

THRESHOLD = 0.5 + 1e-9  # The protocol asks for more than 0.5, and a forest's score can be exactly 0.5.
MMD_REPEATS = 20
GRID_BINS, GRID_DRAWS = 10, 100


@dataclass(frozen=True)
class Method:
    """A model and a way of asking it. Without a `confidence`, the constraint is the paper's lower bound."""

    model: str
    facts: str = "training"
    noise_correlation: float = 1.0
    confidence: float | None = None


METHODS = {
    **{name: Method(name) for name in ("oracle", "linear", "dowhy", "gp", "bwgp")},
    **{f"cate-{name}": Method(name, noise_correlation=0.0) for name in ("oracle", "gp", "bwgp")},
    **{f"fresh-{name}": Method(name, "fresh") for name in ("oracle", "linear", "dowhy", "gp", "bwgp")},
}


def measure(method: Method, model, task: Task) -> dict:
    return measure_recourse(method, model, task) | measure_mmd(method, model, task)


def measure_recourse(method: Method, model, task: Task) -> dict:
    """Find recourse for the task's facts, and judge it in the true SCM with each individual's own noise."""
    facts, noise = task.facts[method.facts]
    if method.confidence is None:
        goal = {"constraint": recourse.LowerConfidenceBound(task.num_sd)}
    else:
        goal = {"confidence": method.confidence}
    start = time.process_time()
    result = recourse.find_recourse(
        model,
        task.classifier,
        facts,
        task.actionable,
        threshold=THRESHOLD,
        noise_correlation=method.noise_correlation,
        reference_data=task.training,
        n_jobs=1,
        **goal,
    )
    seconds = (time.process_time() - start) / len(facts)
    summary = result.summary()
    succeeds = task.score(task.scm.counterfactuals(result.actions, noise)) > 0.5
    return {
        "found": summary.found.tolist(),
        "valid": (summary.found & succeeds).tolist(),
        "cost": task.cost(facts, result.actions).tolist(),
        "success_probability": summary.success_probability.tolist(),
        "seconds": seconds,
    }


def measure_mmd(method: Method, model, task: Task) -> dict:
    """MMD between the model's and the true counterfactuals, one per fact, with the roots redrawn from the truth.

    "mmd" redraws the roots apart for the two samples, so that even the true model is above zero. "paired_mmd" gives
    both the same roots.
    """
    facts, noise = task.facts[method.facts]
    roots = [node for node, degree in task.scm.graph.in_degree if degree == 0]

    def redraw() -> tuple[pd.DataFrame, np.ndarray]:
        prior = task.scm.sample(len(facts))[1].set_axis(facts.index)
        truth = task.scm.counterfactuals(prior[roots], noise if method.noise_correlation else prior)
        return prior[roots], truth.to_numpy()

    apart, paired = [], []
    for _ in range(MMD_REPEATS):
        (values, truth), (_, other_truth) = redraw(), redraw()
        bandwidth = np.median(pdist(np.vstack([truth, other_truth])))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* no posterior")  # The baselines are not meant to have one.
            answer = bwgp.counterfactual_distribution(
                model, values, facts, num_samples=1, noise_correlation=method.noise_correlation
            )
        sample = answer.samples[facts.columns].to_numpy(dtype=float)
        apart.append(mmd(sample, other_truth, bandwidth))
        paired.append(mmd(sample, truth, bandwidth))
    return {"mmd": float(np.mean(apart)), "paired_mmd": float(np.mean(paired))}


def mmd(first: np.ndarray, second: np.ndarray, bandwidth: float) -> float:
    """The distance between the samples' mean embeddings under an RBF kernel (not its square)."""

    def mean_kernel(a, b):
        return np.exp(-cdist(a, b, "sqeuclidean") / (2 * bandwidth**2)).mean()

    return np.sqrt(max(mean_kernel(first, first) + mean_kernel(second, second) - 2 * mean_kernel(first, second), 0))


def grid_search(model, task: Task, fact: pd.DataFrame) -> float:
    """The cost of the best action on a grid over every set of nodes, with one DoWhy call for each action."""
    ranges = task.training.max() - task.training.min()
    grids = [[None, *np.linspace(task.training[n].min(), task.training[n].max(), GRID_BINS)] for n in task.actionable]
    copies = fact.loc[fact.index.repeat(GRID_DRAWS)]
    best = np.inf
    for values in itertools.product(*grids):
        action = {node: value for node, value in zip(task.actionable, values, strict=True) if value is not None}
        interventions = {node: lambda _, value=value: value for node, value in action.items()}
        scores = task.score(gcm.counterfactual_samples(model, interventions, observed_data=copies))
        if scores.mean() - task.num_sd * scores.std() > 0.5:
            best = min(best, np.hypot.reduce([0, *((action[n] - fact[n].item()) / ranges[n] for n in action)]))
    return float(best)


def true_grid_costs(task: Task) -> list[float]:
    """Each fact's cheapest valid action on the grid of Karimi et al.'s code, which is twice as wide as the data."""
    training = task.training[task.actionable]
    ends = zip(2 * training.min() - training.mean(), 2 * training.max() - training.mean(), strict=True)
    grids = [[np.nan, *np.linspace(low, high, GRID_BINS)] for low, high in ends]
    actions = pd.DataFrame(itertools.product(*grids), columns=task.actionable)
    facts, noise = task.facts["training"]

    def cheapest(label) -> float:
        costs = task.cost(facts.loc[[label] * len(actions)].set_axis(actions.index), actions).sort_values()
        for start in range(0, len(costs), 1000):
            batch = costs.iloc[start : start + 1000]
            copies = noise.loc[[label] * len(batch)].set_axis(batch.index)
            valid = batch[task.score(task.scm.counterfactuals(actions.loc[batch.index], copies)) > 0.5]
            if len(valid):
                return valid.iloc[0]
        return np.nan

    return [cheapest(label) for label in facts.index]


def repeat_oracle(setting: str, seed: int, individuals: int) -> dict:
    """The oracle's mean cost with new data and a new classifier, by our search and on the grid."""
    task = make_task(setting, seed, individuals)
    record = measure_recourse(METHODS["oracle"], task.scm.causal_model(), task)
    return {"cost": np.array(record["cost"])[record["valid"]].mean(), "grid_cost": np.nanmean(true_grid_costs(task))}


def race_grid_search(model, task: Task, position: int) -> dict:
    """One individual, alone in the call, by `find_recourse` and by the grid search."""
    fact = task.facts["fresh"][0].iloc[[position]]
    constraint = recourse.LowerConfidenceBound(task.num_sd)
    start = time.process_time()
    result = recourse.find_recourse(
        model, task.classifier, fact, task.actionable, constraint=constraint, threshold=THRESHOLD, n_jobs=1
    )
    middle = time.process_time()
    grid_cost = grid_search(model, task, fact)
    return {
        "cost": task.cost(fact, result.actions).item() if result.summary().found.item() else np.inf,
        "seconds": middle - start,
        "grid_cost": grid_cost,
        "grid_seconds": time.process_time() - middle,
    }
