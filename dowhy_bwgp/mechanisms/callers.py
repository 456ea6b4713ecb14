"""The DoWhy queries whose estimators need samples in another form than every other caller does.

DoWhy tells a mechanism nothing of the query that it serves, so the call stack must.

- `distribution_change` compares samples by nearest neighbours, after it has removed the values that they share. For a
  rounded or heaped column that is all of them, and every attribution is zero. With ties broken by a hair, the same
  estimate gives the divergence between the levels' probabilities. `arrow_strength` may use it too.
- `evaluate_causal_model` uses it to compare samples with the data, whose ties stay. Samples of a rounded measurement
  are spread over their steps, or a wrong model would score as perfect.
- `intrinsic_causal_influence` fits a regressor from the noise to the target. No regressor can read the Gumbels that a
  label's noise packs into one float, so their influence would be lost. It can read a quantile.
"""

import inspect

DISTRIBUTION_CHANGE = "dowhy.gcm.distribution_change"
EVALUATION = "dowhy.gcm.model_evaluation"
INFLUENCE = "dowhy.gcm.influence"


def is_called_from(*modules: str) -> bool:
    """Whether a function of one of these modules is among the callers."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__") not in modules:
        frame = frame.f_back
    return frame is not None
