"""Makes the handle by which another process maps a tensor's memory, or says why there is none."""

from __future__ import annotations

import functools
import re
from typing import Any

from npu_compat._torch.modules import torch, torch_npu
from npu_compat.plugin import Function

from . import _loopback

# torch_npu does not check these. On older ones it is the receiver that fails, or reads zeros.
_OLDEST = {"DRIVER": ("driver", (25, 3)), "CANN": ("CANN toolkit", (8, 3))}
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
def is_in_release() -> bool:
    return hasattr(torch_npu._C, "_share_npu_")


def _version_of(component: str) -> str:
    """Without the driver's install file, as in containers, torch_npu gives uninitialised bytes."""
    try:
        return str(torch_npu._C._get_cann_version(component))
    except UnicodeDecodeError:
        return ""


@functools.cache
def _why_machine_cannot_share() -> str | None:
    if not is_in_release():
        return f"torch_npu {torch_npu.__version__} has no IPC"
    for component, (name, oldest) in _OLDEST.items():
        # A version that cannot be read is no reason to give up on IPC.
        version = _version_of(component)
        numbers = re.match(r"[Vv]?(\d+)\.(\d+)", version)
        if numbers and tuple(map(int, numbers.groups())) < oldest:
            return f"the {name} is {version}, and IPC needs {oldest[0]}.{oldest[1]} or later"
    return None


def why_not_shareable(tensor: Any) -> str | None:
    """What torch_npu's reducer would not notice by itself."""
    if is_in_release() and not tensor.untyped_storage().nbytes():
        return None
    if tensor.is_conj() or tensor.is_neg():
        return "the tensor is a lazily conjugated or negated view"
    return _why_machine_cannot_share()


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
