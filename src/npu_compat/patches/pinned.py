"""`use_pinned_memory_for_d2h` does nothing, raises, or makes `torch.save` write wrong values.

On 2.7.1 and 2.8.0, `Tensor.__reduce_ex__` has copied every tensor to pageable memory before the
setting is read. Later releases copy a private format's tiles as if they were rows, and take a new
pinned block for every size of tensor.

So torch_npu's save is left to write everything but the data, as under `skip_data`. Where it
reserves room for a storage, the storage is written through one pinned buffer.
"""

from __future__ import annotations

import pickle
import sys
import threading
from typing import Any

from .._edits import Function, Wrap
from .._patch import Patch
from . import _stock_form, _storages, _trials
from ._picklers import LetsGo, WithMixin
from ._torch import torch


class _Thread(threading.local):
    #: The writer of the pinned save that this thread is in.
    writer: _Writer | None = None


_thread = _Thread()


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
        identify, writer = vars(cls).get("persistent_id"), _thread.writer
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
    outer, writer = _thread.writer, _Writer(zip_file)
    pickle_module = WithMixin(WithMixin(pickle_module, _NotesStorages), LetsGo)
    try:
        _thread.writer = writer
        return original(obj, writer, pickle_module, *args)
    finally:
        _thread.writer = outer
        writer.release()


def _reduce_ex(original: Function, tensor: Any, protocol: int) -> Any:
    if _thread.writer is None or tensor.device.type != "npu":
        return original(tensor, protocol)
    plain = torch.empty(0, device=tensor.device) if _storages.is_private(tensor) else None
    if plain is not None and original(plain, protocol)[0] is not torch._utils._rebuild_tensor_v2:
        # The override is in force, and its reader restores a format only from a CPU storage.
        storage = tensor.untyped_storage()
        if tensor.dtype != _storages.base_of(storage).dtype:
            return original(tensor, protocol)
        _thread.writer.as_host.add(storage._cdata)
    return _stock_form.reduce(tensor, protocol)


def _edits() -> list[Wrap]:
    edits = [Wrap("torch.serialization:_save", _save), *_storages.WHOLE_STORAGE_EDITS]
    if _stock_form.is_overridden():
        edits.append(Wrap(_stock_form.TARGET, _reduce_ex))
    return edits


def _turn_on() -> None:
    _trials.need_torch("2.7")
    __import__("torch.utils.serialization.config")
    torch.utils.serialization.config.save.use_pinned_memory_for_d2h = True


def straight_into_one_pinned_buffer() -> None:
    from unittest import mock

    _turn_on()
    tensors, writer = [_trials.packed(), _trials.matrix().npu()], mock.Mock()
    cpu = mock.Mock(wraps=torch.Tensor.cpu)
    with mock.patch.object(torch.Tensor, "cpu", lambda tensor: cpu(tensor)):
        torch.serialization._save(tensors, writer, pickle, 2, False)
    staged = [call[0][1] for call in writer.write_record.call_args_list[-len(tensors) :]]
    pinned = all(torch.empty(0, dtype=torch.uint8).set_(it).is_pinned() for it in staged)
    _trials.expect(pinned and not cpu.called, "the data went through pageable memory")
    _trials.expect(len({it.data_ptr() for it in staged}) == 1, "each tensor took a pinned block")


def _expect_reloads(tensor: Any) -> None:
    _trials.expect_same(_trials.reloaded(tensor), tensor)


def private_format() -> None:
    _turn_on()
    _expect_reloads(_trials.fractal(_trials.matrix()))


def padded_private_format() -> None:
    _turn_on()
    _expect_reloads(_trials.fractal(_trials.matrix(33, 40)))


def dtype_view() -> None:
    _turn_on()
    _expect_reloads(_trials.packed()[512:576].view(torch.float16))


PATCH = Patch(
    name="pinned",
    revision=1,
    fault="mishandles use_pinned_memory_for_d2h",
    edits=_edits,
    reproducers=(
        straight_into_one_pinned_buffer,
        private_format,
        padded_private_format,
        dtype_view,
    ),
    unaffected=("<2.7",),
)
