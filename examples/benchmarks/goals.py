"""How quickly does a campaign find the best setting, beside BoTorch, or narrow one effect?

    python examples/benchmarks/goals.py RESULTS_FOLDER

The run resumes from the files that the folder holds.
"""

from functools import cache

import harness
import numpy as np
import pandas as pd
import torch
from dowhy import gcm
from processes import PROCESSES

import dowhy_bwgp as bwgp
from dowhy_bwgp import active_learning as al

FIRST_RUNS, FURTHER_RUNS, LAST_STEPS = 8, 22, 10


@cache
def search_space(name):
    """1,000 candidates, and the true expected outcome under each."""
    process = PROCESSES[name]
    candidates = al.make_candidates(dict.fromkeys(process.knobs, (0, 1)), num_candidates=1000)
    return candidates, np.array([process.expected(candidate) for candidate in candidates])


def campaign_search(process, candidates, first, run):
    """Each method yields the position of the candidate that it recommends, after each further run."""
    model = gcm.InvertibleStructuralCausalModel(process.graph.copy())
    campaign = al.Campaign(model, None, candidates, goal=al.Maximize(process.outcome))
    campaign.record_batch([(candidates[index], run(index)) for index in first])
    while True:
        setting = campaign.suggest().intervention[0]
        campaign.record(setting, run(candidates.index(setting)))
        yield candidates.index(campaign.best().intervention[0])


def botorch_search(process, candidates, first, run):
    from botorch.acquisition.logei import qLogNoisyExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    x, tried = torch.tensor(pd.DataFrame(candidates).to_numpy()), list(first)
    outcomes = [run(index)[process.outcome].item() for index in first]
    while True:
        model = SingleTaskGP(x[tried], torch.tensor(outcomes, dtype=torch.float64)[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        with torch.no_grad():
            if len(tried) > len(first):
                yield int(model.posterior(x[:, None]).mean.argmax())
            tried.append(int(qLogNoisyExpectedImprovement(model, x[tried])(x[:, None]).argmax()))
        outcomes.append(run(tried[-1])[process.outcome].item())


SEARCHES = {"Maximize": campaign_search, "BoTorch": botorch_search}


def search(name, seed, method):
    process, (candidates, values), rng = PROCESSES[name], search_space(name), np.random.default_rng(seed)
    gcm.util.general.set_random_seed(seed)
    torch.manual_seed(seed)
    # Neighbours in the candidates' sequence are spread over the space.
    first = (rng.integers(len(candidates)) + np.arange(FIRST_RUNS)) % len(candidates)
    steps = SEARCHES[method](process, candidates, first, lambda index: process.run(candidates[index], 1, rng))
    chosen, seconds = zip(*(harness.timed(next, steps) for _ in range(FURTHER_RUNS)), strict=True)
    regrets = (values.max() - values[list(chosen)]) / (values.max() - np.median(values))
    lines = {"step": range(1, FURTHER_RUNS + 1), "regret": regrets, "seconds": seconds}
    return pd.DataFrame({"name": name, "seed": seed, "method": method} | lines)


def report_searches(runs):
    lines = []
    for (name, method), own in runs.groupby(["name", "method"], sort=False):
        late, every = (own[own.step > start].groupby("seed").regret.mean() for start in (FURTHER_RUNS - LAST_STEPS, 0))
        lines.append(
            {
                "Process": name,
                "Method": method,
                "Regret, last ten steps": harness.mean_and_error(100 * late, 2),
                "All steps": harness.mean_and_error(100 * every, 2),
                "Seconds a step": f"{own.seconds.median():.2f}",
            }
        )
    return harness.markdown_table(lines)


# The numbers of further runs after which each method's interval is read.
LEARNERS = {
    "LearnEffect": (FURTHER_RUNS // 3, FURTHER_RUNS // 2),
    "Default goal": (FURTHER_RUNS,),
    "Random": (FURTHER_RUNS,),
}


def learn_effect(name, seed, method):
    """The effect of turning the first knob from 0.2 to 0.8, with the others at a setting that the seed picks."""
    process, (candidates, _), rng = PROCESSES[name], search_space(name), np.random.default_rng(seed)
    gcm.util.general.set_random_seed(seed)
    others = dict(zip(process.knobs, rng.uniform(0.2, 0.8, len(process.knobs)), strict=True))
    arms = [others | {process.knobs[0]: value} for value in (0.8, 0.2)]
    truth = process.expected(arms[0]) - process.expected(arms[1])
    model = gcm.InvertibleStructuralCausalModel(process.graph.copy())
    goal = al.LearnEffect(process.outcome, *arms) if method == "LearnEffect" else None
    campaign, lines = al.Campaign(model, None, candidates, goal=goal), []
    first = (rng.integers(len(candidates)) + np.arange(FIRST_RUNS)) % len(candidates)
    campaign.record_batch([(candidates[index], process.run(candidates[index], 1, rng)) for index in first])
    for step in LEARNERS[method]:
        while left := FIRST_RUNS + step - len(campaign.data):
            settings = rng.choice(candidates, left) if method == "Random" else campaign.suggest().intervention[:1]
            campaign.record_batch([(setting, process.run(setting, 1, rng)) for setting in settings])
        effect = bwgp.average_causal_effect(model, process.outcome, *arms, campaign.data.head(1)).summary().iloc[0]
        lower, upper = effect[["lower", "upper"]]
        lines.append({"step": step, "width": upper - lower, "covered": lower < truth < upper})
    return pd.DataFrame(lines).assign(name=name, seed=seed, method=method)


def report_effects(runs):
    """Geometric means of the widths, and of their ratios within a seed."""
    runs = runs.assign(arm=runs.method + ", " + runs.step.astype(str), log_width=np.log(runs.width))
    third, half = (f"LearnEffect, {step}" for step in LEARNERS["LearnEffect"])
    pairs = [(half, f"Default goal, {FURTHER_RUNS}"), (third, f"Random, {FURTHER_RUNS}")]
    lines = []
    for name, own in [*runs.groupby("name", sort=False), ("All", runs)]:
        logs, line = own.pivot_table("log_width", "seed", "arm", sort=False), {"Process": name}
        for arm, covered in own.groupby("arm", sort=False).covered:
            line[arm] = f"{np.exp(logs[arm].mean()):.3g} ({covered.mean():.0%})"
        for ours, rival in pairs:
            if {ours, rival} <= set(logs):
                ratio = np.exp((gaps := logs[ours] - logs[rival]).mean())
                line[f"{ours} ÷ {rival}"] = harness.plus_minus(ratio, ratio * gaps.sem(), 2)
        lines.append(line)
    return harness.markdown_table(lines)


def main(arguments=None):
    parser = harness.command_line(__doc__, "results")
    harness.add_subset(parser, "--processes", PROCESSES)
    harness.add_subset(parser, "--methods", [*SEARCHES, *LEARNERS])
    harness.add_seeds(parser, 20)
    options = parser.parse_args(arguments)
    harness.set_up()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for methods, measure, report in ((SEARCHES, search, report_searches), (LEARNERS, learn_effect, report_effects)):
        wanted = [
            {"name": name, "seed": seed, "method": method}
            for seed in seeds
            for name in options.processes
            for method in options.methods
            if method in methods
        ]
        if wanted:
            print(
                report(harness.resume_table(options.results / f"{measure.__name__}.csv", wanted, measure)), end="\n\n"
            )


if __name__ == "__main__":
    main()
