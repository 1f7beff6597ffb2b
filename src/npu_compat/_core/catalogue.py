"""Every patch that can be had: ours, then other packages' by name. Later ones wrap earlier ones."""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import string
from collections.abc import Mapping
from typing import NoReturn

from ..plugin import Patch, warn
from . import gates

GROUP = "npu_compat.patches"
#: The modules in npu_compat.patches that hold a PATCH.
BUILT_IN = (
    "deepcopy",
    "share",
    "serialization.pinned",
    "restart",
    "serialization.save",
    "serialization.load",
    "optimizer",
    "serialization.pickle",
    "module",
    "logs",
    "dataloader",
    "arguments",
    "scaler",
    "compile",
    "process",
    "layers",
    "convert",
    "autocast",
    "priority",
    "transfer",
)

_LETTERS = set(string.ascii_lowercase + string.digits + "._-")
Catalogue = Mapping[str, Patch]


@functools.cache
def built_in() -> Catalogue:
    patches = (importlib.import_module(f"npu_compat.patches.{it}").PATCH for it in BUILT_IN)
    surveyed = (it._replace(releases=functools.partial(gates.surveyed, it.name)) for it in patches)
    return {it.name: it for it in surveyed}


@functools.cache
def everything() -> Catalogue:
    declared: dict[str, importlib.metadata.EntryPoint] = {}
    for package in importlib.metadata.distributions():
        # Parsing every package's entry points would take several times as long.
        if GROUP in (package.read_text("entry_points.txt") or ""):
            for entry in package.entry_points:
                first = declared.setdefault(entry.name, entry) if entry.group == GROUP else entry
                if first.value != entry.value:
                    warn(f"{entry.name} is declared twice; {entry.value} is ignored.")
    patches = dict(built_in())
    for name, entry in sorted(declared.items()):
        if "." in name and all(name.split(".")) and name[0] != "-" and set(name) <= _LETTERS:
            patches[name] = _load(name, entry)
        else:
            warn(f"the patch {name!r} is ignored: it needs a lower-case name like 'acme.flash'.")
    return patches


def _load(name: str, entry: importlib.metadata.EntryPoint) -> Patch:
    try:
        patch = entry.load()
        if not isinstance(patch, Patch) or patch.name != name:
            raise TypeError(f"{entry.value} is no Patch of that name")
        if isinstance(patch.requires, str) or isinstance(patch.symptoms, str):
            raise TypeError("requires and symptoms are lists of strings")
        return patch
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
    warn(f"the patch {name} could not be loaded ({cause}).")

    def fail(release: str) -> NoReturn:
        raise ImportError(cause)

    return Patch(name, "", tuple, releases=fail, default=False)
