"""A Gibbs sampler over structures, with the weights integrated out."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dowhy_bwgp.arrays import Floats

from ..priors import (
    FLAG_FLOOR,
    LARGE_LINES_COUNT,
    LINE_FLOOR,
    MIN_NOISE_VARIANCE,
    NOISE_PRIOR_VARIANCE,
    SMALL_LINES_COUNT,
    amplitude_masses,
)
from .catalogue import Catalogue
from .pool import Pool, PooledTerm, Solution
from .regression import Evidence
from .structure import Form, Site, Structure, Term, Urns

_LEAST_VISITS = 6
_CLOSE = 0.7
# Where the rows leave no residuals, ever more terms would chase rounding error.
_MAX_FEATURES, _MAX_PER_SITE = 500, 8


class Choice(NamedTuple):
    candidate: PooledTerm
    amplitude: float


class Chain:
    """Moves through the structures that a pool of terms allows.

    Attributes:
        noise: The factor on every row's noise variance.
        amplitudes: The sizes that a term may have: halvings, from thrice the targets' spread to a standard error.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        evidence: Evidence,
        start: Structure,
        terms: Sequence[Term],
        noise: float,
        generator: np.random.Generator,
    ) -> None:
        self.pool, self.noise = Pool(catalogue, [*terms, *start.terms], evidence), noise
        self._evidence, self._generator, self._num_parents = evidence, generator, len(catalogue.coordinates)
        self._catalogue, self._line_spreads = catalogue, start.line_spreads.copy()
        self._chosen = [
            Choice(own := self.pool.find(term), float(spreads.max() / own.spreads.max()))
            for term, spreads in zip(start.terms, start.spreads, strict=True)
        ]
        error, largest = evidence.error(noise), 3 * max(1.0, float(evidence.targets.std()))
        self.amplitudes = largest / 2.0 ** np.arange(max(4, int(math.log2(largest / error)) + 2))
        masses = amplitude_masses(self.amplitudes)
        self.log_masses = np.log(masses)
        floors = [FLAG_FLOOR if catalogue.num_values(parent) == 2 else LINE_FLOOR for parent in catalogue.coordinates]
        correlations = np.array([correlation for _, correlation in catalogue.partners.values()])
        errors = error / np.sqrt((1 - correlations**2).clip(min=0.03))
        self._floors = np.minimum(errors * floors, 1.0) / self.pool.line_sizes[: self._num_parents]
        self._line_shares = self._line_counts = np.append(LARGE_LINES_COUNT * masses, SMALL_LINES_COUNT)
        self._solution: Solution | None = None

    def structure(self, extra: Sequence[Choice] = (), log_odds: float = 0.0) -> Structure:
        chosen = [*self._chosen, *extra]
        terms = tuple(candidate.term for candidate, _ in chosen)
        spreads = tuple(amplitude * candidate.spreads for candidate, amplitude in chosen)
        return Structure(self._line_spreads.copy(), terms, spreads, log_odds)

    def visits(self) -> list[list[Site]]:
        """A sweep's sites: each once, and again for each term that it holds now.

        Parents that follow each other are also visited together, so that a curve can pass from one to the other.
        """
        counts = Counter(candidate.term.site for candidate, _ in self._chosen)
        sites = [[site] for site in self.pool.shelves if min(site, default=0) >= 0 for _ in range(1 + counts[site])]
        for parent, (partner, correlation) in self._catalogue.partners.items():
            if correlation > _CLOSE and (parent,) in self.pool.shelves and (partner,) in self.pool.shelves:
                sites.append([(parent,), (partner,)])
        return sites * max(1, round(_LEAST_VISITS / max(len(sites), 1)))

    def sweep(self, visits: Sequence[Sequence[Site]]) -> None:
        """Redraw a term at each visit, and then the noise and the lines' spreads."""
        for sites in visits:
            self.step(sites)
        solution = self.solution()
        weights = solution.weights(self._generator.standard_normal(len(solution.positions)))
        if self._evidence.learns_noise:
            self._draw_noise(self.pool.misfit(solution.positions, weights))
        self._draw_line_spreads(weights[1 : len(self._line_spreads)])
        self._solution = None

    def settle(self) -> Structure:
        """Move to a nearby mode: drop each term that is likelier absent, and swap the rest for their best rivals."""
        log_odds = 0.0
        for choice in list(self._chosen):
            site, rest = choice.candidate.term.site, [other for other in self._chosen if other is not choice]
            gains = self.pool.log_bayes_factors(site, self.solve(rest), self.amplitudes)
            scores = gains + self._log_priors(site, rest)
            total = float(np.logaddexp.reduce(scores, axis=None))
            if total > 0:
                best = int(scores.argmax())
                rest.append(self.choice(site, best))
                log_odds += float(np.logaddexp(total, 0) - gains.flat[best])
            self._chosen, self._solution = rest, None
        free = slice(1, 1 + self._num_parents)
        # Wide enough for a line to take over from a curve, once the target is warped.
        least = np.maximum(
            self._floors, 0.3 / math.sqrt(self._num_parents or 1) / self.pool.line_sizes[: self._num_parents]
        )
        self._line_spreads[free] = np.hypot(self.solution().weights()[free], least)
        self._solution = None
        return self.structure(log_odds=log_odds)

    def log_evidence(self) -> float:
        """-½ (yᵀC⁻¹y + log |C|) for the targets' covariance C under the present structure, up to a constant."""
        solution, spreads = self.solution(), self._spreads(self._chosen)
        misfit = (self.pool.total - solution.whitened @ solution.whitened) / self.noise
        volume = np.log(solution.factor.diagonal() * spreads / math.sqrt(self.noise)).sum()
        return float(-0.5 * (misfit + self._evidence.count * math.log(self.noise)) - volume)

    def expected_noise(self) -> float:
        """The noise factor that the present structure's posterior implies."""
        solution = self.solution()
        variances = np.square(np.linalg.inv(solution.factor)).sum(0) * self.noise
        freedom = (1 - variances / self._spreads(self._chosen) ** 2).sum()
        misfit = self.pool.misfit(solution.positions, solution.weights()) + self.noise * freedom
        return max(float(misfit / self._evidence.count), self._least_noise)

    def solution(self) -> Solution:
        """The posterior under the present structure."""
        self._solution = self._solution or self.solve(self._chosen)
        return self._solution

    def solve(self, chosen: Sequence[Choice], with_own: bool = False) -> Solution:
        """The posterior under the lines and these terms, and `with_own` the chain's."""
        chosen = [*self._chosen, *chosen] if with_own else chosen
        positions = np.concatenate([np.arange(len(self._line_spreads)), *(own.positions for own, _ in chosen)])
        return self.pool.solve(positions, self._spreads(chosen), self.noise)

    def choice(self, site: Site, flat_index: int) -> Choice:
        """The candidate and amplitude at this place in a site's table of scores."""
        number, size = divmod(flat_index, len(self.amplitudes))
        return Choice(self.pool.shelves[site].candidates[number], float(self.amplitudes[size]))

    def pick(self, log_weights: Floats) -> int:
        totals = np.exp(log_weights - log_weights.max()).cumsum()
        return int(totals.searchsorted(self._generator.random() * totals[-1]))

    def step(self, sites: Sequence[Site]) -> None:
        """Take out one of the sites' k terms or none, each with chance 1/(k + 1), and draw what goes in its place."""
        own = [number for number, (candidate, _) in enumerate(self._chosen) if candidate.term.site in sites]
        taken = int(self._generator.integers(len(own) + 1))
        if taken < len(own):
            del self._chosen[own[taken]]
            self._solution = None
        left, given = len(own) - (taken < len(own)), self.solution()
        if taken == len(own) and (
            left >= _MAX_PER_SITE or len(given.positions) - len(self._line_spreads) > _MAX_FEATURES
        ):
            return
        scores = [
            self.pool.log_bayes_factors(site, given, self.amplitudes) + self._log_priors(site, self._chosen)
            for site in sites
        ]
        # The last entry leaves the place empty. It makes up for the different chances of taking a term out.
        picked = self.pick(np.append(np.concatenate(scores), math.log((left + 2) / (left + 1))))
        for site, table in zip(sites, scores, strict=True):
            if 0 <= picked < table.size:
                self._chosen.append(self.choice(site, picked))
                self._solution = None
            picked -= table.size

    def _log_priors(self, site: Site, rest: Sequence[Choice]) -> Floats:
        shelf = self.pool.shelves[site]
        urns = Urns((candidate.term for candidate, _ in rest), self._catalogue.pseudo_counts)
        log_odds = shelf.form_counts @ urns.log_shares(site) + urns.log_odds(site)
        log_odds[shelf.form_counts[:, Form.SURFACE] > 0] = -np.inf if urns.has_surface else 0.0
        return np.asarray((shelf.log_masses + log_odds)[:, None] + self.log_masses)

    def _draw_noise(self, misfit: float) -> None:
        """A Metropolis step: propose misfit / χ², as under a flat prior on σ, and weigh it by the real prior."""
        proposal = max(misfit / self._generator.chisquare(max(self._evidence.count - 1, 1)), self._least_noise)
        variance = self._evidence.count * self._evidence.error(1.0) ** 2
        # Remote targets are far more spread than the unit, and so may their noise be.
        prior_variance = NOISE_PRIOR_VARIANCE * max(1.0, float(self._evidence.targets.var()))
        if self._generator.exponential() > 0.5 * (proposal - self.noise) * variance / prior_variance:
            self.noise = proposal

    def _draw_line_spreads(self, weights: Floats) -> None:
        """Each spread comes from a ladder, whose shares are learnt from all lines. Pooled labels share one rung."""
        free, pooled = weights[: self._num_parents], weights[self._num_parents :]
        ladder = np.hypot(np.append(self.amplitudes, 0.0), self._floors[:, None])
        scores = np.log(self._line_shares / ladder) - 0.5 * (free[:, None] / ladder) ** 2
        rungs = (scores + self._generator.gumbel(size=scores.shape)).argmax(1)
        self._line_spreads[1 : 1 + len(free)] = ladder[np.arange(len(free)), rungs]
        self._line_shares = self._generator.dirichlet(
            self._line_counts + np.bincount(rungs, minlength=len(self._line_counts))
        )
        self._line_shares += 1e-12
        if len(pooled):
            self._line_spreads[1 + len(free) :] = math.sqrt(
                (pooled @ pooled + 1e-4) / self._generator.chisquare(len(pooled))
            )

    def _spreads(self, chosen: Sequence[Choice]) -> Floats:
        return np.concatenate([self._line_spreads, *(amplitude * own.spreads for own, amplitude in chosen)])

    @property
    def _least_noise(self) -> float:
        return MIN_NOISE_VARIANCE * float(self._evidence.precisions.sum()) / self._evidence.count
