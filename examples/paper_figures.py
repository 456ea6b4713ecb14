"""Redraw Figures 2 and 3 of the BW-GP paper: a GP beside a BW-GP on the SCM of its Eq. 2.

    python examples/paper_figures.py [PICTURE]

Both models see 174 rows with x1 below 0.6, and are asked about all of (0, 1).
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
FACT = {"x1": 0.22, "x2": 0.08}


def fit(graph, training, mechanism):
    model = gcm.InvertibleStructuralCausalModel(graph)
    bwgp.assign_causal_mechanisms(model, training, mechanism=mechanism)
    gcm.fit(model, training)
    return model


def true_counterfactuals():
    """What the fact would have been at a random x1, each time under another φ."""
    noise = pd.DataFrame({"x1": [FACT["x1"]], "x2": [FACT["x2"] / FACT["x1"]]})
    return pd.concat(
        rank_shuffling_scm(phi).counterfactuals({"x1": x1}, noise)
        for phi, x1 in np.random.uniform(size=(NUM_POINTS, 2))
    )


def draw_panel(axes, title, truth, samples):
    axes.axvspan(TRAINING_LIMIT, 1, color="0.94", label="no training data")
    axes.scatter(truth.x1, truth.x2, s=6, color="tab:blue", alpha=0.35, linewidths=0, label="truth, over all φ")
    axes.scatter(samples.x1, samples.x2, s=6, color="tab:orange", alpha=0.7, linewidths=0, label="model")
    axes.set(title=title, xlabel="x1", ylabel="x2", xlim=(0, 1), ylim=(-0.3, 1.2))
    axes.label_outer()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("picture", nargs="?", default="paper_figures.png")
    picture = parser.parse_args(arguments).picture
    gcm.util.general.set_random_seed(0)
    gcm.config.disable_progress_bars()

    scm = rank_shuffling_scm(phi=0.5)
    observed, _ = scm.sample(NUM_POINTS)
    training = observed[observed.x1 < TRAINING_LIMIT].head(174)
    counterfactual_truth = true_counterfactuals()
    anywhere = {"x1": lambda _: np.random.uniform()}
    # A fact that is repeated gets another posterior draw in each row.
    facts = pd.DataFrame([FACT] * NUM_POINTS)

    figure = Figure(figsize=(9, 7), layout="constrained")
    columns = figure.subplots(2, 2, sharex=True, sharey=True).T
    mechanisms = {"GP": bwgp.GPMechanism(), "BW-GP": bwgp.BWGPMechanism()}
    for (top, bottom), (name, mechanism) in zip(columns, mechanisms.items(), strict=True):
        model = fit(scm.graph, training, mechanism)
        interventional = gcm.interventional_samples(model, anywhere, num_samples_to_draw=NUM_POINTS)
        counterfactual = gcm.counterfactual_samples(model, anywhere, observed_data=facts)
        draw_panel(top, f"{name}: interventional (Figure 2)", observed, interventional)
        draw_panel(bottom, f"{name}: counterfactual (Figure 3)", counterfactual_truth, counterfactual)
        bottom.plot(FACT["x1"], FACT["x2"], "ks", markersize=4, label="fact")
    columns[0, 1].legend(loc="upper left", markerscale=2)
    figure.savefig(picture, dpi=110)
    print(f"Saved {picture}")


if __name__ == "__main__":
    main()
