"""Random mechanisms, and the situations in which intervals are hard to get right."""

from collections.abc import Callable
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, ndtr

NUM_FACTS = 200


@dataclass(frozen=True)
class Task:
    """Training rows, new facts, an action with a value for each fact, and what y would then truly have been."""

    graph: nx.DiGraph
    training: pd.DataFrame
    facts: pd.DataFrame
    action: dict[str, np.ndarray]
    truth: np.ndarray


def random_shape(rng):
    """A function of a standardised value, with a standard deviation of one. A fifth are straight."""
    centre, rate, phase = rng.uniform(-1, 1), rng.uniform(0.7, 2.2), rng.uniform(0, 2 * np.pi)
    frequencies, phases = rate * 0.7 * rng.standard_t(7, 40), rng.uniform(0, 2 * np.pi, 40)
    shapes = [
        lambda x: x,
        lambda x: x,
        lambda x: x,
        lambda x: (x - centre) ** 2,
        lambda x: x + 0.15 * (x - centre) ** 3,
        lambda x: np.tanh(rate * (x - centre)),
        lambda x: np.arctan(2 * rate * (x - centre)) + 0.2 * x,
        lambda x: np.logaddexp(0, 2 * rate * (x - centre)),
        lambda x: np.exp(0.35 * rate * x),
        lambda x: np.sin(rate * x + phase) + centre * x,
        lambda x: 1 / (1 + (rate * (x - centre)) ** 2),
        lambda x: np.sqrt(0.05 + np.abs(x - centre)),
        lambda x: (x > centre) + 0.3 * rate * x,
        lambda x: np.cos(np.multiply.outer(x, frequencies) + phases).sum(-1),
        lambda x: np.cos(np.multiply.outer(x, frequencies) + phases).sum(-1),
    ]
    shape, side, sign = shapes[rng.integers(len(shapes))], *rng.choice([-1, 1], 2)
    reference = shape(stats.norm.ppf(np.linspace(0.01, 0.99, 99)))
    return lambda x: sign * (shape(side * x) - reference.mean()) / reference.std()


def random_surface(rng, num_parents):
    """A sum of shapes, often with a product of two or a shape of a weighted sum. Some parents do nothing."""
    sizes = rng.uniform(0.3, 1, num_parents) * (rng.random(num_parents) < min(0.85, 5 / num_parents))
    sizes[0] = rng.uniform(0.5, 1)
    shapes = [random_shape(rng) for _ in range(num_parents + 3)]
    a, b = rng.permutation(num_parents)[:2] if num_parents > 1 else (0, 0)
    direction = rng.normal(size=num_parents) * (sizes > 0)
    product, ridge = np.eye(4)[rng.integers(4)][:2] * rng.uniform(0.3, 0.8) * (num_parents > 1)

    def surface(x):
        total = sum(size * shape(column) for size, shape, column in zip(sizes, shapes, x.T, strict=False))
        total += product * shapes[-1](x[:, a]) * np.tanh(shapes[-2](x[:, b]))
        return (total + ridge * shapes[-3](x @ direction / np.linalg.norm(direction))) / np.linalg.norm(sizes)

    return surface


def random_mechanism(rng, surface: Callable, noise_range=(0.15, 0.7)):
    """y(x, u) for standard normal u. The noise may be skewed or heavy, may grow with a parent, or may multiply."""
    laws = [stats.norm()] * 3 + [stats.t(4), stats.gamma(3), stats.laplace()]
    law, size = laws[rng.integers(len(laws))], np.exp(rng.uniform(*np.log(noise_range)))
    form, growth = rng.choice(["added", "added", "growing", "multiplied"]), rng.uniform(0.8, 2) * rng.choice([-1, 1])

    def mechanism(x, u):
        noise = size * (law.ppf(ndtr(u)) - law.mean()) / law.std()
        if form == "growing":
            noise = noise * (0.3 + 1.4 * expit(growth * x[:, -1]))
        latent = surface(x) + noise
        return 3 * np.logaddexp(0, latent - 0.5) if form == "multiplied" else latent

    return mechanism


def random_parents(rng, num_parents):
    """A sampler of correlated parents, each normal or uniform."""
    correlation, is_uniform = rng.uniform(0, 0.5), rng.random(num_parents) < 0.5

    def sample(size):
        common, own = rng.normal(size=(size, 1)), rng.normal(size=(size, num_parents))
        scores = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
        return np.where(is_uniform, np.sqrt(12) * (ndtr(scores) - 0.5), scores)

    return sample


def one_node(rng, mechanism, sample, size, act):
    """`act(training parents, factual parents)` gives the new parents."""
    x, factual = sample(size), sample(NUM_FACTS)
    names = [f"x{i:02}" for i in range(x.shape[1])]
    moved, noise = act(x, factual), rng.normal(size=NUM_FACTS)
    training = pd.DataFrame(x, columns=names).assign(y=mechanism(x, rng.normal(size=size)))
    facts = pd.DataFrame(factual, columns=names).assign(y=mechanism(factual, noise))
    action = {name: new for name, new, old in zip(names, moved.T, factual.T, strict=True) if (new != old).any()}
    return Task(nx.DiGraph((name, "y") for name in names), training, facts, action, mechanism(moved, noise))


def with_first(x, values):
    return np.column_stack([values, x[:, 1:]])


def inside(rng, size=250):
    num_parents = rng.integers(1, 5)
    sample = random_parents(rng, num_parents)

    def raise_first(x, factual):
        return with_first(factual, rng.uniform(*np.quantile(x[:, 0], [0.3, 0.97]), NUM_FACTS))

    return one_node(rng, random_mechanism(rng, random_surface(rng, num_parents)), sample, size, raise_first)


def beyond(rng):
    num_parents = rng.integers(1, 4)

    def overshoot(x, factual):
        return with_first(factual, x[:, 0].max() + np.ptp(x[:, 0]) * rng.uniform(0, 0.5, NUM_FACTS))

    mechanism = random_mechanism(rng, random_surface(rng, num_parents))
    return one_node(rng, mechanism, random_parents(rng, num_parents), 250, overshoot)


def decades(rng):
    num_parents, lowest = rng.integers(1, 3), rng.uniform(-4, 1)
    mechanism = random_mechanism(rng, random_surface(rng, num_parents), (0.08, 0.4))

    def sample(size):
        return with_first(rng.normal(size=(size, num_parents)), 10 ** (lowest + rng.uniform(0, 5, size)))

    def of_dose(x, u):
        return mechanism(with_first(x, (np.log10(x[:, 0]) - lowest - 2.5) / 1.44), u)

    return one_node(rng, of_dose, sample, 250, lambda x, factual: with_first(factual, sample(NUM_FACTS)[:, 0]))


def waves(rng):
    """Half are plain sines. The others have a second harmonic, swell, or drift in frequency."""
    count, trend, phase = rng.uniform(10, 30), random_shape(rng), rng.uniform(0, 2 * np.pi)
    harmonic, swell, drift = np.eye(6)[rng.integers(6)][:3] * [0.4, 0.3, 0.03]
    height = rng.uniform(0.5, 1.5)

    def surface(x):
        angle = 2 * np.pi * count * (x[:, 0] + drift * x[:, 0] ** 2) / 3.4 + phase
        return trend(x[:, 0]) + height * (1 + swell * x[:, 0]) * (np.sin(angle) + harmonic * np.sin(2 * angle + 1))

    def sample(size):
        return rng.uniform(-1.7, 1.7, (size, 1))

    return one_node(rng, random_mechanism(rng, surface, (0.1, 0.4)), sample, 300, lambda x, _: sample(NUM_FACTS))


def treatment(rng, effect_size, variation, selection):
    """Twelve covariates drive a binary treatment and the outcome. The facts are untreated, and get treated."""
    covariates, baseline = random_parents(rng, 12), random_surface(rng, 12)
    modifier, order = random_surface(rng, 2), rng.permutation(12)[:2]
    direction, effect = rng.normal(size=12) / 12**0.5, effect_size * rng.uniform(0.5, 1.5) * rng.choice([-1, 1])
    sizes = iter([500, 20 * NUM_FACTS])

    def sample(size):
        x = covariates(next(sizes))
        is_treated = rng.random(len(x)) < expit(selection * (0.7 * x @ direction + 0.7 * baseline(x)))
        rows = np.column_stack([is_treated, x])
        return rows if len(rows) == size else rows[~is_treated][:size]

    def surface(x):
        return baseline(x[:, 1:]) + x[:, 0] * (effect + variation * modifier(x[:, 1 + order]))

    mechanism = random_mechanism(rng, surface, (0.3, 0.8))
    return one_node(rng, mechanism, sample, 500, lambda _, factual: with_first(factual, np.ones(NUM_FACTS)))


def graph(rng):
    parents = {"b": ["a"], "c": ["a", "b"], "y": ["c", "b"]}
    mechanisms = {
        node: random_mechanism(rng, random_surface(rng, len(own)), (0.3, 0.7)) for node, own in parents.items()
    }

    def simulate(root, noise):
        rows = pd.DataFrame({"a": root})
        for (node, own), u in zip(parents.items(), noise, strict=True):
            rows[node] = mechanisms[node](rows[own].to_numpy().clip(-5, 5), u)
        return rows

    noise, moved = rng.normal(size=(3, NUM_FACTS)), rng.uniform(-0.5, 1.8, NUM_FACTS)
    training = simulate(rng.normal(size=250), rng.normal(size=(3, 250)))
    facts, truth = simulate(rng.normal(size=NUM_FACTS), noise), simulate(moved, noise).y.to_numpy()
    return Task(nx.DiGraph(parents).reverse(), training, facts, {"a": moved}, truth)


SITUATIONS = {
    "inside": inside,
    "30 rows": lambda rng: inside(rng, 30),
    "beyond": beyond,
    "decades": decades,
    "waves": waves,
    "weak treatment": lambda rng: treatment(rng, 0.1, 0, 0.8),
    "varying treatment": lambda rng: treatment(rng, 0.7, 0.5, 0.8),
    "poor overlap": lambda rng: treatment(rng, 0.7, 0.15, 3.5),
    "graph": graph,
}


def make_task(situation: str, seed: int) -> Task:
    return SITUATIONS[situation](np.random.default_rng([seed, *situation.encode()]))
