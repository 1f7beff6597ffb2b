"""Makes the handle by which another process maps a tensor's memory, or says why there is none."""

from __future__ import annotations

import functools
from typing import Any

from npu_compat import Function
from npu_compat.helpers.machine import has_ipc, too_old_for_ipc
from npu_compat.helpers.modules import torch, torch_npu

from . import _loopback

#: The errors that mean "this cannot be shared". Any other, such as that of an operator which a
#: wait has just found to have failed, must reach the sender.
_REFUSALS = {
    "without base format": "the tensor is in a private format, such as FRACTAL_NZ",
    "received from another process": "the tensor was itself received from another process",
    "only available on CPU": "the reducer that is registered has no IPC",
    "IpcMem": "the driver refused to export it",
    "ShareableHandle": "the driver refused to export it",
}


class NotShareable(RuntimeError):
    def __str__(self) -> str:
        return (
            f"Cannot share this NPU tensor's memory: {self.args[0]}. Shared memory was asked for "
            "by reduce_tensor, share_memory_() or NPU_COMPAT_SHARE=ipc, so no copy is sent."
        )


@functools.cache
def why_machine_cannot_share() -> str | None:
    return too_old_for_ipc() if has_ipc() else f"torch_npu {torch_npu.__version__} has no IPC"


def why_not_shareable(tensor: Any) -> str | None:
    """What torch_npu's reducer would not notice by itself."""
    reason = why_machine_cannot_share()
    if tensor.is_conj() or tensor.is_neg():
        reason = "the tensor is a lazily conjugated or negated view"
    return None if reason and has_ipc() and not tensor.untyped_storage().nbytes() else reason


def reduce(reducer: Function, tensor: Any) -> Any:
    try:
        reduction = reducer(tensor)
    except NotShareable:
        raise
    except RuntimeError as error:
        for sign, reason in _REFUSALS.items():
            if sign in str(error):
                raise NotShareable(reason) from error
        raise
    _loopback.note(tensor, reduction[1])
    return reduction


def wait_for_writes(device_index: int) -> None:
    """Waiting for the whole device could deadlock with a collective on another stream."""
    torch.npu.current_stream(device_index).synchronize()
