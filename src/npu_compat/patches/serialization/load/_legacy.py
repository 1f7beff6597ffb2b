"""Files in the format that predates zip files.

torch_npu loads them on the CPU, and then moves only the tensors in plain containers.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from typing import IO, Any

from npu_compat import Function, record_use
from npu_compat.helpers import devices, storages, tiles, torch

from ._call import thread
from ._scrambled import RAW

_MARK = tiles.PLAIN_ROWS.encode()


def load(original: Function, file: IO[bytes], map_location: Any, *args: Any, **kwargs: Any) -> Any:
    """`map_location` is torch_npu's, which may have put "cpu" in the place of the caller's."""
    call = thread.call
    if call is None or call.late_copies is not None:
        return original(file, map_location, *args, **kwargs)
    start = file.tell()
    header = file.read(storages.PICKLE_HEADER_SIZE)
    call.may_hold_tiles = _MARK not in header

    def read(location: Any) -> Any:
        file.seek(start)
        call.late_copies, call.late_repairs = [], {}
        result = original(file, location, *args, **kwargs)
        for repair in call.late_repairs.values():
            repair()
        for tensor, source in call.late_copies:
            tensor.data.copy_(source)
        return result

    was_replaced = call.map_location is not map_location
    is_tar_file = not header.startswith(pickle.PROTO)  # Those can be rebuilt on the CPU only.
    if was_replaced and _may_name_an_npu(call.map_location) and not is_tar_file:
        result = _read_and_place(read, call.map_location, fallback=map_location)
    else:
        result = read(map_location)
    if b"npu:" in header and call.may_hold_tiles and torch.is_storage(result):
        setattr(storages.untyped(result), RAW, True)
    return result


def _read_and_place(read: Callable[[Any], Any], map_location: Any, fallback: Any) -> Any:
    if devices.thread_has_a_device():  # An earlier operator's failure must not pass for the file's.
        torch.npu.current_stream().synchronize()
    unchecked_sparse_tensors = torch._utils._sparse_tensors_to_validate
    count_before = len(unchecked_sparse_tensors)
    try:
        record_use("load")
        return read(_honoured(map_location))
    except pickle.UnpicklingError:
        raise
    except Exception:  # Such as for a quantized tensor, or a device that is not there.
        del unchecked_sparse_tensors[count_before:]  # Those of the failed read were never filled.
        if isinstance(map_location, (str, torch.device)):
            result = read(fallback)
            if not _hides_a_tensor(result):
                return result  # torch_npu moves them all, or raises.
        raise


def _hides_a_tensor(value: Any) -> bool:
    """Whether one is in an object that torch_npu does not look into."""
    if isinstance(value, (dict, list, tuple, set)):
        return any(map(_hides_a_tensor, value.values() if isinstance(value, dict) else value))
    if isinstance(value, torch.Tensor):
        return False
    finder = _TensorFinder(io.BytesIO())
    finder.dump(value)
    return finder.has_found_one


class _TensorFinder(pickle.Pickler):
    has_found_one = False

    def persistent_id(self, value: Any) -> bool | None:
        is_one = isinstance(value, torch.Tensor) or torch.is_storage(value)
        self.has_found_one |= is_one
        return is_one or None


def _may_name_an_npu(map_location: Any) -> bool:
    if isinstance(map_location, (str, torch.device)):
        return str(map_location).startswith("npu")
    return map_location is not None


def _honoured(map_location: Any) -> Any:
    """What `map_location` does not place stays on the CPU, as it does unpatched."""
    if isinstance(map_location, (str, torch.device)):
        return map_location

    def place(storage: Any, location: str) -> Any:
        placed = None
        if callable(map_location):
            placed = map_location(storage, location)
        elif location in map_location:
            target = str(map_location[location])
            placed = torch.serialization.default_restore_location(storage, target)
        return storage if placed is None else placed

    return place


def set_from_file(original: Function, storage: torch.UntypedStorage, *args: Any) -> Any:
    """torch fills a device storage through a tensor with no format.

    JIT mode refuses that tensor, and torch_npu before 2.6 misreads it.
    """
    if not storages.is_on_npu(storage) or not storages.has_descriptor(storage):
        return original(storage, *args)
    if not storage.nbytes():
        return original(storage, *args)
    base = storages.base_of(storage)
    if storages.is_private(base):
        return original(storage, *args)
    host = torch.empty(storage.nbytes(), dtype=torch.uint8, device="cpu")
    original(host.untyped_storage(), *args)
    storages.as_bytes(base).copy_(host)
    return storage
