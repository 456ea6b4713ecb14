"""Small effects of any shape, which the rows cannot rule out."""

import math
from itertools import combinations, product

import numpy as np

from ..priors import SLIGHT_CURVES, SLIGHT_INTERACTIONS, SLIGHT_MODIFIERS
from .catalogue import MAX_DEGREE, Catalogue
from .chain import Chain, Choice
from .dictionary import Product
from .gains import log_gains
from .pool import Solution
from .regression import Regression, cholesky, jittered, solve_lower
from .structure import Term

_MAX_PARENTS, _MAX_MODIFIERS = 16, 12


class Background:
    """Terms that are always there: slight curves, slight interactions, and the ways in which a flag's effect varies.

    A sparse structure that is nearly right would otherwise claim to be exactly right. Each amplitude has a half-Cauchy
    prior, scaled by the effects that it modifies, so it is about as large as the rows allow. They are drawn given the
    structure, and do not act back on it: a dense term would hide the sparse ones from the sampler.
    """

    def __init__(self, catalogue: Catalogue, fit: Regression) -> None:
        ranked, relevance = fit.ranked, fit.relevance
        leaders = ranked[:_MAX_PARENTS]
        total, factor = math.hypot(*relevance.values()), catalogue.polynomial
        degrees = {parent: range(1, min(catalogue.num_values(parent), MAX_DEGREE + 1)) for parent in relevance}
        curves: dict[Product, float] = {
            (factor(j, k),): relevance[j] * 0.65**k for j in leaders for k in degrees[j][1:]
        }
        pairs: dict[Product, float] = {
            (factor(i, a), factor(j, b)): relevance[i] * relevance[j] * 0.5 ** (a + b - 2)
            for i, j in combinations(leaders, 2)
            for a, b in product(degrees[i], degrees[j])
            if a + b <= 5
        }
        for trio in combinations(leaders[:6], 3):
            pairs[tuple(factor(j, 1) for j in trio)] = math.prod(relevance[j] for j in trio) / total
        self.terms: list[Term] = []
        self._priors: list[tuple[float, bool]] = []
        self._add(curves, 30, SLIGHT_CURVES * total)
        self._add(pairs, 40, SLIGHT_INTERACTIONS * total)
        for flag in catalogue.leading_flags(leaders):
            others = [parent for parent in ranked if parent != flag]
            # An effect often varies with a few parents and not with the rest, so the leaders each have an amplitude.
            for group in [*([parent] for parent in others[:_MAX_MODIFIERS]), others[_MAX_MODIFIERS:]]:
                modifiers: dict[Product, float] = {
                    (factor(flag, 1), factor(j, k)): 0.6**k for j in group for k in degrees[j][:4]
                }
                scale = SLIGHT_MODIFIERS * relevance[flag] * math.sqrt(len(group) / max(len(others), 1))
                self._add(modifiers, 64, scale, may_vanish=True)
        self._amplitudes = np.zeros(len(self.terms))

    def draw(self, chain: Chain) -> list[Choice]:
        """Redraw each amplitude, given the chain's structure and the other amplitudes."""
        if not self.terms:
            return []
        candidates, given, pool = list(map(chain.pool.find, self.terms)), chain.solution(), chain.pool
        positions = np.concatenate([own.positions for own in candidates])
        spreads = np.concatenate([own.spreads for own in candidates])
        owners = np.repeat(np.arange(len(candidates)), [len(own.positions) for own in candidates])
        # The structure is integrated out once, for all of them.
        explained, pulls = given.beside(pool.block(given.positions, positions), pool.projection[positions])
        gram = (jittered(pool.block(positions, positions)) - explained.T @ explained) * spreads * spreads[:, None]
        pulls *= spreads
        for number, (scale, may_vanish) in reversed(list(enumerate(self._priors))):
            own = np.flatnonzero(owners == number)
            block, pull = gram[own][:, own], pulls[own]
            if len(others := np.flatnonzero(self._amplitudes[owners] * (owners != number))):
                rows = gram[others]
                factor = cholesky(rows.take(others, 1), given.noise / self._amplitudes[owners[others]] ** 2)
                rest = Solution(others, factor, solve_lower(factor, pulls[others]), given.noise)
                explained, pull = rest.beside(rows[:, own], pull)
                block = block - explained.T @ explained
            ratios = chain.amplitudes / scale
            scores = log_gains([(block[None], pull[None])], chain.amplitudes, given.noise)[0]
            scores += np.log(ratios / (1 + ratios**2))
            if may_vanish:
                # The mass below the ladder. A dozen modifiers at its last rung would drown a weak effect.
                scores = np.append(scores, math.log(math.atan(ratios[-1] / math.sqrt(2)) / math.log(2)))
            self._amplitudes[number] = np.append(chain.amplitudes, 0.0)[chain.pick(scores)]
        return [Choice(own, size) for own, size in zip(candidates, self._amplitudes.tolist(), strict=True) if size]

    def _add(self, sizes: dict[Product, float], count: int, scale: float, may_vanish: bool = False) -> None:
        if kept := sorted(sizes.items(), key=lambda item: -item[1])[:count]:
            products, profile = zip(*kept, strict=True)
            # A site of no parent, and no forms, keep the term on a shelf of its own.
            self.terms.append(Term((-1 - len(self.terms),), (), products, profile, 0.0))
            self._priors.append((scale, may_vanish))
