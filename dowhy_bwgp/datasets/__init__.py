"""Structural causal models whose equations are known, to test methods against true counterfactuals."""

from dowhy_bwgp.datasets.equations import Equation, NormalMixture
from dowhy_bwgp.datasets.known_scm import KnownSCM
from dowhy_bwgp.datasets.paper import linear_scm, loan_scm, nonadditive_scm, nonlinear_scm, rank_shuffling_scm

__all__ = [
    "Equation",
    "KnownSCM",
    "NormalMixture",
    "linear_scm",
    "loan_scm",
    "nonadditive_scm",
    "nonlinear_scm",
    "rank_shuffling_scm",
]
