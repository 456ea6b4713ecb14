"""The SCMs of the accuracy benchmark, and the counterfactual questions asked of them."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import bernoulli, beta, gamma, gumbel_r, laplace, lognorm, norm, t, uniform, weibull_min

from dowhy_bwgp import datasets
from dowhy_bwgp.datasets import Equation, KnownSCM, NormalMixture

NUM_FACTS = 200
# A node of this name is a second source of noise: no method sees it, and no question changes it.
HIDDEN = "hidden"


def one_mechanism(function, *parents, noise=None):
    """The SCM y = function(u, x1, x2, ...), with independent parents from the given distributions."""
    roots = {f"x{i}": parent for i, parent in enumerate(parents, start=1)}
    return KnownSCM({**roots, "y": Equation(list(roots), function, noise or norm())})


NORMAL = norm()
MAIN_CASES = {
    "linear": one_mechanism(lambda u, a, b: 1.5 * a - b + 0.7 * u, NORMAL, NORMAL),
    "wave": one_mechanism(lambda u, x: np.sin(2 * x) + 0.5 * x + 0.3 * u, NORMAL),
    "hetero": one_mechanism(lambda u, x: x + (0.15 + 1.2 * expit(2 * x)) * u, NORMAL),
    "lognormal": one_mechanism(lambda u, a, b: np.exp(0.5 * a + 0.3 * np.tanh(b) + 0.4 * u), NORMAL, NORMAL),
    "skew": one_mechanism(lambda u, x: 3 * np.tanh(x) + 0.5 * u, NORMAL, noise=gamma(1.5)),
    "heavy": one_mechanism(lambda u, x: x**2 + 0.4 * u, NORMAL, noise=t(3)),
    "bimodal": one_mechanism(
        lambda u, x: 0.25 * np.sign(u) * x**2 * (1 + 0.25 * u**2), NormalMixture((-2.5, 2.5), (1, 1))
    ),
    "bounded": one_mechanism(lambda u, a, b: expit(1.5 * a - b + 0.8 * u), NORMAL, NORMAL),
    "sparse6": one_mechanism(lambda u, a, b, c, *_: np.sin(a) + 0.5 * b + np.exp(0.5 * c - 0.7) * u, *[NORMAL] * 6),
    "product": one_mechanism(lambda u, x: x * u, uniform(0.1, 1.9), noise=uniform()),
}
GRAPH_CASES = {
    "linear_scm": datasets.linear_scm(),
    "nonlinear_scm": datasets.nonlinear_scm(),
    "nonadditive_scm": datasets.nonadditive_scm(),
    "loan_scm": datasets.loan_scm(),
}
# Kept from the tuning of the defaults, and first run on the package after it. These keep each unit's rank.
FURTHER_CASES = {
    "dose_response": one_mechanism(lambda u, dose: 10 * dose / (1.5 + dose) * np.exp(0.15 * u), lognorm(1)),
    "survival": one_mechanism(
        lambda u, risk, treated: np.exp(1 - 0.5 * risk + 0.6 * treated) * u,
        NORMAL,
        bernoulli(0.4),
        noise=weibull_min(1.5),
    ),
    "production": one_mechanism(
        lambda u, labour, capital: 900 * labour**0.6 * capital**0.35 * np.exp(0.25 * u),
        lognorm(0.9, scale=40),
        lognorm(1.2, scale=2e4),
    ),
    "threshold": one_mechanism(lambda u, a, b: 2 * (a > 0.3) + 0.5 * b + 0.3 * u, NORMAL, NORMAL, noise=laplace()),
    "seasonal": one_mechanism(
        lambda u, month: 0.1 * month + 3 * np.sin(np.pi * month / 6) + u, uniform(0, 48), noise=gumbel_r()
    ),
    "friedman": one_mechanism(
        lambda u, a, b, c, d, e: 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + u, *[uniform()] * 5
    ),
    "share": one_mechanism(lambda u, x: beta.ppf(u, 6 * expit(x), 6 * expit(-x)), NORMAL, noise=uniform()),
    "glitches": one_mechanism(
        lambda u, x: np.logaddexp(0, 2 * x) + u, NORMAL, noise=NormalMixture([0] * 20, [0.04] * 19 + [9])
    ),
}
# In these a unit's rank changes with its parents, so no amount of data identifies the counterfactual.
RANK_CHANGING_CASES = {
    "random_slope": KnownSCM(
        {
            "x1": NORMAL,
            HIDDEN: norm(1, 0.3),
            "y": Equation.additive(["x1", HIDDEN], np.multiply, norm(0, 0.5)),
        }
    ),
    "folded": one_mechanism(lambda u, x: np.abs(1 + 0.5 * x + 0.7 * u), NORMAL),
}
CASES = MAIN_CASES | GRAPH_CASES | FURTHER_CASES | RANK_CHANGING_CASES


@dataclass(frozen=True)
class Question:
    """New values for every root of each fact, and what the other nodes would truly have been."""

    roots: pd.DataFrame
    truth: pd.DataFrame


@dataclass(frozen=True)
class Task:
    """What one run fits on, and the questions that it answers about the facts."""

    graph: nx.DiGraph
    training: pd.DataFrame
    facts: pd.DataFrame
    questions: dict[str, Question]


def make_task(case: str, size: int, seed: int) -> Task:
    """Draw a task. Its question "inside" redraws all roots; "outside" also sets one above its training range."""
    scm = CASES[case]
    generator = np.random.default_rng([seed, *case.encode()])
    training_seed, fact_seed, root_seed = generator.integers(2**32, size=3)
    training, _ = scm.sample(size, training_seed)
    facts, noise = scm.sample(NUM_FACTS, fact_seed)
    graph = scm.graph
    graph.remove_nodes_from([HIDDEN])
    roots = [node for node, degree in graph.in_degree if degree == 0]
    others = [node for node in graph if node not in roots]
    inside = scm.sample(NUM_FACTS, root_seed)[0][roots]
    settings = {"inside": inside}
    if case in MAIN_CASES:
        moved = generator.integers(len(roots), size=(NUM_FACTS, 1)) == np.arange(len(roots))
        overshoot = generator.uniform(0.5, 1.5, size=(NUM_FACTS, 1)) * training[roots].std().to_numpy()
        settings["outside"] = inside.mask(moved, training[roots].max().to_numpy() + overshoot)
    questions = {
        name: Question(values, scm.counterfactuals(values, noise)[others]) for name, values in settings.items()
    }
    return Task(graph, training[list(graph)], facts[list(graph)], questions)
