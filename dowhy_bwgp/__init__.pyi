from . import active_learning, datasets, recourse
from .columns.kinds import Bounded, Ordinal
from .graph.assignment import assign_causal_mechanisms
from .graph.fitting import fit
from .mechanisms.continuous import BWGPMechanism, GPMechanism
from .plots.mechanism import plot_mechanism
from .queries.counterfactuals.api import counterfactual_distribution
from .queries.counterfactuals.distribution import CounterfactualDistribution
from .queries.diagnostics.api import Diagnostics, diagnose
from .queries.drawn_models import central_causal_model, draw_causal_model
from .queries.effects.average import Effect, average_causal_effect
from .queries.effects.dose_response import DoseResponse, dose_response
from .queries.effects.mediation import Mediation, mediation
from .queries.effects.sensitivity import Sensitivity
from .queries.intervals.api import CredibleIntervals, credible_intervals
from .queries.interventional import InterventionalDistribution, interventional_distribution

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
