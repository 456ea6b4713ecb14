"""The stored form of fitted objects: a format version beside plain arrays, numbers and strings."""

from typing import Any

FORMAT_VERSION = 2

Plain = dict[str, Any]


def stamped(state: Plain) -> Plain:
    """Return the state with this release's format version."""
    return {"format": FORMAT_VERSION, **state}


def require_known_format(state: Plain, what: str) -> None:
    """Refuse a state that a later release wrote."""
    if state["format"] > FORMAT_VERSION:
        raise ValueError(
            f"This {what} was stored in format {state['format']}, but this release of dowhy_bwgp reads formats up "
            f"to {FORMAT_VERSION}. Upgrade dowhy_bwgp to open it."
        )
