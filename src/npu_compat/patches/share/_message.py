"""What torch_npu's reducer sends for a tensor that goes by IPC."""

from __future__ import annotations

from typing import Any, NamedTuple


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
