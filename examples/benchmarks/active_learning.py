"""Do the suggested experiments teach more than random ones, or than just observing?

    python examples/benchmarks/active_learning.py RESULTS_FOLDER [--plot docs/images/active_learning.png]

Each run is stored as it ends, so the same command resumes an interrupted benchmark. The tables print as Markdown.
"""

import argparse
import itertools
import json
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from active_learning_problems import NOISE_VARIANCE, PROBLEMS, Problem
from dowhy import gcm
from gpytorch.kernels import RBFKernel
from markdown_table import markdown_table

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning import Campaign

NUM_OBSERVED = 20
POLICIES = {"ours": "Suggested", "random": "Random", "observe": "Observing only"}
MECHANISMS = {"known": "Known hyperparameters", "gp": "GP, learnt", "bwgp": "BW-GP, learnt"}
# Experiments between refits. The slower settings go in batches.
BATCH_SIZES = {"chain": {"known": 1, "gp": 1, "bwgp": 5}, "dag": {"known": 5, "gp": 5, "bwgp": 10}}
# With known hyperparameters random choice runs on for this many budgets, to see when it catches up.
OVERTIME = 5


def make_model(problem: Problem, mechanism: str, data: pd.DataFrame) -> gcm.InvertibleStructuralCausalModel:
    if mechanism == "known":
        kernel = RBFKernel()
        kernel.lengthscale = 1.0
        template = bwgp.GPMechanism(kernel=kernel, noise_variance=NOISE_VARIANCE, fit_hyperparameters=False)
    else:
        template = bwgp.GPMechanism() if mechanism == "gp" else bwgp.BWGPMechanism()
    model = gcm.InvertibleStructuralCausalModel(problem.scm.graph)
    bwgp.assign_causal_mechanisms(model, data, mechanism=template)
    return model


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
            line[name] = "{mean:.3f} ± {sem:.3f}".format(**final.loc[policy]) if policy in final.index else "–"
        for statistic in ("mean", "median"):
            line[f"Ratio of {statistic}s"] = f"{final[statistic]['ours'] / final[statistic]['random']:.2f}"
        curve = runs[runs.policy == "random"].groupby("spend").loss.mean().cummin()
        catch_up = np.interp(-final["mean"]["ours"], -curve, curve.index, right=np.nan) / budget
        beyond = f"over {curve.index[-1] / budget:.0f}×" if mechanism == "known" else "–"
        line["Random's spend to match"] = beyond if np.isnan(catch_up) else f"{catch_up:.1f}×"
        lines.append(line)
    return markdown_table(lines) if lines else "No comparison is complete yet."


def plot(results: pd.DataFrame, path: Path) -> None:
    figure, axes = plt.subplots(len(PROBLEMS), len(MECHANISMS), figsize=(11, 6), sharey="row", layout="constrained")
    for ax, (problem, mechanism) in zip(axes.flat, itertools.product(PROBLEMS, MECHANISMS), strict=True):
        runs = results[(results.problem == problem) & (results.mechanism == mechanism)]
        for colour, (policy, name) in zip(["C0", "C1", "C7"], POLICIES.items(), strict=True):
            # All policies start from the same fit.
            shown = runs[(runs.policy == policy) | ((runs.policy == "ours") & (runs.spend == 0))]
            curve = shown.groupby("spend").loss.agg(["mean", "sem"])
            if (runs.policy == policy).any():
                ax.plot(
                    curve["mean"], color=colour, marker="o", markersize=3, label=name, zorder=2 + (policy == "ours")
                )
                band = curve["mean"] - curve["sem"], curve["mean"] + curve["sem"]
                ax.fill_between(curve.index, *band, color=colour, alpha=0.2, linewidth=0)
        ax.set(title=f"{problem}: {MECHANISMS[mechanism]}", xlabel="Spend", yscale="log")
        ax.grid(alpha=0.3)
    figure.supylabel("True loss (mean ± standard error)")
    figure.legend(*axes[0, 1].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--mechanisms", nargs="+", choices=MECHANISMS, default=list(MECHANISMS))
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=np.inf, help="start no run after this much CPU time")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args(arguments)
    gcm.config.disable_progress_bars()
    gcm.config.set_default_n_jobs(1)
    options.results.mkdir(parents=True, exist_ok=True)

    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for mechanism, name, seed, policy in itertools.product(
        options.mechanisms, options.problems, seeds, options.policies
    ):
        path = options.results / f"{name}-{mechanism}-{policy}-{seed}.json"
        if path.exists() or time.process_time() > 60 * options.minutes:
            continue
        start = time.process_time()
        losses = run(PROBLEMS[name](), mechanism, policy, seed, BATCH_SIZES[name][mechanism])
        labels = {"problem": name, "mechanism": mechanism, "policy": policy, "seed": seed}
        path.write_text(json.dumps({**labels, "losses": losses, "seconds": time.process_time() - start}))

    results = read_results(options.results)
    print(summary(results))
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
