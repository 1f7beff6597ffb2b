"""Builds a file's objects on the CPU. A storage takes no memory until it is filled."""

from __future__ import annotations

import ctypes
import functools
import io
import pickle
from collections.abc import Callable
from typing import Any

import torch

from .._core.errors import NpuCompatError
from ..helpers import storages, tiles
from . import _names
from ._archive import Archive, Record, reading
from ._verdict import Layout

_CHUNK = 8 << 20


class Rebuilder:
    def __init__(
        self,
        path: object,
        archive: Archive,
        repairs: dict[Record, Layout],
        progress: Callable[[int, int], None] | None,
    ) -> None:
        self._path, self._archive, self._repairs, self._progress = path, archive, repairs, progress
        self._storages: dict[Record, Any] = {}
        self._unfilled: dict[int, Record] = {}
        self._done, self._total = 0, sum(it.size for it in archive.all_records())
        self._runs_unknown_code = False

    def rebuild(self) -> Any:
        with reading(self._path):
            return self._archive.unpickle(self._find_class, self._storage_of)

    def fill(self, storage: Any) -> bool:
        """Read the storage's values, and say whether they had yet to be read."""
        record = self._unfilled.pop(storage._cdata, None)
        if record is None:
            return False
        layout = self._repairs.get(record)
        raw = torch.UntypedStorage(record.size) if layout else storage
        view = memoryview((ctypes.c_char * record.size).from_address(raw.data_ptr()))
        with reading(self._path), record.open() as file:
            for start in range(0, record.size, _CHUNK):
                chunk = view[start : start + _CHUNK].cast("B")
                if file.readinto(chunk) != len(chunk):  # type: ignore[attr-defined]
                    raise EOFError("a storage is shorter than it should be")
                self._done += len(chunk)
                if self._progress:
                    self._progress(self._done, self._total)
        if layout:
            carrier = getattr(torch, f"int{8 * layout.element_size}")
            source, target = (
                torch.empty(0, dtype=carrier, device="cpu").set_(it) for it in (raw, storage)
            )
            target.copy_(layout.tiling.untile(source))
        return True

    def fill_all(self) -> None:
        for record in list(self._unfilled.values()):
            self.fill(self._storages[record])

    def _storage_of(self, record: Record) -> Any:
        if record not in self._storages:
            layout = self._repairs.get(record)
            size = (
                torch.Size(layout.tiling.shape).numel() * layout.element_size
                if layout
                else record.size
            )
            storage = self._storages[record] = torch.UntypedStorage(size)
            self._unfilled[storage._cdata] = record
            if self._runs_unknown_code:
                self.fill(storage)
        return storages.typed(self._storages[record], record.dtype)

    def _find_class(self, module: str, short_name: str) -> Any:
        name = _names.full_name(module, short_name)
        if name in _names.DENSE:
            return functools.partial(_dense, name)
        if name in _names.VALUES or _names.constant(name) is not None:
            return _names.VALUES.get(name) or _names.constant(name)
        if name in _ON_THE_CPU:
            return _ON_THE_CPU[name]
        if name not in _names.OTHER_TENSORS:  # It may look at any value. The outline has let it in.
            self._runs_unknown_code = True
            self.fill_all()
        try:
            return pickle.Unpickler(io.BytesIO()).find_class(
                name.removesuffix(f".{short_name}"), short_name
            )
        except (ImportError, AttributeError) as error:
            raise NpuCompatError(f"it needs {name}, which cannot be imported ({error})") from None


def _dense(name: str, storage: Any, offset: int, size: Any, stride: Any, *more: Any) -> Any:
    dtype = more[2] if name.endswith("v3") else storage.dtype
    raw = storages.untyped(storage)
    last = offset + sum((length - 1) * step for length, step in zip(size, stride))
    if all(size) and (last + 1) * dtype.itemsize > raw.nbytes():
        raise ValueError("a tensor is larger than its storage")
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(raw, offset, size, stride)
    if len(more) > 2 and isinstance(more[-1], dict):  # Whether it is conjugated or negated.
        flags = {key: it for key, it in more[-1].items() if not tiles.is_format_key(key)}
        torch._C._set_tensor_metadata(tensor, flags)
    return tensor.requires_grad_(bool(more and more[0]))


def _device(kind: str, *index: Any) -> Any:
    return torch.device("cpu") if str(kind).startswith("npu") else torch.device(kind, *index)


def _from_cpu_tensor(tensor: Any, dtype: Any, device: Any, requires_grad: bool) -> Any:
    if tensor.dtype != dtype:
        raise ValueError("a tensor is saved in another dtype than its own")
    return tensor.requires_grad_(requires_grad)


_ON_THE_CPU: dict[str, Callable[..., Any]] = {
    "torch.device": _device,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _from_cpu_tensor,
}
