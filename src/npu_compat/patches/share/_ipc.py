"""Makes the handle by which another process maps a tensor's memory, or says why there is none."""

from __future__ import annotations

import functools

from npu_compat import Function
from npu_compat.helpers import machine, torch, torch_npu
from npu_compat.helpers.storages import Reduction

from . import _loopback, _message

_DRIVER_REFUSED = "the driver refused to export it"
_NOT_ALLOCATED_HERE = "torch_npu did not allocate the tensor's memory"
#: The errors that mean "this cannot be shared". Any other, such as that of an operator which a
#: wait has just found to have failed, must reach the sender.
_REFUSALS = {
    "without base format": "the tensor is in a private format, such as FRACTAL_NZ",
    "received from another process": "the tensor was itself received from another process",
    "only available on CPU": "the reducer that is registered has no IPC",
    "IpcMem": _DRIVER_REFUSED,
    "ShareableHandle": _DRIVER_REFUSED,
    "invalid device pointer": _NOT_ALLOCATED_HERE,
    "unknown format type": _NOT_ALLOCATED_HERE,
    "not an NPUStorageImpl": _NOT_ALLOCATED_HERE,
}
#: The memory handle of an expandable segment is a version, this letter, and then 8-byte words, of
#: which the last are the driver's handles. That of other memory ends with the driver's key.
_EXPANDABLE = b"e"


class NotShareable(RuntimeError):
    def __str__(self) -> str:
        return (
            f"Cannot share this NPU tensor's memory: {self.reason}. Shared memory was asked for "
            "by reduce_tensor, share_memory_() or NPU_COMPAT_SHARE=ipc, so no copy is sent."
        )

    @property
    def reason(self) -> str:
        return str(self.args[0])


@functools.cache
def why_machine_cannot_share() -> str | None:
    if not machine.has_ipc():
        return f"torch_npu {torch_npu.__version__} has no IPC"
    return machine.too_old_for_ipc()


def why_not_shareable(tensor: torch.Tensor) -> str | None:
    """What torch_npu's reducer would not notice by itself."""
    reason = why_machine_cannot_share()
    if tensor.is_conj() or tensor.is_neg():
        reason = "the tensor is a lazily conjugated or negated view"
    if reason and machine.has_ipc() and not tensor.untyped_storage().nbytes():
        return None  # An empty storage is sent without a handle, so nothing can go wrong.
    return reason


def reduce(reducer: Function, tensor: torch.Tensor) -> Reduction:
    """As it makes a handle, torch_npu waits for the current stream, or records an event there."""
    try:
        reduction: Reduction = reducer(tensor)
    except NotShareable:
        raise
    except RuntimeError as error:
        for sign, reason in _REFUSALS.items():
            if sign in str(error):
                raise NotShareable(reason) from error
        raise
    _, args = reduction
    message = _message.parse(args)
    if message is None or message.storage_handle is None:
        return reduction
    if not _was_exported(message.storage_handle, tensor.get_device()):
        # Nobody will load this message, and its counter would keep the memory for ever.
        file, slot = message.ref_counter_handle, message.ref_counter_offset
        torch.UntypedStorage._release_ipc_counter_npu(file, slot)
        raise NotShareable(_DRIVER_REFUSED)
    _loopback.note(tensor, message)
    return reduction


@functools.lru_cache  # Small tensors share a segment, and so a handle.
def _was_exported(handle: bytes, device_index: int) -> bool:
    """If the driver lacks the feature, torch_npu only prints that, and sends an unset handle."""
    letter, words = handle[1:2], handle[2:]
    if letter == _EXPANDABLE and len(words) % 8 == 0:
        return any(words[-8:])
    return _driver_supports_export(device_index)  # An unset key holds whatever the stack did.


@functools.cache
def _driver_supports_export(device_index: int) -> bool:
    with torch.npu.device(device_index):
        return machine.driver_supports_export()
