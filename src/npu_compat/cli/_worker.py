"""The process in which `verify` imports torch_npu once, and forks for each trial.

Usage: python -m npu_compat.cli._worker NAMES MODE...    It prints one JSON object a line.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .. import _isolate, apply, simulator
from ..patches import PATCHES
from ..patches._torch import torch
from ..patches._trials import NotApplicable

IMPORT_SECONDS = 600
TRIAL_SECONDS = 120
_FOUND = "found "


def _trial(reproducer: Callable[[], None], names: list[str]) -> str:
    apply(names, force=True)
    try:
        reproducer()
    except NotApplicable as reason:
        return f"n/a: {reason}"
    return "ok"


def _find_device() -> str:
    if not torch.npu.is_available():
        return "torch.npu.is_available() is False"
    torch.ones(1).npu().cpu()
    return f"{_FOUND}{torch.npu.get_device_name()}"


def _messages(names: list[str], modes: list[str]) -> Iterator[dict[str, Any]]:
    signal.alarm(IMPORT_SECONDS)
    try:
        importlib.import_module("torch_npu")
    except Exception as error:
        yield {"problem": f"cannot import torch_npu ({_isolate.in_one_line(error)})"}
        return
    signal.alarm(0)
    device = _isolate.outcome(_find_device, TRIAL_SECONDS)
    if not device.startswith(_FOUND):
        yield {"problem": f"no NPU can be used ({device})"}
        return
    kind = "simulated" if simulator.is_running() else "real"
    yield {"device": kind, "device_name": device.removeprefix(_FOUND)}
    for patch in (patch for patch in PATCHES if patch.name in names):
        turned_on = {"without": [], "with": [patch.name], "together": ["all"]}
        outcomes = {
            reproducer.__name__: {
                mode: _isolate.outcome(
                    functools.partial(_trial, reproducer, turned_on[mode]), TRIAL_SECONDS
                )
                for mode in modes
            }
            for reproducer in patch.reproducers
        }
        yield {"patch": patch.name, "reproducers": outcomes}


def main(names: str, *modes: str) -> None:
    with open(os.dup(1), "w") as pipe:
        os.dup2(2, 1)  # torch_npu prints warnings to stdout.
        for message in _messages(names.split(","), list(modes)):
            print(json.dumps(message), file=pipe, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
