"""What no data can identify, and how `noise_correlation` brackets it.

    python examples/unidentifiable.py [PICTURE]

In the SCMs of the BW-GP paper's Eq. 2, a unit's rank in the noise moves round by φ when x1 passes 0.5. Every φ gives
the same observations and the same experiments, so one fitted model has to serve for all of them. The default,
`noise_correlation=1`, assumes that ranks are kept, which is true only for φ = 0. Lower values trust the fact's
rank less, and 0 ignores it. A conclusion that holds from 1 down to 0 does not rest on that assumption.
"""

import argparse

import numpy as np
import pandas as pd
from dowhy import gcm
from matplotlib.figure import Figure

import dowhy_bwgp as bwgp
from dowhy_bwgp.datasets import rank_shuffling_scm

PHIS = (0, 0.1, 0.25, 0.5)
CORRELATIONS = (1, 0.9, 0.5, 0)


def intervals(model, new_x1, facts, correlation):
    """The 90% interval for x2 of each fact."""
    answer = bwgp.counterfactual_distribution(model, {"x1": new_x1}, facts, noise_correlation=correlation)
    return answer.summary(level=0.9).xs("x2", level=-1)[["lower", "upper"]].astype(float)


def coverage_table(model):
    """How often the interval holds the truth, when units with x1 below 0.5 are moved to 0.8."""
    data, noise = rank_shuffling_scm(0).sample(400, seed=1)
    facts, noise = data[data.x1 < 0.5], noise[data.x1 < 0.5]  # Below 0.5 the facts do not depend on φ.
    truths = {phi: rank_shuffling_scm(phi).counterfactuals({"x1": 0.8}, noise).x2 for phi in PHIS}
    table = {}
    for correlation in CORRELATIONS:
        band = intervals(model, 0.8, facts, correlation)
        table[correlation] = {"mean width": (band.upper - band.lower).mean()} | {
            f"coverage, φ={phi}": truth.between(band.lower, band.upper).mean() for phi, truth in truths.items()
        }
    return pd.DataFrame(table).T.rename_axis("noise_correlation")


def plot_one_fact(model, x1=0.22, x2=0.08):
    grid = np.linspace(0.02, 1, 99)
    facts = pd.DataFrame({"x1": x1, "x2": x2}, index=range(len(grid)))
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for correlation, colour in ((0, "#deebf7"), (0.9, "#9ecae1"), (1, "#4292c6")):
        band = intervals(model, grid, facts, correlation)
        axes.fill_between(grid, band.lower, band.upper, color=colour, label=f"90%, noise_correlation={correlation}")
    for phi, style in zip(PHIS, ("-", "--", "-.", ":"), strict=True):
        truth = rank_shuffling_scm(phi).counterfactuals({"x1": grid}, facts.assign(x2=x2 / x1))
        axes.plot(grid, truth.x2, style, color="black", linewidth=1, label=f"truth if φ={phi}")
    axes.plot(x1, x2, "s", color="tab:orange", label="fact")
    axes.set(xlabel="x1 set to", ylabel="counterfactual x2", title="Four SCMs that no data can tell apart")
    axes.legend(loc="upper left")
    return figure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", nargs="?", default="unidentifiable.png")
    picture = parser.parse_args(arguments).picture
    gcm.util.general.set_random_seed(0)
    gcm.config.disable_progress_bars()

    scm = rank_shuffling_scm(0)
    data, _ = scm.sample(250, seed=0)
    model = gcm.InvertibleStructuralCausalModel(scm.graph)
    bwgp.assign_causal_mechanisms(model, data)
    gcm.fit(model, data)

    print(coverage_table(model).round(2).to_string())
    plot_one_fact(model).savefig(picture, dpi=110)
    print(f"Saved {picture}")


if __name__ == "__main__":
    main()
