"""Writes rebuilt objects as a file that needs no torch_npu."""

from __future__ import annotations

import collections
import io
import json
import pickle
import pickletools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .. import NpuCompatError, warn
from ..helpers import storages
from . import _names
from ._rebuild import Rebuilder

#: safetensors' readers take "format" in the metadata to name the framework.
_RENAMED_IN_METADATA = {"format": "format.value"}


class _Saved(NamedTuple):
    key: str
    storage: torch.UntypedStorage
    #: A file has each storage under one dtype only.
    dtype: torch.dtype


class _Pickler(pickle.Pickler):
    """Pickles as `torch.save` does, and lets views of one storage have different dtypes."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 2)
        #: By each storage's identity.
        self.saved: dict[int, _Saved] = {}

    def _note(self, storage: torch.UntypedStorage, dtype: torch.dtype) -> _Saved:
        return self.saved.setdefault(storage._cdata, _Saved(str(len(self.saved)), storage, dtype))

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, (torch.TypedStorage, torch.UntypedStorage)):
            return None
        dtype = getattr(obj, "dtype", torch.uint8)
        saved = self._note(storages.untyped(obj), dtype)
        if saved.dtype != dtype and saved.storage.nbytes():
            raise NpuCompatError("it has one storage under two dtypes")
        elements = saved.storage.nbytes() // torch._utils._element_size(saved.dtype)
        return "storage", storages.storage_class(saved.dtype), saved.key, "cpu", elements

    def reducer_override(self, obj: Any) -> Any:
        is_dense = type(obj) is torch.Tensor and obj.layout == torch.strided and obj.is_cpu
        if not is_dense or obj.is_quantized or obj.is_nested:
            return NotImplemented
        storage = obj.untyped_storage()
        has_whole_elements = storage.nbytes() % obj.element_size() == 0
        preferred = storages.storage_dtype(obj) if has_whole_elements else torch.uint8
        carrier = self._note(storage, preferred).dtype
        if carrier == obj.dtype:
            return NotImplemented
        place = obj.storage_offset(), tuple(obj.shape), obj.stride()
        no_hooks: collections.OrderedDict[int, Any] = collections.OrderedDict()
        flags = torch._utils.get_tensor_metadata(obj)
        args = storages.typed(storage, carrier), *place, False, no_hooks, obj.dtype, flags
        state = {**vars(obj), "requires_grad": obj.requires_grad}
        rebuild = torch._utils._rebuild_tensor_v3
        return torch._tensor._rebuild_from_type_v2, (rebuild, torch.Tensor, args, state)


def torch_file(obj: Any, rebuilder: Rebuilder, path: Path) -> None:
    """Each storage is read, written and freed in turn."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    pickler.dump(obj)
    pickled = buffer.getvalue()
    with path.open("wb") as file:
        archive = torch._C.PyTorchFileWriter(file)
        try:
            archive.write_record("data.pkl", pickled, len(pickled))
            archive.write_record("byteorder", sys.byteorder, len(sys.byteorder))
            for key, storage, _ in pickler.saved.values():
                was_read_just_now = rebuilder.fill(storage)
                # The writer of older torch takes only an address, and that of newer warns of one.
                data = storage.data_ptr() if torch.__version__ < "2.3" else storage
                archive.write_record(f"data/{key}", data, storage.nbytes())
                if was_read_just_now:
                    storage.resize_(0)
        finally:
            archive.write_end_of_file()
    if others := _unknown_names_in(pickled):
        warn(f"the result still names {', '.join(others)}, so it needs weights_only=False.")


def _unknown_names_in(pickled: bytes) -> list[str]:
    names = set()
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name == "GLOBAL":
            module, name = str(argument).split(" ")
            names.add(_names.full_name(module, name))
    return sorted(name for name in names if not _names.is_known(name))


def _is_opened_up(obj: Any) -> bool:
    """Whether a container's items get names of their own. A list of numbers stays whole."""
    if isinstance(obj, (list, tuple)):
        return any(isinstance(item, (torch.Tensor, dict, list, tuple)) for item in obj)
    return isinstance(obj, dict) and len(obj) > 0


def _leaves(obj: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if not _is_opened_up(obj):
        yield ".".join(path) or "tensor", obj
        return
    for key, value in obj.items() if isinstance(obj, dict) else enumerate(obj):
        yield from _leaves(value, (*path, str(key)))


def _with_own_storage(tensor: torch.Tensor, addresses_taken: set[int]) -> torch.Tensor:
    tensor = tensor.detach().to_dense().resolve_conj().resolve_neg().contiguous()
    storage = tensor.untyped_storage()
    is_shared = storage.data_ptr() in addresses_taken
    is_part = storage.nbytes() != tensor.nbytes
    addresses_taken.add(storage.data_ptr())
    return tensor.clone() if is_shared or is_part else tensor


def _as_json(name: str, value: Any) -> str:
    try:
        return json.dumps(value)
    except TypeError:
        raise NpuCompatError(f"safetensors cannot hold {name}, a {type(value).__name__}") from None


def safetensors(obj: Any, rebuilder: Rebuilder, path: Path) -> None:
    """The format is flat, and has no ties. Values that are not tensors go into its metadata."""
    try:
        from safetensors.torch import save_file
    except ImportError as error:
        raise NpuCompatError(f"{error.name} is needed for this format; install it") from None
    rebuilder.fill_all()
    tensors: dict[str, torch.Tensor] = {}
    metadata: dict[str, str] = {}
    addresses_taken: set[int] = set()
    for name, value in _leaves(obj, ()):
        is_tensor = isinstance(value, torch.Tensor)
        if not is_tensor:
            name = _RENAMED_IN_METADATA.get(name, name)
        if name in tensors or name in metadata:
            raise NpuCompatError(f"two of its values would both be named {name!r}")
        if is_tensor and name == "__metadata__":
            raise NpuCompatError("safetensors keeps the name __metadata__ for itself")
        if is_tensor:
            tensors[name] = _with_own_storage(value, addresses_taken)
        else:
            metadata[name] = _as_json(name, value)
    try:
        save_file(tensors, path, {"format": "pt", **metadata})
    except Exception as error:
        raise NpuCompatError(f"{type(error).__name__}: {error}") from None
