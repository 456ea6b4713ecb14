"""Assessments as frames and as text."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dowhy_bwgp.recourse.assessment import Assessment, Effect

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


def describe(label: Any, advice: Sequence[Assessment]) -> str:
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
    changes = ", and ".join(_change(effect) for effect in item.effects if effect.is_set)
    lines = [f"  {opening}: {changes}.", f"    Cost {item.cost:.3g}, chance of success {item.success_probability:.1%}."]
    lines += [f"    Knock-on: {_knock_on(effect)}." for effect in item.effects if not effect.is_set]
    if item.outside_data:
        lines.append("    This goes outside the data, so it rests on extrapolation.")
    return "\n".join(lines)


def _change(effect: Effect) -> str:
    old, new = _pair(effect.factual, effect.expected)
    if effect.expected == effect.factual:
        return f"hold {effect.node} at {old}"
    return f"change {effect.node} from {old} to {new}"


def _knock_on(effect: Effect) -> str:
    old, new = _pair(effect.factual, effect.expected)
    if np.isnan(effect.lower):
        verb = f"stays {old}" if effect.expected == effect.factual else f"goes from {old} to {new}"
        return f"{effect.node} {verb} with probability {effect.probability:.0%}"
    if effect.lower == effect.upper:
        return f"{effect.node} goes from {old} to {new}"
    lower, upper = _pair(effect.lower, effect.upper)
    return f"{effect.node} goes from {old} to about {new} (90% interval {lower} to {upper})"


def _pair(first: Any, second: Any) -> tuple[str, str]:
    """Two values, with enough decimals to give the gap between them to three digits."""
    if isinstance(first, bool) or not isinstance(first, Real) or not isinstance(second, Real):
        return str(first), str(second)
    one, other = float(first), float(second)
    decimals = max(2 - int(np.floor(np.log10(abs(one - other) or abs(one) or 1.0))), 0)
    decimals = 0 if one.is_integer() and other.is_integer() else decimals
    return f"{one:,.{decimals}f}", f"{other:,.{decimals}f}"
