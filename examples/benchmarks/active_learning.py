"""Do the suggested experiments teach more than random ones, or than just observing?

    python examples/benchmarks/active_learning.py RESULTS_FOLDER [--plot docs/images/active_learning.png]

Each run is stored as it ends, so the same command resumes an interrupted benchmark. The tables print as Markdown.
"""

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from dowhy import gcm
from gpytorch.kernels import RBFKernel
from matplotlib.figure import Figure
from scipy.stats import norm, qmc

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning import Campaign, make_candidates
from dowhy_bwgp.datasets import Equation, KnownSCM

NOISE_VARIANCE = 0.1
NOISE = norm(0, np.sqrt(NOISE_VARIANCE))
NUM_OBSERVED = 20
POLICIES = {"ours": "Suggested", "random": "Random", "observe": "Observing only"}
COLOURS = {"ours": "#0072b2", "random": "#d55e00", "observe": "0.4"}
GRAPHS = {"chain": "Chain", "dag": "DAG"}
MECHANISMS = {"known": "Known hyperparameters", "gp": "GP, learnt", "bwgp": "BW-GP, learnt"}
# Experiments between refits. The slower settings go in batches.
BATCH_SIZES = {"chain": {"known": 1, "gp": 1, "bwgp": 5}, "dag": {"known": 5, "gp": 5, "bwgp": 10}}
# With known hyperparameters random choice runs on for this many budgets, to see when it catches up.
OVERTIME = 5


@dataclass(frozen=True)
class Problem:
    """Every equation has additive noise, and every function matters on [-reach, reach] in each of its parents."""

    scm: KnownSCM
    reach: float
    candidates: list[dict]
    cost: Callable[[dict], float]
    checkpoints: tuple[int, ...]  # The spends at which the loss is reported.

    @property
    def equations(self) -> dict[str, Equation]:
        return {node: source for node, source in self.scm.nodes.items() if isinstance(source, Equation)}

    @property
    def domains(self) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(self.scm.nodes, (-self.reach, self.reach))

    def run(self, intervention: dict, rng: np.random.Generator, num_rows: int = 1) -> pd.DataFrame:
        """Do an experiment."""
        _, noise = self.scm.sample(num_rows, seed=int(rng.integers(2**31)))
        return self.scm.counterfactuals(intervention, noise)

    def loss(self, model: gcm.ProbabilisticCausalModel) -> float:
        """The true Σₙ ∫ (f̂ₙ - fₙ)² dΠ, where f̂ₙ is the posterior mean of E[y|x]."""
        total = 0.0
        for node, equation in self.equations.items():
            points = self.reach * (2 * qmc.Sobol(len(equation.parents), seed=1).random(256) - 1)
            total += np.mean(
                (posterior_mean(model.causal_mechanism(node), points) - equation.function(0.0, *points.T)) ** 2
            )
        return float(total)


def posterior_mean(mechanism, parents) -> np.ndarray:
    """E[y|x], averaged over mirrored pairs of posterior draws, which is exact for a plain GP."""
    return mechanism.moments(parents, np.arange(1024).reshape(-1, 2)[::2].ravel())[0].mean(axis=(1, 2))


def chain() -> Problem:
    """Five nodes in a row. Any of the first four can be set to one of 25 values, at equal cost."""
    scm = KnownSCM(
        {
            "x1": NOISE,
            "x2": Equation.additive(["x1"], lambda x: 2 * np.sin(x), NOISE),
            "x3": Equation.additive(["x2"], lambda x: np.cos(x) + np.sin(x), NOISE),
            "x4": Equation.additive(["x3"], np.sin, NOISE),
            "x5": Equation.additive(["x4"], np.cos, NOISE),
        }
    )
    candidates = make_candidates(dict.fromkeys(["x1", "x2", "x3", "x4"], (-6, 6)), steps=25, observe=False)
    return Problem(scm, 6.0, candidates, lambda intervention: 1.0, (10, 20, 30))


def dag() -> Problem:
    """Three nodes with two parents each. One or two nodes can be set to 7 values, and deeper nodes cost more."""
    scm = KnownSCM(
        {
            "x1": NOISE,
            "x2": NOISE,
            "x3": Equation.additive(["x1", "x2"], lambda a, b: 2 * np.sin(a) + np.cos(b), NOISE),
            "x4": Equation.additive(["x2", "x3"], lambda a, b: b * np.cos(a / 2) + np.tanh(a), NOISE),
            "x5": Equation.additive(["x3", "x4"], lambda a, b: np.sin(a) + b**2 / 4, NOISE),
        }
    )
    prices = {"x1": 0.5, "x2": 0.5, "x3": 2.0, "x4": 4.0}
    candidates = make_candidates(dict.fromkeys(prices, (-3, 3)), steps=7, max_nodes=2)
    return Problem(scm, 3.0, candidates, lambda intervention: 1 + sum(map(prices.get, intervention)), (40, 80, 120))


PROBLEMS = {"chain": chain, "dag": dag}


def make_model(problem: Problem, mechanism: str, data: pd.DataFrame) -> gcm.InvertibleStructuralCausalModel:
    if mechanism == "known":
        kernel = RBFKernel()
        kernel.lengthscale = 1.0
        template = bwgp.GPMechanism(kernel=kernel, noise_variance=NOISE_VARIANCE, fit_hyperparameters=False)
    else:
        template = bwgp.GPMechanism() if mechanism == "gp" else bwgp.BWGPMechanism()
    return harness.assigned_model(problem.scm.graph, data, mechanism=template)


def follow_suggestions(problem, model, data, rng, batch_size: int) -> dict[float, float]:
    """Run a campaign, and return the loss at each checkpoint."""
    options = {"cost": problem.cost, "domains": problem.domains, "weights": dict.fromkeys(problem.equations, 1.0)}
    campaign = Campaign(model, data, problem.candidates, **options)
    losses = {0: problem.loss(model)}
    for checkpoint in problem.checkpoints:
        campaign.budget = checkpoint
        while not campaign.finished:
            batch = campaign.suggest(batch_size)["intervention"]
            campaign.record_batch([(intervention, problem.run(intervention, rng)) for intervention in batch])
        losses[checkpoint] = problem.loss(model)
    return losses


def choose_blindly(problem, model, data, rng, candidates: list[dict], checkpoints: list[int]) -> dict[float, float]:
    """Pick uniformly among the candidates that still fit, and fit afresh at each checkpoint."""
    frames, settings, spend, losses = [data], [{}] * len(data), 0.0, {}
    for checkpoint in checkpoints:
        while affordable := [candidate for candidate in candidates if spend + problem.cost(candidate) <= checkpoint]:
            settings.append(affordable[rng.integers(len(affordable))])
            frames.append(problem.run(settings[-1], rng))
            spend += problem.cost(settings[-1])
        intervened = pd.DataFrame([{node: node in setting for node in data} for setting in settings])
        bwgp.fit(model, pd.concat(frames, ignore_index=True), intervened=intervened)
        losses[checkpoint] = problem.loss(model)
    return losses


def run(problem: Problem, mechanism: str, policy: str, seed: int, batch_size: int) -> dict[float, float]:
    gcm.util.general.set_random_seed(seed)
    rng = np.random.default_rng(seed)
    data = problem.run({}, rng, NUM_OBSERVED)
    model = make_model(problem, mechanism, data)
    if policy == "ours":
        return follow_suggestions(problem, model, data, rng, batch_size)
    step, budget = problem.checkpoints[0], problem.checkpoints[-1]
    checkpoints = list(range(step, budget * (OVERTIME if (mechanism, policy) == ("known", "random") else 1) + 1, step))
    if policy == "observe":
        return choose_blindly(problem, model, data, rng, [{}], [budget] if mechanism == "bwgp" else checkpoints)
    return choose_blindly(problem, model, data, rng, problem.candidates, checkpoints)


def measure(problem: str, mechanism: str, policy: str, seed: int) -> dict:
    losses, seconds = harness.timed(run, PROBLEMS[problem](), mechanism, policy, seed, BATCH_SIZES[problem][mechanism])
    labels = {"problem": problem, "mechanism": mechanism, "policy": policy, "seed": seed}
    return {**labels, "losses": losses, "seconds": seconds}


def read_results(folder: Path) -> pd.DataFrame:
    runs = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    return pd.DataFrame(
        [{**r, "spend": float(spend), "loss": loss} for r in runs for spend, loss in r["losses"].items()]
    )


def summary(results: pd.DataFrame) -> str:
    lines = []
    for problem, mechanism in itertools.product(PROBLEMS, MECHANISMS):
        runs = results[(results.problem == problem) & (results.mechanism == mechanism)]
        budget = PROBLEMS[problem]().checkpoints[-1]
        final = runs[runs.spend == budget].groupby("policy").loss.agg(["mean", "sem", "median", "size"])
        if not {"ours", "random"} <= set(final.index):
            continue
        line = {"Graph": problem, "Mechanism": MECHANISMS[mechanism], "Seeds": final["size"]["ours"]}
        for policy, name in POLICIES.items():
            line[name] = harness.plus_minus(*final.loc[policy, ["mean", "sem"]], 3) if policy in final.index else "–"
        for statistic in ("mean", "median"):
            line[f"Ratio of {statistic}s"] = f"{final[statistic]['ours'] / final[statistic]['random']:.2f}"
        curve = runs[runs.policy == "random"].groupby("spend").loss.mean().cummin()
        catch_up = np.interp(-final["mean"]["ours"], -curve, curve.index, right=np.nan) / budget
        beyond = f"over {curve.index[-1] / budget:.0f}×" if mechanism == "known" else "–"
        line["Random's spend to match"] = beyond if np.isnan(catch_up) else f"{catch_up:.1f}×"
        lines.append(line)
    return harness.markdown_table(lines) if lines else "No comparison is complete yet."


def plot(results: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(10, 6), layout="constrained")
    axes = figure.subplots(len(PROBLEMS), len(MECHANISMS), sharey="row")
    for ax, (problem, mechanism) in zip(axes.flat, itertools.product(PROBLEMS, MECHANISMS), strict=True):
        spends = [0, *PROBLEMS[problem]().checkpoints]
        runs = results[(results.problem == problem) & (results.mechanism == mechanism) & results.spend.isin(spends)]
        for policy, own in runs.groupby("policy"):
            # All policies start from the same fit.
            curve = pd.concat([runs[runs.spend == 0], own[own.spend > 0]]).groupby("spend").loss.agg(["mean", "sem"])
            mean, error, colour = curve["mean"], curve["sem"], COLOURS[policy]
            ax.plot(mean, color=colour, marker="o", markersize=4)
            ax.fill_between(curve.index, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
            label, end = POLICIES[policy], (mean.index[-1], mean.iloc[-1])
            ax.annotate(label, end, (6, 0), textcoords="offset points", color=colour, va="center", size="small")
        ax.set_title(f"{GRAPHS[problem]}: {MECHANISMS[mechanism]}", loc="left", size="medium")
        ax.set(xticks=spends, xlim=(-0.05 * spends[-1], 1.45 * spends[-1]), yscale="log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines["bottom"].set_bounds(0, spends[-1])
    figure.suptitle(
        "For the same spend, suggested experiments leave far less error than random ones", x=0.01, ha="left"
    )
    figure.supxlabel("spent on experiments", size="medium")
    figure.supylabel("squared error of the learnt functions (mean ± standard error)", size="medium")
    figure.savefig(path, dpi=110)


def main(arguments: list[str] | None = None) -> None:
    parser = harness.command_line(__doc__, "results")
    harness.add_subset(parser, "--problems", PROBLEMS)
    harness.add_subset(parser, "--mechanisms", MECHANISMS)
    harness.add_subset(parser, "--policies", POLICIES)
    harness.add_seeds(parser, 10)
    harness.add_minutes(parser)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args(arguments)
    harness.set_up()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    wanted = itertools.product(options.mechanisms, options.problems, seeds, options.policies)
    runs = {
        options.results / f"{name}-{mechanism}-{policy}-{seed}.json": partial(measure, name, mechanism, policy, seed)
        for mechanism, name, seed, policy in wanted
    }
    harness.resume_files(runs, options.minutes)
    results = read_results(options.results)
    print(summary(results))
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
