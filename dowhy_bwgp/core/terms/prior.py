"""The search for a good structure, and draws from the posterior around it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..observations import Observations
from .background import Background
from .beyond import unseen_variances
from .catalogue import Catalogue
from .chain import Chain
from .dictionary import Dictionary, Product
from .proposals import propose
from .regression import Evidence, Regression
from .structure import Structure

_MAX_ROUNDS, _QUICK_ROUNDS, _SWEEPS = 12, 3, 2
# A round that gains fewer nats than this ends the search.
_PROGRESS = 4.0
_FIRST_NOISE = 0.3
_LEAST_SWEEPS = 12


@dataclass(frozen=True)
class StructureDraw:
    """A draw of the structure, as the prior variance of each product's weight, and of the factor on the noise's."""

    variances: dict[Product, float]
    noise_factor: float


@dataclass(frozen=True)
class TermPrior:
    """One structure, as the Gaussian prior of f under which a warp is fitted.

    Attributes:
        has_free_noise: Whether the level of the noise is learnt.
    """

    catalogue: Catalogue
    structure: Structure
    generator: np.random.Generator
    has_free_noise: bool = True

    @staticmethod
    def of_lines(catalogue: Catalogue, seed: int) -> "TermPrior":
        spreads = np.full(len(catalogue.lines), 0.2)
        spreads[: 1 + len(catalogue.coordinates)] = 1 / math.sqrt(len(catalogue.coordinates) or 1)
        spreads[0] = 1.0
        return TermPrior(catalogue, Structure(spreads), np.random.default_rng(seed))

    def first_fit(self, data: Observations, targets: Tensor, known_noise: float | None) -> tuple["TermPrior", float]:
        """The prior that suits these targets under normal noise, and that noise's variance."""
        variances = data.variances(known_noise) if known_noise else torch.full_like(targets, _FIRST_NOISE)
        prior, factor, _ = self._searched(_evidence(data, targets, variances, known_noise is None), _MAX_ROUNDS, 2)
        return replace(prior, has_free_noise=known_noise is None), known_noise or _FIRST_NOISE * factor

    def retuned(
        self, data: Observations, targets: Tensor, variances: Tensor, thoroughly: bool, afresh: bool = False
    ) -> "TermPrior":
        """A better structure, if there is one. A gain within the search's own noise would only sway the warps' odds.

        `afresh` also seeks a smaller one from the lines alone. Terms that were fitted to noise can prop each other up.
        """
        evidence = _evidence(data, targets, variances, self.learns_noise(data))
        rounds = _MAX_ROUNDS if thoroughly else _QUICK_ROUNDS
        prior, _, (before, after) = self._searched(evidence, rounds, 1 + thoroughly)
        if afresh and self.structure.terms:
            lines = replace(
                self, structure=Structure(self.structure.line_spreads), generator=self.generator.spawn(1)[0]
            )
            other, _, (_, reached) = lines._searched(evidence, _MAX_ROUNDS, 1)
            if reached > after and len(other.structure.terms) < len(prior.structure.terms):
                prior, after = other, reached
        return prior if thoroughly or after - before > _PROGRESS else self

    def basis(self, x: Tensor, precision: Tensor) -> Dictionary:
        """Features whose weights are standard normal."""
        variances = self.structure.variances(self.catalogue.lines)
        spreads = torch.tensor(list(variances.values()), dtype=x.dtype).sqrt()
        return replace(self.catalogue.dictionary(list(variances)), gains=spreads)

    def log_odds(self, basis: object, x: Tensor, features: Tensor, precision: Tensor) -> float:
        return self.structure.log_odds

    def learns_noise(self, data: Observations) -> bool:
        """Whether the rows' residuals measure the noise, so that each structure has a noise level of its own."""
        return self.has_free_noise and bool((data.exact & ~data.has_known_noise).all())

    def samples(self, data: Observations, targets: Tensor, variances: Tensor, count: int) -> list[StructureDraw]:
        """Draws from the posterior over structures. Their noise factors are relative to this structure's."""
        evidence = _evidence(data, targets, variances, self.learns_noise(data))
        fit = Regression(self.catalogue, self.structure, evidence, 1.0)
        background = Background(self.catalogue, fit)
        terms = propose(self.catalogue, self.structure, fit) + background.terms
        chain = Chain(self.catalogue, evidence, self.structure, terms, 1.0, self.generator)
        own_noise = chain.expected_noise() if evidence.learns_noise else 1.0
        for _ in range(_SWEEPS):
            chain.sweep(chain.visits())
        visits, draws = chain.visits(), []
        for _ in range(count):
            for _ in range(math.ceil(_LEAST_SWEEPS / count)):
                chain.sweep(visits)
            extra = background.draw(chain)
            draws.append((chain.structure(extra), chain.solve(extra, with_own=True).weights(), chain.noise / own_noise))
        products = list(dict.fromkeys(own for draw in draws for term in draw[0].terms for own in term.products))
        features = self.catalogue.dictionary([(), *products]).features(self.catalogue.sample).numpy()
        values = dict(zip(products, features.T[1:], strict=True))
        return [
            StructureDraw(
                structure.variances(self.catalogue.lines)
                | unseen_variances(self.catalogue, structure, weights, values, self.generator),
                noise,
            )
            for structure, weights, noise in draws
        ]

    def _searched(
        self, evidence: Evidence, max_rounds: int, least_rounds: int
    ) -> tuple["TermPrior", float, tuple[float, float]]:
        """Rounds that each fill a pool from the residuals, sample within it, and settle at a mode.

        Beside the prior, this gives the factor on the noise's variance and the log evidence before and after.
        """
        structure, noise, scores = self.structure, 1.0, []
        for number in range(1, max_rounds + 1):
            terms = propose(self.catalogue, structure, Regression(self.catalogue, structure, evidence, noise))
            chain = Chain(self.catalogue, evidence, structure, terms, noise, self.generator)
            scores.append(chain.log_evidence() + structure.log_odds)
            for _ in range(_SWEEPS):
                chain.sweep(chain.visits())
            structure = chain.settle()
            noise = chain.expected_noise() if evidence.learns_noise else 1.0
            scores.append(chain.log_evidence() + structure.log_odds)
            if number >= least_rounds and scores[-1] - scores[-2] < _PROGRESS:
                break
        return replace(self, structure=structure), noise, (scores[0], scores[-1])


def _evidence(data: Observations, targets: Tensor, variances: Tensor, learns_noise: bool) -> Evidence:
    weights = data.kernel_weights
    return Evidence(data.x, targets.numpy(), (weights / variances).numpy(), float(weights.sum()), learns_noise)
