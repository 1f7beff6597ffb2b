"""Name the patches whose symptoms are in a log, and say what to do."""

from __future__ import annotations

import argparse
import json
import os
import sys

from .._core import catalogue, settings
from .._core.errors import NpuCompatError
from .._core.forecast import forecast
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
        "file", nargs="?", default="-", metavar="FILE", help="default: standard input"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    source = sys.stdin.fileno() if arguments.file == "-" else os.path.expanduser(arguments.file)
    try:
        with open(source, "rb") as log:
            found = symptoms.find(log, catalogue.everything())
    except OSError as error:
        raise NpuCompatError(f"cannot read {arguments.file}: {error.strerror}") from None
    statuses, patches = forecast().statuses, {}
    for name, seen in found.items():
        state, reason = statuses[name].state, statuses[name].reason
        advice = _ADVICE["locked" if state == "off" and settings.lock_path() else state].format(
            name=name
        )
        patches[name] = {
            "state": state,
            "reason": reason,
            "advice": advice,
            "matches": [*seen.values()],
        }
        if not arguments.json:
            lines = *(f"> {it}" for it in seen.values()), reason, advice
            print(f"{name} ({state})", *lines, sep="\n  ")
    if arguments.json:
        print(json.dumps({"npu_compat": __version__, "patches": patches}, indent=2))
    elif not patches:
        print(
            "No known symptom is in this log. If torch_npu does not start, run `npu-compat doctor`."
        )
    return int(not patches)
