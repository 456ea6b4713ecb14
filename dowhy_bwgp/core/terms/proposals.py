"""Which of the countless terms are worth a place in the sampler's pool, by what the residuals show."""

import math
from collections import Counter
from itertools import combinations

import numpy as np

from dowhy_bwgp.arrays import Floats

from ..priors import AMPLE_ROWS, CYCLE_NATS
from .catalogue import Catalogue, atom, times, waves
from .dictionary import Factor, Family, evaluate
from .regression import Regression
from .ridges import better_ridges, new_ridges
from .structure import FORMS, RIDGES, Form, Site, Structure, Term, Urns

# With more curved parents than this, only so many that have shown no curve yet are offered one.
_MAX_UNSCREENED, _NEWCOMERS = 8, 5
# With ample rows, a curve that gains under so many nats in a scan is slight enough for the background.
_VISIBLE = 4.0
# Up to so many values, the catalogue has a step in every gap.
_FEW_VALUES = 12
_BINS, _MAX_CYCLES, _LEAST_POWER = 512, 120, 6.0
_STRAIGHT_MODIFIERS, _PER_MODIFIER, _PER_PARENT = 10, 12, 4
_MAX_PRODUCTS, _MAX_NEW_SITES, _LEAST_LOG_ODDS = 60, 8, -6.0


def propose(catalogue: Catalogue, structure: Structure, fit: Regression) -> list[Term]:
    """The terms that may join the structure or replace one of its own."""
    if not catalogue.coordinates:
        return []
    is_alone = len(catalogue.coordinates) == 1
    factors = np.empty((0, 0)) if is_alone else evaluate([term.products[0] for term in catalogue.factors], fit.x)
    terms = [] if is_alone else _interactions(catalogue, structure, fit, factors) + _ridges(catalogue, structure, fit)
    for parent in _curved_parents(catalogue, structure, fit, factors):
        terms += catalogue.alone(parent)
        if catalogue.num_values(parent) > _FEW_VALUES:
            own = [part for term, part in zip(structure.terms, fit.parts, strict=True) if term.site == (parent,)]
            for residuals in (fit.residuals + part for part in (0.0, *own)):
                terms += _steps(catalogue, parent, fit, residuals) + _waves(catalogue, parent, fit, residuals)
    return terms


def _ridges(catalogue: Catalogue, structure: Structure, fit: Regression) -> list[Term]:
    """A new ridge, and a better one in place of each that is there."""
    terms = new_ridges(catalogue, fit)
    for number, term in enumerate(structure.terms):
        if term.site == RIDGES and term.forms != (Form.LINE,):
            rest = Regression(catalogue, structure.without(number), fit.evidence, fit.noise_factor)
            terms += better_ridges(term, rest)
    return terms


def _curved_parents(catalogue: Catalogue, structure: Structure, fit: Regression, factors: Floats) -> list[int]:
    """The parents that are offered curves: all of a few, or those that have one and those that would gain most."""
    parents = [parent for parent in catalogue.coordinates if catalogue.num_values(parent) > 2]
    has_many_rows = len(fit.evidence.targets) > AMPLE_ROWS and factors.size
    if len(parents) <= _MAX_UNSCREENED and not has_many_rows:
        return parents
    best = np.zeros(fit.x.shape[1])
    np.maximum.at(best, [term.site[0] for term in catalogue.factors], fit.gains(factors))
    curved = {term.site[0] for term in structure.terms if len(term.site) == 1}
    others = sorted(set(parents) - curved, key=lambda parent: -best[parent])
    return sorted([*curved, *(own for own in others[:_NEWCOMERS] if not has_many_rows or best[own] > _VISIBLE)])


def _steps(
    catalogue: Catalogue, parent: int, fit: Regression, residuals: Floats, sizes: Floats | float = 1.0, side: float = 1
) -> list[Term]:
    """Steps in the gaps around the one that best splits the residuals, with at least three rows on each side.

    The step's height at each row is in proportion to `sizes`.
    """
    order = np.argsort(fit.x[:, parent].numpy(), kind="stable")
    values = fit.x[:, parent].numpy()[order]
    precisions, pulls = (fit.precisions * sizes**2 + 1e-12)[order], (fit.precisions * sizes * residuals)[order]
    gaps = 2 + np.flatnonzero(np.diff(values)[2:-2] > 0)
    if not len(gaps):
        return []
    below, above = np.cumsum(precisions)[gaps], np.cumsum(precisions[::-1])[::-1][gaps + 1]
    splits = np.cumsum(pulls - precisions * pulls.sum() / precisions.sum())[gaps]
    best = int(np.argmax(splits**2 * (1 / below + 1 / above)))
    axis, near = catalogue.coordinates[parent][0].axis, gaps[max(best - 3, 0) : best + 4]
    # A jump may lie anywhere in its gap.
    cuts = np.outer(values[near], [0.83, 0.5, 0.17]) + np.outer(values[near + 1], [0.17, 0.5, 0.83])
    log_mass = -math.log(3 * len(gaps))
    return [atom(Form.STEP, Factor(Family.STEP, axis, side, -side * cut), log_mass) for cut in cuts.flat]


def _moved_steps(catalogue: Catalogue, term: Term, fit: Regression, residuals: Floats) -> list[Term]:
    """A product, with each of its steps in turn moved off the catalogue's coarse grid."""
    terms = []
    for factor, stump in zip(term.products[0][::-1], _stumps(catalogue, term), strict=False):
        if factor.family == Family.STEP and catalogue.num_values(parent := factor.axis.parents[0]) > _FEW_VALUES:
            sizes = evaluate(stump.products, fit.x)[:, 0]
            terms += [times(step, stump) for step in _steps(catalogue, parent, fit, residuals, sizes, factor.rate)]
    return terms


def _waves(catalogue: Catalogue, parent: int, fit: Regression, residuals: Floats) -> list[Term]:
    """Waves at the peak of the residuals' periodogram, if it stands out."""
    coordinate, pulls = catalogue.coordinates[parent][0], fit.precisions * residuals
    bins = ((fit.x[:, parent].numpy() - coordinate.values[0]) / coordinate.span * (_BINS - 1)).round().astype(int)
    power = np.abs(np.fft.rfft(np.bincount(bins, pulls), 16 * _BINS)) ** 2
    cycles = np.arange(len(power)) * (_BINS - 1) / (16 * _BINS)
    power *= (cycles > 3) & (cycles < min(len(coordinate.distinct) / 2.2, _MAX_CYCLES))
    best = int(power.argmax())
    if power[best] <= _LEAST_POWER * (pulls @ pulls):
        return []
    return waves(coordinate, float(cycles[best]), 0.5 / cycles[best] / CYCLE_NATS, drifts=(0.1, 0.25, 0.6, 1.5, 4.0))


def _interactions(catalogue: Catalogue, structure: Structure, fit: Regression, factors: Floats) -> list[Term]:
    """Products that would gain most, rivals of those that are there, and smooth interactions at the sites of both."""
    uses = Counter(parent for term in structure.terms for parent in term.site)
    error = min(fit.relevance.values())
    leaders = sorted(fit.relevance, key=lambda parent: -fit.relevance[parent] - 3 * error * uses[parent])
    fresh = [term for parent in leaders[:_STRAIGHT_MODIFIERS] for term in catalogue.straight(parent)]
    stumps: list[tuple[Term, Floats]] = []
    rivals: list[Term] = []
    for term, part in zip(structure.terms, fit.parts, strict=True):
        if len(term.site) == 1 and term.forms[0] in (Form.SIGMOID, Form.HINGE, Form.GROWTH):
            fresh.append(term._replace(products=term.products[:1], profile=(1.0,)))
        elif len(term.products) == 1:
            fresh += [term] if len(term.site) < 3 else _stumps(catalogue, term)
            stumps += [(stump, fit.residuals + part) for stump in _stumps(catalogue, term)]
            rivals += _moved_steps(catalogue, term, fit, fit.residuals + part)
    news = _best_products(catalogue, fit, factors, [(term, fit.residuals) for term in fresh])
    urns = Urns(structure.terms, catalogue.pseudo_counts)
    log_odds = fit.gains(evaluate([term.products[0] for term in news], fit.x))
    log_odds += [term.log_mass + urns.log_odds(term.site) for term in news]
    news = [news[number] for number in np.argsort(-log_odds)[:_MAX_PRODUCTS] if log_odds[number] > _LEAST_LOG_ODDS]
    sites: dict[Site, None] = dict.fromkeys(
        term.site for term in (*structure.terms, *news[:_MAX_NEW_SITES]) if 1 < len(term.site) <= 3
    )
    rivals += [term for term in _best_products(catalogue, fit, factors, stumps) if term.site in sites]
    sites |= dict.fromkeys(combinations(sorted(leaders[:3]), 2))
    has_triples = len(catalogue.coordinates) <= 6
    smooth = [term for site in sites if len(site) == 2 or has_triples for term in catalogue.together(site)]
    return news + rivals + smooth + catalogue.surfaces + _by_flag(catalogue, structure, fit)


def _by_flag(catalogue: Catalogue, structure: Structure, fit: Regression) -> list[Term]:
    """Each smooth interaction that is there, as it may differ between the two sides of a leading flag."""
    smooth = [term for term in structure.terms if len(term.site) == 2 and len(term.products) > 1]
    return [
        times(side, term)
        for flag in catalogue.leading_flags(fit.ranked)
        for term in smooth
        if flag not in term.site
        for side in catalogue.straight(flag)
    ]


def _stumps(catalogue: Catalogue, term: Term) -> list[Term]:
    """A product of several factors, less each one in turn."""
    (product,) = term.products
    if len(product) == 1:
        return []
    known = {own.products[0][0]: own for own in catalogue.factors if own.site[0] in term.site}
    atoms = [known.get(factor) or atom(FORMS[Family(factor.family)], factor, -3.0) for factor in product]
    return [rest[0] if len(rest) == 1 else times(*rest) for rest in combinations(atoms, len(atoms) - 1)]


def _best_products(
    catalogue: Catalogue, fit: Regression, factors: Floats, modifiers: list[tuple[Term, Floats]]
) -> list[Term]:
    """For each modifier, its products with the factors that best match its residuals, by a quick score."""
    if not modifiers:
        return []
    values = evaluate([term.products[0] for term, _ in modifiers], fit.x).T
    pulls = values * fit.precisions * np.array([residuals for _, residuals in modifiers])
    squares = values**2 * fit.precisions
    sizes, overlaps = squares.sum(1, keepdims=True) + 1e-300, squares @ factors
    # Only the modifier itself is projected out of each product.
    matches = pulls @ factors - overlaps * pulls.sum(1, keepdims=True) / sizes
    norms = (squares @ factors**2 - overlaps**2 / sizes).clip(min=0) + 1e-6 * sizes
    scores = 0.5 * (matches**2 / norms + [term.log_mass for term in catalogue.factors])
    parents = np.array([term.site[0] for term in catalogue.factors])
    products = {}
    for (modifier, _), own in zip(modifiers, scores, strict=True):
        allowed = np.flatnonzero((parents[:, None] != modifier.site).all(1))
        taken: Counter[int] = Counter()
        for number in allowed[np.argsort(-own[allowed])[:40]].tolist():
            if taken[parents[number]] < _PER_PARENT and taken.total() < _PER_MODIFIER:
                taken[parents[number]] += 1
                product = times(modifier, catalogue.factors[number])
                products[product.products] = product
    return list(products.values())
