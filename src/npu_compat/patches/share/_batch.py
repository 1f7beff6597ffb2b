"""Fetches a message's small tensors from the device many at a time, behind one wait."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from npu_compat.helpers.modules import dtypes_without_storage_class, torch

_LARGEST = 256 << 10
_BATCH = 8 << 20
_ALIGNMENT = 64
_SCALARS = frozenset({bool, bytes, float, int, str, type(None)})


def _is_small(tensor: Any) -> bool:
    is_plain = (
        tensor.device.type == "npu" and tensor.layout == torch.strided and not tensor.is_nested
    )
    if not is_plain or tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        return False
    is_copyable = tensor.is_contiguous() and tensor.dtype not in dtypes_without_storage_class()
    return bool(is_copyable and 0 < tensor.nbytes <= min(_LARGEST, tensor.untyped_storage().size()))


def _small_tensors(message: Any) -> Iterator[Any]:
    """In the order of pickling, up to the first object whose own code could change a tensor."""
    coming, seen = [message], set()
    while coming:
        obj = coming.pop()
        kind = type(obj)
        if kind in _SCALARS or id(obj) in seen:
            continue
        seen.add(id(obj))
        if kind is dict or kind is OrderedDict:
            coming += [it for key, value in reversed(obj.items()) for it in (value, key)]
        elif kind is list or kind is tuple:
            coming += reversed(obj)
        elif kind is not torch.Tensor and kind is not torch.nn.Parameter:
            return
        elif _is_small(obj):
            yield obj


class Batches:
    def __init__(self, message: Any) -> None:
        self._coming = _small_tensors(message)
        self._next: Any = next(self._coming, None)
        self._fetched: dict[int, Any] = {}

    def on_host(self, tensor: Any) -> Any:
        """Its values, or None if it is in no batch."""
        if tensor is self._next:
            self._fetch()
        return self._fetched.pop(id(tensor), None)

    def _fetch(self) -> None:
        batch, used = [], 0
        while self._next is not None and used + self._next.nbytes <= _BATCH:
            batch.append((self._next, used))
            used += -(-self._next.nbytes // _ALIGNMENT) * _ALIGNMENT
            self._next = next(self._coming, None)
        if len(batch) == 1:
            return
        buffer = torch.empty(used, dtype=torch.uint8, device="cpu", pin_memory=True)
        typed = {dtype: buffer.view(dtype) for dtype in {it.dtype for it, _ in batch}}
        for tensor, start in batch:
            place = tensor.shape, tensor.stride(), start // tensor.element_size()
            host = self._fetched[id(tensor)] = typed[tensor.dtype].as_strided(*place)
            host.copy_(tensor.detach(), True)
        for index in {it.get_device() for it, _ in batch}:
            torch.npu.current_stream(index).synchronize()
