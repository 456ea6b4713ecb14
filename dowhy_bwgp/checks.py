"""Checks of the arguments that several queries share."""

import math
from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import networkx as nx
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


def check_nodes(named: Iterable[Hashable], nodes: Iterable[Hashable]) -> None:
    """Raise a ValueError if any of ``named`` is not among the graph's ``nodes``."""
    known = list(nodes)
    unknown = [node for node in named if not isinstance(node, Hashable) or node not in known]
    if unknown:
        raise ValueError(f"The graph has no node {', '.join(map(repr, unknown))}. Its nodes are {known}.")


def read_nodes(named: Any, nodes: Iterable[Hashable]) -> list[Hashable]:
    """Return one node, or a collection of them, as a checked list with no repeats."""
    known = list(nodes)
    is_one = isinstance(named, str) or not isinstance(named, Iterable) or (isinstance(named, tuple) and named in known)
    chosen = [named] if is_one else list(named)
    check_nodes(chosen, known)
    return list(dict.fromkeys(chosen))


def check_count(name: str, value: object, least: int, most: float = math.inf) -> None:
    """Raise a ValueError unless ``value`` is a whole number in the given range."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        allowed = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {allowed}, but it is {value!r}.")


def check_n_jobs(value: object) -> None:
    """Raise a ValueError unless ``value`` can be an ``n_jobs``."""
    if value is not None and (not isinstance(value, Integral) or value == 0):
        raise ValueError(f"n_jobs must be a number of processes, or -1 for every core, but it is {value!r}.")


def check_correlation(value: object) -> None:
    """Raise a ValueError unless ``value`` can be a ``noise_correlation``."""
    if not isinstance(value, Real) or not -1 <= float(value) <= 1:
        raise ValueError(f"noise_correlation must be a number from -1 to 1, but it is {value!r}.")


def interval_ends(level: object) -> tuple[float, float]:
    """The two quantiles that bound a central interval of probability ``level``."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be a probability between 0 and 1, such as 0.95, but it is {level!r}.")
    return (1 - float(level)) / 2, (1 + float(level)) / 2


def require_mapping(value: Any, name: str, content: str) -> None:
    """Refuse anything but a mapping. ``content`` says from what to what."""
    if not isinstance(value, Mapping):
        raise wrong_type(name, f"a mapping {content}", value)


def require_count(name: str, value: object, least: int, most: float = math.inf) -> None:
    """Refuse anything but a whole number in the given range."""
    if not isinstance(value, Integral):
        raise wrong_type(name, "a whole number", value)
    check_count(name, value, least, most)


def amount(value: object, name: str, *, allow_zero: bool = False) -> float:
    """Return a finite number that is positive, or else zero if that is allowed."""
    needed = "a finite number that is not negative" if allow_zero else "a positive, finite number"
    if not isinstance(value, Real):
        raise wrong_type(name, needed, value)
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not allow_zero):
        raise ValueError(f"{name} must be {needed}, but got {value!r}.")
    return number
