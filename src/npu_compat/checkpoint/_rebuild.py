"""Builds a file's objects on the CPU. A storage takes no memory until it is filled."""

from __future__ import annotations

import ctypes
import functools
import io
import math
import pickle
from collections.abc import Callable
from typing import Any

import torch

from .. import NpuCompatError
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
        self._path = path
        self._archive = archive
        self._repairs = repairs
        self._progress = progress
        self._storages: dict[Record, torch.UntypedStorage] = {}
        #: By the identity of the storage that each is to fill.
        self._unfilled: dict[int, Record] = {}
        self._done = 0
        self._total = sum(record.size for record in archive.all_records())
        self._runs_unknown_code = False

    def rebuild(self) -> Any:
        with reading(self._path):
            return self._archive.unpickle(self._find_class, self._storage_of)

    def fill(self, storage: torch.UntypedStorage) -> bool:
        """Read the storage's values, and say whether they had yet to be read."""
        record = self._unfilled.pop(storage._cdata, None)
        if record is None:
            return False
        layout = self._repairs.get(record)
        if layout is None:
            self._read(record, storage)
            return True
        tiled = torch.UntypedStorage(record.size)
        self._read(record, tiled)
        rows = layout.tiling.untile(_as_integers(tiled, layout.element_size))
        _as_integers(storage, layout.element_size).copy_(rows)
        return True

    def _read(self, record: Record, storage: torch.UntypedStorage) -> None:
        memory = memoryview((ctypes.c_char * record.size).from_address(storage.data_ptr()))
        with reading(self._path), record.open() as file:
            for start in range(0, record.size, _CHUNK):
                chunk = memory[start : start + _CHUNK].cast("B")
                if file.readinto(chunk) != len(chunk):  # type: ignore[attr-defined]
                    raise EOFError("a storage is shorter than it should be")
                self._done += len(chunk)
                if self._progress:
                    self._progress(self._done, self._total)

    def fill_all(self) -> None:
        for record in list(self._unfilled.values()):
            self.fill(self._storages[record])

    def _storage_of(self, record: Record) -> torch.TypedStorage:
        if record not in self._storages:
            layout = self._repairs.get(record)
            size = math.prod(layout.tiling.shape) * layout.element_size if layout else record.size
            storage = torch.UntypedStorage(size)
            self._storages[record] = storage
            self._unfilled[storage._cdata] = record
            if self._runs_unknown_code:
                self.fill(storage)
        return storages.typed(self._storages[record], record.dtype)

    def _find_class(self, module: str, short_name: str) -> Any:
        name = _names.full_name(module, short_name)
        if name in _names.DENSE:
            return functools.partial(_dense, name)
        if name in _names.VALUES:
            return _names.VALUES[name]
        if _names.constant(name) is not None:
            return _names.constant(name)
        if name in _ON_THE_CPU:
            return _ON_THE_CPU[name]
        if name not in _names.OTHER_TENSORS:  # It may look at any value. The outline has let it in.
            self._runs_unknown_code = True
            self.fill_all()
        module = name.removesuffix(f".{short_name}")  # Under Python 3's name for it.
        try:
            return pickle.Unpickler(io.BytesIO()).find_class(module, short_name)
        except (ImportError, AttributeError) as error:
            raise NpuCompatError(f"it needs {name}, which cannot be imported ({error})") from None


def _as_integers(storage: torch.UntypedStorage, element_size: int) -> torch.Tensor:
    dtype = getattr(torch, f"int{8 * element_size}")
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage)


def _dense(function: str, *args: Any) -> torch.Tensor:
    saved = _names.DenseArguments.parse(function, args)
    dtype = saved.dtype or saved.storage.dtype
    storage = storages.untyped(saved.storage)
    last = saved.offset + sum((size - 1) * step for size, step in zip(saved.size, saved.stride))
    if 0 not in saved.size and (last + 1) * dtype.itemsize > storage.nbytes():
        raise ValueError("a tensor is larger than its storage")
    tensor = torch.empty(0, dtype=dtype, device="cpu")
    tensor.set_(storage, saved.offset, saved.size, saved.stride)
    flags = {key: is_set for key, is_set in saved.metadata.items() if not tiles.is_format_key(key)}
    if flags:
        torch._C._set_tensor_metadata(tensor, flags)
    return tensor.requires_grad_(saved.requires_grad)


def _device(kind: str, *index: int) -> torch.device:
    return torch.device("cpu") if str(kind).startswith("npu") else torch.device(kind, *index)


def _from_cpu_tensor(
    tensor: torch.Tensor, dtype: torch.dtype, device: object, requires_grad: bool
) -> torch.Tensor:
    if tensor.dtype != dtype:
        raise ValueError("a tensor is saved in another dtype than its own")
    return tensor.requires_grad_(requires_grad)


_ON_THE_CPU: dict[str, Callable[..., Any]] = {
    "torch.device": _device,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _from_cpu_tensor,
}
