"""What a column holds, and the checked passage between the user's values and plain numbers."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Kind = Literal["continuous", "count", "binary", "ordinal", "unordered"]
Floats = NDArray[np.float64]
Values = NDArray[Any]

MAX_LEVELS = 200
_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIMES = {"datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period"}


@dataclass(frozen=True)
class Column:
    """One variable of the graph.

    Inside the package a column is an array of floats, with NaN for a missing cell: the position in ``levels`` where
    there are levels, and otherwise the value itself.

    Attributes:
        title: How errors refer to the column, such as ``"column 'age'"``.
        kind: The type of variable.
        levels: The values of a binary, ordinal or unordered column, in order. Otherwise None.
        lower, upper: The bounds of a continuous or count column. Values on a bound are a point mass.
        zero_mass: Whether a continuous column has a point mass at zero, between its bounds.
        untrained: Labels that are known from the assignment, but that no training row holds.
        has_guessed_limits: Whether its bounds and wholeness were read off the data, so that other data may lift them.
    """

    title: str
    kind: Kind = "continuous"
    levels: tuple[Hashable, ...] | None = None
    lower: float = -math.inf
    upper: float = math.inf
    zero_mass: bool = False
    untrained: tuple[Hashable, ...] = ()
    has_guessed_limits: bool = False

    @property
    def is_discrete(self) -> bool:
        """Whether the column takes separate values only."""
        return self.kind != "continuous"

    @property
    def is_numeric(self) -> bool:
        """Whether the values are quantities, so that a value between two of them means something as a parent."""
        if self.levels is None:
            return True
        levels = np.array(self.levels) if all(map(is_number, self.levels)) else None
        return self.kind != "unordered" and levels is not None and bool(np.all(np.diff(levels) > 0))

    @property
    def width(self) -> int:
        """The number of features that encode the column as a parent."""
        return len(self.levels or ()) if self.kind == "unordered" else 1

    def read(self, values: Values) -> Floats:
        """Return the column's numbers for an array of any shape, refusing values that the column cannot take."""
        if self.levels is not None:
            return self._positions(values)
        numbers = read_numbers(values, self.title)
        for bound in (self.lower, self.upper):
            numbers[_same_in_float32(numbers, bound)] = bound
        beyond = (numbers < self.lower) | (numbers > self.upper)
        if beyond.any():
            raise ValueError(
                f"Expected values from {self.lower:g} to {self.upper:g} in {self.title}, but got "
                f"{listing(numbers[beyond])}. Correct them, or declare other bounds with `kinds`."
            )
        fractional = numbers % 1 > 0
        if self.kind == "count" and fractional.any():
            raise ValueError(
                f"Expected whole numbers in {self.title}, a count, but got {listing(numbers[fractional])}. "
                "Round them, or declare the column 'continuous' with `kinds`."
            )
        return numbers

    def write(self, numbers: Floats) -> Values:
        """Return the user's values for the column's numbers. Missing numbers stay missing."""
        missing = np.isnan(numbers)
        if self.levels is None:
            return numbers.astype(np.int64) if self.kind == "count" and not missing.any() else numbers
        levels = pd.Index(self.levels, tupleize_cols=False).to_numpy()
        values: Values = levels[np.where(missing, 0, numbers).astype(np.intp)]
        if missing.any():
            values = values.astype(float if values.dtype.kind in "iuf" else object)
            values[missing] = np.nan
        return values

    def features(self, values: Values) -> Floats:
        """Encode the column as a parent, in a new last axis: a quantity as it is, a rank, or one-hot labels."""
        if self.levels is None or self.is_numeric:
            return read_numbers(values, self.title)[..., None]
        positions = self._positions(values)[..., None]
        if self.kind != "unordered":
            return positions
        return np.where(np.isnan(positions), np.nan, positions == np.arange(len(self.levels)))

    def including(self, values: Values) -> "Column":
        """Return the column with any new levels among these training values, where they need no declared order.

        Guessed limits that the values break are lifted.
        """
        if self.levels is None:
            return self._widened(read_numbers(values, self.title)) if self.has_guessed_limits else self
        present = distinct(values)
        new = [value for value, position in zip(present, self._find(present), strict=True) if position is None]
        if not new:
            return self
        if len(self.levels) + len(new) > MAX_LEVELS:
            raise ValueError(
                f"Expected at most {MAX_LEVELS} levels in {self.title}, but got {len(self.levels) + len(new)}. "
                "If its type has changed, assign the mechanisms again with `override_models=True`."
            )
        if self.is_numeric and all(map(is_number, new)):
            read_numbers(np.array(new), self.title)
            return replace(self, kind="ordinal", levels=in_order([*self.levels, *new]))
        if self.kind == "unordered":
            return replace(self, levels=in_order([*self.levels, *new]))
        raise self._unknown(new)

    def trained_on(self, values: Values) -> "Column":
        """Return the column with a note of the labels that these training values lack."""
        if self.levels is None or self.is_numeric:
            return self
        present = set(distinct(values))
        return replace(self, untrained=tuple(level for level in self.levels if level not in present))

    def require_trained(self, values: Values) -> None:
        """Refuse facts with a label that no training row holds."""
        unseen = [value for value in distinct(values) if value in self.untrained] if self.untrained else []
        if unseen:
            raise self._unknown(unseen)

    def _widened(self, numbers: Floats) -> "Column":
        lower, upper = (
            open_end if np.any(beyond & ~_same_in_float32(numbers, bound)) else bound
            for bound, beyond, open_end in (
                (self.lower, numbers < self.lower, -math.inf),
                (self.upper, numbers > self.upper, math.inf),
            )
        )
        return replace(self, kind="continuous" if np.any(numbers % 1 > 0) else self.kind, lower=lower, upper=upper)

    def _find(self, values: list[Any]) -> list[int | None]:
        """Each value's position among the levels, or None."""
        positions = {level: index for index, level in enumerate(self.levels or ())}
        decimals = {np.float32(level): at for level, at in positions.items() if isinstance(level, float) and level % 1}
        return [
            positions.get(value, decimals.get(np.float32(value)) if isinstance(value, float) else None)
            for value in values
        ]

    def _positions(self, values: Values) -> Floats:
        codes, uniques = pd.factorize(np.ravel(values))
        positions = self._find(uniques.tolist())
        if None in positions:
            raise self._unknown([value for value, at in zip(uniques.tolist(), positions, strict=True) if at is None])
        # A missing cell has code -1, and so takes the last entry.
        table = np.array([*positions, np.nan])
        return np.asarray(table[codes]).reshape(values.shape)

    def _unknown(self, values: list[Any]) -> ValueError:
        known = [level for level in self.levels or () if level not in self.untrained]
        return ValueError(
            f"Got {listing(values)} in {self.title}, which was not seen in training. Its values are "
            f"{listing(known, limit=12)}. Use one of those, or assign and fit the mechanisms on rows that include it."
            + (" If it is not a closed scale, declare it 'count' or 'continuous' with `kinds`." * self.is_numeric)
        )


def _same_in_float32(numbers: Floats, decimal: float) -> NDArray[np.bool_]:
    """A decimal such as 0.1 differs between float32 and float64, and a column may arrive as either."""
    with np.errstate(over="ignore"):
        return np.asarray((numbers.astype(np.float32) == np.float32(decimal)) & bool(decimal % 1 > 0))


def title_of(node: Hashable) -> str:
    """Return the words by which errors refer to a node's column."""
    return f"column {node!r}"


def is_number(value: object) -> bool:
    """Tell numbers from labels, booleans included."""
    return pd.api.types.is_number(value) and not isinstance(value, bool | np.bool_)


def distinct(values: Values) -> list[Any]:
    """Return the distinct values that are not missing, as Python objects."""
    return [value.item() if isinstance(value, np.generic) else value for value in pd.factorize(np.ravel(values))[1]]


def in_order(levels: Iterable[Any]) -> tuple[Hashable, ...]:
    """Sort levels, so that the order of the rows does not matter: numbers by value, then the rest as text."""
    return tuple(sorted(levels, key=lambda level: (0, level) if is_number(level) else (1, str(level))))


def listing(values: Iterable[Any], limit: int = 3) -> str:
    """Quote the first few distinct values for a message."""
    shown = distinct(np.fromiter(values, dtype=object))
    return ", ".join(map(repr, shown[:limit])) + (f" and {len(shown) - limit} more" if len(shown) > limit else "")


def refuse_times(values: Values, title: str) -> None:
    """Refuse dates and durations, whose unit and origin only the user can choose."""
    if pd.api.types.infer_dtype(np.ravel(values), skipna=True) in _TIMES:
        raise ValueError(
            f"Expected numbers or labels in {title}, but got dates or durations. Convert them to numbers first, "
            "such as days with `(column - column.min()) / pd.Timedelta(days=1)`."
        )


def read_numbers(values: Values, title: str) -> Floats:
    """Return finite float64 numbers, with NaN for missing cells, from an array of any dtype and shape."""
    if values.dtype.kind not in "biuf":
        refuse_times(values, title)
        values = np.where(pd.isna(values), np.nan, values.astype(object))
        if pd.api.types.infer_dtype(values.ravel(), skipna=True) not in _NUMBERS:
            others = [v for v in distinct(values) if not pd.api.types.is_number(v) or isinstance(v, complex)]
            if others:
                raise ValueError(
                    f"Expected numbers in {title}, but got {listing(others)}. Convert numbers that arrived as text "
                    "with `pd.to_numeric`. For labels, let `assign_causal_mechanisms` choose the mechanisms."
                )
    numbers = np.array(values, dtype=np.float64)
    if infinite := np.count_nonzero(np.isinf(numbers)):
        raise ValueError(
            f"Expected finite numbers in {title}, but got infinite values in {infinite} of {numbers.size} cells. "
            "Correct them, or mark them as missing with NaN."
        )
    return numbers
