"""Candidate terms, with the sums over rows that score any set of them at a cost that does not depend on the rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dowhy_bwgp.arrays import Flags, Floats, Indices, row_chunks

from .catalogue import Catalogue
from .dictionary import Product
from .gains import log_gains
from .regression import Evidence, cholesky, jittered, solve_lower
from .structure import Form, Site, Term

# A term is scaled as if it varied at least this much, so that one which few rows see cannot take any size.
_LEAST_SPREAD = 0.2
# A feature that fewer rows than this can see would only explain an outlier away.
_LEAST_ROWS = 2.5


@dataclass(frozen=True)
class PooledTerm:
    """A term's features in the pool, and their prior standard deviations at unit amplitude."""

    term: Term
    positions: Indices
    spreads: Floats


@dataclass(frozen=True)
class Shelf:
    """The candidates of one site, whose features lie in `span`.

    Attributes:
        batches: For each size of term, widest first, (terms, size) positions within the span, their spreads, and
            (terms, size, size) their blocks of the Gram matrix at those spreads.
        form_counts: (candidates, forms) how often each form occurs in each.
    """

    span: slice
    candidates: list[PooledTerm]
    batches: list[tuple[Indices, Floats, Floats]]
    log_masses: Floats
    form_counts: Floats


@dataclass(frozen=True)
class Solution:
    """The posterior of some features' weights is N(factor⁻ᵀ whitened, noise · factor⁻ᵀ factor⁻¹)."""

    positions: Indices
    factor: Floats
    whitened: Floats
    noise: float

    def weights(self, normals: Floats | float = 0.0) -> Floats:
        return solve_lower(self.factor, self.whitened + self.noise**0.5 * normals, transposed=True)

    def beside(self, overlaps: Floats, projection: Floats) -> tuple[Floats, Floats]:
        """For further features, from their rows of the Gram matrix and their projection: E, and what is left of that.

        Once these weights are integrated out, the further features' own Gram matrix loses EᵀE.
        """
        explained = solve_lower(self.factor, overlaps)
        return explained, projection - self.whitened @ explained


class Pool:
    """ΦᵀWΦ, ΦᵀWy and yᵀWy for the features Φ of the lines, which come first, and of the terms."""

    def __init__(self, catalogue: Catalogue, terms: Sequence[Term], evidence: Evidence) -> None:
        by_site: dict[Site, list[Term]] = defaultdict(list)
        distinct = {(term.site, term.products, term.profile): term for term in terms}
        for term in sorted(distinct.values(), key=lambda term: -len(term.products)):
            by_site[term.site].append(term)
        products, layouts = list(catalogue.lines), {}
        for site, own in by_site.items():
            numbers: dict[Product, int] = {}
            positions = [[numbers.setdefault(product, len(numbers)) for product in term.products] for term in own]
            layouts[site] = slice(len(products), len(products) + len(numbers)), positions
            products += numbers
        dictionary, roots = catalogue.dictionary(products), np.sqrt(evidence.precisions)
        self.gram, self.projection = np.zeros((len(products), len(products))), np.zeros(len(products))
        self.total = float(evidence.precisions @ evidence.targets**2)
        squares, fourths = np.zeros((2, len(products)))
        for rows in row_chunks(len(roots), len(products) // 8):
            features = dictionary.features(evidence.x[rows]).numpy()
            powers = np.square(features)
            squares += powers.sum(0) / len(roots)
            fourths += np.einsum("ij,ij->j", powers, powers) / len(roots)
            features *= roots[rows, None]
            self.gram += features.T @ features
            self.projection += (roots * evidence.targets)[rows] @ features
        self.line_sizes = np.sqrt(squares[1 : len(catalogue.lines)]).clip(min=1)
        is_lone = len(roots) * squares**2 < min(_LEAST_ROWS, len(roots) / 10) * fourths
        self.shelves = {
            site: _shelf(by_site[site], *layout, self.gram, squares, is_lone) for site, layout in layouts.items()
        }

    def find(self, term: Term) -> PooledTerm:
        return next(
            own
            for own in self.shelves[term.site].candidates
            if own.term.profile == term.profile and own.term.products == term.products
        )

    def solve(self, positions: Indices, spreads: Floats, noise: float) -> Solution:
        """The posterior of these features' weights: the factor of ΦᵀWΦ + noise / spreads², and factor⁻¹ ΦᵀWy."""
        factor = cholesky(self.block(positions, positions), noise / spreads**2)
        return Solution(positions, factor, solve_lower(factor, self.projection[positions]), noise)

    def misfit(self, positions: Indices, weights: Floats) -> float:
        """The weighted sum of squared residuals."""
        gram = self.block(positions, positions)
        return max(self.total + float(weights @ (gram @ weights - 2 * self.projection[positions])), 0.0)

    def block(self, rows: Indices, columns: Indices) -> Floats:
        """A copy of this part of the Gram matrix."""
        return self.gram.take(rows[:, None] * len(self.gram) + columns)

    def log_bayes_factors(self, site: Site, given: Solution, amplitudes: Floats) -> Floats:
        """(candidates, amplitudes) the log evidence that each candidate at the site would add."""
        shelf = self.shelves[site]
        explained, pulls = given.beside(self.gram[given.positions, shelf.span], self.projection[shelf.span])
        batches = []
        for positions, spreads, own in shelf.batches:
            parts = explained.T[positions] * spreads[..., None]
            batches.append((own - parts @ parts.mT, pulls[positions] * spreads))
        return log_gains(batches, amplitudes, given.noise)


def _shelf(
    terms: list[Term], span: slice, positions: list[list[int]], gram: Floats, squares: Floats, is_lone: Flags
) -> Shelf:
    """The terms over one span of features, each scaled to unit prior variance at the rows."""
    candidates: list[PooledTerm] = []
    batches, lone = [], []
    for size in dict.fromkeys(map(len, positions)):
        own = [number for number, where in enumerate(positions) if len(where) == size]
        where, profiles = np.array([positions[k] for k in own]), np.array([terms[k].profile for k in own])
        variances = (profiles**2 * squares[span][where]).sum(1) + _LEAST_SPREAD**2 * (profiles**2).max(1)
        spreads = profiles / np.sqrt(variances)[:, None]
        block = gram[span, span][where[:, :, None], where[:, None]] * spreads[:, :, None] * spreads[:, None]
        batches.append((where, spreads, jittered(block)))
        lone.append(is_lone[span][where].all(1))
        candidates += map(PooledTerm, (terms[k] for k in own), where + span.start, spreads)
    form_counts = np.zeros((len(terms), len(Form)))
    for number, term in enumerate(terms):
        for form in term.forms:
            form_counts[number, form] += 1
    log_masses = [own.term.log_mass for own in candidates] - 50 * np.concatenate(lone)
    return Shelf(span, candidates, batches, log_masses, form_counts)
