"""The simulated laboratories of the active-learning benchmark: the truth, the experiments on offer, and the loss."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from dowhy import gcm
from scipy.stats import norm, qmc

from dowhy_bwgp.active_learning import make_candidates
from dowhy_bwgp.datasets import Equation, KnownSCM

NOISE_VARIANCE = 0.1
NOISE = norm(0, np.sqrt(NOISE_VARIANCE))


@dataclass(frozen=True)
class Problem:
    """Every equation has additive noise, and every function matters on [-reach, reach] in each of its parents."""

    scm: KnownSCM
    reach: float
    candidates: list[dict]
    cost: Callable[[dict], float]
    checkpoints: tuple[int, ...]  # The spends at which the loss is reported.

    @property
    def equations(self) -> dict[str, Equation]:
        return {node: source for node, source in self.scm.nodes.items() if isinstance(source, Equation)}

    @property
    def domains(self) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(self.scm.nodes, (-self.reach, self.reach))

    def run(self, intervention: dict, rng: np.random.Generator, num_rows: int = 1) -> pd.DataFrame:
        """Do an experiment."""
        _, noise = self.scm.sample(num_rows, seed=int(rng.integers(2**31)))
        return self.scm.counterfactuals(intervention, noise)

    def loss(self, model: gcm.ProbabilisticCausalModel) -> float:
        """The true Σₙ ∫ (f̂ₙ - fₙ)² dΠ, where f̂ₙ is the posterior mean of E[y|x]."""
        total = 0.0
        for node, equation in self.equations.items():
            points = self.reach * (2 * qmc.Sobol(len(equation.parents), seed=1).random(256) - 1)
            total += np.mean(
                (posterior_mean(model.causal_mechanism(node), points) - equation.function(0.0, *points.T)) ** 2
            )
        return float(total)


def posterior_mean(mechanism, parents) -> np.ndarray:
    """E[y|x], in closed form or else averaged over mirrored pairs of posterior draws."""
    if mechanism.posterior.is_gaussian:
        return mechanism.posterior.mean(mechanism.encode_parents(parents)).numpy()
    return mechanism.moments(parents, np.arange(1024).reshape(-1, 2)[::2].ravel())[0].mean(axis=(1, 2))


def chain() -> Problem:
    """Five nodes in a row. Any of the first four can be set to one of 25 values, at equal cost."""
    scm = KnownSCM(
        {
            "x1": NOISE,
            "x2": Equation.additive(["x1"], lambda x: 2 * np.sin(x), NOISE),
            "x3": Equation.additive(["x2"], lambda x: np.cos(x) + np.sin(x), NOISE),
            "x4": Equation.additive(["x3"], np.sin, NOISE),
            "x5": Equation.additive(["x4"], np.cos, NOISE),
        }
    )
    candidates = make_candidates(dict.fromkeys(["x1", "x2", "x3", "x4"], (-6, 6)), steps=25, observe=False)
    return Problem(scm, 6.0, candidates, lambda intervention: 1.0, (10, 20, 30))


def dag() -> Problem:
    """Three nodes with two parents each. One or two nodes can be set to 7 values, and deeper nodes cost more."""
    scm = KnownSCM(
        {
            "x1": NOISE,
            "x2": NOISE,
            "x3": Equation.additive(["x1", "x2"], lambda a, b: 2 * np.sin(a) + np.cos(b), NOISE),
            "x4": Equation.additive(["x2", "x3"], lambda a, b: b * np.cos(a / 2) + np.tanh(a), NOISE),
            "x5": Equation.additive(["x3", "x4"], lambda a, b: np.sin(a) + b**2 / 4, NOISE),
        }
    )
    prices = {"x1": 0.5, "x2": 0.5, "x3": 2.0, "x4": 4.0}
    candidates = make_candidates(dict.fromkeys(prices, (-3, 3)), steps=7, max_nodes=2)
    return Problem(scm, 3.0, candidates, lambda intervention: 1 + sum(map(prices.get, intervention)), (40, 80, 120))


PROBLEMS = {"chain": chain, "dag": dag}
