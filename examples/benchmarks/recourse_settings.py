"""The six recourse settings of the BW-GP paper, after Karimi, von Kügelgen, Schölkopf and Valera (2020)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from dowhy import gcm
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import dowhy_bwgp as bwgp
from dowhy_bwgp import datasets

POPULATION, TRAINING_ROWS, HIGHEST_SCORE = 10_000, 250, 0.4
LOAN_ACTIONS = ["education", "loan_amount", "income", "savings"]

# Each setting's SCM and classifier.
SETTINGS = {
    "linear": (datasets.linear_scm, "logistic"),
    "non-linear": (datasets.nonlinear_scm, "logistic"),
    "non-additive": (datasets.nonadditive_scm, "logistic"),
    "loan-logistic": (datasets.loan_scm, "logistic"),
    "loan-mlp": (datasets.loan_scm, "mlp"),
    "loan-forest": (datasets.loan_scm, "forest"),
}


@dataclass(frozen=True)
class Task:
    """One setting's data. `facts` maps "training" and "fresh" to refused rows and the noise that made them."""

    scm: datasets.KnownSCM
    classifier: object
    training: pd.DataFrame
    facts: dict[str, tuple[pd.DataFrame, pd.DataFrame]]
    actionable: list[str]
    num_sd: float

    def score(self, rows: pd.DataFrame) -> np.ndarray:
        return self.classifier.predict_proba(rows[self.training.columns])[:, 1]

    def cost(self, facts: pd.DataFrame, actions: pd.DataFrame) -> pd.Series:
        changes = (actions - facts[actions.columns]) / (self.training.max() - self.training.min())[actions.columns]
        return (changes**2).sum(axis=1) ** 0.5


def labelled_sample(make_scm, seed: list[int]) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Rows, their noise and their labels, with as many of each label, in random order."""
    rng = np.random.default_rng(seed)
    data, noise = make_scm().sample(POPULATION, seed=rng.integers(2**31))
    if make_scm is datasets.loan_scm:
        log_odds = 0.3 * (-data.loan_amount - data.duration + data.income + data.savings + data.income * data.savings)
    else:
        log_odds = 2.5 * data.sum(axis=1) / data.sum(axis=1).abs().mean()
    labels = rng.random(POPULATION) < expit(log_odds.to_numpy())
    size = min(labels.sum(), (~labels).sum())
    kept = rng.permutation(np.concatenate([np.flatnonzero(labels)[:size], np.flatnonzero(~labels)[:size]]))
    return data.iloc[kept], noise.iloc[kept], labels[kept]


def make_task(setting: str, seed: int, individuals: int) -> Task:
    make_scm, kind = SETTINGS[setting]
    classifier = {
        "logistic": LogisticRegression(max_iter=1000),
        "mlp": MLPClassifier((10, 10), max_iter=1000, random_state=seed),
        "forest": RandomForestClassifier(random_state=seed),
    }[kind]
    rows, _, labels = labelled_sample(make_scm, [seed, 0])
    classifier.fit(rows, labels)

    data, noise, _ = labelled_sample(make_scm, [seed, 1])
    refused = np.flatnonzero(classifier.predict_proba(data)[:, 1] <= HIGHEST_SCORE)
    chosen = {"training": refused[refused < TRAINING_ROWS], "fresh": refused[refused >= TRAINING_ROWS]}
    facts = {name: (data.iloc[rows[:individuals]], noise.iloc[rows[:individuals]]) for name, rows in chosen.items()}
    actionable, num_sd = (LOAN_ACTIONS, 2.5) if make_scm is datasets.loan_scm else (list(data), 2.0)
    return Task(make_scm(), classifier, data.iloc[:TRAINING_ROWS], facts, actionable, num_sd)


def fit_model(name: str, task: Task, seed: int) -> gcm.InvertibleStructuralCausalModel:
    """The true model, or one with the named mechanisms at their defaults, fitted to the training rows."""
    if name == "oracle":
        return task.scm.causal_model()
    gcm.util.general.set_random_seed(seed)
    model = gcm.InvertibleStructuralCausalModel(task.scm.graph)
    if name == "linear":
        for node in model.graph:
            linear = gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
            model.set_causal_mechanism(node, linear if model.graph.in_degree(node) else gcm.EmpiricalDistribution())
    elif name == "dowhy":
        gcm.auto.assign_causal_mechanisms(model, task.training)
    else:
        mechanism = {"gp": bwgp.GPMechanism, "bwgp": bwgp.BWGPMechanism}[name]()
        bwgp.assign_causal_mechanisms(model, task.training, mechanism=mechanism)
    gcm.fit(model, task.training)
    return model
