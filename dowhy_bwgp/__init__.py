"""Counterfactuals that say how sure they are, recourse and experiment design, for DoWhy's graphical causal models."""

from dowhy_bwgp import active_learning, datasets, recourse
from dowhy_bwgp.columns.kinds import Bounded, Ordinal
from dowhy_bwgp.graph.assignment import assign_causal_mechanisms
from dowhy_bwgp.graph.fitting import fit
from dowhy_bwgp.mechanisms.continuous import BWGPMechanism, GPMechanism
from dowhy_bwgp.plots.mechanism import plot_mechanism
from dowhy_bwgp.queries.counterfactuals.api import counterfactual_distribution
from dowhy_bwgp.queries.counterfactuals.distribution import CounterfactualDistribution
from dowhy_bwgp.queries.diagnostics.api import Diagnostics, diagnose
from dowhy_bwgp.queries.drawn_models import central_causal_model, draw_causal_model
from dowhy_bwgp.queries.effects.average import Effect, average_causal_effect
from dowhy_bwgp.queries.effects.dose_response import DoseResponse, dose_response
from dowhy_bwgp.queries.effects.mediation import Mediation, mediation
from dowhy_bwgp.queries.effects.sensitivity import Sensitivity
from dowhy_bwgp.queries.intervals.api import CredibleIntervals, credible_intervals
from dowhy_bwgp.queries.interventional import InterventionalDistribution, interventional_distribution

__all__ = [
    "BWGPMechanism",
    "Bounded",
    "CounterfactualDistribution",
    "CredibleIntervals",
    "Diagnostics",
    "DoseResponse",
    "Effect",
    "GPMechanism",
    "InterventionalDistribution",
    "Mediation",
    "Ordinal",
    "Sensitivity",
    "active_learning",
    "assign_causal_mechanisms",
    "average_causal_effect",
    "central_causal_model",
    "counterfactual_distribution",
    "credible_intervals",
    "datasets",
    "diagnose",
    "dose_response",
    "draw_causal_model",
    "fit",
    "interventional_distribution",
    "mediation",
    "plot_mechanism",
    "recourse",
]
