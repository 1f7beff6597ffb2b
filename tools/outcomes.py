"""The recorded outcomes of each reproducer on each release, and which of them are out of date."""

from __future__ import annotations

import ast
import csv
import functools
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "src"))

from packaging.version import Version  # noqa: E402

from npu_compat._core import catalogue  # noqa: E402
from npu_compat._verify.isolate import is_failure  # noqa: E402

DATA = ROOT / "tools/survey.csv"
MODES = ("without", "with", "together")
FIELDS = ("release", "torch", "patch", "code", "reproducer", *MODES)
PATCHES = catalogue.built_in()
MODULES = {name: f"npu_compat.patches.{it}" for name, it in zip(PATCHES, catalogue.BUILT_IN)}

#: Releases that cannot run on the simulator: the one whose source they match, and why not.
BY_SOURCE = {
    "2.11.0.post3": ("2.12.0.post3", "it needs the CPU build of torch 2.11 from PyTorch's index"),
    "2.14.0": ("2.13.0", "it needs the CPU build of torch 2.14 from PyTorch's index"),
}

Row = dict[str, str]


def read() -> dict[str, list[Row]]:
    by_release: dict[str, list[Row]] = {}
    with DATA.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            by_release.setdefault(row["release"], []).append(row)
    return by_release


def write(by_release: dict[str, list[Row]]) -> None:
    draft = DATA.with_suffix(".draft")
    with draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, FIELDS, lineterminator="\n")
        writer.writeheader()
        for release in sorted(by_release, key=Version):
            rows = (it for it in by_release[release] if it["patch"] in PATCHES)
            writer.writerows(sorted(rows, key=lambda it: list(PATCHES).index(it["patch"])))
    draft.replace(DATA)


def file_of(module: str) -> Path | None:
    base = ROOT / "src" / module.replace(".", "/")
    return next((it for it in (base / "__init__.py", base.with_suffix(".py")) if it.exists()), None)


def imports_of(module: str) -> Iterator[str]:
    """The project's own modules that this one imports, anywhere in its code."""
    path = file_of(module)
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (it.name for it in node.names if file_of(it.name))
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{origin}.{it.name}" for it in node.names if file_of(origin)):
                yield name if file_of(name) else origin


def _behaviour(node: object) -> object:
    """A syntax tree without its docstrings, types and symptoms, the same on every Python."""
    if isinstance(node, list):
        return [it for it in map(_behaviour, node) if it]
    if not isinstance(node, ast.AST):
        return repr(node) if node is not None else None
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_symptoms = isinstance(node, ast.keyword) and node.arg == "symptoms"
    if is_text or is_symptoms or isinstance(node, (ast.Import, ast.ImportFrom)):
        return None
    parts = [it for name, it in ast.iter_fields(node) if name not in ("annotation", "returns")]
    return [type(node).__name__, *_behaviour(parts)]


@functools.cache
def code_of(patch: str) -> str:
    """A digest of the patch's code, and of the code that it shares with other patches."""
    modules = [MODULES[patch]]
    for module in modules:  # It grows.
        shared = (it for it in imports_of(module) if ".patches." in it or "._torch." in it)
        modules += sorted(set(shared) - set(modules))
    trees = [_behaviour(ast.parse(file_of(it).read_bytes())) for it in sorted(modules)]
    return hashlib.sha256(repr(trees).encode()).hexdigest()[:8]


def stale(rows: list[Row]) -> list[str]:
    """The patches whose outcomes are missing, or were recorded with other code."""
    recorded = {row["patch"]: row["code"] for row in rows}
    return [name for name in PATCHES if recorded.get(name) != code_of(name)]


def faults(by_release: dict[str, list[Row]]) -> dict[str, set[str]]:
    """For each release, the patches whose fault it has."""
    seen = {
        release: {row["patch"] for row in rows if is_failure(row["without"])}
        for release, rows in by_release.items()
    }
    alike = {release: seen[like] for release, (like, _) in BY_SOURCE.items() if like in seen}
    return dict(sorted({**alike, **seen}.items(), key=lambda item: Version(item[0])))
