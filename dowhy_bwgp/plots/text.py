"""Users' names and labels as text that Matplotlib draws unchanged."""

_ZERO_WIDTH_SPACE = "\u200b"


def literal(text: object) -> str:
    """Return ``str(text)``, safe from Matplotlib's mathtext (``$``) and from legends that drop a leading ``_``."""
    escaped = str(text).replace("$", r"\$")
    return _ZERO_WIDTH_SPACE + escaped if escaped.startswith("_") else escaped
