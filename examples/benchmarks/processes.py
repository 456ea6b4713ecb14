"""Staged processes. Every knob runs from 0 to 1, every stage is measured, and the last stage is to be made high."""

from collections.abc import Callable
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit


@dataclass(frozen=True)
class Stage:
    """A function of the nodes that its arguments name. ``noise`` is passed on to later stages, and ``error`` is not."""

    function: Callable
    noise: float = 0.0
    error: float = 0.0

    @property
    def parents(self):
        return self.function.__code__.co_varnames[: self.function.__code__.co_argcount]


class Process:
    def __init__(self, **stages):
        self.stages, self.outcome = stages, list(stages)[-1]
        self.graph = nx.DiGraph((parent, node) for node, stage in stages.items() for parent in stage.parents)
        self.knobs = [node for node in self.graph if node not in stages]

    def run(self, setting, size, rng):
        """Rows as they are measured. A knob that is not set lies anywhere in its range."""
        true = {knob: np.broadcast_to(setting.get(knob, rng.random(size)), size) for knob in self.knobs}
        measured = dict(true)
        for node, stage in self.stages.items():
            natural = stage.function(*map(true.get, stage.parents)) + stage.noise * rng.normal(size=size)
            true[node] = np.broadcast_to(setting.get(node, natural), size)
            measured[node] = true[node] + (node not in setting) * stage.error * rng.normal(size=size)
        return pd.DataFrame(measured)

    def expected(self, setting, size=2000):
        return self.run(setting, size, np.random.default_rng(0))[self.outcome].mean()


def bump(x, centre, width):
    return np.exp(-0.5 * ((x - centre) / width) ** 2)


TUNED_ON = {
    "reactor": Process(
        conversion=Stage(lambda heat, time: 1 - np.exp(-(0.3 + 2.5 * time) * np.exp(2 * heat - 1)), noise=0.02),
        impurity=Stage(lambda heat, acid: 0.45 * heat**2 + 1.2 * (acid - 0.35) ** 2, noise=0.02),
        product=Stage(lambda conversion, impurity, wash: 100 * conversion * (1 - impurity) * bump(wash, 0.6, 0.6), 1.5),
    ),
    "fermenter": Process(
        growth=Stage(lambda warmth, ph: 3 * bump(warmth, 0.65, 0.3) * bump(ph, 0.4, 0.35), 0.05, 0.05),
        oxygen=Stage(lambda stirring, growth: expit(5 * stirring - 1 - 0.8 * growth), 0.02, 0.02),
        biomass=Stage(lambda growth, oxygen, feed: 4 * growth * oxygen * feed / (0.25 + feed), 0.1, 0.1),
        titre=Stage(lambda biomass, stirring, feed: biomass * (1 - 0.6 * stirring**3) - 2.5 * feed**2, 0.15),
    ),
    "coating": Process(
        viscosity=Stage(lambda solids, solvent: np.exp(1.6 * solids - 1.2 * solvent), 0.04),
        thickness=Stage(lambda viscosity, speed: np.sqrt(np.abs(viscosity)) / (0.5 + speed), 0.03),
        cure=Stage(lambda oven, dwell: 1.2 * oven + 0.8 * dwell + 0.6 * oven * dwell, 0.05),
        strength=Stage(lambda thickness, cure: 50 * bump(thickness, 1.5, 0.5) + 30 * bump(cure, 1.6, 0.45), 1.5),
    ),
}
HELD_OUT = {
    "furnace": Process(
        peak=Stage(lambda power, flow: 2 * power - 0.9 * flow + 0.5 * power * flow, 0.03, 0.03),
        grain=Stage(lambda peak, hold: np.log1p(np.exp(2 * peak - 1)) * (0.4 + hold), 0.06, 0.03),
        toughness=Stage(lambda peak, grain: 60 * expit(6 * (peak - 0.7)) - 14 * (grain - 0.6) ** 2, 1.5),
    ),
    "column": Process(
        charge=Stage(lambda ph, salt: np.tanh(3 * (ph - 0.45)) * (1 - 0.6 * salt), 0.03),
        loading=Stage(lambda load, rate: load * (1.5 - 0.8 * rate), 0.03),
        width=Stage(lambda loading, rate, slope: 0.3 + loading**2 + 0.5 * rate + 2 * (slope - 0.4) ** 2, 0.04),
        resolution=Stage(lambda charge, width: 3 * bump(charge, 0.35, 0.4) / (0.2 + np.abs(width)), 0.06),
        recovered=Stage(lambda resolution, loading: 80 * loading * np.tanh(resolution / 2.5), 1.0),
    ),
}
PROCESSES = TUNED_ON | HELD_OUT
