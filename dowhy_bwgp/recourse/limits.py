"""What may be done to each node, as users state it and as arrays over individuals."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Flags, Floats, Values
from dowhy_bwgp.checks import check_amount
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.graph.interventions import per_row
from dowhy_bwgp.recourse.domains import Domain

PerIndividual: TypeAlias = (
    float | str | Sequence[Any] | Mapping[Any, Any] | Values | pd.Series | Callable[[pd.DataFrame], Any]
)

FARTHEST = 10  # With an infinite bound, the search goes this many ranges past the data.
_MOST_NEW_LEVELS = 2000


@dataclass(frozen=True, kw_only=True)
class Actionable:
    """Limits on the value that an action may set a node to, and the price of doing so.

    ``lower``, ``upper`` and ``max_change`` may differ between individuals: give a Series with ``observed_data``'s
    index, one value per row, or a function of that frame. A missing entry states no limit. On ordered labels, bounds
    are labels, and changes are counted in levels.

    Args:
        lower: The least value. By default the least in the data, or the individual's own if that is less.
        upper: The greatest value, with the like default.
        max_change: The largest change in either direction.
        direction: ``"increase"`` or ``"decrease"``, to allow only that.
        step: Changes are multiples of this. By default 1 for columns of whole numbers, and otherwise any size.
        values: The only values that may be set.
        weight: Multiplies this node's change in the L2 or L1 cost.
    """

    lower: PerIndividual | None = None
    upper: PerIndividual | None = None
    max_change: PerIndividual | None = None
    direction: Literal["increase", "decrease"] | None = None
    step: float | None = None
    values: Sequence[Any] | None = None
    weight: float = 1.0

    def __post_init__(self) -> None:
        if self.direction not in (None, "increase", "decrease"):
            raise ValueError(f"direction must be 'increase', 'decrease' or None, but it is {self.direction!r}.")
        for name, number in (("weight", self.weight), ("step", 1.0 if self.step is None else self.step)):
            check_amount(name, number)
        if self.values is not None and (
            isinstance(self.values, str) or not isinstance(self.values, Sized) or not len(self.values)
        ):
            raise ValueError(f"values must be a list of at least one allowed value, but it is {self.values!r}.")
        if self.values is not None and self.step is not None:
            raise ValueError("Give either step or values, not both.")
        if isinstance(self.lower, Real) and isinstance(self.upper, Real) and self.lower > self.upper:
            raise ValueError(f"lower ({self.lower}) is above upper ({self.upper}), so no value is allowed.")


@dataclass(frozen=True)
class NodeLimits:
    """One node's limits for n individuals, in its domain's coordinates.

    Attributes:
        fact: (n,).
        lower: (n,); above ``upper`` for an individual who cannot act on the node.
        upper: (n,).
        step: 0 if any change will do.
        values: The allowed values, sorted, if they are finitely many.
        kept_in_data: The sides, "lower" or "upper", on which the data's range stands in for a bound.
    """

    domain: Domain
    fact: Floats
    lower: Floats
    upper: Floats
    step: float
    values: Floats | None
    weight: float
    kept_in_data: tuple[str, ...]

    def __getitem__(self, rows: slice) -> "NodeLimits":
        return replace(self, fact=self.fact[rows], lower=self.lower[rows], upper=self.upper[rows])

    def allowed(self, row: int) -> tuple[float, float, Floats | None]:
        """An individual's least and greatest allowed value, and all of them if they come from a list."""
        fact, lower, upper = self.fact[row], self.lower[row], self.upper[row]
        if np.isnan(fact):
            return 1.0, 0.0, None  # A change from an unknown value has no cost to go by.
        if self.values is not None:
            values = self.values[self.permits(row, self.values)]
            return (values[0], values[-1], values) if len(values) else (1.0, 0.0, None)
        if self.step:
            least, most = np.ceil((lower - fact) / self.step - 1e-9), np.floor((upper - fact) / self.step + 1e-9)
            if least > most:
                return 1.0, 0.0, None
            lower, upper = np.clip([fact + least * self.step, fact + most * self.step], lower, upper)
        return lower, upper, None

    def permits(self, row: int, values: Floats) -> Flags:
        """Which of ``values`` an individual may set the node to, up to rounding error."""
        slack = 1e-15 * np.abs(values) + 1e-12 * self.domain.span
        permitted: Flags = (self.lower[row] - slack <= values) & (values <= self.upper[row] + slack)
        if self.step:
            change = values - self.fact[row]
            permitted &= np.abs(change - np.round(change / self.step) * self.step) <= slack + 1e-6 * self.step
        if self.values is not None:
            nearest = self.values[np.searchsorted((self.values[1:] + self.values[:-1]) / 2, values)]
            permitted &= np.abs(values - nearest) <= slack
        return permitted


def resolve_limits(
    spec: Actionable, domain: Domain, fact: Floats, observed_data: pd.DataFrame, *, for_search: bool
) -> NodeLimits:
    """Work out each individual's limits. A search also stays near the data wherever no bound is stated."""
    node = domain.node
    if domain.unordered and any(
        limit is not None for limit in (spec.lower, spec.upper, spec.max_change, spec.direction, spec.step)
    ):
        raise ValueError(f"The labels of {node!r} have no order, so limit it with values=[...] alone.")
    if spec.step is not None and domain.has_whole_steps and spec.step % 1:
        raise ValueError(f"{node!r} changes in whole steps, but step is {spec.step}.")

    lower = domain.encode(_per_individual(spec.lower, observed_data, f"lower of {node!r}"))
    upper = domain.encode(_per_individual(spec.upper, observed_data, f"upper of {node!r}"))
    name = f"max_change of {node!r}"
    reach = replace(domain, column=Column(name)).encode(_per_individual(spec.max_change, observed_data, name))
    for is_wrong, fault in ((lower > upper, "lower is above upper"), (reach < 0, "max_change is negative")):
        if is_wrong.any():
            raise ValueError(
                f"The limits of {node!r} allow nothing: {fault} in row {observed_data.index[is_wrong].tolist()[0]!r}."
            )

    if for_search and spec.values is None:
        least, most = np.fmin(domain.low, fact), np.fmax(domain.high, fact)
        lower = np.where(np.isnan(lower), np.fmin(least, upper), lower)
        upper = np.where(np.isnan(upper), np.fmax(most, lower), upper)
        lower = np.where(lower == -np.inf, np.fmin(least, upper) - FARTHEST * domain.span, lower)
        upper = np.where(upper == np.inf, np.fmax(most, lower) + FARTHEST * domain.span, upper)
    values = _allowed_values(spec, domain, _default_values(spec, domain, np.append(lower, upper), for_search))
    lower = np.fmax(lower, np.fmax(fact - reach, domain.column.lower))
    upper = np.fmin(upper, np.fmin(fact + reach, domain.column.upper))
    lower = np.fmax(lower, fact) if spec.direction == "increase" else lower
    upper = np.fmin(upper, fact) if spec.direction == "decrease" else upper

    in_whole_steps = values is None and (domain.has_whole_steps or (for_search and domain.is_whole))
    unstated = tuple(side for side in ("lower", "upper") if getattr(spec, side) is None and values is None)
    return NodeLimits(domain, fact, lower, upper, spec.step or float(in_whole_steps), values, spec.weight, unstated)


def _default_values(spec: Actionable, domain: Domain, bounds: Floats, for_search: bool) -> Floats | None:
    """The node's levels. Guessed ones only guide a search, give way to a step, and go on up to a bound past them."""
    levels = domain.levels
    if levels is None or not domain.has_guessed_levels:
        return levels
    if not for_search or spec.step is not None or spec.values is not None:
        return None
    gaps = np.diff(levels)
    spacing = 1.0 if not (levels % 1).any() else gaps.min() if len(gaps) > 1 else gaps[0] / 100

    def offsets(distance: float) -> Floats:
        step = spacing * max(np.ceil(distance / spacing / _MOST_NEW_LEVELS), 1)
        further: Floats = step * np.arange(1, distance / step + 1e-9)
        return further

    below = offsets(levels[0] - np.nanmin(bounds, initial=levels[0]))
    above = offsets(np.nanmax(bounds, initial=levels[-1]) - levels[-1])
    return np.concatenate([levels[0] - below[::-1], levels, levels[-1] + above])


def _allowed_values(spec: Actionable, domain: Domain, values: Floats | None) -> Floats | None:
    """The listed values, or else the default ``values``, after a check that the fixed limits leave some."""
    least, most = domain.column.lower, domain.column.upper
    if np.isscalar(spec.lower):
        least = np.fmax(least, domain.encode(np.array([spec.lower], dtype=object))[0])
    if np.isscalar(spec.upper):
        most = np.fmin(most, domain.encode(np.array([spec.upper], dtype=object))[0])
    if spec.values is not None:
        values = np.unique(domain.encode(np.array(_as_list(spec.values), dtype=object)))
        impossible = [value for value in values if not domain.can_take(value)]
        if impossible:
            raise ValueError(f"values lists {impossible[0]:g}, which is not a value that {domain.node!r} can take.")
    if least > most or (values is not None and not ((values >= least) & (values <= most)).any()):
        raise ValueError(
            f"The limits of {domain.node!r} allow nothing: none of its possible values lies between lower "
            f"({spec.lower}) and upper ({spec.upper})."
        )
    return values


def _as_list(values: Any) -> list[Any]:
    return list(np.asarray(values) if hasattr(values, "__array__") else values)


def _per_individual(limit: Any, observed_data: pd.DataFrame, name: str) -> Values:
    limit = limit(observed_data) if callable(limit) else limit
    limit = pd.Series(limit) if isinstance(limit, Mapping) else limit
    return per_row(np.nan if limit is None else limit, observed_data.index, name)
