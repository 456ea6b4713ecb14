import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

from dowhy_bwgp import recourse
from dowhy_bwgp.datasets import Equation, KnownSCM


def double(x):
    return 2 * x


def reaches_three(frame):
    return expit(frame.y + frame.z - 3)


@pytest.fixture(scope="session")
def scm():
    """y = 2x + u, and z apart. At the origin, `reaches_three` needs 2Δx + Δz >= 3, or Δy + Δz >= 3."""
    return KnownSCM({"x": norm(), "y": Equation.additive(["x"], double, norm()), "z": norm()})


@pytest.fixture(scope="session")
def problem(scm):
    """Arguments for an individual at the origin, with a range of 10 for each node."""
    return {
        "causal_model": scm.causal_model(),
        "classifier": reaches_three,
        "observed_data": pd.DataFrame({"x": [0.0], "y": [0.0], "z": [0.0]}),
        "reference_data": pd.DataFrame({node: [-5.0, 0.1, 5.0] for node in "xyz"}),
    }


@pytest.fixture(scope="session")
def find(problem):
    return lambda actionable, **changes: recourse.find_recourse(actionable=actionable, **problem | changes)


@pytest.fixture(scope="session")
def evaluate(problem):
    return lambda actions, **changes: recourse.evaluate_actions(actions=actions, **problem | changes)
