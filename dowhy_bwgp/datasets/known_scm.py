"""An SCM given by its equations, with its data, its noise and its true counterfactuals."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from dowhy import gcm
from dowhy.gcm.causal_mechanisms import InvertibleFunctionalCausalModel, StochasticModel
from dowhy.gcm.fitting_sampling import fit_causal_model_of_target
from sklearn.utils import check_random_state

from dowhy_bwgp.datasets.equations import Array, Distribution, Equation


class KnownSCM:
    """A structural causal model whose equations are known.

    Args:
        nodes: Maps each root to its distribution (a frozen `scipy.stats` one will do), and each other node to its
            `Equation`. Parents come before their children. As in DoWhy, a root's noise is its value.

    Example:
        >>> from scipy.stats import norm
        >>> scm = KnownSCM({"x": norm(), "y": Equation(["x"], lambda u, x: np.exp(x + u), norm(0, 0.5))})
        >>> data, noise = scm.sample(100, seed=0)
        >>> truth = scm.counterfactuals({"x": lambda x: x + 1}, noise)
    """

    def __init__(self, nodes: Mapping[Any, Distribution | Equation]) -> None:
        self.nodes = dict(nodes)
        earlier: set[Hashable] = set()
        for node, source in self.nodes.items():
            if isinstance(source, Equation):
                if not source.parents:
                    raise ValueError(f"The equation of {node!r} has no parents. Give a root as a distribution.")
                if late := [parent for parent in source.parents if parent not in earlier]:
                    raise ValueError(f"The parents {late} of {node!r} must be listed before it.")
            earlier.add(node)

    @property
    def graph(self) -> nx.DiGraph:
        """A new copy of the causal graph, free to be given to a DoWhy model."""
        graph = nx.DiGraph()
        graph.add_nodes_from(self.nodes)
        for node, source in self.nodes.items():
            if isinstance(source, Equation):
                graph.add_edges_from((parent, node) for parent in source.parents)
        return graph

    def sample(self, num_samples: int, seed: int | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Draw rows, and return them with the noise that made them. Without a `seed`, DoWhy's seed applies."""
        generator = check_random_state(None) if seed is None else np.random.default_rng(seed)
        noise = {}
        for node, source in self.nodes.items():
            distribution = source.noise if isinstance(source, Equation) else source
            noise[node] = distribution.rvs(size=num_samples, random_state=generator)
        frame = pd.DataFrame(noise)
        return self.counterfactuals({}, frame), frame

    def counterfactuals(self, interventions: Mapping[Any, Any] | pd.DataFrame, noise: pd.DataFrame) -> pd.DataFrame:
        """The true values of all nodes under `interventions`, for the individuals whose noise is given.

        An intervention is a DoWhy function of the node's recomputed value, a constant, or one value per row, where a
        missing value leaves the node alone. A Series is matched to `noise` by its index. The result keeps that index.
        """
        if unknown := [node for node in interventions if node not in self.nodes]:
            raise ValueError(f"Cannot intervene on {unknown}: the nodes are {list(self.nodes)}.")
        values: dict[Hashable, Array] = {}
        for node, source in self.nodes.items():
            values[node] = noise[node].to_numpy()
            if isinstance(source, Equation):
                values[node] = source.function(values[node], *(values[parent] for parent in source.parents))
            if node in interventions:
                values[node] = _intervene(node, interventions[node], values[node], noise.index)
        return pd.DataFrame(values, index=noise.index)

    def causal_model(self) -> gcm.InvertibleStructuralCausalModel:
        """The true model as a DoWhy model, ready for queries. Fitting it changes nothing."""
        model = gcm.InvertibleStructuralCausalModel(self.graph)
        data, _ = self.sample(2, seed=0)
        for node, source in self.nodes.items():
            model.set_causal_mechanism(
                node, _TrueMechanism(source) if isinstance(source, Equation) else _TrueRoot(source)
            )
            fit_causal_model_of_target(model, node, data)  # DoWhy refuses queries until it has recorded the parents.
        return model


def _intervene(node: Hashable, intervention: Any, natural: Array, index: pd.Index) -> Array:
    if callable(intervention):
        return np.array([intervention(value) for value in natural])
    if isinstance(intervention, pd.Series) and not intervention.index.equals(index):
        intervention = intervention.loc[index]
    chosen = np.asarray(intervention)
    if chosen.shape not in ((), natural.shape):
        raise ValueError(
            f"The intervention on {node!r} needs one value, or one for each of the {len(natural)} rows, "
            f"but has shape {chosen.shape}."
        )
    return np.where(pd.isna(chosen), natural, chosen)


def _draw(distribution: Distribution, num_samples: int) -> Array:
    # The global generator is named, since a copied or unpickled SciPy distribution has a private one.
    return np.reshape(distribution.rvs(size=num_samples, random_state=check_random_state(None)), (-1, 1))


class _TrueRoot(StochasticModel):
    def __init__(self, distribution: Distribution) -> None:
        self.distribution = distribution

    def fit(self, X: Array) -> None:
        """There is nothing to learn."""

    def draw_samples(self, num_samples: int) -> Array:
        return _draw(self.distribution, num_samples)

    def clone(self) -> _TrueRoot:
        return _TrueRoot(self.distribution)


class _TrueMechanism(InvertibleFunctionalCausalModel):
    def __init__(self, equation: Equation) -> None:
        self.equation = equation

    def fit(self, X: Array, Y: Array) -> None:
        """There is nothing to learn."""

    def draw_noise_samples(self, num_samples: int) -> Array:
        return _draw(self.equation.noise, num_samples)

    def evaluate(self, parent_samples: Array, noise_samples: Array) -> Array:
        noise = np.ravel(noise_samples).astype(float)
        return self.equation.function(noise, *self._columns(parent_samples)).reshape(-1, 1)

    def estimate_noise(self, target_samples: Array, parent_samples: Array) -> Array:
        values = np.ravel(target_samples).astype(float)
        return self.equation.solve_for_noise(values, *self._columns(parent_samples)).reshape(-1, 1)

    def clone(self) -> _TrueMechanism:
        return _TrueMechanism(self.equation)

    def _columns(self, parent_samples: Array) -> list[Array]:
        """Reorder DoWhy's columns, which are sorted by name and may have dtype object, to suit the equation."""
        names: list[Any] = list(self.equation.parents)
        frame = pd.DataFrame(parent_samples, columns=sorted(names)).infer_objects()
        return [frame[name].to_numpy() for name in names]
