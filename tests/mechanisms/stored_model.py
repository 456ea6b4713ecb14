"""Makes format_N.pkl.gz for the present format: a fitted model with every kind of mechanism, and its answers.

The file stands for the models that users have saved. Never make it again: for a new format, add a new file.

    python tests/mechanisms/stored_model.py
"""

import gzip
import pickle
from pathlib import Path

import gpytorch
import networkx as nx
import numpy as np
import pandas as pd
from dowhy import gcm

import dowhy_bwgp as bwgp
from dowhy_bwgp.storage import FORMAT_VERSION


def main():
    gcm.config.disable_progress_bars()
    gcm.util.general.set_random_seed(0)
    x, u = np.random.normal(size=(2, 30))
    columns = {
        "x": x,
        "plain": x + u,
        "warped": np.exp(x + u / 4),
        "flag": x + u > 0,
        "count": np.floor(np.exp(1 + x + u / 4)),
        "grade": pd.qcut(x + u, 2, labels=["low", "high"]),
        "colour": np.array(["red", "green", "blue"])[np.arange(30) % 3],
    }
    data = pd.DataFrame(columns)
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("x", node) for node in data if node != "x"]))
    model.set_causal_mechanism("plain", bwgp.GPMechanism(kernel=gpytorch.kernels.RBFKernel()))
    bwgp.assign_causal_mechanisms(model, data, kinds={"count": "count"})
    gcm.fit(model, data)
    answers = gcm.counterfactual_samples(model, {"x": lambda x: x + 1}, observed_data=data)
    # Frames are stored as lists, since pandas does not promise to open its own old pickles.
    stored = {"model": model, "facts": data.to_dict("list"), "answers": answers.to_dict("list")}
    with gzip.open(Path(__file__).with_name(f"format_{FORMAT_VERSION}.pkl.gz"), "xb") as file:
        pickle.dump(stored, file, protocol=4)


if __name__ == "__main__":
    main()
