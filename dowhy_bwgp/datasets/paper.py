"""The SCMs of the BW-GP paper (Weilbach, Gerwinn, Kandemir and Fränzle).

The paper takes its three-variable SCMs and the loan SCM from Karimi, von Kügelgen, Schölkopf and Valera (2020).
The equations are named functions, not lambdas, so that the models can be pickled.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy.special import expit, logit
from scipy.stats import bernoulli, gamma, norm, uniform

from dowhy_bwgp.datasets.equations import Array, Equation, NormalMixture
from dowhy_bwgp.datasets.known_scm import KnownSCM


def linear_scm() -> KnownSCM:
    """Linear equations with additive Gaussian noise, on x1 → x2 → x3 and x1 → x3."""
    return KnownSCM(
        {
            "x1": NormalMixture(means=(-2, 1), variances=(1.5, 1)),
            "x2": Equation.additive(["x1"], np.negative, norm()),
            "x3": Equation.additive(["x1", "x2"], _linear_x3, norm()),
        }
    )


def _linear_x3(x1: Array, x2: Array) -> Array:
    return 0.05 * x1 + 0.25 * x2


def nonlinear_scm() -> KnownSCM:
    """Non-linear equations with additive Gaussian noise, on the graph of `linear_scm`."""
    return KnownSCM(
        {
            "x1": NormalMixture(means=(-2, 1), variances=(1.5, 1)),
            "x2": Equation.additive(["x1"], _nonlinear_x2, norm(scale=0.1**0.5)),
            "x3": Equation.additive(["x1", "x2"], _nonlinear_x3, norm()),
        }
    )


def _nonlinear_x2(x1: Array) -> Array:
    return np.asarray(-1 + 3 * expit(2 * x1))


def _nonlinear_x3(x1: Array, x2: Array) -> Array:
    return np.asarray(-0.05 * x1 - 0.25 * x2**2)


def nonadditive_scm() -> KnownSCM:
    """Equations in which the sign of the noise picks one of two branches, on the graph of `linear_scm`."""
    return KnownSCM(
        {
            "x1": NormalMixture(means=(-2.5, 2.5), variances=(1, 1)),
            "x2": Equation(["x1"], _nonadditive_x2, norm(scale=0.5)),
            "x3": Equation(["x1", "x2"], _nonadditive_x3, norm(scale=0.25)),
        }
    )


def _nonadditive_x2(u: Array, x1: Array) -> Array:
    return np.asarray(0.25 * np.sign(u) * x1**2 * (1 + u**2))


def _nonadditive_x3(u: Array, x1: Array, x2: Array) -> Array:
    return np.asarray(-1 + 0.1 * np.sign(u) * (x1**2 + x2**2) + u)


def loan_scm() -> KnownSCM:
    """Seven variables of a loan application, modelled on the German credit data.

    The nodes are gender (0 or 1), age (in years from 35), education, loan_amount, duration, income and savings.
    """
    return KnownSCM(
        {
            "gender": bernoulli(0.5),
            "age": gamma(10, loc=-35, scale=3.5),
            "education": Equation(["gender", "age"], _education, norm(scale=0.5), _education_noise),
            "loan_amount": Equation.additive(["gender", "age"], _loan_amount, norm(scale=2)),
            "duration": Equation.additive(["gender", "age", "loan_amount"], _duration, norm(scale=3)),
            "income": Equation.additive(["gender", "age", "education"], _income, norm(scale=2)),
            "savings": Equation.additive(["income"], _savings, norm(scale=5)),
        }
    )


def _education_log_odds(gender: Array, age: Array) -> Array:
    return np.asarray(-1 + 0.5 * gender + expit(0.1 * age))


def _education(u: Array, gender: Array, age: Array) -> Array:
    return np.asarray(expit(_education_log_odds(gender, age) + u) - 0.5)


def _education_noise(education: Array, gender: Array, age: Array) -> Array:
    return np.asarray(logit(education + 0.5) - _education_log_odds(gender, age))


def _loan_amount(gender: Array, age: Array) -> Array:
    return np.asarray(1 - 0.01 * (age - 5) ** 2 + gender)


def _duration(gender: Array, age: Array, loan_amount: Array) -> Array:
    return np.asarray(-1 + 0.1 * age + 2 * gender + loan_amount)


def _income(gender: Array, age: Array, education: Array) -> Array:
    return np.asarray(-4 + 0.1 * (age + 35) + 2 * gender + gender * education)


def _savings(income: Array) -> Array:
    return np.asarray(-4 + 1.5 * np.maximum(income, 0))


def rank_shuffling_scm(phi: float) -> KnownSCM:
    """The paper's Eq. 2: x2 = x1·u where x1 < 0.5, and x1·((u + φ) mod 1) elsewhere, with x1 and u uniform on (0, 1).

    Every `phi` in [0, 1) gives the same observational and interventional distributions, and other counterfactuals.
    Only `phi=0` keeps each unit's rank. The paper prints the second branch without the factor x1, but its
    abduction formula has it.
    """
    if not 0 <= phi < 1:
        raise ValueError(f"phi must be at least 0 and below 1, but is {phi}.")
    x2 = Equation(["x1"], partial(_shuffled_x2, phi), uniform(), partial(_shuffled_noise, phi))
    return KnownSCM({"x1": uniform(), "x2": x2})


def _shuffled_x2(phi: float, u: Array, x1: Array) -> Array:
    return np.asarray(x1 * np.where(x1 < 0.5, u, (u + phi) % 1))


def _shuffled_noise(phi: float, x2: Array, x1: Array) -> Array:
    return np.where(x1 < 0.5, x2 / x1, (x2 / x1 - phi) % 1)
