"""torch's own profiler, which has the table that torch_npu's lacks, and nvtx over mstx."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch

from npu_compat import Edit, Function, Replace, Wrap, record_use, warn

from ._refusals import Refusing

#: `transfer_to_npu` puts torch_npu's own in their places.
_REPLACED = (
    "profile",
    "schedule",
    "tensorboard_trace_handler",
    "ProfilerAction",
    "ProfilerActivity",
)


@functools.cache
def _can_time_the_device() -> bool:
    """Only with torch_npu's tracer. Its older timer ignores its queue, and most streams."""
    if hasattr(torch._C._profiler.ProfilerState, "KINETO_PRIVATEUSE1"):
        try:
            return bool(ctypes.CDLL("libmspti.so"))
        except OSError:
            pass
    warn("torch.profiler has only the host's times here. torch_npu.profiler has the device's.")
    return False


def _start_profile(original: Function, profile: Any, *args: Any, **options: Any) -> None:
    if options.pop("use_cuda", False) or options.get("use_device") in ("cuda", "npu"):
        record_use("cuda")
        options.update(use_cpu=True, use_device="npu" if _can_time_the_device() else None)
    original(profile, *args, **options)


class _Ranges(threading.local):
    """What the functions of `torch.cuda.nvtx` call. A release with no mstx marks nothing."""

    def __init__(self) -> None:
        self._open: list[int] = []
        self._mstx: Any = getattr(torch.npu, "mstx", None)

    def rangeStartA(self, message: str) -> int:
        is_marked = message and hasattr(self._mstx, "range_start")
        return int(self._mstx.range_start(message, None)) if is_marked else 0

    def rangeEnd(self, number: int) -> None:
        if number:
            self._mstx.range_end(number)

    def rangePushA(self, message: str) -> int:
        self._open.append(self.rangeStartA(message))
        return len(self._open) - 1

    def rangePop(self) -> int:
        if not self._open:
            return -1
        self.rangeEnd(self._open.pop())
        return len(self._open)

    def markA(self, message: str) -> None:
        self.rangeEnd(self.rangeStartA(message))


class _Runtime(Refusing):
    """Programs tell Nsight when to record. As on a GPU without it, that does nothing."""

    def cudaProfilerStart(self) -> int:
        return 0

    def cudaProfilerStop(self) -> int:
        return 0


def edits() -> Iterator[Edit]:
    for name in _REPLACED:
        yield Replace(f"torch.profiler:{name}", getattr(torch.profiler.profiler, name))
    activities = torch.profiler.profiler.ProfilerActivity
    yield Replace("torch._C._profiler:ProfilerActivity", activities)
    for name in "CPU", "CUDA":
        member = activities.__members__[name]
        yield Replace(f"torch.profiler.profiler:ProfilerActivity.{name}", member)
    yield Wrap("torch.autograd.profiler:profile.__init__", _start_profile)
    yield Replace("torch.cuda.nvtx:_nvtx", _Ranges())
    yield Replace("torch.cuda:cudart", functools.partial(_Runtime, "torch.cuda.cudart()"))
    for name in "start", "stop":
        yield Replace(f"torch.cuda.profiler:{name}", lambda: None)
