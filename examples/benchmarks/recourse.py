"""The BW-GP paper's Tables 1 and 2: is the advice valid, what does it cost, and how long does it take to find?

    python examples/benchmarks/recourse.py RESULTS_FOLDER

Each result is stored as it arrives, so the same command resumes an interrupted run. To measure a method again, delete
its files. The tables print as Markdown. Times are CPU seconds on one thread.
"""

import itertools
from dataclasses import dataclass
from functools import cache, partial

import harness
import numpy as np
import pandas as pd
from dowhy import gcm
from recourse_report import report
from recourse_settings import SETTINGS, Task, fit_model, make_task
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
# How many individuals also get the grid search, which has 11 times the actions on the loan SCM.
RACES = {"linear": 2, "non-linear": 2, "non-additive": 2}
# The oracle is repeated on other data, to show how much its cost depends on the draw.
ORACLE_REPEATS = 5
RUNS = [*METHODS, "repeat", "race"]


def measure(method: Method, model, task: Task) -> dict:
    return measure_recourse(method, model, task) | measure_mmd(method, model, task)


def measure_recourse(method: Method, model, task: Task) -> dict:
    """Find recourse for the task's facts, and judge it in the true SCM with each individual's own noise."""
    facts, noise = task.facts[method.facts]
    if method.confidence is None:
        goal = {"constraint": recourse.LowerConfidenceBound(task.num_sd)}
    else:
        goal = {"confidence": method.confidence}
    result, seconds = harness.timed(
        recourse.find_recourse,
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
    summary = result.summary()
    succeeds = task.score(task.scm.counterfactuals(result.actions, noise)) > 0.5
    return {
        "found": summary.found.tolist(),
        "valid": (summary.found & succeeds).tolist(),
        "cost": task.cost(facts, result.actions).tolist(),
        "success_probability": summary.success_probability.tolist(),
        "seconds": seconds / len(facts),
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
    for repeat in range(MMD_REPEATS):
        (values, truth), (_, other_truth) = redraw(), redraw()
        bandwidth = np.median(pdist(np.vstack([truth, other_truth])))
        answer = bwgp.counterfactual_distribution(
            model, values, facts, num_samples=1, noise_correlation=method.noise_correlation, seed=repeat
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
    options = {"constraint": recourse.LowerConfidenceBound(task.num_sd), "threshold": THRESHOLD, "n_jobs": 1}
    result, seconds = harness.timed(recourse.find_recourse, model, task.classifier, fact, task.actionable, **options)
    grid_cost, grid_seconds = harness.timed(grid_search, model, task, fact)
    cost = task.cost(fact, result.actions).item() if result.summary().found.item() else np.inf
    return {"cost": cost, "seconds": seconds, "grid_cost": grid_cost, "grid_seconds": grid_seconds}


def main(arguments=None):
    parser = harness.command_line(__doc__, "results")
    harness.add_subset(parser, "--settings", SETTINGS)
    harness.add_subset(parser, "--methods", RUNS)
    parser.add_argument("--individuals", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="tune from 1000 up; use a new folder for each seed")
    harness.add_minutes(parser)
    options = parser.parse_args(arguments)
    harness.set_up()

    @cache
    def task_of(setting):
        return make_task(setting, options.seed, options.individuals)

    @cache
    def model_of(setting, name):
        return fit_model(name, task_of(setting), options.seed)

    def run(setting, method, number):
        gcm.util.general.set_random_seed(options.seed)
        if method == "repeat":
            return repeat_oracle(setting, options.seed + number, max(options.individuals // 2, 1))
        model = model_of(setting, "bwgp" if method == "race" else METHODS[method].model)
        gcm.util.general.set_random_seed(options.seed)
        if method == "race":
            return race_grid_search(model, task_of(setting), number)
        return measure(METHODS[method], model, task_of(setting))

    runs = {}
    for setting, method in itertools.product(options.settings, options.methods):
        counts = {"race": RACES.get(setting, 0), "repeat": ORACLE_REPEATS}
        for number in range(counts.get(method, 1)):
            path = options.results / setting / (f"{method}.json" if method in METHODS else f"{method}-{number}.json")
            runs[path] = partial(run, setting, method, number)
    harness.resume_files(runs, options.minutes)
    print(report(options.results))


if __name__ == "__main__":
    main()
