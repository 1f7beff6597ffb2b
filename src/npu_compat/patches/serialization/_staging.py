"""Makes `torch.save` copy device data in batches, through at most two pinned buffers.

torch_npu's save is shown a placeholder on the host for each NPU storage, so it copies nothing.
When it writes a placeholder, the storage is written in its place. All the state is the writer's,
so a save may begin inside another, as from a signal handler.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from npu_compat._torch import storages
from npu_compat._torch.modules import dtypes_without_storage_class, torch

from . import _reduce
from ._picklers import ModuleWith, has_reducer_for
from ._switches import on

#: Storages are copied this many bytes at a time, behind one wait.
_BATCH = 16 << 20
#: A buffer must hold a whole storage. Above this size there is one buffer, and no overlap.
_LARGEST_OF_TWO = 32 << 20
_ALIGNMENT = 64
_NEVER_STORAGES = frozenset({bool, dict, int, str, tuple, type, type(None)})


class _Record(NamedTuple):
    base: Any
    size: int
    is_private: bool
    placeholder: Any


def _room_for(record: _Record) -> int:
    return -(-record.size // _ALIGNMENT) * _ALIGNMENT


def _batches(records: list[_Record], room: int) -> Iterator[list[_Record]]:
    batch: list[_Record] = []
    used = 0
    for record in records:
        if used + _room_for(record) > room:
            yield batch
            batch, used = [], 0
        batch.append(record)
        used += _room_for(record)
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
        start += _room_for(record)
    devices = {it.base.get_device() for it in batch}
    return parts, [torch.npu.current_stream(it) for it in devices]


def _on_host(records: list[_Record], may_reuse: bool) -> Generator[Any, None, None]:
    """Each record's bytes, which stay valid until the next is asked for."""
    sizes = list(map(_room_for, records))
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
        #: The storages that the file is to name as the CPU's.
        self._as_host: set[int] = set()
        self._locations: dict[Any, str] = {}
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
        record = self._seen.get(storage._cdata)
        if record is None:
            size = storage.nbytes()
            base = storages.base_of(storage) if size else storage
            is_private = bool(size) and storages.is_private(base)
            size = storages.size_in_bytes(base) if is_private else size
            record = _Record(base, size, is_private, torch.UntypedStorage(min(size, 1)))
            self._seen[storage._cdata] = record
        return record

    def _identify(self, obj: Any, storage: Any, identify: Any) -> tuple[Any, ...]:
        record, device = self._record_of(storage), storage.device
        shown, width = record.placeholder, 1
        if obj is not storage:
            shown, width = storages.typed(shown, obj.dtype), obj.dtype.itemsize
        kind, storage_type, key, _, _ = identify(shown)
        self.records[f"data/{key}"] = record
        if device not in self._locations:
            self._locations[device] = torch.serialization.location_tag(storage)
        location = "cpu" if storage._cdata in self._as_host else self._locations[device]
        return kind, storage_type, key, location, record.size // width

    def _reduce(self, tensor: Any) -> Any:
        """2.7.1 and 2.8.0 would copy the tensor to pageable memory as they pickle it."""
        storage = tensor.untyped_storage()
        record = self._record_of(storage)
        if record.is_private:
            if tensor.dtype != record.base.dtype:
                return NotImplemented
            # torch_npu restores a format only from a storage that is loaded on the CPU.
            self._as_host.add(storage._cdata)
        elif record.size and _reduce.is_plain(tensor, record.base):
            return _reduce.plain(tensor, storage)
        return _reduce.as_stock(tensor, torch.serialization.DEFAULT_PROTOCOL)

    def pickling_with(self, pickle_module: Any) -> ModuleWith:
        writer, kinds = self, (torch.TypedStorage, torch.UntypedStorage)
        their_reducer = getattr(pickle_module.Pickler, "reducer_override", None)

        class Pickler(pickle_module.Pickler):  # type: ignore[misc]
            def __init_subclass__(cls) -> None:
                identify = cls.persistent_id

                def persistent_id(pickler: Any, obj: Any) -> Any:
                    if type(obj) in _NEVER_STORAGES:
                        return None
                    storage = storages.untyped(obj) if isinstance(obj, kinds) else None
                    if storage is None or not storages.is_on_npu(storage):
                        return identify(pickler, obj)
                    return writer._identify(obj, storage, identify.__get__(pickler))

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
