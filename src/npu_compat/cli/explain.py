"""Read a log, name the patch that mends each error in it, and say how to turn that on."""

from __future__ import annotations

import argparse
import json
import os
import sys
from typing import Any

from .._core import catalogue, settings
from .._core.errors import NpuCompatError
from .._core.forecast import forecast
from .._core.gates import Status
from .._diagnose import symptoms
from .._version import __version__

_ADVICE = {
    "active": "It is on here. Check the job's Python, and its NPU_COMPAT and lock.",
    "off": "Turn it on with NPU_COMPAT=+{name}, or npu_compat.apply({name!r}).",
    "locked": "The lock leaves it off. Lock again, with {name} among the names.",
    "not-needed": "If the log is from this release, try NPU_COMPAT_FORCE=1 NPU_COMPAT={name}.",
    "untested": "Try `npu-compat verify {name}`, and then NPU_COMPAT_FORCE=1 NPU_COMPAT={name}.",
    "unavailable": "Install npu-compat where the job runs, and run `npu-compat status` there.",
    "failed": "Put right what the reason says.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        nargs="?",
        default="-",
        metavar="FILE",
        help="a log or a traceback, of any size; default: standard input",
    )
    parser.add_argument("--json", action="store_true", help="print the advice as JSON")


def run(arguments: argparse.Namespace) -> int:
    found = _symptoms_in(arguments.file)
    statuses = forecast().statuses
    patches = {name: _explain(statuses[name], seen) for name, seen in found.items()}
    if arguments.json:
        print(json.dumps({"npu_compat": __version__, "patches": patches}, indent=2))
    else:
        _print(patches)
    return 0 if patches else 1


def _symptoms_in(file: str) -> dict[str, dict[str, str]]:
    source = sys.stdin.fileno() if file == "-" else os.path.expanduser(file)
    try:
        with open(source, "rb") as log:
            return symptoms.find(log, catalogue.everything())
    except OSError as error:
        raise NpuCompatError(f"cannot read {file}: {error.strerror}") from None


def _explain(status: Status, seen: dict[str, str]) -> dict[str, Any]:
    is_locked_off = status.state == "off" and settings.lock_path()
    advice = _ADVICE["locked" if is_locked_off else status.state]
    return {
        "state": status.state,
        "reason": status.reason,
        "advice": advice.format(name=status.name),
        "matches": list(seen.values()),
    }


def _print(patches: dict[str, dict[str, Any]]) -> None:
    for name, patch in patches.items():
        print(f"{name} ({patch['state']})")
        for match in patch["matches"]:
            print(f"  > {match}")
        print(f"  {patch['reason']}")
        print(f"  {patch['advice']}")
    if not patches:
        print(
            "No known symptom is in this log. If torch_npu does not start, run `npu-compat doctor`."
        )
