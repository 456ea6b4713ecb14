"""Imports point one way, as docs/architecture.md says."""

import ast
import importlib.util
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dowhy_bwgp"
FORBIDDEN = {
    "core": ["pandas", "dowhy", "mechanisms", "queries", "recourse", "active_learning", "plots", "datasets"],
    "mechanisms": ["queries", "recourse", "active_learning", "plots", "datasets"],
    "queries": ["recourse", "active_learning", "datasets"],
    "recourse": ["active_learning", "datasets"],
    "active_learning": ["recourse", "datasets"],
}


def imported_names(source, package):
    """The full name of everything that `source`, a module of `package`, imports in any way."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            name = node.args[0].value if node.args and isinstance(node.args[0], ast.Constant) else "dowhy_bwgp"
            yield importlib.util.resolve_name(name, package)


def breaches(source, package):
    forbidden = FORBIDDEN[package.split(".")[1]]
    for name in imported_names(source, package):
        top, *inside = name.split(".")
        if top != "dowhy_bwgp":
            allowed = top not in forbidden
        else:  # The package's own namespace holds every layer, so only a named folder will do.
            allowed = bool(inside) and (PACKAGE / inside[0]).is_dir() and inside[0] not in forbidden
        if not allowed:
            yield name


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_a_layer_imports_nothing_above_it(folder):
    paths = list((PACKAGE / folder).rglob("*.py"))
    assert paths
    for path in paths:
        package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
        assert not list(breaches(path.read_text(encoding="utf-8"), package)), path


@pytest.mark.parametrize(
    "source",
    [
        "import dowhy_bwgp.queries",
        "import os, dowhy_bwgp.queries.worlds as worlds",
        "import dowhy_bwgp as bwgp",
        "import dowhy",
        "from dowhy.gcm import config",
        "from dowhy_bwgp import queries",
        "from dowhy_bwgp import fit",
        "from dowhy_bwgp import *",
        "from .. import queries",
        "from ..queries.worlds import CounterfactualWorlds",
        "def later():\n    import pandas",
        "importlib.import_module('dowhy_bwgp.queries')",
        "import_module('..queries', __package__)",
        "__import__(name)",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert list(breaches(source, "dowhy_bwgp.core"))
