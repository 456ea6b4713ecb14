"""Assessments as frames and as text."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.recourse.assessment import Assessment, NodeChange

_SUMMARY = {
    "found": bool,
    "cost": float,
    "success_probability": float,
    "standard_error": float,
    "expected_score": float,
    "outside_data": bool,
    "blocked_by": str,
}


def summary_table(assessments: Sequence[Assessment], index: pd.Index) -> pd.DataFrame:
    """A row for each assessment."""
    columns = {name: [getattr(item, name) for item in assessments] for name in _SUMMARY}
    return pd.DataFrame(columns, index=index).astype(_SUMMARY)


def nested_index(index: pd.Index, counts: Sequence[int], inner: Sequence[Any], name: str) -> pd.MultiIndex:
    """Each label of ``index`` repeated by its count, with a further level ``inner``."""
    outer = index.repeat(counts)
    levels = [outer.get_level_values(level) for level in range(outer.nlevels)]
    return pd.MultiIndex.from_arrays([*levels, pd.Index(inner, tupleize_cols=False)], names=[*outer.names, name])


def own_labels(index: pd.Index) -> pd.Index:
    """The index built anew, since a slice of one can still hold the labels of the rows that were cut off."""
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    rebuilt = [
        pd.Index(
            level.tolist(), None if level.dtype == "category" else level.dtype, name=level.name, tupleize_cols=False
        )
        for level in levels
    ]
    return pd.MultiIndex.from_arrays(rebuilt) if isinstance(index, pd.MultiIndex) else rebuilt[0]


def describe_advice(label: Any, advice: Sequence[Assessment]) -> str:
    """One individual's advice in words."""
    best = advice[0]
    if best.found and not best.effects:
        return f"Row {label}: already accepted."
    if best.found:
        return "\n".join(
            [f"Row {label}:", *(_account("Or" if rank else "Do", item) for rank, item in enumerate(advice))]
        )
    heading = f"Row {label}: no action was found ({best.blocked_by})."
    return "\n".join([heading, _account("Best attempt", best)]) if best.effects else heading


def _account(opening: str, item: Assessment) -> str:
    changes = ", ".join(_change(effect) for effect in item.effects if effect.is_set)
    lines = [f"  {opening}: {changes}.", f"    Cost {item.cost:.3g}, chance of success {item.success_probability:.1%}."]
    lines += [f"    Knock-on: {_knock_on(effect)}." for effect in item.effects if not effect.is_set]
    if item.outside_data:
        lines.append("    This goes outside the data, so it rests on extrapolation.")
    return "\n".join(lines)


def _change(effect: NodeChange) -> str:
    old, new = _as_text(effect.factual, effect.expected)
    if effect.expected == effect.factual:
        return f"hold {effect.node} at {old}"
    return f"change {effect.node} from {old} to {new}"


def _knock_on(effect: NodeChange) -> str:
    # A few extreme draws can pull the mean out of the interval, and it is then no guide to what will happen.
    is_misleading = not np.isnan(effect.lower) and not effect.lower <= effect.expected <= effect.upper
    typical = effect.median if is_misleading else effect.expected
    if np.isnan(effect.lower) or effect.probability < 1:
        old, new = _as_text(effect.factual, typical)
        verb = f"stays {old}" if typical == effect.factual else f"goes from {old} to {new}"
        return f"{effect.node} {verb} with probability {effect.probability:.0%}"
    old, new, lower, upper = _as_text(effect.factual, typical, effect.lower, effect.upper)
    if lower == new == upper:
        return f"{effect.node} goes from {old} to {new}"
    return f"{effect.node} goes from {old} to about {new} (90% interval {lower} to {upper})"


def _as_text(*values: Any) -> list[str]:
    """Labels as they are, or numbers with enough decimals to give the widest gap between them to three digits."""
    if any(isinstance(value, bool) or not isinstance(value, Real) for value in values):
        return [str(value) for value in values]
    numbers = np.array(values, dtype=float)
    gap = np.ptp(numbers) or abs(numbers[0])
    decimals = max(2 - int(np.floor(np.log10(gap))), 0) if (numbers % 1).any() else 0
    return [f"{number:,.{decimals}f}" for number in numbers]
