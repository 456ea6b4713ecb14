"""Imports point one way, as docs/architecture.md says."""

import ast
import importlib.util
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dowhy_bwgp"
FORBIDDEN = {
    "core": ["pandas", "dowhy.", "mechanisms", "queries", "recourse", "active_learning", "plots", "datasets"],
    "mechanisms": ["queries", "recourse", "active_learning", "plots", "datasets"],
    "queries": ["recourse", "active_learning", "datasets"],
    "recourse": ["active_learning", "datasets"],
    "active_learning": ["recourse", "datasets"],
}


def imported_names(folder):
    for path in (PACKAGE / folder).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (f"{alias.name}." for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), f"dowhy_bwgp.{folder}")
                yield from (f"{module}.{alias.name}".removeprefix("dowhy_bwgp.") for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_a_layer_imports_nothing_above_it(folder):
    names = set(imported_names(folder))
    assert names
    assert not {name for name in names if name.startswith(tuple(FORBIDDEN[folder]))}
