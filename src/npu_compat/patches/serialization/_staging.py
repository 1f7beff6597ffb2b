"""Makes `torch.save` copy device data in batches, through at most two pinned buffers.

torch_npu's save is shown a placeholder on the host for each NPU storage, so it copies nothing.
When it writes a placeholder, the storage is written in its place. All the state is the writer's,
so a save may begin inside another, as from a signal handler.
"""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Generator, Iterator
from types import FunctionType
from typing import Any

from npu_compat.helpers import storages
from npu_compat.helpers.modules import dtypes_without_storage_class, torch

from . import _reduce
from ._picklers import ModuleWith, has_reducer_for
from ._switches import on

#: Storages are copied this many bytes at a time, behind one wait.
_BATCH = 16 << 20
#: A buffer must hold a whole storage. Above this size there is one buffer, and no overlap.
_LARGEST_OF_TWO = 32 << 20
_ALIGNMENT = 64
_NEVER_STORAGES = (bool, dict, int, str, tuple, type, type(None), FunctionType, OrderedDict)


class _Record:
    """An NPU storage that is to be written."""

    def __init__(self, storage: Any) -> None:
        size = storage.nbytes()
        self.base = storages.base_of(storage) if size else storage
        self.is_private = bool(size) and storages.is_private(self.base)
        self.size: int = storages.size_in_bytes(self.base) if self.is_private else size
        self.room = -(-self.size // _ALIGNMENT) * _ALIGNMENT
        self.placeholder = torch.UntypedStorage(1 if size else 0)
        #: None if the file is to name the CPU.
        self.device = storage.device
        #: Under which it was first pickled.
        self.dtype: Any = None


@functools.cache
def _storage_class(dtype: Any) -> Any:
    return getattr(torch, storages.typed(torch.UntypedStorage(), dtype)._pickle_storage_type())


def _batches(records: list[_Record], room: int) -> Iterator[list[_Record]]:
    batch: list[_Record] = []
    used = 0
    for record in records:
        if used + record.room > room:
            yield batch
            batch, used = [], 0
        batch.append(record)
        used += record.room
    yield batch


def _start_copies(batch: list[_Record], buffer: Any) -> tuple[list[Any], list[Any]]:
    """The host storages that are being filled, and the streams that fill them."""
    whole, parts, start = buffer.untyped_storage(), [], 0
    typed = {it: buffer.view(it) for it in {torch.uint8, *(it.base.dtype for it in batch)}}
    uncopyable = dtypes_without_storage_class()
    for record in batch:
        base = record.base
        if not record.is_private and (base.dtype in uncopyable or not base.is_contiguous()):
            base = storages.as_bytes(base)
        target = typed[base.dtype].as_strided(base.shape, base.stride(), start // base.itemsize)
        target.copy_(base, True)
        parts.append(torch._C.StorageBase.__getitem__(whole, slice(start, start + record.size)))
        start += record.room
    devices = {it.base.get_device() for it in batch}
    return parts, [torch.npu.current_stream(it) for it in devices]


def _on_host(records: list[_Record], may_reuse: bool) -> Generator[Any, None, None]:
    """Each record's bytes, which stay valid until the next is asked for."""
    sizes = [it.room for it in records]
    room = min(sum(sizes), max(_BATCH, *sizes))
    batches = list(_batches(records, room)) if may_reuse else [[it] for it in records]
    count = 1 if room > _LARGEST_OF_TWO else 2
    buffers: dict[int, Any] = {}

    def start(index: int) -> tuple[list[Any], list[Any]]:
        slot, size = (index % count, room) if may_reuse else (index, sizes[index])
        if slot not in buffers:
            buffers[slot] = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        return _start_copies(batches[index], buffers[slot])

    coming = None
    for index in range(len(batches)):
        (parts, streams), coming = coming or start(index), None
        for stream in streams:
            stream.synchronize()
        if count == 2 and index + 1 < len(batches):
            coming = start(index + 1)
            for stream in coming[1]:
                stream.query()  # This hands the copies over, so that they run during the write.
        yield from parts


class Writer:
    """Stands in for the zip file."""

    def __init__(self, zip_file: Any) -> None:
        #: By the storage's identity, and by the record's name in the order of the file.
        self._seen: dict[int, _Record] = {}
        self.records: dict[str, _Record] = {}
        self._locations: dict[Any, str] = {None: "cpu"}
        self._zip_file = zip_file
        self._staged: Generator[Any, None, None] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._zip_file, name)

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, *error: object) -> None:
        """An error's traceback holds this writer, and must not keep any memory with it."""
        if self._staged:
            self._staged.close()
        self._seen.clear()
        self.records.clear()

    def write_record(self, name: str, *args: Any) -> None:
        record = self.records.get(name)
        if record is None or not record.size:
            return self._zip_file.write_record(name, *args)  # type: ignore[no-any-return]
        if self._staged is None:
            # Other writers, such as that of `_streaming_save`, keep what they are given.
            copies = isinstance(self._zip_file, torch._C.PyTorchFileWriter)
            self._staged = _on_host([it for it in self.records.values() if it.size], copies)
        self._zip_file.write_record(name, next(self._staged), record.size)

    def write_record_metadata(self, name: str, size: int) -> None:
        record = self.records.get(name)
        self._zip_file.write_record_metadata(name, record.size if record else size)

    def _record_of(self, storage: Any) -> _Record:
        key = storage._cdata
        return self._seen.get(key) or self._seen.setdefault(key, _Record(storage))

    def _identify(self, record: _Record, dtype: Any, identify: Any) -> tuple[Any, ...]:
        """`dtype` is None for an untyped storage. torch takes far longer over a typed one."""
        kind, storage_class, key, _, _ = identify(record.placeholder)
        if dtype is None:
            dtype = torch.uint8
        else:
            storage_class = _storage_class(dtype)
        record.dtype = record.dtype or dtype
        if record.dtype != dtype:  # torch refuses that, in its own words.
            for it in record.dtype, dtype:
                identify(storages.typed(record.placeholder, it))
        self.records[f"data/{key}"] = record
        if record.device not in self._locations:
            storage = record.base.untyped_storage() if record.size else record.base
            self._locations[record.device] = torch.serialization.location_tag(storage)
        return (
            kind,
            storage_class,
            key,
            self._locations[record.device],
            record.size // dtype.itemsize,
        )

    def _reduce(self, tensor: Any) -> Any:
        """2.7.1 and 2.8.0 would copy the tensor to pageable memory as they pickle it."""
        record = self._record_of(tensor.untyped_storage())
        if record.is_private:
            if tensor.dtype != record.base.dtype:
                return NotImplemented
            # torch_npu restores a format only from a storage that is loaded on the CPU.
            record.device = None
        elif record.size and _reduce.is_plain(tensor, record.base):
            return _reduce.plain(tensor, record)
        return _reduce.as_stock(tensor, torch.serialization.DEFAULT_PROTOCOL)

    def pickling_with(self, pickle_module: Any) -> ModuleWith:
        writer, kinds = self, (torch.TypedStorage, torch.UntypedStorage)
        never_storages = frozenset({*_NEVER_STORAGES, torch.Tensor})
        their_reducer = getattr(pickle_module.Pickler, "reducer_override", None)

        class Pickler(pickle_module.Pickler):  # type: ignore[misc]
            def __init_subclass__(cls) -> None:
                theirs = cls.persistent_id

                def persistent_id(pickler: Any, obj: Any) -> Any:
                    if type(obj) in never_storages:
                        return None
                    identify = theirs.__get__(pickler)
                    if type(obj) is _Record:
                        return writer._identify(obj, obj.base.dtype, identify)
                    storage = storages.untyped(obj) if isinstance(obj, kinds) else None
                    if storage is None or not storages.is_on_npu(storage):
                        return identify(obj)
                    dtype = None if obj is storage else obj.dtype
                    return writer._identify(writer._record_of(storage), dtype, identify)

                cls.persistent_id = persistent_id

        def reducer_override(pickler: Any, obj: Any) -> Any:
            reduced = their_reducer(pickler, obj) if their_reducer else NotImplemented
            if reduced is not NotImplemented or type(obj) is not torch.Tensor:
                return reduced
            is_ours = _reduce.is_dense_on_npu(obj) and not has_reducer_for(pickler, torch.Tensor)
            return writer._reduce(obj) if is_ours else NotImplemented

        if _reduce.is_overridden() and not on.stock_form:
            Pickler.reducer_override = reducer_override
        return ModuleWith(pickle_module, Pickler=Pickler)
