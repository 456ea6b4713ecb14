"""Copies of other people's mechanisms.

A SciPy distribution holds numpy's global generator. A plain deep copy gets a generator of its own, which DoWhy's seed
no longer reaches, and which repeats the numbers of every other copy. Here the global generators stay themselves.
"""

import copy
from collections.abc import Sequence
from typing import Any

from scipy.stats import rv_continuous

from dowhy_bwgp.graph.seeding import global_generators


def fitted_parts(mechanism: Any) -> list[Any]:
    """The objects that a fit changes: the mechanism, and the regressors, noise models and the like inside it."""
    seen: dict[int, Any] = {}
    parts, pending = [], [mechanism]
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, dict | list | tuple):
            pending.extend(value.values() if isinstance(value, dict) else value)
        # The `fit` of a SciPy distribution returns parameters and changes nothing.
        elif hasattr(type(value), "fit") and hasattr(value, "__dict__") and not isinstance(value, rv_continuous):
            parts.append(value)
            pending.extend(vars(value).values())
    return parts


def copy_mechanisms(mechanisms: Sequence[Any]) -> list[Any]:
    """Copies that can be fitted without changing the originals. What the originals share, the copies share."""
    parts = fitted_parts(list(mechanisms))
    twins = {id(part): copy.copy(part) for part in parts}
    for part, attributes in zip(parts, _copied_attributes(parts, twins), strict=True):
        twins[id(part)].__dict__ = attributes
    return [twins[id(mechanism)] for mechanism in mechanisms]


def _copied_attributes(parts: list[Any], stand_ins: dict[int, Any]) -> list[dict[str, Any]]:
    memo = stand_ins | {id(generator): generator for generator in global_generators()}
    return [{name: _copy_or_share(value, memo) for name, value in vars(part).items()} for part in parts]


def _copy_or_share(value: Any, memo: dict[int, Any]) -> Any:
    num_known = len(memo)
    try:
        return copy.deepcopy(value, memo)
    except Exception:  # A lock, an open file or a connection. Each refuses with an error of its own.
        for half_made in list(memo)[num_known:]:
            del memo[half_made]
        return value
