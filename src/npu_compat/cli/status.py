"""Say which patches a process started now would get, and why."""

from __future__ import annotations

import argparse
import json
import sys

from .._core import installed
from .._core.forecast import forecast
from .._version import __version__
from ._common import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    versions = {name: installed.version_of(name) for name in ("torch", "torch_npu")}
    statuses, drift, complaints = forecast()
    mismatch = installed.mismatch(**versions)
    for complaint in complaints:
        print(f"npu-compat: {complaint}", file=sys.stderr)
    if arguments.json:
        fields = ("state", "reason", "revision", "requires")
        patches = {name: {key: getattr(it, key) for key in fields} for name, it in statuses.items()}
        report = {"npu_compat": __version__, **versions, "mismatch": mismatch, "patches": patches}
        print(json.dumps(report, indent=2))
        return 0
    print(", ".join(f"{name} {it or 'is not installed'}" for name, it in versions.items()))
    if mismatch:
        print(f"Mismatch: {mismatch}. Run `npu-compat doctor`.")
    if drift:
        print(drift)
    rows = []
    for name, it in statuses.items():
        requires = f" Requires {', '.join(it.requires)}." if it.requires else ""
        rows.append((name, it.state, "" if drift else it.reason + requires))
    print_table(rows)
    return 0
