"""Which releases of torch_npu have an attribute. tools/survey.py writes attributes.json."""

from __future__ import annotations

import json
import re
from pathlib import Path

from .._core import installed

DATA = Path(__file__).with_name("attributes.json")
_MISSING = [
    re.compile(form)
    for form in (
        r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'",
        r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'",
        r"'_OpNamespace' '(?P<module>npu)' object has no attribute '(?P<name>\w+)'",
    )
]
_MODULES = {"npu": "torch.ops.npu", "torch.npu": "torch_npu.npu"}


def who_has_it(line: str) -> str | None:
    """A sentence about the attribute that the line misses, if its module has been surveyed."""
    found = next(filter(None, (form.search(line) for form in _MISSING)), None)
    if not found:
        return None
    module = _MODULES.get(found["module"], found["module"])
    name = f"{module}.{found['name']}"
    data = json.loads(DATA.read_bytes())
    by_releases = data["modules"].get(module)
    if by_releases is None:
        return None
    here = f" This Python has {release}." if (release := installed.version_of("torch_npu")) else ""
    for releases, names in by_releases.items():
        if found["name"] in names.split():
            if releases == "all":
                return f"Every release has `{name}`, so torch_npu was only partly imported."
            return f"`{name}` is in these releases of torch_npu: {releases}.{here}"
    newest = data["releases"][-1]
    return f"No release up to {newest} has `{name}`: it is misspelt, newer, or of a private build."
