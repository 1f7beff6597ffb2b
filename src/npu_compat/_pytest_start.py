"""Starts pytest again on the simulator, since the loader reads its path as a process starts.

The plugin does that before any conftest. Another plugin may import torch earlier still, and the
import hook then does it.
"""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Collection

import _npu_compat_hook as hook

#: Each of these asks for the simulator.
OPTIONS = ("simulate", "strict", "kernels", "report", "fail-on", "baseline")
#: The functions in which pytest loads plugins, having added its `addopts` to `args`.
_PARSERS = ("_preparse", "parse")


def start(options: Collection[str], before_restart: Callable[[], object]) -> None:
    """It returns only in a process that is on the simulator."""
    import pytest

    from . import NpuCompatError, simulator

    for switch in "strict", "kernels":
        if switch in options:
            os.environ[f"NPU_COMPAT_SIM_{switch.upper()}"] = "1"
    try:
        variables = simulator.environment()
    except NpuCompatError as error:
        raise pytest.UsageError(f"--npu-simulate: {error}") from None
    if hook.SIMULATOR_FOLDER not in os.environ.get("LD_LIBRARY_PATH", ""):
        before_restart()
        arguments = getattr(sys, "orig_argv", [sys.executable, *sys.argv])[1:]
        os.execve(sys.executable, [sys.executable, *arguments], variables)


def before_torch_npu() -> None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        is_pytests = frame.f_globals.get("__name__") == "_pytest.config"
        if is_pytests and frame.f_code.co_name in _PARSERS:
            words = {str(word).partition("=")[0] for word in frame.f_locals["args"]}
            if options := [option for option in OPTIONS if f"--npu-{option}" in words]:
                start(options, sys.stdout.flush)
            return
