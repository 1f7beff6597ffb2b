"""Which parts of the source may import which."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "src"
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


def imports_of(module):
    """The project's own modules that this one imports, anywhere in its code."""
    path = FILES[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    found = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{origin}.{alias.name}"
                found.add(submodule if submodule in FILES else origin)
    return (found & FILES.keys()) - {module}


IMPORTS = {module: imports_of(module) for module in FILES}


def test_there_is_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(FILES)


@pytest.mark.parametrize(
    ("layer", "forbidden"),
    [
        ("_core", ["helpers", "patches", "cli", "simulator", "_verify", "checkpoint"]),
        ("patches", ["_core", "cli", "_verify", "checkpoint"]),
        ("checkpoint", ["patches", "cli", "simulator"]),
    ],
)
def test_imports_go_one_way(layer, forbidden):
    inside = [name for name in FILES if name.startswith(f"npu_compat.{layer}")]
    reached = {f"{it}.".split(".")[1] for name in inside for it in IMPORTS[name]}
    assert inside and not reached & set(forbidden)
