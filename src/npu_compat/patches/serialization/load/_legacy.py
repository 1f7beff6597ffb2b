"""Files in the format that predates zip files.

torch_npu loads them on the CPU, and then moves only the tensors in plain containers.
"""

from __future__ import annotations

import functools
import pickle
from typing import Any

from npu_compat import Function, record_use, warn
from npu_compat.helpers import storages, tiles
from npu_compat.helpers.modules import is_started, torch

from ._call import Call, thread

#: Set on a pickled storage whose bytes may be a device's, as they lay there.
_RAW = "_npu_compat_raw"
# A pickled storage names its device within this many bytes.
_HEADER_SIZE = 512
_MARK = tiles.PLAIN_ROWS.encode()


def load(original: Function, f: Any, map_location: Any, *args: Any, **kwargs: Any) -> Any:
    call = thread.call
    if call is None or call.late_copies is not None:
        return original(f, map_location, *args, **kwargs)
    start = f.tell()
    header = f.read(_HEADER_SIZE)
    f.seek(start)
    call.may_hold_tiles = _MARK not in header
    # The still older tar files can be rebuilt on the CPU only.
    asked = call.map_location
    if asked is not map_location and _may_name_an_npu(asked) and header.startswith(pickle.PROTO):
        read = functools.partial(_read, call, original, f, args, kwargs)
        result = _placed(call, read, f, map_location)
    else:
        result = _read(call, original, f, args, kwargs, map_location)
    if b"npu:" in header and call.may_hold_tiles and torch.is_storage(result):
        setattr(storages.untyped(result), _RAW, True)
    return result


def _read(call: Call, original: Function, f: Any, args: Any, kwargs: Any, map_location: Any) -> Any:
    call.late_copies = []
    result = original(f, map_location, *args, **kwargs)
    for tensor, source in call.late_copies:
        tensor.data.copy_(source)
    return result


def _placed(call: Call, read: Function, f: Any, map_location: Any) -> Any:
    """torch_npu has put "cpu" in the place of the caller's `map_location`."""
    start = f.tell()
    if is_started():  # An earlier operator's failure must not pass for this file's.
        torch.npu.current_stream().synchronize()
    unchecked = torch._utils._sparse_tensors_to_validate
    count = len(unchecked)
    try:
        record_use("load")
        return read(_honoured(call.map_location))
    except Exception as error:  # Such as for a quantized tensor, or a device that is not there.
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
    del unchecked[count:]
    f.seek(start)
    result = read(map_location)
    warn(f"map_location could not be applied as this legacy file was read ({cause}).")
    return result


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


def set_from_file(original: Function, storage: Any, *args: Any) -> Any:
    """torch fills a device storage through a tensor with no format.

    JIT mode refuses that tensor, and torch_npu before 2.6 misreads it.
    """
    if not storages.is_on_npu(storage) or not storage.nbytes():
        return original(storage, *args)
    base = storages.base_of(storage)
    if storages.is_private(base):
        return original(storage, *args)
    host = torch.empty(storage.nbytes(), dtype=torch.uint8, device="cpu")
    original(host.untyped_storage(), *args)
    storages.as_bytes(base).copy_(host)
    return storage


def warn_of_tiles(original: Function, tensor: Any, metadata: dict[str, bool]) -> Any:
    tiling, storage = tiles.tiling_of(metadata, tensor.element_size()), tensor.untyped_storage()
    is_in_file = bool(thread.call and thread.call.may_hold_tiles)
    is_raw = is_in_file or hasattr(storage, _RAW)
    if tiling and is_raw and tiling.could_be_tiles(storage.nbytes() // tensor.element_size()):
        # In whole tiles, a pickle of npu-compat 0.1 has the same bytes but for the values.
        unless = "" if is_in_file or tiling.is_padded else ", unless npu-compat 0.1 wrote it"
        warn(
            f"this {'legacy file' if is_in_file else 'pickle'} holds a {tiling.format} tensor "
            f"whose values were scrambled as it was saved{unless}. "
            "Run `npu-compat checkpoint inspect` on it."
        )
    return original(tensor, metadata)
