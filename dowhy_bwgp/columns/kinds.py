"""Telling a column's kind from its values, or from the user's declaration."""

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.columns.column import (
    MAX_LABELS,
    MAX_LEVELS,
    Column,
    Kind,
    distinct,
    in_order,
    is_number,
    listing,
    read_numbers,
    require_single_values,
)
from dowhy_bwgp.columns.recording import describe_link, find_link
from dowhy_bwgp.columns.times import time_of, timezone_of

# More labels than this, with hardly two rows alike, are an identifier or free text.
MAX_UNIQUE_LABELS = 50
MAX_RATING_LEVELS = 11
MAX_TYPICAL_COUNT = 100
_STRAY_FRACTIONS = 0.02
# Digits with separators, and perhaps a sign, a currency, an exponent or a percent sign: "1,5", "$1 200", "2021-03-04".
_WRITTEN_NUMBER = re.compile(r"\s*[-+−]?[$€£]?\s*[.,]?\d[\d.,' /:]*(-\d+-\d[\d :T.]*|[eE][-+]?\d+)?\s*[%$€£]?\s*")


@dataclass(frozen=True)
class Bounded:
    """Declares, in ``kinds``, a quantity that never leaves ``[lower, upper]``. With ``whole``, it is also whole."""

    lower: float = -math.inf
    upper: float = math.inf
    whole: bool = False

    def __post_init__(self) -> None:
        if not (is_number(self.lower) and is_number(self.upper) and self.lower < self.upper):
            raise ValueError(
                f"Bounded needs numbers with lower < upper, but got {self.lower!r} and {self.upper!r}. "
                "Leave out a side that has no bound."
            )


@dataclass(frozen=True)
class Ordinal:
    """Declares, in ``kinds``, the levels of an ordinal column from lowest to highest."""

    levels: Sequence[Hashable]

    def __post_init__(self) -> None:
        if isinstance(self.levels, str | set) or not 2 <= len(set(self.levels)) == len(self.levels):
            raise ValueError(f"Ordinal needs a list of two or more different levels, but got {self.levels!r}.")


Declaration = Kind | Bounded | Ordinal


def choose_column(series: pd.Series, title: str, declared: Declaration | None = None) -> tuple[Column, str]:
    """Return the column that describes a series, and the reason for its kind."""
    values = series.to_numpy()
    if series.isna().all():
        raise ValueError(f"Expected some values in {title}, but all {len(series)} cells are missing.")
    require_single_values(values, title)
    categorical = isinstance(series.dtype, pd.CategoricalDtype)
    if declared in (None, "ordinal") and categorical and series.cat.ordered:
        return _with_levels(title, "ordinal", tuple(series.cat.categories.tolist())), "an ordered categorical"
    if declared in (None, "continuous") and not categorical and (column := _time_column(values, title)):
        return replace(column, has_guessed_limits=declared is None), f"{column.time}s, in days"
    if declared is not None:
        column = _declared_column(series, title, declared)
        column.read(values)
        return column, "declared in `kinds`"
    if categorical or holds_labels(values):
        column = _label_column(_levels(series), title, series.count())
        return column, "a categorical" if categorical else "labels"
    return _numeric_column(series, title)


def plain_column(values: Values, title: str) -> Column:
    """Describe a column that no assignment has seen: labels are labels, and all numbers are continuous."""
    require_single_values(values, title)
    if column := _time_column(values, title):
        return column
    return _label_column(in_order(distinct(values)), title, len(values)) if holds_labels(values) else Column(title)


def widened(column: Column, values: Values) -> Column:
    """Return the column as it must be to hold these further values. Only a declared order or bound refuses them."""
    if column.is_numeric and column.has_guessed_limits:
        numbers = column.read(values)
        numbers = numbers[~np.isnan(numbers)]
        if column.levels is None:
            kind = column.kind if np.mean(numbers % 1 > 0) <= _STRAY_FRACTIONS else "continuous"
            lower = column.lower if np.all(numbers >= column.lower) else -math.inf
            return replace(
                column, kind=kind, lower=lower, upper=column.upper if np.all(numbers <= column.upper) else math.inf
            )
        if np.isin(numbers, np.arange(len(column.levels))).all():
            return column
        # Its levels count as rows, so that none is forgotten.
        together = np.concatenate([np.array(column.levels), column.write(numbers)])
        return _numeric_column(pd.Series(together), column.title)[0]
    if column.levels is None or not (new := distinct(values[column.is_unknown(values)])):
        return column
    if column.kind != "unordered" and not column.has_guessed_limits:
        raise column.unknown_error(new)
    levels = in_order([*column.levels, *new])
    return replace(_with_levels(column.title, "unordered", levels), has_guessed_limits=column.has_guessed_limits)


def holds_labels(values: Values) -> bool:
    """Whether any value is something other than a number."""
    return values.dtype.kind not in "iuf" and not all(map(is_number, distinct(values)))


def _levels(series: pd.Series) -> tuple[Hashable, ...]:
    # Without the missing cells, whole numbers keep their dtype.
    return in_order(distinct(series.dropna().to_numpy()))


def _time_column(values: Values, title: str) -> Column | None:
    time = time_of(values)
    if time is None and values.dtype == object and pd.api.types.infer_dtype(values) in ("time", "period"):
        raise ValueError(
            f"Expected numbers, labels, dates or durations in {title}, but got periods or times of day. Convert them, "
            "as with `column.dt.to_timestamp()`."
        )
    return time and Column(title, time=time, timezone=timezone_of(values))


def _with_levels(title: str, kind: Kind, levels: tuple[Hashable, ...]) -> Column:
    most = MAX_LABELS if kind == "unordered" else MAX_LEVELS
    if len(levels) > most:
        raise ValueError(
            f"Expected at most {most:,} levels in {title}, but got {len(levels):,}. "
            "Group the rare ones, or use a numeric column if it is a measurement."
        )
    if len(levels) > 1 or kind == "unordered":
        return Column(title, kind, levels)
    # An event that never happened still has its level.
    if levels[0] in (0, 1):
        return Column(title, kind, tuple(map(type(levels[0]), (0, 1))))
    return Column(title, "unordered", levels)


def _declared_column(series: pd.Series, title: str, declared: Declaration) -> Column:
    if isinstance(declared, Bounded):
        if declared.whole:
            return Column(title, "count", lower=float(np.ceil(declared.lower)), upper=float(np.floor(declared.upper)))
        return Column(title, lower=float(declared.lower), upper=float(declared.upper))
    if isinstance(declared, Ordinal):
        levels = tuple(distinct(np.fromiter(declared.levels, dtype=object)))
        if undeclared := [level for level in _levels(series) if level not in levels]:
            raise ValueError(f"The levels declared for {title} lack {listing(undeclared)}. Add every level, in order.")
        return _with_levels(title, "ordinal", levels)
    if declared not in get_args(Kind):
        raise ValueError(
            f"The kind of {title} must be one of {listing(get_args(Kind), limit=5)}, or Bounded(lower, upper), "
            f"or Ordinal(levels), but got {declared!r}."
        )
    if declared == "continuous":
        return Column(title)
    if declared == "count":
        return Column(title, "count", lower=0.0)
    levels = _levels(series)
    if declared == "binary" and len(levels) > 2:
        raise ValueError(f"A binary column has two values, but {title} has {len(levels)}: {listing(levels)}.")
    if declared == "ordinal" and len(levels) > 2 and not all(map(is_number, levels)):
        raise ValueError(
            f"The labels of {title} have no known order. Declare it with Ordinal([lowest, ..., highest]) in `kinds`."
        )
    return _with_levels(title, declared, levels)


def _label_column(levels: tuple[Any, ...], title: str, num_rows: int) -> Column:
    texts = [level for level in levels if isinstance(level, str)]
    written = [text for text in texts if _WRITTEN_NUMBER.fullmatch(text)]
    if texts and any(map(is_number, levels)):
        raise ValueError(
            f"Expected either numbers or labels in {title}, but got numbers mixed with {listing(texts)}. Convert it "
            "with `pd.to_numeric(column, errors='coerce')`, or declare it 'unordered' with `kinds`."
        )
    # A few codes such as "1", "2" and "3" are labels. Decimals, or many different numbers, are measurements.
    if 2 * len(written) > len(levels) and (len(written) > MAX_RATING_LEVELS or not "".join(written).isdigit()):
        raise ValueError(
            f"Got numbers or dates written as text in {title}: {listing(written)}. Convert them to numbers, with "
            "`pd.to_numeric` or `pd.read_csv(..., decimal=',')`. If they are labels, declare the column 'unordered' "
            "with `kinds`."
        )
    if len(levels) > max(MAX_UNIQUE_LABELS, 0.75 * num_rows):
        raise ValueError(
            f"Got {len(levels)} different labels in the {num_rows} rows of {title}, which looks like free text or an "
            f"identifier: {listing(levels)}. Group them, or declare the column 'unordered' with `kinds`."
        )
    if all(isinstance(level, bool) for level in levels):
        return Column(title, "binary", (False, True))
    return replace(_with_levels(title, "binary" if len(levels) == 2 else "unordered", levels), has_guessed_limits=True)


def _numeric_column(series: pd.Series, title: str) -> tuple[Column, str]:
    numbers = read_numbers(series.dropna().to_numpy(), title)
    column, reason = _guess_kind(numbers, title, series)
    column = replace(column, has_guessed_limits=True)
    if column.kind != "continuous":
        return column, reason
    link = find_link(column, numbers, np.ones(len(numbers)))
    return replace(column, lower=link.lower, upper=link.upper), ", ".join([reason, *describe_link(link)])


def _guess_kind(numbers: Floats, title: str, series: pd.Series) -> tuple[Column, str]:
    levels, counts = np.unique(numbers, return_counts=True)
    if len(levels) == 1:
        is_flag = levels[0] == 0 or (levels[0] == 1 and isinstance(_levels(series)[0], int))
        return _with_levels(title, "binary", _levels(series)) if is_flag else Column(title), "constant"
    if len(levels) == 2:
        return Column(title, "binary", _levels(series)), "two values"
    whole = bool(np.all(levels % 1 == 0))
    few = len(levels) <= min(MAX_RATING_LEVELS, len(numbers) / 3)
    # A rating's top level is well used, while a count thins out and could have gone higher.
    rare = counts <= max(2, 0.02 * len(numbers))
    if whole and levels[0] == 0 and levels[1] == 1 and rare[-1]:
        return Column(title, "count", lower=0.0), "whole numbers that thin out from 0"
    # A thin lowest or highest level belongs to a rating only on a scale near zero. Elsewhere it is the tail of a
    # measurement, or a wild value, and must not become a level for other rows to land on.
    thin = rare[[0, -1]] | (2 * counts[[0, -1]] < counts[[1, -2]])
    closed = np.all(~thin | (np.abs(levels[[0, -1]]) < MAX_RATING_LEVELS))
    if few and closed and (whole or np.allclose(np.diff(levels), levels[1] - levels[0], atol=0)):
        return Column(title, "ordinal", _levels(series)), f"only {len(levels)} different numbers"
    if whole and levels[0] >= 0 and (levels[0] == 0 or np.median(numbers) <= MAX_TYPICAL_COUNT):
        return Column(title, "count", lower=0.0), "whole numbers, none negative"
    return Column(title), f"{len(levels)} different numbers"
