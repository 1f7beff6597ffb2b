"""Which parts of the source may import which."""

import ast
import graphlib
import importlib.util
import re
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


def part_of(module):
    """The part of "npu_compat.patches.share" is "patches". The package's own names are "public"."""
    _, _, inside = module.partition(".")
    return inside.partition(".")[0] or ("public" if module == "npu_compat" else module)


#: What each part may import, besides itself.
ALLOWED = {
    "_npu_compat_hook": [],
    "_version": [],
    "conditions": [],
    "plugin": ["conditions"],
    "_core": ["plugin", "conditions", "_npu_compat_hook"],
    "public": ["plugin", "_core", "_version"],
    "helpers": ["plugin", "conditions", "_core"],
    "faults": ["helpers"],
    "patches": ["public", "conditions", "helpers", "faults"],
    "simulator": ["public", "conditions", "helpers", "_npu_compat_hook"],
    "checkpoint": ["public", "helpers", "_core"],
    "_diagnose": ["public", "helpers", "_core"],
    "_verify": ["public", "plugin", "helpers", "_core", "_version", "simulator", "faults"],
    "_pytest_start": ["public", "simulator", "_npu_compat_hook"],
    "_pytest_findings": ["public", "simulator", "_npu_compat_hook"],
    "_pytest_plugin": ["_core", "_pytest_start", "_pytest_findings"],
    "cli": ["_core", "_version", "_diagnose", "_verify", "checkpoint", "simulator"],
    "__main__": ["cli"],
}


def modules_of(part):
    return [module for module in FILES if part_of(module) == part]


@pytest.mark.parametrize("part", sorted({part_of(module) for module in FILES}))
def test_a_part_imports_only_what_it_may(part):
    reached = {part_of(name) for module in modules_of(part) for name in IMPORTS[module]}
    assert reached <= {part, *ALLOWED[part]}


def is_private(name):
    return any(word.startswith("_") and not word.endswith("__") for word in name.split("."))


@pytest.mark.parametrize("part", ["patches", "simulator"])
def test_it_uses_no_private_name_of_another_part(part):
    private = set()
    for module in modules_of(part):
        private.update(
            name for name in IMPORTS[module] if part_of(name) != part and is_private(name)
        )
        private.update(private_names_of_helpers(FILES[module]))
    assert private <= {"_npu_compat_hook"} & set(ALLOWED[part])


HELPERS = {module.rpartition(".")[2] for module in modules_of("helpers")}


def private_names_of_helpers(path):
    """Such as `storages._raw_elements`, whether it is imported or read as an attribute."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and "helpers" in (node.module or ""):
            yield from (alias.name for alias in node.names if is_private(alias.name))
        is_of_a_helper = getattr(getattr(node, "value", None), "id", None) in HELPERS
        if isinstance(node, ast.Attribute) and is_of_a_helper and is_private(node.attr):
            yield node.attr


def test_the_guide_names_all_that_our_own_patches_take_from_outside():
    guide = (SOURCE.parent / "docs/writing-a-patch.md").read_text(encoding="utf-8")
    taken = set()
    for module in modules_of("patches"):
        for node in ast.walk(ast.parse(FILES[module].read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module in (
                "npu_compat",
                "npu_compat.helpers",
            ):
                taken.update(alias.name for alias in node.names)
    assert "stock" in taken
    assert {name for name in taken if not re.search(rf"`{name}\b", guide)} == set()
