"""Which experiment to run next: the expected fall in a goal's risk, per unit of cost.

After Rubenstein, Tolstikhin, Hennig and Schölkopf, "Probabilistic Active Learning of Structural Causal Models" (2017).
"""

from dowhy_bwgp.active_learning.campaign import Campaign
from dowhy_bwgp.active_learning.candidates import make_candidates
from dowhy_bwgp.active_learning.distances.api import intervention_distances, model_distance
from dowhy_bwgp.active_learning.goals import LearnEffect, Maximize, Minimize
from dowhy_bwgp.active_learning.risk.api import expected_risk
from dowhy_bwgp.active_learning.suggestions import plan, suggest_interventions

__all__ = [
    "Campaign",
    "LearnEffect",
    "Maximize",
    "Minimize",
    "expected_risk",
    "intervention_distances",
    "make_candidates",
    "model_distance",
    "plan",
    "suggest_interventions",
]
