import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from scipy.stats import norm

import dowhy_bwgp as bwgp
from dowhy_bwgp.datasets import Equation, KnownSCM


@pytest.fixture(scope="session")
def fitted():
    """Fit a graph with our mechanisms, a GP on continuous nodes unless told otherwise."""

    def build(graph, data, mechanism=None, own=None, kinds=None):
        gcm.util.general.set_random_seed(0)
        model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(graph))
        for node, chosen in (own or {}).items():
            model.set_causal_mechanism(node, chosen)
        bwgp.assign_causal_mechanisms(model, data, mechanism=mechanism or bwgp.GPMechanism(), kinds=kinds)
        gcm.fit(model, data)
        return model

    return build


@pytest.fixture(scope="session")
def chain_scm():
    """x → m → y, and a node `side` that only w reaches."""
    return KnownSCM(
        {
            "x": norm(),
            "w": norm(),
            "m": Equation.additive(["x"], lambda x: 2 * x, norm(0, 0.5)),
            "y": Equation.additive(["m", "w"], lambda m, w: np.sin(m) + m + w, norm(0, 0.3)),
            "side": Equation.additive(["w"], lambda w: -w, norm(0, 0.5)),
        }
    )


@pytest.fixture(scope="session")
def chain_data(chain_scm):
    return chain_scm.sample(150, seed=1)[0]


@pytest.fixture(scope="session")
def chain(fitted, chain_scm, chain_data):
    return fitted(chain_scm.graph, chain_data)


@pytest.fixture(scope="session")
def table_data():
    return table_rows(150, seed=2)


@pytest.fixture(scope="session")
def new_table_data():
    return table_rows(400, seed=3)


def table_rows(size, seed):
    rng = np.random.default_rng(seed)
    region = rng.choice(["north", "south", "_we$t$"], size)
    dose = rng.normal(size=size)
    level = dose + 2.0 * (region == "north") + 0.3 * rng.normal(size=size)
    return pd.DataFrame(
        {
            "region": region,
            "dose": dose,
            "level": level,
            "cured": level + 0.7 * rng.normal(size=size) > 0.7,
            "grade": np.array(["a", "b", "c"])[(np.outer(dose, [-2, 0, 2]) + rng.gumbel(size=(size, 3))).argmax(1)],
        }
    )


@pytest.fixture(scope="session")
def table(fitted, table_data):
    """Text, continuous, boolean and unordered nodes."""
    return fitted([("region", "level"), ("dose", "level"), ("level", "cured"), ("dose", "grade")], table_data)
