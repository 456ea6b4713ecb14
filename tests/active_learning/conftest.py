import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from gpytorch.kernels import RBFKernel

import dowhy_bwgp as bwgp


class Laboratory:
    """The chain a → b → c, with noise of a known variance."""

    noise_variance = 0.09
    edges = (("a", "b"), ("b", "c"))

    def run(self, intervention, size=1):
        def value(node, natural):
            setting = intervention.get(node)
            if isinstance(setting, tuple):
                return np.random.uniform(*setting, size)
            return natural + np.random.normal(0, 0.3, size) if setting is None else np.full(size, float(setting))

        a = value("a", 0.0)
        b = value("b", 2 * np.sin(a))
        return pd.DataFrame({"a": a, "b": b, "c": value("c", np.cos(b))})

    def known_gp(self):
        kernel = RBFKernel().double()
        kernel.lengthscale = 1.0
        return bwgp.GPMechanism(kernel=kernel, noise_variance=self.noise_variance, fit_hyperparameters=False)

    def model(self, data, mechanism=None, edges=edges, fit=True):
        model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(edges))
        bwgp.assign_causal_mechanisms(
            model, data, mechanism=mechanism or self.known_gp(), kinds=dict.fromkeys(model.graph, "continuous")
        )
        if fit:
            bwgp.fit(model, data)
        return model


@pytest.fixture(scope="session")
def lab():
    return Laboratory()


@pytest.fixture(scope="session")
def observed(lab):
    gcm.util.general.set_random_seed(1)
    return lab.run({}, 20)


@pytest.fixture(scope="session")
def chain(lab, observed):
    """Fitted with known hyperparameters. Tests must not change it."""
    return lab.model(observed)


@pytest.fixture
def loss():
    return {"domains": {"a": (-4, 4), "b": (-4, 4)}, "weights": {"b": 1.0, "c": 1.0}}
