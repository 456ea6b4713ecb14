"""Redraw Figures 2 and 3 of the BW-GP paper: a GP beside a BW-GP on the SCM of its Eq. 2.

    python examples/paper_figures.py [PICTURE]

Both models see 174 rows with x1 below 0.6, and are asked about all of (0, 1). Any unit's x2 is drawn with
`noise_correlation=0`, which ignores the observed unit's noise.
"""

import argparse

import numpy as np
import pandas as pd
from dowhy import gcm
from matplotlib.figure import Figure

import dowhy_bwgp as bwgp
from dowhy_bwgp.datasets import rank_shuffling_scm

NUM_POINTS = 1000
TRAINING_LIMIT = 0.6
FACT = pd.DataFrame({"x1": [0.22], "x2": [0.08]})
GRID = np.linspace(0, 1, 41)
QUANTILES = [0.05, 0.5, 0.95]


def fit(graph, training, mechanism):
    model = gcm.InvertibleStructuralCausalModel(graph)
    bwgp.assign_causal_mechanisms(model, training, mechanism=mechanism)
    gcm.fit(model, training)
    return model


def model_quantiles(model, noise_correlation):
    """Quantiles of x2 along the grid. Every call takes the same draws, which keeps the curves smooth."""
    answers = (
        bwgp.counterfactual_distribution(model, {"x1": x1}, FACT, num_samples=4000, noise_correlation=noise_correlation)
        for x1 in GRID
    )
    return np.transpose([answer.samples.x2.quantile(QUANTILES) for answer in answers])


def draw_panel(axes, title, quantiles, colour):
    lower, median, upper = quantiles
    axes.fill_between(GRID, lower, upper, color=colour, alpha=0.3, linewidth=0)
    axes.plot(GRID, median, color=colour)
    axes.set_title(title, loc="left", size="medium")
    axes.set(xlabel="cause x1, set to", ylabel="effect x2", xlim=(0, 1), ylim=(-0.2, 1.05))
    axes.spines[["top", "right"]].set_visible(False)
    axes.label_outer()


def draw(models, training):
    figure = Figure(figsize=(9, 6.6), layout="constrained")
    columns = figure.subplots(2, 2, sharex=True, sharey=True).T
    for (top, bottom), (name, model) in zip(columns, models.items(), strict=True):
        draw_panel(top, f"{name}: any unit (the paper's Figure 2)", model_quantiles(model, 0), "#0072b2")
        draw_panel(bottom, f"{name}: one observed unit (Figure 3)", model_quantiles(model, 1), "#d55e00")
        top.scatter(training.x1, training.x2, 6, "0.35", alpha=0.6, linewidths=0)
        top.axvline(TRAINING_LIMIT, color="0.75", linewidth=0.8, zorder=0)
        top.text(TRAINING_LIMIT - 0.015, 0.97, "training rows end here", color="0.4", ha="right", size="small")
        bottom.plot(FACT.x1, FACT.x2, "o", color="0.2", zorder=3)
        # x2 / x1 is uniform for any unit. Over all φ it is so for the fact too, once x1 reaches 0.5.
        rank = (FACT.x2 / FACT.x1).item()
        for level in (QUANTILES[0], QUANTILES[-1]):
            top.plot([0, 1], [0, level], "k--", linewidth=1)
            bottom.plot([0.5, 1], [level / 2, level], "k--", linewidth=1)
        bottom.plot([0, 0.5], [0, rank / 2], "k--", linewidth=1)
        bottom.text(0.48, 0.47, "from 0.5 up, ranks\nmay be shuffled", ha="right", va="center", size="small")
    top, bottom = columns[0]
    legend = {
        "training rows": top.collections[-1],
        "the truth's 90% range": top.lines[-1],
        "any unit: median and 90%": (top.collections[0], top.lines[0]),
        "this unit: median and 90%": (bottom.collections[0], bottom.lines[0]),
        "this unit, as observed": bottom.lines[1],
    }
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle("The BW-GP follows the growing noise. Neither model foresees shuffled ranks.", x=0.01, ha="left")
    return figure


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", nargs="?", default="paper_figures.png")
    picture = parser.parse_args(arguments).picture
    gcm.util.general.set_random_seed(0)
    gcm.config.disable_progress_bars()

    scm = rank_shuffling_scm(phi=0.5)
    observed, _ = scm.sample(NUM_POINTS)
    training = observed[observed.x1 < TRAINING_LIMIT].head(174)
    mechanisms = {"GP": bwgp.GPMechanism(), "BW-GP": bwgp.BWGPMechanism()}
    models = {name: fit(scm.graph, training, mechanism) for name, mechanism in mechanisms.items()}
    draw(models, training).savefig(picture, dpi=110)
    print(f"Saved {picture}")


if __name__ == "__main__":
    main()
