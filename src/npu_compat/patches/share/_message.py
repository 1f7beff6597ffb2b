"""What torch_npu's reducer sends for a tensor that goes by IPC."""

from __future__ import annotations

from typing import Any, NamedTuple

from npu_compat import Function
from npu_compat.helpers import torch, torch_npu
from npu_compat.helpers.storages import Reduction


class Message(NamedTuple):
    """The arguments of `rebuild_npu_tensor`, under its names for them."""

    tensor_cls: Any
    tensor_size: Any
    tensor_stride: Any
    tensor_offset: int
    storage_cls: Any
    dtype: Any
    storage_device: int
    #: None for an empty storage.
    storage_handle: Any
    storage_size_bytes: int
    storage_offset_bytes: int
    requires_grad: bool
    #: The name of a file of reference counters, and this message's slot in it.
    ref_counter_handle: bytes
    ref_counter_offset: int
    event_handle: Any
    event_sync_required: bool


_LENGTH = len(Message._fields)


def parse(args: tuple[Any, ...]) -> Message | None:
    """None if another library's reducer made these arguments."""
    return tuple.__new__(Message, args) if len(args) == _LENGTH else None


def can_make(reducer: Function, tensor: torch.Tensor) -> bool:
    """Whether `make` can stand for this reducer. torch_npu's warns of hooks, and refuses names."""
    if reducer.__module__ != "torch_npu.multiprocessing.reductions" or tensor._backward_hooks:
        return False
    return not any(getattr(tensor, "names", ()))  # torch 2.13 has no named tensors.


def make(tensor: torch.Tensor) -> Reduction:
    """The message that torch_npu's reducer makes on every release, in far less time.

    It saves a typed storage, an entry in a cache that only receivers read, and a `torch.Size`,
    which is slow to pickle. That pays for our checks.
    """
    device, handle, size, offset, *counter_and_event = tensor.untyped_storage()._share_npu_()
    view = type(tensor), tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
    memory = torch.TypedStorage, tensor.dtype, device, handle, size, offset
    rebuild = torch_npu.multiprocessing.reductions.rebuild_npu_tensor
    return rebuild, (*view, *memory, tensor.requires_grad, *counter_and_event)
