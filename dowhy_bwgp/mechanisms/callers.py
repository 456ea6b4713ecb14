"""The two DoWhy queries whose default estimators need samples in another form than every other caller does.

DoWhy tells a mechanism nothing of the query that it serves, so the call stack must.

- `distribution_change` compares samples by nearest neighbours, after it has removed the values that they share. For a
  rounded or heaped column that is all of them, and every attribution is zero. With ties broken by a hair, the same
  estimate gives the divergence between the levels' probabilities.
- `intrinsic_causal_influence` fits a regressor from the noise to the target. No regressor can read the Gumbels that a
  label's noise packs into one float, so their influence would be lost. It can read a quantile.
"""

import inspect

DISTRIBUTION_CHANGE = "dowhy.gcm.distribution_change"
INFLUENCE = "dowhy.gcm.influence"


def is_called_from(module: str) -> bool:
    """Whether a function of this module is among the callers."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") != module:
        frame = frame.f_back
    return frame is not None
