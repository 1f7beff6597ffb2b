"""A stand-in for the CANN runtime, on which unmodified torch_npu wheels run without an NPU."""

from __future__ import annotations

import ctypes
import os

from ._build import build

__all__ = ["counter", "environment", "is_running"]


def environment() -> dict[str, str]:
    """This process's variables, changed so that a child gets simulated NPUs."""
    folders = [str(build()), os.environ.get("LD_LIBRARY_PATH", "")]
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}


def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libascendcl.so", os.RTLD_NOLOAD)


def is_running() -> bool:
    """Whether the torch_npu that this process has imported runs on the simulator."""
    try:
        return hasattr(_runtime(), "hostcann_counter")
    except OSError:
        return False


def counter(name: str) -> int:
    """One of this process's counters, such as "d2h_pinned_bytes"."""
    read = _runtime().hostcann_counter
    read.restype = ctypes.c_long
    value: int = read(name.encode())
    if value < 0:
        raise ValueError(f"the simulator has no counter {name!r}")
    return value
