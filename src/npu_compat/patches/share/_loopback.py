"""Loads an IPC message in the process that sent it, which cannot import its own handle.

A memory handle is used again once its block is freed, so it does not identify a tensor. But each
message has its own slot in a file of reference counters, and slots are handed out in order: a
message is about a storage if its slot is not before that of the storage's first message.
"""

import os
from collections.abc import Hashable
from typing import Any, NamedTuple

from npu_compat import Function
from npu_compat.helpers import storages
from npu_compat.helpers.modules import torch

from ._weak import WeakStorages


class _Message(NamedTuple):
    """The arguments of `rebuild_npu_tensor`, under its names for them."""

    tensor_cls: Any
    tensor_size: Any
    tensor_stride: Any
    tensor_offset: int
    storage_cls: Any
    dtype: Any
    storage_device: int
    storage_handle: Any
    storage_size_bytes: int
    storage_offset_bytes: int
    requires_grad: bool
    ref_counter_handle: bytes
    ref_counter_offset: int
    event_handle: Any
    event_sync_required: bool


def _key(args: tuple[Any, ...]) -> Hashable:
    """The counter file, and the storage's handle, size and offset."""
    return args[11], args[7:10]


_sent = WeakStorages()
#: For each counter file of this process, a byte a slot: whether a load has released it.
_released: dict[bytes, bytearray] = {}
os.register_at_fork(after_in_child=_released.clear)


def is_message(args: tuple[Any, ...]) -> bool:
    """If it is not, another library's reducer made it."""
    return len(args) == len(_Message._fields)


def note(tensor: Any, args: tuple[Any, ...]) -> None:
    """This runs for each tensor that is sent, so it makes no `_Message`."""
    if not is_message(args) or args[7] is None:
        return
    storage, key, slot = tensor.untyped_storage(), _key(args), args[12]
    if args[11] not in _released:
        _released[args[11]] = bytearray()
    first = _sent.note_of(key, storage)
    if first is None or slot < first[0]:
        _sent.put(key, storage, (slot, storage.data_ptr()))


def rebuild(original: Function, *args: Any) -> Any:
    message = _Message(*args)
    size, stride, dtype = message.tensor_size, message.tensor_stride, message.dtype
    if message.storage_handle is None or not message.storage_size_bytes:
        # Some releases rebuild an empty tensor on the CPU.
        device = torch.device("npu", message.storage_device)
        tensor = torch.empty_strided(size, stride, dtype=dtype, device=device)
    elif message.ref_counter_handle in _released:
        base = storages.base_of(_take_back(message))
        tensor = storages.view_as(base, dtype, size, stride, message.tensor_offset).detach()
    else:
        return original(*args)
    if message.tensor_cls is torch.nn.Parameter:
        return torch.nn.Parameter(tensor, message.requires_grad)
    return tensor.requires_grad_(message.requires_grad)


def _take_back(message: _Message) -> Any:
    storage, first = _sent.get(_key(message))
    _release_once(message.ref_counter_handle, message.ref_counter_offset)
    if storage is None or message.ref_counter_offset < first[0] or storage.data_ptr() != first[1]:
        raise RuntimeError(
            "Cannot load this NPU tensor: it was sent as shared memory, and this process has "
            "freed it since. Keep the tensor until it is loaded, or set NPU_COMPAT_SHARE=copy."
        )
    return storage


def _release_once(file: bytes, slot: int) -> None:
    """Unreleased or released twice, a counter keeps its memory from ever being freed."""
    released = _released[file]
    released.extend(bytes(max(0, slot + 1 - len(released))))
    was_released, released[slot] = released[slot], True
    if not was_released:
        torch.UntypedStorage._release_ipc_counter_npu(file, slot)
