"""Loads an IPC message in the process that sent it, which cannot import its own handle.

A memory handle is used again once its block is freed, so it does not identify a tensor. But each
message has its own slot in a file of reference counters, and slots are handed out in order: a
message is about a storage if its slot is not before that of the storage's first message.
"""

from __future__ import annotations

import os
from collections.abc import Hashable
from typing import Any, NamedTuple

from npu_compat import Function
from npu_compat.helpers import storages, torch

from ._message import Message
from ._weak import WeakStorages


class _FirstSent(NamedTuple):
    """The slot of a storage's first message, and where its memory was then."""

    slot: int
    address: int


_sent = WeakStorages()
#: For each counter file of this process, a byte for each slot: whether a load has released it.
_released: dict[bytes, bytearray] = {}
os.register_at_fork(after_in_child=_released.clear)


def _key(message: Message) -> Hashable:
    return (
        message.ref_counter_handle,
        message.storage_handle,
        message.storage_size_bytes,
        message.storage_offset_bytes,
    )


def note(tensor: torch.Tensor, message: Message) -> None:
    """Remember the storage that a message is about, without keeping it alive."""
    if message.ref_counter_handle not in _released:
        _released[message.ref_counter_handle] = bytearray()
    storage, key = tensor.untyped_storage(), _key(message)
    first = _sent.note_of(key, storage)
    if first is None or message.ref_counter_offset < first.slot:
        _sent.put(key, storage, _FirstSent(message.ref_counter_offset, storage.data_ptr()))


def rebuild(original: Function, *args: Any) -> torch.Tensor:
    message = Message._make(args)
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


def _take_back(message: Message) -> torch.UntypedStorage:
    storage, first = _sent.get(_key(message))
    _release_once(message.ref_counter_handle, message.ref_counter_offset)
    is_the_one = storage is not None and message.ref_counter_offset >= first.slot
    if not is_the_one or storage.data_ptr() != first.address:
        raise RuntimeError(
            "Cannot load this NPU tensor: it was sent as shared memory, and this process has "
            "freed it since. Keep the tensor until it is loaded, or set NPU_COMPAT_SHARE=copy."
        )
    return storage


def _release_once(file: bytes, slot: int) -> None:
    """Unreleased or released twice, a counter keeps its memory from ever being freed."""
    released = _released[file]
    released.extend(bytes(max(0, slot + 1 - len(released))))
    # In one statement, so that no other thread runs between the test and the setting.
    was_released, released[slot] = released[slot], True
    if not was_released:
        torch.UntypedStorage._release_ipc_counter_npu(file, slot)
