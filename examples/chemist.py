"""Find the best recipe for a two-stage reaction, from no data at all.

To adapt it, draw your own graph and knobs, and put your measurements in place of `run_in_the_lab`.
"""

import joblib
import networkx as nx
import numpy as np
import pandas as pd
from dowhy import gcm

from dowhy_bwgp import active_learning as al


def run_in_the_lab(recipe):
    """One row, with a column for each stage that was measured."""
    rate = np.exp((recipe["temperature"] - 70) / 30)
    conversion = 100 * (1 - np.exp(-0.5 * rate * recipe["hours"])) + np.random.normal(0, 1.5)
    impurity = 2 * rate**2 + 3 * (recipe["pH"] - 6) ** 2 + np.random.normal(0, 1)
    isolated = 0.95 * conversion * (1 - impurity / 100) + np.random.normal(0, 1)
    return pd.DataFrame({"conversion": [conversion], "impurity": [impurity], "yield": [isolated]})


def run_next(campaign):
    recipe = campaign.suggest().intervention[0]
    campaign.record(recipe, run_in_the_lab(recipe))
    campaign.save("campaign.pkl")


gcm.util.general.set_random_seed(0)
gcm.config.disable_progress_bars()
causes = {
    "conversion": ["temperature", "hours"],
    "impurity": ["temperature", "pH"],
    "yield": ["conversion", "impurity"],
}
model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(causes).reverse())
recipes = al.make_candidates({"temperature": (40, 110), "hours": (1, 4), "pH": (4, 9)}, steps=8, together=True)
campaign = al.Campaign(model, None, recipes, goal=al.Maximize("yield"), budget=16)
print(campaign)
for _ in range(10):
    run_next(campaign)

# A decimal point slips. The warning names the experiment.
recipe = campaign.suggest().intervention[0]
measured = run_in_the_lab(recipe)
campaign.record(recipe, measured.assign(**{"yield": 10 * measured["yield"]}))
campaign.correct(campaign.history.index[-1], measured)

# A flask breaks.
campaign.record_failure(campaign.suggest().intervention[0])
campaign.save("campaign.pkl")

# The next morning.
campaign = joblib.load("campaign.pkl")
while not campaign.finished:
    run_next(campaign)

best = campaign.best().head(3)
print(pd.DataFrame(list(best.pop("intervention"))).join(best).round(2).to_string(index=False))
campaign.plot().figure.savefig("chemist.png", dpi=150)
