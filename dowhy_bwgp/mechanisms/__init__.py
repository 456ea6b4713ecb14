"""DoWhy's interface over the numerical core: column kinds, encoding, input checks and storage."""

from dowhy_bwgp.mechanisms.abduction import Abduction
from dowhy_bwgp.mechanisms.base import PosteriorMechanism
from dowhy_bwgp.mechanisms.columns import Column
from dowhy_bwgp.mechanisms.continuous import BWGPMechanism, GPMechanism
from dowhy_bwgp.mechanisms.discrete import BooleanMechanism, OrderedLabelMechanism, OrderedMechanism, UnorderedMechanism
from dowhy_bwgp.mechanisms.frames import as_pandas, column_of, presented, read_frame, training_values
from dowhy_bwgp.mechanisms.kinds import Bounded, Ordinal
from dowhy_bwgp.mechanisms.root import RootDistribution

__all__ = [
    "Abduction",
    "BWGPMechanism",
    "BooleanMechanism",
    "Bounded",
    "Column",
    "GPMechanism",
    "OrderedLabelMechanism",
    "OrderedMechanism",
    "Ordinal",
    "PosteriorMechanism",
    "RootDistribution",
    "UnorderedMechanism",
    "as_pandas",
    "column_of",
    "presented",
    "read_frame",
    "training_values",
]
