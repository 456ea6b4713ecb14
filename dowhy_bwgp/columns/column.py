"""What a column holds, and the checked passage between the user's values and plain numbers."""

import math
import reprlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Any, Literal

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Flags, Floats, Values
from dowhy_bwgp.columns.times import Time, from_days, time_of, to_days

Kind = Literal["continuous", "count", "binary", "ordinal", "unordered"]

MAX_LEVELS, MAX_LABELS = 200, 1000
_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
# A number within this share of a step from a level is that level, as after a trip through float32.
_LEVEL_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Column:
    """One variable of the graph.

    Inside the package a column is an array of floats, with NaN for a missing cell: the position in ``levels`` where
    there are levels, and otherwise the value itself. Dates and durations are in days.

    Attributes:
        title: How errors refer to the column, such as ``"column 'age'"``.
        kind: The type of variable.
        levels: The values of a binary, ordinal or unordered column, in order. Otherwise None.
        lower, upper: The bounds of a continuous or count column.
        untrained: Labels that are known from the assignment, but that no training row holds.
        has_guessed_limits: Whether its levels, bounds and wholeness were read off the data. They then refuse nothing.
        time, timezone: What the values are, if they are dates or durations.
    """

    title: str
    kind: Kind = "continuous"
    levels: tuple[Hashable, ...] | None = None
    lower: float = -math.inf
    upper: float = math.inf
    untrained: tuple[Hashable, ...] = ()
    has_guessed_limits: bool = False
    time: Time | None = None
    timezone: tzinfo | None = None

    @property
    def is_discrete(self) -> bool:
        """Whether the column takes separate values only."""
        return self.kind != "continuous"

    @property
    def is_numeric(self) -> bool:
        """Whether the values are quantities, so that a value between two of them means something as a parent."""
        if self.levels is None:
            return True
        if self.kind == "unordered" or not all(map(is_number, self.levels)):
            return False
        return bool(np.all(np.diff(np.array(self.levels)) > 0))

    @property
    def is_open_scale(self) -> bool:
        """Whether the levels are guessed numbers, so that others have positions between and beyond theirs."""
        return self.has_guessed_limits and self.levels is not None and self.is_numeric

    @property
    def takes_new_labels(self) -> bool:
        """Whether the levels are guessed labels, so that a fact may hold another."""
        return self.has_guessed_limits and not self.is_numeric

    @property
    def width(self) -> int:
        """The number of features that encode the column as a parent."""
        return (len(self.levels or ()) if self.kind == "unordered" else 1) + self.takes_new_labels

    def quantities(self, values: Values) -> Floats:
        """Return a numeric column's values as finite floats, whatever its levels and bounds."""
        if self.time is not None and time_of(values) == self.time:
            return to_days(values, self.time)
        if self.time is not None and pd.api.types.infer_dtype(np.ravel(values)) == "string":
            raise ValueError(
                f"Expected {self.time}s in {self.title}, but got the text {listing(np.ravel(values))}. Convert it with "
                "`pd.to_datetime` or `pd.to_timedelta`."
            )
        return read_numbers(values, self.title)

    def presented(self, values: Values) -> Values:
        """Return the values as the user holds them, which differs from `write` only for dates and durations."""
        return values if self.time is None else from_days(values, self.time, self.timezone)

    def read(self, values: Values) -> Floats:
        """Return the column's numbers for an array of any shape, refusing values that the column cannot take."""
        if self.is_open_scale:
            levels = np.array(self.levels, dtype=np.float64)
            positions = extended(self.quantities(values), levels, np.arange(len(levels), dtype=np.float64))
            return np.where(np.abs(positions - np.round(positions)) < _LEVEL_TOLERANCE, np.round(positions), positions)
        if self.levels is not None:
            if unknown := distinct(values[self.is_unknown(values)]):
                raise self.unknown_error(unknown)
            return self._positions(values)
        numbers = self.quantities(values)
        if self.has_guessed_limits:
            return numbers
        for bound in (self.lower, self.upper):
            # A decimal such as 0.1 differs between float32 and float64, and a column may arrive as either.
            with np.errstate(over="ignore"):
                numbers[numbers == float(np.float32(bound))] = bound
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
        """Return the values for the column's numbers. Missing numbers stay missing."""
        if self.levels is None:
            return _as_integers(numbers) if self.kind == "count" else numbers
        levels, missing = pd.Index(self.levels, tupleize_cols=False).to_numpy(), np.isnan(numbers)
        if self.is_open_scale and not np.all(missing | np.isin(numbers, np.arange(len(levels)))):
            quantities = extended(numbers, np.arange(len(levels), dtype=np.float64), levels.astype(np.float64))
            return _as_integers(quantities) if levels.dtype.kind in "iu" else quantities
        values: Values = levels[np.where(missing, 0, numbers).astype(np.intp)]
        if missing.any():
            values = values.astype(float if values.dtype.kind in "iuf" else object)
            values[missing] = np.nan
        return values

    def features(self, values: Values) -> Floats:
        """Encode the column as a parent, in a new last axis: a quantity as it is, a rank, or one-hot labels.

        A new label has a last feature of its own. No training row has it, so its effect keeps the prior's doubt.
        """
        if self.is_numeric:
            return self.quantities(values)[..., None]
        positions = (self._positions(values) if self.takes_new_labels else self.read(values))[..., None]
        is_new = positions == len(self.levels or ())
        if self.kind == "unordered":
            return np.where(np.isnan(positions), np.nan, positions == np.arange(self.width))
        return np.concatenate([np.where(is_new, 0.5, positions), is_new], axis=-1)[..., : self.width]

    def is_unknown(self, values: Values) -> Flags:
        """Tell which values are present, but none of the levels."""
        return np.asarray(self._positions(values) == len(self.levels or ()))

    def trained_on(self, values: Values) -> "Column":
        """Return the column with a note of the labels that these training values lack."""
        if self.levels is None or self.is_numeric:
            return self
        present = set(distinct(values))
        return replace(self, untrained=tuple(level for level in self.levels if level not in present))

    def unknown_error(self, values: list[Any]) -> ValueError:
        """Return the error for values that are none of the levels."""
        return ValueError(
            f"Got {listing(values)} in {self.title}, which was not seen in training. Its values are "
            f"{listing(self.levels or (), limit=12)}. Use one of those, or assign and fit the mechanisms on rows that "
            "include it."
            + (" If it is not a closed scale, declare it 'count' or 'continuous' with `kinds`." * self.is_numeric)
            + (" An ordered categorical must list it among its categories." * (self.kind == "ordinal"))
        )

    def _positions(self, values: Values) -> Floats:
        """Each value's position among the levels, which is their number for a value that is none of them."""
        require_single_values(values, self.title)
        codes, uniques = pd.factorize(np.ravel(values))
        positions = {level: index for index, level in enumerate(self.levels or ())}
        decimals = {np.float32(level): at for level, at in positions.items() if isinstance(level, float) and level % 1}
        found = [
            positions.get(value, decimals.get(np.float32(value)) if isinstance(value, float) else None)
            for value in uniques.tolist()
        ]
        # A missing cell has code -1, and so takes the last entry.
        table = np.array([*(len(positions) if at is None else at for at in found), np.nan])
        return np.asarray(table[codes]).reshape(values.shape)


def extended(points: Floats, inputs: Floats, outputs: Floats) -> Floats:
    """Linear interpolation, which runs on beyond the ends."""
    slopes = np.diff(outputs) / np.diff(inputs)
    beyond = points - np.clip(points, inputs[0], inputs[-1])
    return np.asarray(np.interp(points, inputs, outputs) + beyond * np.where(beyond < 0, slopes[0], slopes[-1]))


def _as_integers(numbers: Floats) -> Values:
    is_whole = np.all((numbers % 1 == 0) & (np.abs(numbers) < 2.0**63))
    return numbers.astype(np.int64) if is_whole else numbers


def title_of(node: Hashable) -> str:
    """Return the words by which errors refer to a node's column."""
    return f"column {node!r}"


def is_number(value: object) -> bool:
    """Tell numbers from labels, booleans included."""
    return pd.api.types.is_number(value) and not isinstance(value, bool | np.bool_)


def distinct(values: Values) -> list[Any]:
    """Return the distinct values that are not missing, as Python objects."""
    return list(map(as_python, pd.factorize(np.ravel(values))[1]))


def in_order(levels: Iterable[Any]) -> tuple[Hashable, ...]:
    """Sort levels, so that the order of the rows does not matter: numbers by value, then the rest as text."""
    return tuple(sorted(levels, key=lambda level: (0, level) if is_number(level) else (1, str(level))))


def listing(values: Iterable[Any], limit: int = 3) -> str:
    """Quote the first few distinct values for a message."""
    shown = distinct(np.fromiter(values, dtype=object))
    return ", ".join(map(repr, shown[:limit])) + (f" and {len(shown) - limit} more" if len(shown) > limit else "")


def require_single_values(values: Values, title: str) -> None:
    """Refuse cells that hold a list, a dict, an array or the like."""
    if values.dtype == object and pd.api.types.infer_dtype(np.ravel(values)).startswith(("mixed", "unknown")):
        for cell in values.flat:
            if not pd.api.types.is_hashable(cell):
                raise ValueError(
                    f"Expected one number or label in each cell of {title}, but got a {type(cell).__name__}: "
                    f"{reprlib.repr(cell)}. Give each of its parts a column, or reduce it to one value."
                )


def read_numbers(values: Values, title: str) -> Floats:
    """Return finite float64 numbers, with NaN for missing cells, from an array of any dtype and shape."""
    if values.dtype.kind not in "biuf":
        if time := time_of(values):
            raise ValueError(
                f"Expected numbers in {title}, but got {time}s. Pass the column as it was when the mechanisms were "
                "assigned, or assign them again."
            )
        values = np.where(pd.isna(values), np.nan, values.astype(object))
        if pd.api.types.infer_dtype(values.ravel(), skipna=True) not in _NUMBERS:
            require_single_values(values, title)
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


def as_python(value: Any) -> Any:
    """Return a NumPy scalar as Python's own."""
    return value.item() if isinstance(value, np.generic) else value
