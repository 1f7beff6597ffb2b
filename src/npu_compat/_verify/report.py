"""Starts the worker, and gathers what it finds."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from .. import simulator
from .._core import installed
from .._core.errors import NpuCompatError
from .._version import __version__
from .isolate import is_failure


def verify(names: list[str], *, simulate: bool, together: bool, faults: bool) -> dict[str, Any]:
    modes = ["without", "with", "together"] if together else ["without", "with"]
    if faults:
        modes.append("faults")
    versions = {name: installed.required_version_of(name) for name in ("torch_npu", "torch")}
    messages = _ask_worker(names, modes, simulate)
    device = next(messages)
    report = {"npu_compat": __version__, **versions, **device, "patches": {}}
    for message in messages:
        if "faults" in message:
            report.update(message)
            continue
        report["patches"][message["patch"]] = _summary(message["reproducers"])
        done = len(report["patches"])
        print(f"[{done}/{len(names)}] {message['patch']}", file=sys.stderr, flush=True)
    return report


def _ask_worker(names: list[str], modes: list[str], simulate: bool) -> Iterator[Any]:
    environment = dict(os.environ)
    if simulate:
        environment = {**simulator.environment(), "NPU_COMPAT_SIM_STRICT": "1"}
    environment.update(NPU_COMPAT="off", NPU_COMPAT_LOCK="", NPU_COMPAT_SHARE="")
    command = [sys.executable, "-m", "npu_compat._verify.worker", " ".join(names), *modes]
    print("Importing torch_npu", file=sys.stderr, flush=True)
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        worker = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log)
        stack.enter_context(worker)
        for line in worker.stdout or ():
            message = json.loads(line)
            if "problem" in message:
                hint = "" if simulate else "; without an NPU, add --simulate"
                raise NpuCompatError(message["problem"] + hint)
            yield message
        if worker.wait():
            log.seek(0)
            last_words = log.read().strip().rpartition("\n")[2]
            raise NpuCompatError(
                f"torch_npu's process ended with status {worker.returncode} {last_words}"
            )


def _summary(reproducers: dict[str, dict[str, str]]) -> dict[str, Any]:
    """`reproducers` has each one's outcomes, by mode."""
    failing_modes = {
        mode
        for outcomes in reproducers.values()
        for mode, outcome in outcomes.items()
        if is_failure(outcome)
    }
    return {
        "fault_seen": "without" in failing_modes,
        "fault_gone": failing_modes <= {"without"},
        "reproducers": reproducers,
    }
