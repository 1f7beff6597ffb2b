"""Show which patches a job started now would get, and why. It does not import torch."""

from __future__ import annotations

import argparse
import json
import sys

from .._core import catalogue, installed, lock, settings
from .._core.forecast import forecast
from .._core.gates import Status
from .._version import __version__
from ._common import print_table, print_what_a_lock_lacks

_FAILED = "Failed"
_WRONG = "Wrong results that are mended"
_ERRORS = "Errors and other faults that are mended"
_TURNED_OFF = "Off, since NPU_COMPAT or the lock has them off"
_ON_REQUEST = "Off, since they change jobs that work; NPU_COMPAT=+NAME turns one on"
_CANNOT = "Off, since they cannot be used here"
_NOT_NEEDED = "Not needed on this release"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the states as JSON")


def _heading_of(status: Status) -> str:
    patch = catalogue.everything()[status.name]
    if status.state == "active":
        return _WRONG if patch.mends_wrong_results else _ERRORS
    if status.state == "off":
        return _TURNED_OFF if patch.default else _ON_REQUEST
    return {"failed": _FAILED, "not-needed": _NOT_NEEDED}.get(status.state, _CANNOT)


def _row_of(status: Status) -> tuple[str, str, str]:
    """The heading says why, so a row with the usual reason has only the fault."""
    patch = catalogue.everything()[status.name]
    is_usual = status.reason.endswith(f" {patch.fault}.") and not patch.packages
    reason = f"torch_npu {patch.fault}." if is_usual else status.reason
    requires = f" Requires {', '.join(status.requires)}." if status.requires else ""
    return (
        f"  {status.name}",
        status.state,
        "" if status.state == "not-needed" else reason + requires,
    )


def _print_by_heading(statuses: dict[str, Status]) -> None:
    for heading in _FAILED, _WRONG, _ERRORS, _TURNED_OFF, _ON_REQUEST, _CANNOT, _NOT_NEEDED:
        if rows := [_row_of(it) for it in statuses.values() if _heading_of(it) == heading]:
            print(f"\n{heading}:")
            print_table(rows)


def run(arguments: argparse.Namespace) -> int:
    versions = {name: installed.version_of(name) for name in ("torch", "torch_npu")}
    statuses, drift, complaints = forecast()
    mismatch = installed.mismatch(**versions)
    path = settings.lock_path() if versions["torch_npu"] and not drift else ""
    lacked = lock.wrong_results_left_by(lock.read(path), catalogue.everything()) if path else []
    for complaint in complaints:
        print(f"npu-compat: {complaint}", file=sys.stderr)
    if arguments.json:
        fields = ("state", "reason", "revision", "requires")
        patches = {
            name: {field: getattr(status, field) for field in fields}
            for name, status in statuses.items()
        }
        report = {"npu_compat": __version__, **versions, "mismatch": mismatch, "patches": patches}
        print(json.dumps({**report, "lock_lacks": lacked}, indent=2))
        return 0
    print(
        ", ".join(f"{name} {version or 'is not installed'}" for name, version in versions.items())
    )
    if mismatch:
        print(f"Mismatch: {mismatch}. Run `npu-compat doctor`.")
    if drift:
        print(drift)
        print_table([(name, status.state) for name, status in statuses.items()])
        return 0
    _print_by_heading(statuses)
    print_what_a_lock_lacks(path, lacked)
    return 0
