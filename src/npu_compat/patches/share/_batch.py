"""Fetches a message's small tensors from the device many at a time, behind one wait."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from npu_compat.helpers import devices, pinned, storages, torch

from ._by_value import Values

_LARGEST_TENSOR = 256 << 10
_BATCH_SIZE = 8 << 20
_SCALARS = frozenset({bool, bytes, float, int, str, type(None)})


def _can_be_batched(tensor: torch.Tensor) -> bool:
    if not storages.is_dense_on_npu(tensor) or tensor.is_conj() or tensor.is_neg():
        return False
    if not tensor.is_contiguous() or tensor.dtype in storages.dtypes_without_storage_class():
        return False
    is_small = 0 < tensor.nbytes <= _LARGEST_TENSOR
    has_its_memory = tensor.nbytes <= tensor.untyped_storage().size()
    return bool(is_small and has_its_memory)


def _small_tensors(message: Any) -> Iterator[torch.Tensor]:
    """In the order of pickling, up to the first object whose own code could change a tensor."""
    stack, seen = [message], set()
    while stack:
        obj = stack.pop()
        kind = type(obj)
        if kind in _SCALARS or id(obj) in seen:
            continue
        seen.add(id(obj))
        if kind is dict or kind is OrderedDict:
            for key, value in reversed(obj.items()):
                stack += [value, key]
        elif kind is list or kind is tuple:
            stack += reversed(obj)
        elif kind is not torch.Tensor and kind is not torch.nn.Parameter:
            return
        elif _can_be_batched(obj):
            yield obj


class Batches:
    """Looks ahead of the pickler, and fetches a batch when the pickler reaches its first tensor."""

    def __init__(self, message: Any) -> None:
        self._coming = _small_tensors(message)
        self._next = next(self._coming, None)
        #: By the id of a tensor on the device, its values on the host.
        self._fetched: dict[int, Values] = {}

    def take(self, tensor: torch.Tensor) -> Values | None:
        """Its values, or None if it is in no batch."""
        if tensor is self._next:
            self._fetch()
        return self._fetched.pop(id(tensor), None)

    def _fetch(self) -> None:
        batch, used = [], 0
        while self._next is not None and used + self._next.nbytes <= _BATCH_SIZE:
            batch.append(self._next)
            used += pinned.room_for(self._next.nbytes)
            self._next = next(self._coming, None)
        if len(batch) == 1:
            return
        sources = [storages.readable(tensor.detach()) for tensor in batch]
        targets = pinned.start_copies(sources, pinned.new_buffer(used))
        for index in {tensor.get_device() for tensor in batch}:
            devices.wait_for_current_stream(index)
        # The pinned buffer is freed here, while the sender has the thread on a device.
        for tensor, target in zip(batch, targets):
            self._fetched[id(tensor)] = Values.of(target)
