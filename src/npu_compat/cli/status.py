"""Say which patches a process started now would get, and why."""

from __future__ import annotations

import argparse
import json
import sys

from .. import _installed, _lock, _settings
from .._errors import Problem
from .._patch import Status, Wish
from ..patches import PATCHES
from ._common import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    versions = {name: _installed.version_of(name) for name in ("torch", "torch_npu")}
    statuses = _statuses(versions["torch_npu"])
    if arguments.json:
        fields = ("state", "reason", "revision")
        patches = {it.name: {field: getattr(it, field) for field in fields} for it in statuses}
        print(json.dumps({**versions, "patches": patches}, indent=2))
    else:
        print(", ".join(f"{name} {it or 'is not installed'}" for name, it in versions.items()))
        print_table([(it.name, it.state, it.reason) for it in statuses])
    return 0


def _statuses(release: str | None) -> list[Status]:
    if release is None:
        return [patch.decide(None, Wish.OFF) for patch in PATCHES]
    if path := _settings.lock_path():
        _lock.read(path)  # An unreadable lock is bad input, but drift is a state to report.
    try:
        settings = _settings.automatic()
    except Problem as drift:
        return [patch.status("failed", f"Importing torch_npu fails: {drift}") for patch in PATCHES]
    for complaint in settings.complaints:
        print(f"npu-compat: {complaint}", file=sys.stderr)
    return [patch.decide(release, settings.wishes.get(patch.name, Wish.OFF)) for patch in PATCHES]
