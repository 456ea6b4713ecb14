"""Counterfactuals that say how sure they are, recourse and experiment design, for DoWhy's graphical causal models."""

import lazy_loader

# The names are listed in __init__.pyi. Each is imported when first used, because torch takes over a second.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
