"""Every patch that can be had: ours, then other packages' by name. Later ones wrap earlier ones."""

from __future__ import annotations

import functools
import importlib
import re
import sys
from collections.abc import Mapping
from typing import NoReturn

from ..plugin import Patch, warn
from . import gates

if sys.version_info >= (3, 10):
    from importlib.metadata import EntryPoint, entry_points
else:
    from importlib_metadata import EntryPoint, entry_points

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
    "fused",
    "accelerator",
    "matmul",
    "gradients",
    "values",
    "operators",
    "fallbacks",
    "oom",
    "parallel",
    "cuda",
)

#: Another package's patch has a dot in its name, which none of ours has.
_DOTTED_NAME = r"[a-z0-9_][a-z0-9_-]*(\.[a-z0-9_-]+)+"

Catalogue = Mapping[str, Patch]


@functools.cache
def built_in() -> Catalogue:
    """Our own patches, each gated by what the survey found."""
    patches = {}
    for module in BUILT_IN:
        patch: Patch = importlib.import_module(f"npu_compat.patches.{module}").PATCH
        patches[patch.name] = patch._replace(releases=functools.partial(gates.surveyed, patch.name))
    return patches


@functools.cache
def everything() -> Catalogue:
    patches = dict(built_in())
    for name, entry in sorted(_declared().items()):
        if re.fullmatch(_DOTTED_NAME, name):
            patches[name] = _load(entry)
        else:
            warn(f"the patch {name!r} is ignored: it needs a lower-case name like 'acme.flash'.")
    return patches


def was_loaded(patch: Patch) -> bool:
    """False for what stands in for a patch that could not be loaded, which has been warned of."""
    return bool(patch.fault)


def _declared() -> dict[str, EntryPoint]:
    declared: dict[str, EntryPoint] = {}
    for entry in entry_points(group=GROUP):
        first = declared.setdefault(entry.name, entry)
        if first.value != entry.value:
            warn(f"{entry.name} is declared twice; {entry.value} is ignored.")
    return declared


def _load(entry: EntryPoint) -> Patch:
    try:
        patch = entry.load()
        if not isinstance(patch, Patch) or patch.name != entry.name:
            raise TypeError(f"{entry.value} is no Patch of that name")
        if isinstance(patch.requires, str) or isinstance(patch.symptoms, str):
            raise TypeError("requires and symptoms are lists of strings")
        return patch
    except (Exception, SystemExit) as error:
        cause = f"{type(error).__name__}: {error}"
    warn(f"the patch {entry.name} could not be loaded ({cause}).")

    def failing_gate(release: str) -> NoReturn:
        raise ImportError(cause)

    return Patch(entry.name, fault="", edits=tuple, releases=failing_gate, default=False)
