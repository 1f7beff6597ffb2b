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
from typing import Any

import torch

from .._core.errors import NpuCompatError
from ..helpers import storages
from ..plugin import warn
from . import _names
from ._rebuild import Rebuilder


class _Pickler(pickle.Pickler):
    """Pickles as `torch.save` does, and lets views of one storage have different dtypes."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 2)
        #: By identity: each storage's key, the storage, and the dtype that it is saved under.
        self.saved: dict[int, tuple[str, Any, Any]] = {}

    def _note(self, storage: Any, dtype: Any) -> tuple[str, Any, Any]:
        return self.saved.setdefault(storage._cdata, (str(len(self.saved)), storage, dtype))

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, (torch.TypedStorage, torch.UntypedStorage)):
            return None
        key, storage, dtype = self._note(storages.untyped(obj), getattr(obj, "dtype", torch.uint8))
        if dtype != getattr(obj, "dtype", torch.uint8) and storage.nbytes():
            raise NpuCompatError("it has one storage under two dtypes")
        kind = getattr(torch, torch.storage._dtype_to_storage_type_map()[dtype])
        return "storage", kind, key, "cpu", storage.nbytes() // torch._utils._element_size(dtype)

    def reducer_override(self, obj: Any) -> Any:
        is_dense = type(obj) is torch.Tensor and obj.layout == torch.strided and obj.is_cpu
        if not is_dense or obj.is_quantized or obj.is_nested:
            return NotImplemented
        storage = obj.untyped_storage()
        own = (
            storages.storage_dtype(obj)
            if storage.nbytes() % obj.element_size() == 0
            else torch.uint8
        )
        carrier = self._note(storage, own)[2]
        if carrier == obj.dtype:
            return NotImplemented
        place = obj.storage_offset(), tuple(obj.shape), obj.stride()
        flags = torch._utils.get_tensor_metadata(obj)
        args: Any = storages.typed(storage, carrier), *place, False, collections.OrderedDict()
        view = torch._utils._rebuild_tensor_v3, torch.Tensor, (*args, obj.dtype, flags)
        return torch._tensor._rebuild_from_type_v2, (
            *view,
            {**vars(obj), "requires_grad": obj.requires_grad},
        )


def torch_file(obj: Any, rebuilder: Rebuilder, path: Path) -> None:
    """Each storage is read, written and freed in turn."""
    pickler = _Pickler(outline := io.BytesIO())
    pickler.dump(obj)
    data = outline.getvalue()
    with path.open("wb") as file:
        archive = torch._C.PyTorchFileWriter(file)
        try:
            archive.write_record("data.pkl", data, len(data))
            archive.write_record("byteorder", sys.byteorder, len(sys.byteorder))
            for key, storage, _ in pickler.saved.values():
                is_ours = rebuilder.fill(storage)
                archive.write_record(f"data/{key}", storage.data_ptr(), storage.nbytes())
                if is_ours:
                    storage.resize_(0)
        finally:
            archive.write_end_of_file()
    named = (str(arg).split(" ") for op, arg, _ in pickletools.genops(data) if op.name == "GLOBAL")
    if others := sorted(
        {it for it in (_names.full_name(*it) for it in named) if not _names.is_known(it)}
    ):
        warn(f"the result still names {', '.join(others)}, so it needs weights_only=False.")


def _leaves(obj: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    holds_more = isinstance(obj, (list, tuple)) and any(
        isinstance(it, (torch.Tensor, dict, list, tuple)) for it in obj
    )
    if not (holds_more or (isinstance(obj, dict) and obj)):
        yield ".".join(path) or "tensor", obj
        return
    for key, value in obj.items() if isinstance(obj, dict) else enumerate(obj):
        yield from _leaves(value, (*path, str(key)))


def safetensors(obj: Any, rebuilder: Rebuilder, path: Path) -> None:
    """The format is flat, and has no ties. Values that are not tensors go into its metadata."""
    try:
        from safetensors.torch import save_file
    except ImportError as error:
        raise NpuCompatError(f"{error.name} is needed for this format; install it") from None
    rebuilder.fill_all()
    tensors, metadata, seen = {}, {"format": "pt"}, set()
    for name, value in _leaves(obj, ()):
        if name in tensors or name in metadata:
            raise NpuCompatError(f"two of its values would both be named {name!r}")
        if isinstance(value, torch.Tensor):
            value = value.detach().to_dense().resolve_conj().resolve_neg().contiguous()
            storage = value.untyped_storage()
            is_shared = storage.data_ptr() in seen or storage.nbytes() != storages.size_in_bytes(
                value
            )
            tensors[name] = value.clone() if is_shared else value
            seen.add(storage.data_ptr())
            continue
        try:
            metadata[name] = json.dumps(value)
        except TypeError:
            raise NpuCompatError(
                f"safetensors cannot hold {name}, a {type(value).__name__}"
            ) from None
    try:
        save_file(tensors, path, metadata)
    except Exception as error:
        raise NpuCompatError(f"{type(error).__name__}: {error}") from None
