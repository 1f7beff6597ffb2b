"""Makes `torch.save` copy device data through one pinned buffer, if the setting asks for it.

torch_npu's save is left to write everything but the data, as under `skip_data`. Where it reserves
room for a storage, the storage is written. The pinned allocator caches every size that it is asked
for, so a buffer for each storage would not be bounded.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

from .._edits import Function, Wrap
from . import _storages
from ._picklers import LetsGo, WithMixin
from ._torch import torch


class _Thread(threading.local):
    #: The writer of the pinned save that this thread is in.
    writer: _Writer | None = None


thread = _Thread()


class _Writer:
    def __init__(self, zip_file: Any) -> None:
        self.storages: dict[str, Any] = {}
        #: The storages that the file is to name as the CPU's.
        self.as_host: set[int] = set()
        self._zip_file = zip_file
        self._buffer: Any = None
        self._skips_data = torch.serialization._serialization_tls.skip_data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._zip_file, name)

    def write_record(self, name: str, *args: Any) -> None:
        self._zip_file.write_record(name, *args)
        if name == "data.pkl":  # Pickling is over, and no code of the user's runs after it.
            torch.serialization._serialization_tls.skip_data = True

    def write_record_metadata(self, name: str, size: int) -> None:
        storage = self.storages[name]
        if self._skips_data:
            self._zip_file.write_record_metadata(name, size)
        elif storage.device.type != "npu":
            self._zip_file.write_record(name, storage.cpu(), size)
        elif not storage.nbytes():
            self._zip_file.write_record(name, b"", 0)
        else:
            base = _storages.base_of(storage)
            # No variable holds the staged bytes, or an error's traceback would keep them pinned.
            self._zip_file.write_record(name, self._stage(base), _storages.size_in_bytes(base))

    def _stage(self, base: Any) -> Any:
        if self._buffer is None:
            size = max(it.nbytes() for it in self.storages.values() if it.device.type == "npu")
            self._buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        if not _storages.is_private(base):
            base = _storages.as_bytes(base)
        _storages.view_as(self._buffer, base.dtype, base.shape, base.stride()).copy_(base)
        return self._buffer.untyped_storage()[: _storages.size_in_bytes(base)]

    def release(self) -> None:
        torch.serialization._serialization_tls.skip_data = self._skips_data
        self._buffer = None
        self.storages.clear()


class _NotesStorages:
    """A pickler that tells the writer which storage goes into which record."""

    def __init_subclass__(cls: Any) -> None:
        identify, writer = vars(cls).get("persistent_id"), thread.writer
        if identify is None or writer is None:
            return

        def persistent_id(pickler: Any, obj: Any) -> Any:
            identity = identify(pickler, obj)
            if identity is None:
                return None
            kind, storage_type, key, location, size = identity
            storage = writer.storages[f"data/{key}"] = _storages.untyped(obj)
            location = "cpu" if storage._cdata in writer.as_host else location
            return kind, storage_type, key, location, size

        cls.persistent_id = persistent_id


def _is_on() -> bool:
    config = sys.modules.get("torch.utils.serialization.config")
    return bool(config and getattr(config.save, "use_pinned_memory_for_d2h", False))


def _save(original: Function, obj: Any, zip_file: Any, pickle_module: Any, *args: Any) -> Any:
    if not _is_on():
        return original(obj, zip_file, pickle_module, *args)
    outer, writer = thread.writer, _Writer(zip_file)
    pickle_module = WithMixin(WithMixin(pickle_module, _NotesStorages), LetsGo)
    try:
        thread.writer = writer
        return original(obj, writer, pickle_module, *args)
    finally:
        thread.writer = outer
        writer.release()


EDIT = Wrap("torch.serialization:_save", _save)
