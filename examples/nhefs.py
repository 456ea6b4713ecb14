"""What does quitting smoking do to weight, and to the risk of death?

    pip install causaldata && python examples/nhefs.py

The NHEFS rows and covariates are those of Hernán and Robins, Causal Inference: What If, who find 3.5 kg (2.5 to 4.5).
"""

import matplotlib.pyplot as plt
import networkx as nx
import pandas as pd
from causaldata import nhefs
from dowhy import gcm

import dowhy_bwgp as bwgp

gcm.config.disable_progress_bars()
gcm.util.general.set_random_seed(0)
data = nhefs.load_pandas().data.rename(columns={"wt82_71": "kg gained", "smkintensity82_71": "daily cigarettes added"})
data["quit"], data["sex"] = data.qsmk == 1, data.sex.astype(str).map({"0": "male", "1": "female"})
covariates = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]


def fitted(parents):
    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(parents).reverse())
    bwgp.assign_causal_mechanisms(model, data)
    gcm.fit(model, data)
    return model


quitting = fitted({"quit": covariates, "kg gained": ["quit", *covariates], "death": ["quit", *covariates]})
for outcome in ("death", "kg gained"):
    effect = bwgp.average_causal_effect(quitting, outcome, {"quit": True}, {"quit": False}, data)
    print(effect, effect.summary(by=["sex", pd.cut(data.age, [24, 45, 74])]).round(3).to_string(), "", sep="\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
effect.sensitivity([-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3]).plot(ax=left)
cutting_down = fitted({"kg gained": ["daily cigarettes added", *covariates]})
bwgp.dose_response(cutting_down, "kg gained", "daily cigarettes added", range(-35, 26, 5)).plot(ax=right)
figure.savefig("nhefs.png")
