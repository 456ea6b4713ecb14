"""The terms that f may hold."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from ..kernels.matern import matern_amplitudes
from ..observations import Observations
from ..priors import CYCLE_NATS, FLAGS_COUNT, PARENTS_COUNT, SURFACE_ODDS
from .axes import Coordinate, coordinates_of
from .dictionary import Axis, Dictionary, Factor, Family, Product
from .structure import Form, Site, Term

MAX_DEGREE = 6
_LAYOUT_ROWS, _CENTRING_ROWS = 20_000, 500
# A curve's sines vanish this many ranges beyond each end of the data.
_MARGIN = 0.6
# How a smooth term's weights fall with their degree, and the highest degree of a surface in so many parents.
_DECAYS, _SURFACE_DEGREES = (0.25, 0.45, 0.7), {2: 6, 3: 5, 4: 4}


class Catalogue:
    """Lays the terms out for one set of training parents.

    Attributes:
        coordinates: Of each parent that varies and is not pooled.
        lines: The constant, the line of each such parent, and then those of the pooled ones.
        sample: The rows over which features are centred and scaled.
    """

    def __init__(self, data: Observations) -> None:
        x = data.x
        extremes = torch.cat([x.argmin(0), x.argmax(0)]).unique()
        self.coordinates = coordinates_of(data, torch.cat([x[:_LAYOUT_ROWS], x[extremes[extremes >= _LAYOUT_ROWS]]]))
        self.sample = x[:_CENTRING_ROWS]
        self.constants = [parent for parent in data.free_columns if parent not in self.coordinates]
        axes = [own[0].axis for own in self.coordinates.values()] + [Axis((parent,)) for parent in data.pooled]
        self.lines: list[Product] = [(), *((Factor(Family.LINE, axis),) for axis in axes)]
        self._alone: dict[int, list[Term]] = {}
        self._together: dict[Site, list[Term]] = {}

    def num_values(self, parent: int) -> int:
        return len(self.coordinates[parent][0].distinct)

    def leading_flags(self, ranked: list[int]) -> list[int]:
        """The first two of these parents that have two values."""
        return [parent for parent in ranked if self.num_values(parent) == 2][:2]

    @cached_property
    def pseudo_counts(self) -> dict[int, float]:
        """Each parent's weight in the urn."""
        flags = {parent for parent in self.coordinates if self.num_values(parent) == 2}
        each = min(1.0, PARENTS_COUNT / len(self.coordinates))
        return {parent: each + (FLAGS_COUNT / len(flags) if parent in flags else 0) for parent in self.coordinates}

    @cached_property
    def partners(self) -> dict[int, tuple[int, float]]:
        """For each parent, the one that it follows most closely, and the size of their correlation."""
        parents = list(self.coordinates)
        x = self.sample.numpy()[:, parents]
        x = (x - x.mean(0)) / (x.std(0) + 1e-300)
        sizes = np.abs(x.T @ x / len(x)) * (1 - np.eye(len(parents)))
        return {parent: (parents[own.argmax()], float(own.max())) for parent, own in zip(parents, sizes, strict=True)}

    def dictionary(self, products: Sequence[Product]) -> Dictionary:
        """The products, each less its mean, but for the constant."""
        is_centred = torch.tensor([bool(product) for product in products])
        return Dictionary.of(products, self.sample.shape[1]).centred(self.sample, is_centred)

    def alone(self, parent: int) -> list[Term]:
        """The terms of this parent alone."""
        if parent not in self._alone:
            self._alone[parent] = self._shared(parent, _terms_along)
        return self._alone[parent]

    @cached_property
    def factors(self) -> list[Term]:
        """The terms of one product and one parent, of which interactions are made."""
        return [term for parent in self.coordinates for term in self._shared(parent, _factors_along)]

    def straight(self, parent: int) -> list[Term]:
        """The factors that are a line in this parent."""
        return self._straight[parent]

    def polynomial(self, parent: int, degree: int) -> Factor:
        family = Family.LINE if self.num_values(parent) == 2 else Family.HERMITE + degree - 1
        return Factor(family, self.coordinates[parent][-1].axis)

    def together(self, site: Site) -> list[Term]:
        """The smooth interactions of two or three parents."""
        if site not in self._together:
            self._together[site] = self._interactions(site)
        return self._together[site]

    def _interactions(self, site: Site) -> list[Term]:
        most = [min(self.num_values(parent) - 1, MAX_DEGREE) for parent in site]
        terms = [times(a, b) for a in self.straight(site[0]) for b in self.straight(site[1])] if len(site) == 2 else []
        if len(site) == 2 and min(most) == 1 and max(most) > 2:
            flag, other = site if most[0] == 1 else site[::-1]
            curves = _curves(self.coordinates[other][-1], (1.0, 0.5, 0.25), 16, 1.0)
            return terms + [times(side, curve) for side in self.straight(flag) for curve in curves]
        if max(most) == 1:
            return terms
        if len(site) == 2 and min(most) > 1:
            terms.append(self._quadratic(site))
        orders = [[k + 1 for k in own] for own in np.ndindex(*most) if sum(own) <= (5 if len(site) == 2 else 3)]
        return terms + self._expansions(site, (Form.CURVE,) * len(site), orders, 1.0)

    def _expansions(
        self, site: Site, forms: tuple[Form, ...], orders: Sequence[Sequence[int]], mass: float
    ) -> list[Term]:
        """These orders of the expansion of an RBF kernel (Mehler's formula), at three lengths."""
        products = tuple(tuple(self.polynomial(j, k) for j, k in zip(site, own, strict=True) if k) for own in orders)
        profiles = [tuple(decay ** sum(own) for own in orders) for decay in _DECAYS]
        return [Term(site, forms, products, profile, math.log(mass / len(profiles))) for profile in profiles]

    @cached_property
    def surfaces(self) -> list[Term]:
        """An RBF process over all of a few parents, by its leading terms, at three lengths.

        A few rows cannot pay for a smooth response term by term.
        """
        site = tuple(self.coordinates)
        if len(site) not in _SURFACE_DEGREES or min(map(self.num_values, site)) == 2:
            return []
        most = [min(self.num_values(parent), MAX_DEGREE + 1) for parent in site]
        orders = [own for own in np.ndindex(*most) if 0 < sum(own) <= _SURFACE_DEGREES[len(site)]]
        return self._expansions(site, (Form.SURFACE,), orders, SURFACE_ODDS)

    def _quadratic(self, site: Site) -> Term:
        """Any quadratic surface. A product of two lines comes with their squares, unless the axes happen to suit it."""
        lines = [Factor(Family.LINE, self.coordinates[parent][-1].axis) for parent in site]
        squares = [(line._replace(family=Family.SQUARE),) for line in lines]
        return Term(site, (Form.LINE, Form.LINE), (tuple(lines), *squares), (1.0, 0.7, 0.7), 0.0)

    @cached_property
    def _straight(self) -> dict[int, list[Term]]:
        straight: dict[int, list[Term]] = {parent: [] for parent in self.coordinates}
        for term in self.factors:
            if term.forms[0] in (Form.LINE, Form.FLAG):
                straight[term.site[0]].append(term)
        return straight

    def _shared(self, parent: int, along: Callable[[Coordinate], list[Term]]) -> list[Term]:
        """The terms along each coordinate. Where the values span decades, none may grow faster than they do."""
        *raw, last = map(along, self.coordinates[parent])
        terms = [term for own in raw for term in own if term.forms[0] not in (Form.PARABOLA, Form.GROWTH)] + last
        return [term._replace(log_mass=term.log_mass - math.log(1 + len(raw))) for term in terms]


def times(single: Term, other: Term) -> Term:
    """The interaction of a term that has one product with a term of other parents."""
    products = tuple(
        tuple(sorted(single.products[0] + product, key=lambda factor: factor.axis.parents))
        for product in other.products
    )
    site, forms = tuple(sorted(single.site + other.site)), single.forms + other.forms
    return Term(site, forms, products, other.profile, single.log_mass + other.log_mass)


def atom(form: Form, factor: Factor, log_mass: float) -> Term:
    """The term that is one factor."""
    return Term(factor.axis.parents, (form,), ((factor,),), (1.0,), log_mass)


def waves(coordinate: Coordinate, cycles: float, mass: float, drifts: Sequence[float] = ()) -> list[Term]:
    """A sine with so many cycles over the data, of any phase.

    With `drifts`, one term for each: its amplitude and phase wander, by neighbouring frequencies about that many half
    cycles away.
    """
    offsets = np.arange(-7, 8) if drifts else np.zeros(1)
    frequencies = (2 * cycles + offsets) * math.pi / coordinate.span
    axis = coordinate.axis
    products = tuple((Factor(Family.COSINE, axis, rate, p),) for rate in frequencies.tolist() for p in (0, math.pi / 2))
    profiles = [tuple(np.repeat((1 + (offsets / drift) ** 2) ** -1.5, 2).tolist()) for drift in drifts or [1.0]]
    return [Term(axis.parents, (Form.WAVE,), products, own, math.log(mass / len(profiles))) for own in profiles]


def _curves(coordinate: Coordinate, lengths: Sequence[float], size: int, mass: float) -> list[Term]:
    """Matérn 5/2 processes, as sines on a box around the data (Solin and Särkkä 2020). Lengths are in ranges."""
    axis, span = coordinate.axis, coordinate.span
    start = float(coordinate.values[0]) - _MARGIN * span
    frequencies = np.arange(1, size + 1) * math.pi / ((1 + 2 * _MARGIN) * span)
    products = tuple((Factor(Family.COSINE, axis, rate, -rate * start - math.pi / 2),) for rate in frequencies.tolist())
    profiles = [tuple(matern_amplitudes(frequencies * span * length, 2.5).tolist()) for length in lengths]
    return [Term(axis.parents, (Form.CURVE,), products, own, math.log(mass / len(lengths))) for own in profiles]


def _atoms(coordinate: Coordinate, form: Form, family: Family, places: Sequence[tuple[float, float]]) -> list[Term]:
    """Equally likely terms family(rate · (t - centre)), for each (rate, centre)."""
    log_mass = -math.log(len(places))
    return [atom(form, Factor(family, coordinate.axis, rate, -rate * centre), log_mass) for rate, centre in places]


def _places(
    coordinate: Coordinate, counts: dict[float, int], signs: Sequence[int] = (1, -1)
) -> list[tuple[float, float]]:
    """For each rate, so many centres among the data."""
    return [(sign * rate, cut) for rate, count in counts.items() for cut in coordinate.cuts(count) for sign in signs]


def _growth(coordinate: Coordinate, folds: Sequence[float]) -> list[Term]:
    """Exponentials that rise to one at either edge of the data, by so many e-folds over their range."""
    ends = (1, float(coordinate.values[-1])), (-1, float(coordinate.values[0]))
    places = [(sign * own / coordinate.span, edge) for own in folds for sign, edge in ends]
    return _atoms(coordinate, Form.GROWTH, Family.GROWTH, places)


def _loosened(term: Term) -> Term:
    """The shape beside its derivatives, so that its centre and rate vary between the points of their grids."""
    ((shape,),) = term.products
    line, rising = shape._replace(family=Family.LINE), shape._replace(family=Family.SIGMOID)
    falling = Factor(Family.SIGMOID, shape.axis, -shape.rate, -shape.shift)
    derivatives: dict[int, dict[Product, float]] = {
        # This line levels off, or else the derivative would far outrun the shape beyond the data.
        Family.GROWTH: {(shape, shape._replace(family=Family.HERMITE)): 0.25},
        Family.SOFTPLUS: {(rising,): 0.5},
        Family.SIGMOID: {(rising, falling): 0.5, (rising, falling, line): 0.3},
    }
    sizes = {(shape,): 1.0} | derivatives[shape.family]
    return term._replace(products=tuple(sizes), profile=tuple(sizes.values()))


def _terms_along(coordinate: Coordinate) -> list[Term]:
    """The shapes that a parent may have alone, each on a grid of centres and rates."""
    num_values, is_compressed = len(coordinate.distinct), coordinate.axis.is_compressed
    if num_values == 2:
        return []
    terms = _atoms(coordinate, Form.PARABOLA, Family.SQUARE, [(1.0, centre) for centre in (-1.5, -0.7, 0.0, 0.7, 1.5)])
    if is_compressed:
        terms += _atoms(coordinate, Form.LINE, Family.LINE, [(1.0, 0.0)])
    else:
        terms += _atoms(coordinate, Form.STEP, Family.STEP, _places(coordinate, {1.0: 12}, [1]))
    if num_values <= 4:
        return terms + _curves(coordinate, (0.8, 0.4), 16, 1.0)
    shapes = _atoms(coordinate, Form.SIGMOID, Family.SIGMOID, _places(coordinate, {1.3: 4, 2.5: 7, 5: 10, 12: 14}, [1]))
    shapes += _atoms(coordinate, Form.HINGE, Family.SOFTPLUS, _places(coordinate, {2.5: 5, 20: 10}))
    terms += map(_loosened, shapes + _growth(coordinate, (1.5, 2.5, 4.0, 6.0)))
    terms += _curves(coordinate, (1.0, 0.5, 0.28), 16, 0.7) + _curves(coordinate, (0.15, 0.08), 40, 0.3)
    if num_values > 10 and not is_compressed:
        # Faster waves are found by a scan.
        terms += [
            wave
            for cycles in np.arange(0.7, 3.2, 0.17)
            for wave in waves(coordinate, cycles, 0.17 / cycles / CYCLE_NATS)
        ]
    return terms


def _factors_along(coordinate: Coordinate) -> list[Term]:
    """The shapes that a parent may have within a product, on coarser grids."""
    terms = _atoms(coordinate, Form.LINE, Family.LINE, [(1.0, 0.0)])
    if not coordinate.axis.is_compressed:
        terms += _atoms(coordinate, Form.STEP, Family.STEP, _places(coordinate, {1.0: 16}))
    if len(coordinate.distinct) == 2:
        return [term._replace(forms=(Form.FLAG,), log_mass=-math.log(3)) for term in terms]
    terms += _atoms(coordinate, Form.PARABOLA, Family.SQUARE, [(1.0, centre) for centre in (-1.0, 0.0, 1.0)])
    terms += _atoms(coordinate, Form.SIGMOID, Family.SIGMOID, _places(coordinate, {2.5: 3, 6: 5}))
    terms += _atoms(coordinate, Form.HINGE, Family.SOFTPLUS, _places(coordinate, {10: 5}))
    return terms + _growth(coordinate, (2.0, 4.0))
