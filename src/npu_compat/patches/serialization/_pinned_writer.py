"""Makes `torch.save` write NPU storages from our pinned buffers.

torch_npu's save is shown a placeholder on the host for each NPU storage, so it copies nothing.
When it writes a placeholder, the storage is written in its place. All the state belongs to one
`PinnedSave`, so a save may begin inside another, as from a signal handler.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Generator
from types import FunctionType
from typing import Any

import wrapt

from npu_compat import Function
from npu_compat.helpers import devices, storages, torch

from . import _reduce, _staging
from ._picklers import WithPickler, has_reducer_for
from ._switches import on

#: A pickler asks about every object, and most are of these types.
_NEVER_STORAGES = (bool, dict, int, str, tuple, type, type(None), FunctionType, OrderedDict)


class _Record:
    """An NPU storage that is to be written."""

    __slots__ = ("base", "dtype", "is_private", "location", "placeholder", "size", "storage")

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.storage = storage
        #: Of its bytes in the file, which for a private format is without the padding.
        self.size: int = storage.nbytes()
        self.base: Any = None
        if self.size:
            self.base = storages.base_of(storage)
        self.is_private = self.size > 0 and storages.is_private(self.base)
        if self.is_private:
            self.size = self.base.nbytes
        self.placeholder = torch.UntypedStorage()
        #: The device that the file is to name, if it is not the storage's own.
        self.location: str | None = None
        #: Under which it was first pickled.
        self.dtype: torch.dtype | None = None


class PinnedSave:
    """The NPU storages of one call of `torch.save`."""

    def __init__(self, zip_file: Any) -> None:
        #: By the name of each in the zip file, and in the order in which they will be written.
        self.records: dict[str, _Record] = {}
        self._by_identity: dict[int, _Record] = {}
        self._tags_by_device: dict[int, str] = {}
        # Other writers, such as that of `_streaming_save`, keep what they are given.
        self._writer_copies = isinstance(zip_file, torch._C.PyTorchFileWriter)
        self._on_host: Generator[torch.UntypedStorage, None, None] | None = None
        self._cleanup = contextlib.ExitStack()

    def close(self) -> None:
        """An error's traceback holds this object, and must not keep any memory with it."""
        self._cleanup.close()
        self._by_identity.clear()
        self.records.clear()

    def next_on_host(self) -> torch.UntypedStorage:
        """The bytes of the next record that is not empty."""
        if self._on_host is None:
            bases = [record.base for record in self.records.values() if record.size]
            self._cleanup.enter_context(devices.borrowing(bases[0].get_device()))
            if self._writer_copies:
                self._on_host = _staging.through_shared_buffers(bases)
            else:
                self._on_host = _staging.through_own_buffers(bases)
            self._cleanup.callback(self._on_host.close)
        return next(self._on_host)

    def _record_of(self, storage: torch.UntypedStorage) -> _Record:
        record = self._by_identity.get(storage._cdata)
        if record is None:
            record = self._by_identity[storage._cdata] = _Record(storage)
        return record

    def persistent_id(self, obj: Any, torchs_persistent_id: Function) -> Any:
        if type(obj) is _Record:  # `reduce` has put it in the place of a typed storage.
            return self._identify(obj, obj.base.dtype, torchs_persistent_id)
        is_storage = isinstance(obj, (torch.TypedStorage, torch.UntypedStorage))
        if not is_storage or not storages.is_on_npu(storages.untyped(obj)):
            return torchs_persistent_id(obj)
        dtype = obj.dtype if isinstance(obj, torch.TypedStorage) else None
        return self._identify(self._record_of(storages.untyped(obj)), dtype, torchs_persistent_id)

    def _identify(
        self, record: _Record, dtype: torch.dtype | None, torchs_persistent_id: Function
    ) -> tuple[Any, ...]:
        """What the file says of a storage. `dtype` is None for an untyped one."""
        # torch is shown the placeholder untyped, as it takes far longer over a typed storage.
        kind, storage_class, key, _, _ = torchs_persistent_id(record.placeholder)
        if dtype is None:
            dtype = torch.uint8
        else:
            storage_class = storages.storage_class(dtype)
        if record.dtype is None:
            record.dtype = dtype
        elif record.dtype != dtype and record.size:  # Let torch refuse that, in its own words.
            one_byte = torch.UntypedStorage(1)
            torchs_persistent_id(storages.typed(one_byte, record.dtype))
            torchs_persistent_id(storages.typed(one_byte, dtype))
        self.records[f"data/{key}"] = record
        location = record.location or self._location_tag(record.storage)
        return kind, storage_class, key, location, record.size // dtype.itemsize

    def _location_tag(self, storage: torch.UntypedStorage) -> str:
        index = storage.device.index
        if index not in self._tags_by_device:
            self._tags_by_device[index] = torch.serialization.location_tag(storage)
        return self._tags_by_device[index]

    def reduce(self, tensor: torch.Tensor) -> Any:
        """For 2.7.1 and 2.8.0, which would copy the tensor to pageable memory as they pickle it."""
        record = self._record_of(tensor.untyped_storage())
        if record.is_private:
            if tensor.dtype != record.base.dtype:
                return NotImplemented
            record.location = "cpu"  # torch_npu restores a format only from a storage on the CPU.
        elif record.size and _reduce.is_plain(tensor, record.base):
            return _reduce.plain(tensor, record)
        return _reduce.as_stock(tensor, torch.serialization.DEFAULT_PROTOCOL)


class Writer(wrapt.ObjectProxy):  # type: ignore[misc]
    """The zip file, writing each NPU storage in the place of its placeholder."""

    def __init__(self, zip_file: Any, save: PinnedSave) -> None:
        super().__init__(zip_file)
        self._self_save = save  # wrapt keeps a name with this prefix on the proxy.

    def write_record(self, name: str, *args: Any) -> None:
        record = self._self_save.records.get(name)
        if record is not None and record.size:
            # In no variable, or an error's traceback would hold the pinned buffer.
            self.__wrapped__.write_record(name, self._self_save.next_on_host(), record.size)
        else:
            self.__wrapped__.write_record(name, *args)

    def write_record_metadata(self, name: str, size: int) -> None:
        """Under `skip_data`, torch calls this in the place of `write_record`."""
        record = self._self_save.records.get(name)
        self.__wrapped__.write_record_metadata(name, record.size if record else size)


def pickling_for(save: PinnedSave, pickle_module: Any) -> WithPickler:
    """The pickle module, with a pickler that tells `save` of each NPU storage."""
    of_storage_classes = type(torch.FloatStorage)
    never_storages = {*_NEVER_STORAGES, torch.Tensor, _reduce.NoHooks, of_storage_classes}
    their_reducer = getattr(pickle_module.Pickler, "reducer_override", None)

    class Pickler(pickle_module.Pickler):  # type: ignore[misc]
        def __init_subclass__(cls) -> None:
            """torch's `_save` derives a class from this one, and gives that a `persistent_id`.

            Its method would hide one that we defined here. So we wrap it as the class is made.
            """
            torchs_method = cls.persistent_id

            def persistent_id(pickler: Any, obj: Any) -> Any:
                if type(obj) in never_storages:
                    return None
                return save.persistent_id(obj, torchs_method.__get__(pickler))

            cls.persistent_id = persistent_id

    def reducer_override(pickler: Any, obj: Any) -> Any:
        reduced = their_reducer(pickler, obj) if their_reducer else NotImplemented
        if reduced is not NotImplemented or type(obj) is not torch.Tensor:
            return reduced
        if storages.is_dense_on_npu(obj) and not has_reducer_for(pickler, torch.Tensor):
            return save.reduce(obj)
        return NotImplemented

    if _reduce.is_overridden() and not on.stock_form:
        Pickler.reducer_override = reducer_override
    return WithPickler(pickle_module, Pickler)
