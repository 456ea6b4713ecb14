"""Features that vanish at every training row, and so carry doubt that no row can remove."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from dowhy_bwgp.arrays import Floats

from ..priors import CONSTANT_RATES, CONSTANT_VARIANCE, COURSE_CHANGE, COURSE_CHANGE_CHANCE
from .catalogue import Catalogue
from .dictionary import Axis, Factor, Family, Product
from .structure import Form, Structure


def unseen_variances(
    catalogue: Catalogue,
    structure: Structure,
    weights: Floats,
    values: Mapping[Product, Floats],
    generator: np.random.Generator,
) -> dict[Product, float]:
    """The prior variances of such features, under a structure with these weights.

    A response that bends within the data is as likely as not to change course beyond them, in proportion to the bend.
    One that runs straight up to their edge stays straight. `values` holds each product at the catalogue's sample.
    """
    variances: dict[Product, float] = {
        (Factor(Family.SIGMOID, Axis((parent,)), rate),): CONSTANT_VARIANCE
        for parent in catalogue.constants
        for rate in CONSTANT_RATES
    }
    for parent, part in _curved_parts(catalogue, structure, weights, values).items():
        if catalogue.num_values(parent) > 2 and generator.random() < COURSE_CHANGE_CHANCE:
            coordinate = catalogue.coordinates[parent][-1]
            line = coordinate.at(catalogue.sample)
            for edge, side in ((coordinate.values[-1], 1), (coordinate.values[0], -1)):
                is_near, rate = side * (line - np.median(line)) >= 0, 2 * side / coordinate.span
                # Half of a parabola has a quarter of its bend.
                bend = min(_bend(line, part), 4 * _bend(line[is_near], part[is_near]))
                ramp = Factor(Family.RAMP, coordinate.axis, rate, -rate * edge)
                variances[(ramp,)] = (COURSE_CHANGE * bend) ** 2 + 1e-20
    for number, (coordinate, *_) in enumerate(catalogue.coordinates.values(), start=1):
        if len(coordinate.distinct) == 2:
            # Two doses cannot show a curve.
            parabola = Factor(Family.SQUARE, coordinate.axis, 1.0, -float(coordinate.distinct.mean()))
            variances[(parabola,)] = (structure.line_spreads[number] / 3) ** 2
    return variances


def _curved_parts(
    catalogue: Catalogue, structure: Structure, weights: Floats, values: Mapping[Product, Floats]
) -> dict[int, Floats]:
    """By parent, the sum of the terms that are curved in it."""
    parts: dict[int, Floats] = defaultdict(lambda: np.zeros(len(catalogue.sample)))
    start = len(catalogue.lines)
    for term in structure.terms:
        own, start = weights[start : start + len(term.products)], start + len(term.products)
        if term.forms == (Form.SURFACE,):
            for weight, product in zip(own, term.products, strict=True):
                for factor in product:
                    parts[factor.axis.parents[0]] += weight * values[product]
        elif term.forms:
            part = own @ np.array([values[product] for product in term.products])
            for axis in (factor.axis for factor in term.products[0] if factor.family != Family.LINE):
                squares = np.square(axis.weights)
                for parent, share in zip(axis.parents, squares / squares.sum(), strict=True):
                    parts[parent] += share * part
    return parts


def _bend(line: Floats, values: Floats) -> float:
    """The standard deviation of the values about their regression on the line."""
    line = line - line.mean()
    return float((values - line * (line @ values) / (line @ line + 1e-300)).std())
