"""Loads an IPC message in the process that sent it, which cannot import its own handle.

A memory handle is used again once its block is freed, so it does not identify a tensor. But each
message has its own slot in a file of reference counters, and files and slots are handed out in
order: a message is about a storage if its place is not before that of the storage's first message.
"""

from __future__ import annotations

import itertools
import operator
import os
from typing import Any, NamedTuple

from npu_compat import Function
from npu_compat.helpers import storages, torch

from ._message import Message
from ._weak import WeakStorages


class _Counters(NamedTuple):
    """One of this process's files of reference counters."""

    #: Later files have higher ones.
    number: int
    #: A byte for each slot: whether a load has released it.
    released: bytearray


class _FirstSent(NamedTuple):
    """The file's number and the slot of a storage's first message, and where its memory was."""

    place: tuple[int, int]
    address: int


_sent = WeakStorages()
_files: dict[bytes, _Counters] = {}
_file_numbers = itertools.count()
os.register_at_fork(after_in_child=_files.clear)
_key = operator.attrgetter("storage_handle", "storage_size_bytes", "storage_offset_bytes")


def note(tensor: torch.Tensor, message: Message) -> None:
    """Remember the storage that a message is about, without keeping it alive."""
    file = message.ref_counter_handle
    if file not in _files:
        _files.setdefault(file, _Counters(next(_file_numbers), bytearray()))
    place = _files[file].number, message.ref_counter_offset
    storage, key = tensor.untyped_storage(), _key(message)
    first = _sent.note_of(key, storage)
    if first is None or place < first.place:
        _sent.put(key, storage, _FirstSent(place, storage.data_ptr()))


def rebuild(original: Function, *args: Any) -> torch.Tensor:
    message = Message._make(args)
    size, stride, dtype = message.tensor_size, message.tensor_stride, message.dtype
    if message.storage_handle is None or not message.storage_size_bytes:
        # Some releases rebuild an empty tensor on the CPU.
        device = torch.device("npu", message.storage_device)
        tensor = torch.empty_strided(size, stride, dtype=dtype, device=device)
    elif message.ref_counter_handle in _files:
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
    place = _files[message.ref_counter_handle].number, message.ref_counter_offset
    if storage is None or place < first.place or storage.data_ptr() != first.address:
        raise RuntimeError(
            "Cannot load this NPU tensor: it was sent as shared memory, and this process has "
            "freed it since. Keep the tensor until it is loaded, or set NPU_COMPAT_SHARE=copy."
        )
    return storage


def _release_once(file: bytes, slot: int) -> None:
    """Unreleased or released twice, a counter keeps its memory from ever being freed."""
    released = _files[file].released
    released.extend(bytes(max(0, slot + 1 - len(released))))
    # In one statement, so that no other thread runs between the test and the setting.
    was_released, released[slot] = released[slot], True
    if not was_released:
        torch.UntypedStorage._release_ipc_counter_npu(file, slot)
