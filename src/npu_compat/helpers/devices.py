"""Keeps a patch from opening a device that the program does not use.

A thread that has set no device counts as being on device 0. Asking it for any stream, or freeing
pinned memory in it, opens that device, and the process then holds memory there until it ends.
"""

from __future__ import annotations

import contextlib

from ._modules import is_started, torch, torch_npu


def thread_has_a_device() -> bool:
    """Whether this thread's current device is one that it has really opened."""
    if not is_started():
        return False
    opened = torch_npu._C._npu_getLocalDevice()
    # After a `with torch.npu.device(1)`, a thread can have opened 1 and count as being on 0.
    # On 2.6.0 the usual query then opens 0, so it is only for releases that have no other.
    query = getattr(torch_npu._C, "_npu_getDeviceWithoutSet", torch_npu._C._npu_getDevice)
    return bool(opened >= 0 and opened == query())


def borrowing(index: int) -> contextlib.AbstractContextManager[object]:
    """A context in which a thread with no device of its own is on this one."""
    return contextlib.nullcontext() if thread_has_a_device() else torch.npu.device(index)


def wait_for_current_stream(index: int) -> None:
    """Waiting for the whole device instead could deadlock with a collective on another stream."""
    with borrowing(index):
        torch.npu.current_stream(index).synchronize()
