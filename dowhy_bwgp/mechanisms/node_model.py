"""What a mechanism needs from its fitted model, which sees encoded parents and complete rows only."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import ndtri
from torch import Tensor

from dowhy_bwgp.arrays import Draws, Floats, Indices
from dowhy_bwgp.columns.links import Exemptions
from dowhy_bwgp.core import NUM_DRAWS, Notes, Posterior
from dowhy_bwgp.hashing import Keys, mix, uniforms


@dataclass(frozen=True)
class TrainingSet:
    """A node's complete training rows: encoded parents (n, d), the target's numbers, and the rows' weights."""

    x: Tensor
    numbers: Floats
    weights: Floats
    notes: Notes


class NoisyUnits(Protocol):
    """Units with their noise, under each of K draws."""

    def predict(self, x: Tensor, rows: Indices, num_draws: int) -> Floats:
        """Return the numbers (m, num_draws) of the units ``rows`` at the parents ``x``, (m, 1 or num_draws, d)."""


class NodeModel(Protocol):
    """A fitted node. ``x`` is (n, d), and ``numbers`` are the target's, (n,), as `Column.read` gives them."""

    @property
    def posteriors(self) -> tuple[Posterior, ...]:
        """The core posteriors behind the node, all on the same training parents."""

    @property
    def draw(self) -> int | None:
        """The draw at which the model is fixed, or None for the whole posterior."""

    def draw_noise(self, size: int) -> Floats: ...

    def sample(self, x: Tensor, residuals: Floats, draws: Draws, exemptions: Exemptions | int = 0) -> Floats:
        """Return the numbers for standard normal residuals, in the shapes that `Posterior.value` takes."""

    def training_numbers(self) -> Floats: ...

    def evaluate(self, x: Tensor, noise: Floats) -> Floats: ...

    def estimate_noise(self, x: Tensor, numbers: Floats, salt: int) -> Floats: ...

    def abduct(
        self, x: Tensor, numbers: Floats, draws: Draws, seed: int, correlation: float, keys: Keys
    ) -> NoisyUnits: ...

    def log_likelihood(self, x: Tensor, numbers: Floats, central_warp: bool = False) -> Floats: ...

    def pit(self, x: Tensor, numbers: Floats) -> Floats: ...

    def probabilities(self, x: Tensor, num_levels: int) -> Floats: ...

    def describe(self) -> str: ...


def own_draws(model: NodeModel, draws: Draws) -> Draws:
    """Return the draws, or in their place the one at which the model is fixed."""
    return draws if model.draw is None else np.full_like(draws, model.draw)


def random_draws(size: int) -> Draws:
    """Draw from the posterior, with DoWhy's seed."""
    return np.random.randint(NUM_DRAWS, size=size, dtype=np.int64)


def blend(noise: Floats, correlation: float, keys: Keys) -> Floats:
    """Return ρu + √(1 - ρ²)ξ for standard normal noise u, with a row for each key, and ξ from those keys."""
    if correlation == 1:
        return noise
    fresh = ndtri(uniforms(mix(~keys, 0), noise[0].size)).reshape(noise.shape)
    return np.asarray(correlation * noise + np.sqrt(1 - correlation**2) * fresh)


@dataclass(frozen=True)
class DrawnUnits:
    """Units whose standard normal noise (n, K) is given, under the draws (K,), with exemptions (n, 1) of their own."""

    model: NodeModel
    noise: Floats
    draws: Draws
    exemptions: Exemptions

    def predict(self, x: Tensor, rows: Indices, num_draws: int) -> Floats:
        return self.model.sample(x, self.noise[rows, :num_draws], self.draws[None, :num_draws], self.exemptions[rows])
