"""Checks of arguments, with errors in the user's terms."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import networkx as nx
import numpy as np
from dowhy.gcm import ProbabilisticCausalModel


class ArgumentTypeError(TypeError, ValueError):
    """An argument of the wrong type. It is a ValueError too, so that one ``except`` catches every refusal."""


def wrong_type(name: str, needed: str, value: object, advice: str = "") -> ArgumentTypeError:
    """Return the error for an argument of the wrong type."""
    arrived = repr(value) if isinstance(value, str | Real | None) else f"a {type(value).__name__}"
    return ArgumentTypeError(f"{name} must be {needed}, but got {arrived}. {advice}".rstrip())


def require_causal_model(causal_model: object, argument: str = "causal_model") -> None:
    """Raise a TypeError unless this is one of gcm's causal models."""
    if not isinstance(causal_model, ProbabilisticCausalModel):
        verb = "Wrap the graph" if isinstance(causal_model, nx.Graph) else "Make one from your graph"
        advice = f"{verb} with gcm.InvertibleStructuralCausalModel(graph)."
        raise wrong_type(argument, "a causal model of dowhy.gcm", causal_model, advice)


def require_mapping(value: Any, name: str, content: str) -> None:
    """Refuse anything but a mapping. ``content`` says from what to what."""
    if not isinstance(value, Mapping):
        raise wrong_type(name, f"a mapping {content}", value)


def check_nodes(named: Iterable[Hashable], nodes: Collection[Hashable]) -> None:
    """Raise a ValueError if any of ``named`` is not among the graph's ``nodes``."""
    if unknown := [node for node in named if not isinstance(node, Hashable) or node not in nodes]:
        raise ValueError(f"The graph has no node {', '.join(map(repr, unknown))}. Its nodes are {list(nodes)}.")


def read_nodes(named: Any, nodes: Iterable[Hashable]) -> list[Hashable]:
    """Return one node, or a collection of them, as a checked list with no repeats."""
    known = list(nodes)
    is_one = isinstance(named, str) or not isinstance(named, Iterable) or (isinstance(named, tuple) and named in known)
    chosen = [named] if is_one else list(named)
    check_nodes(chosen, known)
    return list(dict.fromkeys(chosen))


def check_number(name: str, value: object, needed: str, is_allowed: Callable[[float], bool]) -> float:
    """Return a number that passes the test, which ``needed`` puts in words."""
    if not isinstance(value, Real):
        raise wrong_type(name, needed, value)
    if not is_allowed(float(value)):
        raise ValueError(f"{name} must be {needed}, but got {value!r}.")
    return float(value)


def check_amount(name: str, value: object, *, allow_zero: bool = False) -> float:
    """Return a finite number that is positive, or else zero if that is allowed."""
    needed = "a finite number of at least 0" if allow_zero else "a positive, finite number"
    return check_number(name, value, needed, lambda number: 0 < number < math.inf or (allow_zero and number == 0))


def check_count(name: str, value: object, least: int, most: float = math.inf) -> int:
    """Return a whole number in the given range."""
    needed = f"a whole number of at least {least}" if most == math.inf else f"a whole number from {least} to {most:,}"
    if not isinstance(value, Integral):
        raise wrong_type(name, needed, value)
    check_number(name, value, needed, lambda number: least <= number <= most)
    return int(value)


def check_n_jobs(value: object) -> None:
    """Refuse what cannot be an ``n_jobs``."""
    if not isinstance(value, Integral | None) or value == 0:
        raise wrong_type("n_jobs", "a whole number of processes, or -1 for every core", value)


def check_probability(name: str, value: object) -> float:
    """Return a probability that is neither 0 nor 1."""
    return check_number(name, value, "a probability strictly between 0 and 1, such as 0.95", lambda p: 0 < p < 1)


def check_score(name: str, value: object) -> float:
    """Return a classifier's score that some row could reach."""
    return check_number(name, value, "a score above 0 and at most 1", lambda score: 0 < score <= 1)


def read_range(name: str, ends: Any) -> tuple[float, float]:
    """Return a checked ``(low, high)`` of Python's own numbers."""
    pair = [np.asarray(end).tolist() for end in ends] if isinstance(ends, Sequence | np.ndarray) else []
    if len(pair) != 2 or not all(type(end) in (int, float) and math.isfinite(end) for end in pair) or pair[0] > pair[1]:
        raise ValueError(f"{name} must be (low, high), two finite numbers with the lower first, but got {ends!r}.")
    return pair[0], pair[1]
