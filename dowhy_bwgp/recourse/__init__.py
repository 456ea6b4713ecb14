"""Algorithmic recourse: the cheapest action that will get an individual accepted, and how likely it is to work."""

from dowhy_bwgp.recourse.api import evaluate_actions, find_recourse
from dowhy_bwgp.recourse.constraints import ExpectedScore, LowerConfidenceBound
from dowhy_bwgp.recourse.limits import Actionable
from dowhy_bwgp.recourse.result import Recourse

__all__ = ["Actionable", "ExpectedScore", "LowerConfidenceBound", "Recourse", "evaluate_actions", "find_recourse"]
