"""Imports point one way, as docs/architecture.md says."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "dowhy_bwgp"
# The lines of the page's first table, from the bottom up.
TABLE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("|---|---|\n")[1].split("\n\n")[0]
LAYERS = [re.findall(r"`(\w+)", line.split("|")[1]) for line in reversed(TABLE.splitlines())]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
FORBIDDEN_LIBRARIES = {"core": ["pandas", "dowhy"], "columns": ["dowhy"]}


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


def breaches(source, package, layer):
    for name in imported_names(source, package):
        top, *inside = name.split(".")
        if top != "dowhy_bwgp":
            allowed = top not in FORBIDDEN_LIBRARIES.get(layer, ())
        else:  # The package's own namespace holds every layer, so only a named one will do.
            target = inside[0] if inside else None
            is_plot = target == "plots" and not re.search(r"^(from|import) dowhy_bwgp\.plots", source, re.MULTILINE)
            is_lazy_plot = is_plot and HEIGHTS[layer] >= HEIGHTS["queries"]
            allowed = target == layer or is_lazy_plot or HEIGHTS.get(target, len(LAYERS)) < HEIGHTS[layer]
        if not allowed:
            yield name


def test_the_page_lists_every_layer():
    assert set(HEIGHTS) == {path.stem for path in PACKAGE.iterdir() if not path.name.startswith(("_", "py.", "."))}


@pytest.mark.parametrize("layer", HEIGHTS)
def test_a_layer_imports_only_those_below_it(layer):
    for path in list((PACKAGE / layer).rglob("*.py")) or [PACKAGE / f"{layer}.py"]:
        package = ".".join(path.parent.relative_to(ROOT).parts)
        assert not list(breaches(path.read_text(encoding="utf-8"), package, layer)), path


def test_every_file_that_the_page_names_exists():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    assert named
    assert [name for name in named if not any([*PACKAGE.rglob(name), *ROOT.glob(name)])] == []


@pytest.mark.parametrize(
    "source",
    [
        "import dowhy_bwgp.queries",
        "import os, dowhy_bwgp.graph.worlds as worlds",
        "import dowhy_bwgp as bwgp",
        "import dowhy",
        "from dowhy.gcm import config",
        "from dowhy_bwgp import queries",
        "from dowhy_bwgp import fit",
        "from dowhy_bwgp import *",
        "from .. import queries",
        "from ..graph.worlds import Worlds",
        "def later():\n    import pandas",
        "importlib.import_module('dowhy_bwgp.queries')",
        "import_module('..queries', __package__)",
        "__import__(name)",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert list(breaches(source, "dowhy_bwgp.core", "core"))
