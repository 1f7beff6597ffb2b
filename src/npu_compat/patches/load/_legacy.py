"""Files in the format that predates zip files.

torch_npu loads them on the CPU, and then moves only the tensors in plain containers.
"""

from __future__ import annotations

import pickle
from typing import Any

import _npu_compat_hook as hook

from ..._edits import Function
from .. import _storages
from .._torch import torch
from ._call import thread


def load(original: Function, f: Any, map_location: Any, *args: Any, **kwargs: Any) -> Any:
    call = thread.call
    if call is None or call.late_copies is not None:
        return original(f, map_location, *args, **kwargs)
    if call.map_location is not None and map_location is not call.map_location and _is_pickle(f):
        map_location = _honoured(call.map_location) or map_location
    call.late_copies = []
    result = original(f, map_location, *args, **kwargs)
    for tensor, source in call.late_copies:
        tensor.data.copy_(source)
    return result


def _is_pickle(f: Any) -> bool:
    """The still older tar files can be rebuilt on the CPU only."""
    start = f.tell()
    first = f.read(1)
    f.seek(start)
    return bool(first == pickle.PROTO)


def _honoured(map_location: Any) -> Any:
    """What `map_location` does not place stays on the CPU, as it does unpatched."""
    if isinstance(map_location, (str, torch.device)):
        return map_location if str(map_location).startswith("npu") else None

    def place(storage: Any, location: str) -> Any:
        placed = None
        if callable(map_location):
            placed = map_location(storage, location)
        elif location in map_location:
            target = str(map_location[location])
            placed = torch.serialization.default_restore_location(storage, target)
        return storage if placed is None else placed

    return place


def set_from_file(original: Function, storage: Any, *args: Any) -> Any:
    """torch fills a device storage through a tensor that torch_npu before 2.6 misreads."""
    if storage.device.type != "npu" or not storage.nbytes():
        return original(storage, *args)
    base = _storages.base_of(storage)
    if _storages.is_private(base):
        return original(storage, *args)
    host = torch.empty(storage.nbytes(), dtype=torch.uint8, device="cpu")
    original(host.untyped_storage(), *args)
    _storages.as_bytes(base).copy_(host)
    return storage


def set_tensor_metadata(original: Function, tensor: Any, metadata: dict[str, bool]) -> Any:
    if thread.call and thread.call.late_copies is not None:
        formats = {key.split("/")[1] for key in metadata if key.startswith("npu_format_/")}
        if private := formats - set(_storages.BASE_FORMATS.values()):
            hook.warn(
                f"this legacy file holds a {private.pop()} tensor that was saved without the "
                "`save` patch, so its values are scrambled."
            )
    return original(tensor, metadata)
