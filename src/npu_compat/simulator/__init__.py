"""A stand-in for CANN, on which unmodified torch_npu wheels run whole jobs without an NPU."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

from .. import NpuCompatError
from ..helpers import machine, torch
from . import _gaps, _native, _settings, report
from ._formulas import formula
from .report import _findings

__all__ = [
    "counter",
    "environment",
    "fail_queued_operator",
    "findings",
    "formula",
    "is_running",
    "run_kernels",
    "unchecked",
]


def environment() -> dict[str, str]:
    """This process's variables, changed so that a child gets simulated NPUs."""
    from . import _build, _toolkit

    _settings.check()
    variables = _settings.without_cann()
    libraries = _build.build()
    toolkit = _toolkit.make_beside(libraries)
    folders = {"LD_LIBRARY_PATH": libraries, "PYTHONPATH": toolkit / _toolkit.PYTHON}
    for name, folder in {**folders, "PATH": toolkit / "bin"}.items():
        variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))
    return {**variables, **_toolkit.variables(toolkit)}


def is_running() -> bool:
    """Whether the torch_npu that this process has imported runs on the simulator."""
    return machine.is_simulated()


@functools.cache
def install_operators() -> None:
    """Give the simulated device its arithmetic, once torch_npu has registered its own kernels."""
    if is_running() and hasattr(_native.runtime(), "simulator_queue_failure"):
        from . import _triton, operators

        _settings.check()
        _native.set_strict(_settings.is_strict())
        _native.describe_chip(_settings.chip())
        _native.start_recording()
        operators.install()
        _gaps.name_them()
        _triton.serve_vllm()
        if _settings.runs_kernels():
            _start_running_kernels()
        if report.is_collected():
            watch_for_a_report()


def watch_for_a_report() -> None:
    """Also look for what only a report needs, and would slow or change other uses."""
    from .report import _cuda

    _cuda.watch()
    _native.watch_suspects()


def run_kernels() -> None:
    """Do from now on as `--kernels` does. The device must not have started."""
    if not is_running():
        raise NpuCompatError("run_kernels() needs torch_npu, imported on the simulator")
    install_operators()
    _start_running_kernels()


def _start_running_kernels() -> None:
    from . import functions

    if _native.runs_kernels():
        return
    if torch.npu.is_initialized():
        raise NpuCompatError("run_kernels() must be called before the device starts")
    # A formula needs Python, for which the thread of torch_npu's queue must not wait.
    os.environ.update(TASK_QUEUE_ENABLE="0", PER_STREAM_QUEUE="0", NPU_COMPAT_SIM_KERNELS="1")
    functions.install()
    _native.set_strict(True)
    _native.kernels().simulator_run_kernels()


def findings() -> list[dict[str, Any]]:
    """What this process has found so far, as a report lists it."""
    return [it.as_json() for it in _findings.of_this_process() if it.kind != _findings.UNCHECKED]


def unchecked() -> list[dict[str, Any]]:
    """The calls for which this process has run no kernel of torch_npu's, though it was asked to."""
    return [it.as_json() for it in _findings.of_this_process() if it.kind == _findings.UNCHECKED]


def counter(name: str) -> int:
    """One of this process's counters, such as "d2h_pinned_bytes"."""
    read = _native.runtime().hostcann_counter
    read.restype = ctypes.c_long
    value: int = read(name.encode())
    if value < 0:
        raise ValueError(f"the simulator has no counter {name!r}")
    return value


def fail_queued_operator(message: str = "it was made to fail") -> None:
    """Queue an operator that fails on the current stream. The wait that reaches it raises, once."""
    stream = ctypes.c_void_p(torch.npu.current_stream().npu_stream)
    _native.runtime().simulator_queue_failure(stream, (message or "no reason given").encode())
