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
ARROW = {"arrowstyle": "->", "color": "0.2", "shrinkB": 5, "relpos": (1, 0)}


def intervals(model, new_x1, facts, correlation, num_samples=1000):
    """The 90% interval for x2 of each fact."""
    answer = bwgp.counterfactual_distribution(
        model, {"x1": new_x1}, facts, num_samples=num_samples, noise_correlation=correlation
    )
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
    fact, grid = pd.DataFrame({"x1": [x1], "x2": [x2]}), np.linspace(0, 1, 41)
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    bands = ((0, "ignored", "#dcebf5"), (0.9, "mostly kept", "#a3cbe5"), (1, "kept", "#4a9bd0"))
    for correlation, rank, colour in bands:
        # Calls on the same fact share their draws, which keeps the band smooth.
        band = pd.concat(intervals(model, new_x1, fact, correlation, num_samples=10_000) for new_x1 in grid)
        label = f"rank {rank}: noise_correlation={correlation}"
        axes.fill_between(grid, band.lower, band.upper, color=colour, linewidth=0, label=label)
    axes.plot([0, 0.5], [0, 0.5 * x2 / x1], "k--", linewidth=1.2)
    for phi in PHIS:
        ends = [rank_shuffling_scm(phi).counterfactuals({"x1": end}, fact / [1, x1]).x2.item() for end in (0.5, 1)]
        axes.plot([0.5, 1], ends, "k--", linewidth=1.2)
        axes.annotate(f"truth if φ = {phi}", (1, ends[1]), (5, 0), textcoords="offset points", va="center")
    axes.plot(x1, x2, "o", color="0.2")
    axes.annotate("as observed", (x1, x2), (0, 60), textcoords="offset points", ha="right", arrowprops=ARROW)
    axes.set(xlabel="cause x1, set to", ylabel="what this unit's x2 would have been", xlim=(0, 1))
    axes.set_title("Four truths fit the same data, and only the widest interval holds them all", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="90% interval, with the unit's", alignment="left", loc="upper left", frameon=False, reverse=True)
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
