"""Show which patches a job started now would get, and why. It does not import torch."""

from __future__ import annotations

import argparse
import json
import sys

from .._core import installed
from .._core.forecast import forecast
from .._version import __version__
from ._common import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the states as JSON")


def run(arguments: argparse.Namespace) -> int:
    versions = {name: installed.version_of(name) for name in ("torch", "torch_npu")}
    statuses, drift, complaints = forecast()
    mismatch = installed.mismatch(**versions)
    for complaint in complaints:
        print(f"npu-compat: {complaint}", file=sys.stderr)
    if arguments.json:
        fields = ("state", "reason", "revision", "requires")
        patches = {
            name: {field: getattr(status, field) for field in fields}
            for name, status in statuses.items()
        }
        report = {"npu_compat": __version__, **versions, "mismatch": mismatch, "patches": patches}
        print(json.dumps(report, indent=2))
        return 0
    print(
        ", ".join(f"{name} {version or 'is not installed'}" for name, version in versions.items())
    )
    if mismatch:
        print(f"Mismatch: {mismatch}. Run `npu-compat doctor`.")
    if drift:
        print(drift)
    rows = []
    for name, status in statuses.items():
        requires = f" Requires {', '.join(status.requires)}." if status.requires else ""
        rows.append((name, status.state, "" if drift else status.reason + requires))
    print_table(rows)
    return 0
