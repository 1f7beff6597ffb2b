"""Run each patch's reproducers without and with it, on your NPU or on the simulator."""

from __future__ import annotations

import argparse
import functools
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from .. import _installed, _names
from .._errors import Problem
from .._isolate import is_failure
from ._common import patch_names, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--simulate", action="store_true", help="use simulated NPUs")
    parser.add_argument("--together", action="store_true", help="also try with every patch on")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    names = patch_names(arguments.names) if arguments.names else _names.ALL
    modes = ["without", "with", "together"] if arguments.together else ["without", "with"]
    versions = {name: _installed.required_version_of(name) for name in ("torch_npu", "torch")}
    messages = _ask_worker(names, modes, arguments.simulate)
    report = {**versions, **next(messages), "patches": {}}
    for message in messages:
        report["patches"][message["patch"]] = _summary(message["reproducers"])
        done = len(report["patches"])
        print(f"[{done}/{len(names)}] {message['patch']}", file=sys.stderr, flush=True)
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return int(not all(patch["fault_gone"] for patch in report["patches"].values()))


def _ask_worker(names: list[str], modes: list[str], simulate: bool) -> Iterator[Any]:
    import subprocess
    import tempfile

    from .. import simulator

    environment = simulator.environment() if simulate else dict(os.environ)
    environment.update(NPU_COMPAT="off", NPU_COMPAT_LOCK="", NPU_COMPAT_SHARE="")
    command = [sys.executable, "-m", "npu_compat.cli._worker", ",".join(names), *modes]
    print("Importing torch_npu", file=sys.stderr, flush=True)
    start = functools.partial(subprocess.Popen, command, env=environment, stdout=subprocess.PIPE)
    with tempfile.TemporaryFile("w+", errors="replace") as log, start(stderr=log) as worker:
        for line in worker.stdout or ():
            message = json.loads(line)
            if "problem" in message:
                hint = "" if simulate else "; without an NPU, add --simulate"
                raise Problem(message["problem"] + hint)
            yield message
        if worker.wait():
            log.seek(0)
            last_words = "".join(log.read().strip().splitlines()[-1:])
            raise Problem(f"torch_npu's process ended with status {worker.returncode} {last_words}")


def _summary(reproducers: dict[str, dict[str, str]]) -> dict[str, Any]:
    patched = [it[mode] for it in reproducers.values() for mode in it if mode != "without"]
    return {
        "fault_seen": any(is_failure(it["without"]) for it in reproducers.values()),
        "fault_gone": not any(map(is_failure, patched)),
        "reproducers": reproducers,
    }


def _print(report: dict[str, Any]) -> None:
    print("\ntorch_npu {torch_npu}, torch {torch}, on a {device} {device_name}\n".format(**report))
    rows, notes = [("patch", "fault seen", "fault gone", "without the patch")], []
    for name, patch in report["patches"].items():
        outcomes = patch["reproducers"]
        faults = [it["without"] for it in outcomes.values() if is_failure(it["without"])]
        gone = "NO" if not patch["fault_gone"] else "yes" if faults else "-"
        rows.append((name, "yes" if faults else "no", gone, "".join(faults[:1])[:66]))
        notes += [
            f"{name}, {reproducer} ({mode}): {outcome}"
            for reproducer, by_mode in outcomes.items()
            for mode, outcome in by_mode.items()
            if mode != "without" and outcome != "ok"
        ]
    print_table(rows)
    print("", *notes, sep="\n")
