"""Advice for refused loan applicants: what to change, what else will move, and how likely it is to work.

    python examples/loan_recourse.py [PLOT.png]

The applicants come from a simulated bank. To use your own, replace `load_applications`, GRAPH and ACTIONABLE.
"""

import sys

import networkx as nx
import numpy as np
import pandas as pd
from dowhy import gcm
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dowhy_bwgp as bwgp
from dowhy_bwgp.recourse import Actionable, evaluate_actions, find_recourse

# What causes what. This is your knowledge of the business; it is not learnt from the data.
GRAPH = {
    "gender": ["education", "loan_amount", "duration", "income"],
    "age": ["education", "loan_amount", "duration", "income"],
    "education": ["income"],
    "loan_amount": ["duration"],
    "income": ["savings"],
}

# What an applicant can do. Duration is not listed, but it follows the loan amount.
ACTIONABLE = {
    "loan_amount": Actionable(direction="decrease", step=0.25),
    "income": Actionable(direction="increase", max_change=3, weight=2),  # A rise is hard to come by.
    "savings": Actionable(direction="increase", upper=lambda applicants: applicants.savings + 10),
}


def load_applications() -> pd.DataFrame:
    """A row per past application: a column for each node, in centred and arbitrary units, and the outcome."""
    data, _ = bwgp.datasets.loan_scm().sample(400, seed=0)
    log_odds = 0.3 * (-data.loan_amount - data.duration + data.income + data.savings + data.income * data.savings)
    return data.assign(repaid=np.random.default_rng(0).random(len(data)) < expit(log_odds))


def main(plot_path: str = "loan_recourse.png") -> None:
    gcm.util.general.set_random_seed(0)
    applications = load_applications()

    # The bank's rule. Any fitted classifier will do, as will a function of a frame.
    inputs = ["loan_amount", "duration", "income", "savings"]
    scorecard = make_pipeline(StandardScaler(), LogisticRegression()).fit(applications[inputs], applications.repaid)
    refused = applications[~scorecard.predict(applications[inputs])].head(5)

    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(GRAPH))
    bwgp.assign_causal_mechanisms(model, applications)
    gcm.fit(model, applications)

    advice = find_recourse(model, scorecard, refused, ACTIONABLE, confidence=0.95, max_nodes=2, alternatives=2)
    print(advice.explain(), advice.actions.round(2), advice.summary().round(3).to_string(), sep="\n\n")

    # Would it still work if people's circumstances shift a little before they apply again?
    shifted = evaluate_actions(model, scorecard, refused, advice.actions, actionable=ACTIONABLE, noise_correlation=0.9)
    # And how does the branch's rule of thumb fare, which is to ask for one unit less?
    thumb = evaluate_actions(model, scorecard, refused, {"loan_amount": refused.loan_amount - 1})
    checks = {"advice": advice.summary(), "after a shift": shifted, "rule of thumb": thumb}
    print("\nChance of success:", pd.DataFrame({n: t.success_probability for n, t in checks.items()}), sep="\n")

    advice.plot().figure.savefig(plot_path, dpi=130)
    print(f"\nSaved the price of confidence for the first applicant to {plot_path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
