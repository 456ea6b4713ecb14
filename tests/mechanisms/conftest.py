import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm

from dowhy_bwgp.graph.assignment import assign_causal_mechanisms
from dowhy_bwgp.mechanisms.continuous import GPMechanism


@pytest.fixture(scope="session")
def fitted():
    """Assign and fit as a user would, but with the quick GP unless a test asks otherwise."""

    def fit(edges, data, seed=0, **arguments):
        gcm.util.general.set_random_seed(seed)
        model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(edges))
        assign_causal_mechanisms(model, data, **{"mechanism": GPMechanism(), **arguments})
        gcm.fit(model, data)
        return model

    return fit


@pytest.fixture(scope="session")
def chain_data():
    """x -> y -> z, with noise that grows with x, and w -> z."""
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 120))
    y = 2 * x + 0.4 * np.exp(0.5 * x) * rng.normal(size=120)
    return pd.DataFrame({"w": w, "x": x, "y": y, "z": np.tanh(y) + w + 0.2 * rng.normal(size=120)})


@pytest.fixture(scope="session")
def chains(fitted, chain_data):
    edges = [("x", "y"), ("y", "z"), ("w", "z")]
    return {"GP": fitted(edges, chain_data), "BW-GP": fitted(edges, chain_data, mechanism=None)}


@pytest.fixture(params=["GP", "BW-GP"])
def chain(request, chains):
    return chains[request.param]
