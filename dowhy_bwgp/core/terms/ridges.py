"""Terms that are a curve of a weighted sum of the parents, perhaps on one side of a flag alone."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from dowhy_bwgp.arrays import Floats

from .catalogue import Catalogue
from .dictionary import Axis, Factor, Family, Product, evaluate
from .regression import Regression
from .structure import FORMS, RIDGES, Form, Term

_MAX_PARENTS, _MAX_STEPS = 32, 15
# In nats: what a first guess must gain to be worth refining.
_LEAST_GAIN = 4.0
# The rates of the first guesses, for a sum with unit spread.
_RATES = {Family.GROWTH: (0.7, -0.7), Family.SOFTPLUS: (3.0, -3.0), Family.SIGMOID: (3.0,), Family.SQUARE: (1.0,)}


@dataclass(frozen=True)
class _Ridge:
    """family(x[parents] · weights + shift), times the factors of `side`, whose product at each row is `mask`."""

    family: Family
    parents: list[int]
    weights: Floats
    shift: float
    side: Product
    mask: Floats


def new_ridges(catalogue: Catalogue, fit: Regression) -> list[Term]:
    """The ridge that best explains the residuals, if one is promising, and each flag's product with all the lines."""
    leaders = fit.ranked[:_MAX_PARENTS]
    flags = catalogue.leading_flags(leaders)
    terms = [_sloped(catalogue, fit, flag, leaders) for flag in flags if len(leaders) > 3]
    # A parent that spans decades would carry the sum, and the curve with it, far beyond anything seen.
    summands = [parent for parent in leaders if not catalogue.coordinates[parent][-1].axis.is_compressed]
    if guesses := _guesses(catalogue, fit, summands, flags):
        x = fit.x.numpy()
        values = [own.mask * _curve(own.family, x[:, own.parents] @ own.weights + own.shift)[0] for own in guesses]
        if (gains := fit.gains(np.array(values).T)).max() > _LEAST_GAIN:
            terms.append(_term(*_refined(guesses[int(gains.argmax())], fit)))
    return terms


def better_ridges(term: Term, rest: Regression) -> list[Term]:
    """Rivals of a ridge, fitted beside the structure's other terms. A gentle hinge may really be growth."""
    curve, *side = term.products[0]
    mask, axis = evaluate([tuple(side)], rest.x)[:, 0], curve.axis
    ridge = _Ridge(Family(curve.family), list(axis.parents), np.array(axis.weights), curve.shift, tuple(side), mask)
    rivals = [ridge]
    if ridge.family in (Family.SOFTPLUS, Family.SQUARE):
        rivals.append(replace(ridge, family=Family.GROWTH, weights=ridge.weights / 2))
    return [_term(*_refined(rival, rest)) for rival in rivals]


def _sloped(catalogue: Catalogue, fit: Regression, flag: int, leaders: list[int]) -> Term:
    others = sorted(set(leaders) - {flag})
    products = tuple(catalogue.straight(flag)[0].products[0] + catalogue.straight(j)[-1].products[0] for j in others)
    return Term(RIDGES, (Form.LINE,), products, tuple(_spreads(np.array([fit.relevance[j] for j in others]))), 0.0)


def _guesses(catalogue: Catalogue, fit: Regression, leaders: list[int], flags: list[int]) -> list[_Ridge]:
    """Each shape, along the direction in which the targets climb and the one in which the residuals bend most."""
    halves = [term.products[0] for term in catalogue.factors if term.site[0] in flags]
    sides = [(), *(half for half in halves if half[0].family == Family.STEP)]
    guesses = []
    for side, mask in zip(sides, evaluate(sides, fit.x).T, strict=True):
        parents = sorted(parent for parent in leaders if not side or parent not in side[0].axis.parents)
        if len(parents) < 2 or mask.sum() < 2 * len(parents):
            continue
        x, weights = fit.x.numpy()[:, parents], mask * fit.precisions / (mask @ fit.precisions)
        centred = x - weights @ x
        root = np.linalg.inv(np.linalg.cholesky(centred.T * weights @ centred + 0.01 * np.eye(len(parents))))
        white = centred @ root.T
        bends, axes = np.linalg.eigh(white.T * (weights * (fit.residuals - weights @ fit.residuals)) @ white)
        for direction in ((weights * fit.targets) @ white, axes[:, np.abs(bends).argmax()]):
            unit = direction @ root / (np.linalg.norm(direction) + 1e-300)
            for family, rates in _RATES.items():
                guesses += [
                    _Ridge(family, parents, rate * unit, -rate * weights @ x @ unit, side, mask) for rate in rates
                ]
    return guesses


def _refined(ridge: _Ridge, fit: Regression) -> tuple[_Ridge, Floats]:
    """Least squares in the weights and the shift, with all else projected out (Kaufman 1975), and their precision."""
    x = np.column_stack([fit.x.numpy()[:, ridge.parents], np.ones(len(ridge.mask))])
    targets, penalty = fit.unexplained(fit.targets[:, None])[:, 0], np.diag(1 / np.append(_spreads(ridge.weights), 3.0))

    def linearised(point: Floats) -> tuple[Floats, Floats]:
        argument = x @ point
        if ridge.family == Family.GROWTH:
            argument -= argument[ridge.mask > 0].max()
        curve, slope = _curve(ridge.family, argument)
        columns = fit.unexplained(np.column_stack([curve, argument, x[:, -1]]) * ridge.mask[:, None])
        inverse = np.linalg.solve(columns.T @ columns + 1e-4 * np.eye(3), columns.T)
        sizes = inverse @ targets
        tangents = fit.unexplained(x * (ridge.mask * (sizes[0] * slope + sizes[1]))[:, None])
        residuals = np.append(columns @ sizes - targets, penalty @ point)
        return residuals, np.vstack([tangents - columns @ (inverse @ tangents), penalty])

    solution = least_squares(
        lambda point: linearised(point)[0],
        np.append(ridge.weights, ridge.shift),
        lambda point: linearised(point)[1],
        ftol=1e-3,
        max_nfev=_MAX_STEPS,
    )
    point, tangents = solution.x, solution.jac[: len(targets), :-1]
    shift = -(x[ridge.mask > 0, :-1] @ point[:-1]).max() if ridge.family == Family.GROWTH else point[-1]
    return _Ridge(ridge.family, ridge.parents, point[:-1], float(shift), ridge.side, ridge.mask), tangents.T @ tangents


def _term(ridge: _Ridge, precision: Floats) -> Term:
    """The curve, with its derivative in each weight. Those carry the doubt about the direction, and its cost."""
    axis, spreads = Axis(tuple(ridge.parents), tuple(ridge.weights.tolist())), _spreads(ridge.weights)
    curve, rising = Factor(ridge.family, axis, 1.0, ridge.shift), Factor(Family.SIGMOID, axis, 1.0, ridge.shift)
    slope = {
        Family.GROWTH: (curve,),
        Family.SOFTPLUS: (rising,),
        Family.SIGMOID: (rising, Factor(Family.SIGMOID, axis, -1.0, -ridge.shift)),
        Family.SQUARE: (curve._replace(family=Family.LINE),),
    }[ridge.family]
    sizes = dict.fromkeys([(curve,), slope], 1.0)
    for parent, spread in zip(ridge.parents, spreads * (2 if ridge.family == Family.SQUARE else 1), strict=True):
        sizes[(*slope, Factor(Family.LINE, Axis((parent,))))] = float(spread)
    if ridge.side:
        sizes |= {(Factor(Family.LINE, axis),): 0.2}
    # The weights have a Laplace prior. This is its density, over that which the derivatives' normal prior has at zero.
    scale = np.abs(ridge.weights).mean() + 1e-6
    log_mass = float((np.log(spreads / scale * math.sqrt(math.pi / 2)) - 1).sum()) - math.log(4) * bool(ridge.side)
    log_mass -= _discount(precision * spreads * spreads[:, None])
    products = tuple(product + ridge.side for product in sizes)
    return Term(RIDGES, (FORMS[ridge.family],), products, tuple(sizes.values()), log_mass)


def _discount(precision: Floats) -> float:
    """The nats that a ridge would save on its direction, given the rows' precision in units of the weights' prior.

    The derivatives should be as large as the curve. But the direction is fitted already, so the sampler can pick an
    amplitude k times smaller: that costs k²/2 once, and saves up to log k on every weight.
    """
    ratios, factors = np.linalg.eigvalsh(precision).clip(min=0), np.geomspace(1, 8, 13)
    savings = 0.5 * (np.log1p(ratios) - np.log1p(ratios / factors[:, None] ** 2)).sum(1)
    return float((savings + np.log(factors) - (factors**2 - 1) / 2).max())


def _spreads(weights: Floats) -> Floats:
    """The prior standard deviation of each weight, which lets a few be large and the rest nearly nothing."""
    return np.hypot(weights, 0.5 * math.sqrt(np.mean(weights**2)) + 1e-6)


def _curve(family: Family, argument: Floats) -> tuple[Floats, Floats]:
    """The value and the slope. Growth is exponential throughout: its shift only scales it."""
    if family == Family.GROWTH:
        return (growth := np.exp(argument.clip(max=8))), growth
    if family == Family.SQUARE:
        return argument**2, 2 * argument
    rising = expit(argument)
    return (rising, rising * (1 - rising)) if family == Family.SIGMOID else (np.logaddexp(0, argument), rising)
