"""Starts the worker, and gathers what it finds."""

from __future__ import annotations

import functools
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


def verify(names: list[str], *, simulate: bool, together: bool) -> dict[str, Any]:
    modes = ["without", "with", "together"] if together else ["without", "with"]
    versions = {name: installed.required_version_of(name) for name in ("torch_npu", "torch")}
    messages = _ask_worker(names, modes, simulate)
    report = {"npu_compat": __version__, **versions, **next(messages), "patches": {}}
    for message in messages:
        report["patches"][message["patch"]] = _summary(message["reproducers"])
        done = len(report["patches"])
        print(f"[{done}/{len(names)}] {message['patch']}", file=sys.stderr, flush=True)
    return report


def _ask_worker(names: list[str], modes: list[str], simulate: bool) -> Iterator[Any]:
    environment = simulator.environment() if simulate else dict(os.environ)
    environment.update(NPU_COMPAT="off", NPU_COMPAT_LOCK="", NPU_COMPAT_SHARE="")
    command = [sys.executable, "-m", "npu_compat._verify.worker", ",".join(names), *modes]
    print("Importing torch_npu", file=sys.stderr, flush=True)
    start = functools.partial(subprocess.Popen, command, env=environment, stdout=subprocess.PIPE)
    with tempfile.TemporaryFile("w+", errors="replace") as log, start(stderr=log) as worker:
        for line in worker.stdout or ():
            message = json.loads(line)
            if "problem" in message:
                hint = "" if simulate else "; without an NPU, add --simulate"
                raise NpuCompatError(message["problem"] + hint)
            yield message
        if worker.wait():
            log.seek(0)
            last_words = "".join(log.read().strip().splitlines()[-1:])
            raise NpuCompatError(
                f"torch_npu's process ended with status {worker.returncode} {last_words}"
            )


def _summary(reproducers: dict[str, dict[str, str]]) -> dict[str, Any]:
    patched = [it[mode] for it in reproducers.values() for mode in it if mode != "without"]
    return {
        "fault_seen": any(is_failure(it["without"]) for it in reproducers.values()),
        "fault_gone": not any(map(is_failure, patched)),
        "reproducers": reproducers,
    }
