import networkx as nx
import numpy as np
import pandas as pd
import pytest
from dowhy import gcm
from gpytorch.kernels import LinearKernel

import dowhy_bwgp as bwgp


@pytest.fixture(scope="session")
def fitted():
    def build(parents, data, **options):
        gcm.util.general.set_random_seed(0)
        model = gcm.InvertibleStructuralCausalModel(nx.DiGraph(parents).reverse())
        bwgp.assign_causal_mechanisms(model, data, **options)
        gcm.fit(model, data)
        return model

    return build


@pytest.fixture(scope="session")
def linear(fitted):
    """x → t → m → y, with x and t acting on all that follows. Each mechanism is a Bayesian linear regression."""
    x, *noise = np.random.default_rng(0).normal(size=(4, 300))
    t = 0.8 * x + noise[0]
    m = 1.5 * t - x + noise[1]
    data = pd.DataFrame({"x": x, "t": t, "m": m, "y": 0.5 * t + 0.7 * m + 1.2 * x + noise[2]})
    kernel = LinearKernel().double().initialize(variance=100.0)
    mechanism = bwgp.GPMechanism(kernel=kernel, noise_variance=1.0, fit_hyperparameters=False)

    def weights(node, parents):
        """The posterior mean and covariance of a node's slopes."""
        covariance = np.linalg.inv(data[parents].T @ data[parents] + np.eye(len(parents)) / 100)
        return covariance @ data[parents].T.to_numpy() @ data[node], covariance

    return data, lambda parents: fitted(parents, data, mechanism=mechanism), weights


@pytest.fixture(scope="session")
def clinic_data():
    rng, size = np.random.default_rng(1), 400
    age, site = rng.uniform(20, 80, size), rng.choice(["north", "_s$outh$"], size)
    treated = rng.random(size) < 0.2 + (age - 20) / 100
    pressure = 100 + 0.5 * age - treated * (4 + 6 * (site == "north")) + 3 * rng.normal(size=size)
    risk = (pressure - 122) / 8
    return pd.DataFrame(
        {
            "age": age,
            "site": site,
            "treated": treated,
            "pressure": pressure,
            "stroke": np.where(risk + rng.normal(size=size) > 0.5, "yes", "no"),
            "visits": rng.poisson(np.exp(0.6 * risk - 1)),
            "ward": np.array(["a", "b", "c"])[(np.outer(risk, [-1, 0, 1]) + rng.gumbel(size=(size, 3))).argmax(1)],
            "rating": 10 * np.digitize(-risk + rng.normal(size=size), [-1, 0, 1]) + 10,
            "height": rng.normal(170, 8, size) - 0.1 * age,
        },
        index=np.arange(size)[::-1] * 2,
    )


@pytest.fixture(scope="session")
def clinic(fitted, clinic_data):
    outcomes = {name: ["pressure"] for name in ("stroke", "visits", "ward", "rating")}
    parents = {"treated": ["age"], "pressure": ["age", "site", "treated"], "height": ["age"], **outcomes}
    return fitted(parents, clinic_data)
