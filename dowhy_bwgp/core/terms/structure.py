"""A set of terms, and how likely it is before any row is seen."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dowhy_bwgp.arrays import Floats

from ..priors import COUNT_RATIO, COUNT_SHAPE, FORM_COUNTS, ORDER_COUNTS
from .dictionary import Family, Product

Site = tuple[int, ...]
# The site of the terms that read a weighted sum of the parents.
RIDGES: Site = ()


class Form(IntEnum):
    """How a term depends on one of its parents. A FLAG is a parent with two values, and a SURFACE is in all at once."""

    LINE = 0
    PARABOLA = 1
    SIGMOID = 2
    HINGE = 3
    STEP = 4
    GROWTH = 5
    CURVE = 6
    WAVE = 7
    FLAG = 8
    SURFACE = 9


# The form of each family that can stand alone.
FORMS = {
    Family.LINE: Form.LINE,
    Family.SQUARE: Form.PARABOLA,
    Family.SIGMOID: Form.SIGMOID,
    Family.SOFTPLUS: Form.HINGE,
    Family.STEP: Form.STEP,
    Family.GROWTH: Form.GROWTH,
}


class Term(NamedTuple):
    """A Gaussian process: Σ amplitude · profile[j] · products[j] · a standard normal, once scaled to unit variance.

    Attributes:
        site: Its parents, in order.
        log_mass: Its prior probability among the terms with that site and those forms.
    """

    site: Site
    forms: tuple[Form, ...]
    products: tuple[Product, ...]
    profile: tuple[float, ...]
    log_mass: float


@dataclass(frozen=True)
class Structure:
    """A Gaussian prior of f, as the standard deviation of each product's weight.

    Attributes:
        line_spreads: For the constant and each parent's line, which are always present.
        terms, spreads: The further terms, and the standard deviations of each one's products.
        log_odds: What the log evidence of this structure lacks of that of all structures together.
    """

    line_spreads: Floats
    terms: tuple[Term, ...] = ()
    spreads: tuple[Floats, ...] = ()
    log_odds: float = 0.0

    def without(self, number: int) -> "Structure":
        terms, spreads = self.terms, self.spreads
        return Structure(
            self.line_spreads, terms[:number] + terms[number + 1 :], spreads[:number] + spreads[number + 1 :]
        )

    def variances(self, lines: Sequence[Product]) -> dict[Product, float]:
        """The prior variance of each distinct product's weight."""
        variances = dict(zip(lines, self.line_spreads**2, strict=True))
        for term, spreads in zip(self.terms, self.spreads, strict=True):
            for product, spread in zip(term.products, spreads.tolist(), strict=True):
                variances[product] = variances.get(product, 0.0) + spread**2
        return variances


class Urns:
    """The prior odds of one more term, given those that are there.

    The number of parents in a term, the parents themselves and the forms each come from a Pólya urn. So a table that
    has shown steps is expected to hold more, and a parent that modifies one effect is expected to modify others. A
    surface has odds of its own.
    """

    def __init__(self, terms: Iterable[Term], pseudo_counts: Mapping[int, float]) -> None:
        self._pseudo_counts = pseudo_counts
        self._orders, self._forms = [*ORDER_COUNTS[: 1 + len(pseudo_counts)]], FORM_COUNTS.copy()
        self._parents: Counter[int] = Counter()
        self._count = 0
        self.has_surface = False
        for term in terms:
            if term.forms == (Form.SURFACE,):
                self.has_surface = True
                continue
            self._count += 1
            self._orders[min(len(term.site), 3)] += 1
            self._parents.update(term.site[:3])
            for form in term.forms:
                if form != Form.FLAG:
                    self._forms[int(len(term.site) > 1), form] += 1

    def log_odds(self, site: Site) -> float:
        """Of a further term at this site, whatever its forms."""
        order = min(len(site), 3)
        odds = COUNT_RATIO * (COUNT_SHAPE + self._count) * self._orders[order] / sum(self._orders)
        total = sum(self._pseudo_counts.values()) + self._parents.total()
        parents = math.prod(
            (self._pseudo_counts[parent] + self._parents[parent]) / (total + earlier)
            for earlier, parent in enumerate(site[:3])
        )
        return math.log(odds * math.factorial(order) * parents)

    def log_shares(self, site: Site) -> Floats:
        """Of each form, in a term at this site."""
        counts = self._forms[int(len(site) > 1)]
        return np.append(np.log(counts / counts.sum()), [0.0, 0.0])
