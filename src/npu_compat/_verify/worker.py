"""The process in which `verify` imports torch_npu once, and forks for each trial.

Usage: python -m npu_compat._verify.worker NAMES MODE...    It prints one JSON object a line.
The mode "faults" stands apart: it tries each fault of docs/faults.md, with no patch.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .. import faults, simulator
from .._core import catalogue
from .._core.api import apply
from ..helpers import chips, mends, torch
from ..plugin import NotApplicable
from . import isolate

IMPORT_SECONDS = 600
TRIAL_SECONDS = 120
_FOUND = "found "
#: A patch imports these, and wrapt, as it is first installed.
_LOADED_LATE = (
    "_core.takeover.points",
    "patches.convert._module_to",
    "patches.serialization._legacy",
    "patches.serialization._zip",
)


def trial(reproducer: Callable[[], None], names: list[str]) -> str:
    """Run a reproducer with these patches forced on. It raises if the fault is there."""
    try:
        statuses = apply(names, force=True)
    except NotApplicable as reason:
        return f"n/a: {reason}"
    for name, status in statuses.items():
        if status.state == "unavailable" and reproducer in _reproducers(name):
            return f"n/a: {status.reason}"
    return _run(reproducer, is_patched=bool(names))


def _run(reproducer: Callable[[], None], is_patched: bool = False) -> str:
    runs_kernels = getattr(reproducer, "needs_kernels", False) and simulator.is_running()
    if runs_kernels:
        simulator.run_kernels()
    try:
        reproducer()
    except NotApplicable as reason:
        return f"n/a: {reason}"
    if runs_kernels and not is_patched and (unchecked := simulator.unchecked()):
        return f"n/a: {unchecked[0]['detail']}, which gets the CPU's values"
    return "ok"


def _reproducers(name: str) -> Sequence[Callable[[], None]]:
    return catalogue.everything()[name].reproducers


def _find_device() -> str:
    if not torch.npu.is_available():
        return "torch.npu.is_available() is False"
    torch.ones(1).npu().cpu()
    return f"{_FOUND}{torch.npu.get_device_name()}"


def prepare_for_forks() -> None:
    """Do once what every fork with a patch would do again. None of it changes torch."""
    for module in _LOADED_LATE:
        importlib.import_module(f"npu_compat.{module}")
    if simulator.is_running():
        importlib.import_module("npu_compat.simulator.functions").install()
    for name, table in mends.tables().items():
        with contextlib.suppress(Exception):  # The trial that meets the same error reports it.
            table.kernels(name, chips.read(chips.USUAL))


def _messages(names: list[str], modes: list[str]) -> Iterator[dict[str, Any]]:
    signal.alarm(IMPORT_SECONDS)
    try:
        importlib.import_module("torch_npu")
        simulator.install_operators()
    except Exception as error:
        yield {"problem": f"cannot import torch_npu ({isolate.in_one_line(error)})"}
        return
    signal.alarm(0)
    device = isolate.outcome(_find_device, TRIAL_SECONDS)
    if not device.startswith(_FOUND):
        yield {"problem": f"no NPU can be used ({device})"}
        return
    kind = "simulated" if simulator.is_running() else "real"
    yield {"device": kind, "device_name": device.removeprefix(_FOUND)}
    prepare_for_forks()
    ways = [mode for mode in modes if mode != "faults"]
    for name in names:
        outcomes = {each.__name__: _outcomes(name, each, ways) for each in _reproducers(name)}
        yield {"patch": name, "reproducers": outcomes}
    if "faults" in modes:
        yield {"faults": {each.__name__: _in_a_fork(_run, each) for each in faults.ALL}}


def _in_a_fork(function: Callable[..., str], *arguments: object) -> str:
    return isolate.outcome(functools.partial(function, *arguments), TRIAL_SECONDS)


def _outcomes(name: str, reproducer: Callable[[], None], modes: list[str]) -> dict[str, str]:
    turned_on = {"without": [], "with": [name], "together": ["all", name]}
    return {mode: _in_a_fork(trial, reproducer, turned_on[mode]) for mode in modes}


def main(names: str, *modes: str) -> None:
    with open(os.dup(1), "w") as pipe:
        os.dup2(2, 1)  # torch_npu prints warnings to stdout.
        for message in _messages(names.split(), list(modes)):
            print(json.dumps(message), file=pipe, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
