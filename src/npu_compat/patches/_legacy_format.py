"""Writes right values in the format that predates zip files, which `pickle` uses for storages.

That format holds each storage's raw bytes, which a private format has scrambled. And a reader
fills the storages last, so whatever copies or casts a tensor while it is rebuilt gets garbage.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._edits import Function, Wrap
from . import _stock_form, _storages
from ._picklers import LetsGo, WithMixin
from ._torch import torch, torch_npu

_HOME = "_npu_compat_home"


def _saved_as_on(host_storage: Any, device: Any) -> Any:
    setattr(host_storage, _HOME, str(device))
    return host_storage


def _location_tag(original: Function, storage: Any) -> Any:
    return getattr(storage, _HOME, None) or original(storage)


def _is_scrambled(obj: Any) -> bool:
    if not isinstance(obj, (torch.TypedStorage, torch.UntypedStorage)):
        return False
    storage = _storages.untyped(obj)
    return storage.device.type == "npu" and _storages.is_private(_storages.base_of(storage))


def _unscrambled(storage: Any, copies: dict[int, Any]) -> Any:
    raw = _storages.untyped(storage)
    if raw._cdata not in copies:
        # The original is kept so that its address is not used again.
        copies[raw._cdata] = raw, _saved_as_on(raw.cpu(), raw.device)
    host = copies[raw._cdata][1]
    return host if storage is raw else _storages.typed(host, storage.dtype)


class _PlainTensors:
    """A pickler that rebuilds NPU tensors without copying or casting them."""

    def reducer_override(self, obj: Any) -> Any:
        inherited = getattr(super(), "reducer_override", None)
        reduced = inherited(obj) if inherited else NotImplemented
        if reduced is not NotImplemented or not isinstance(obj, torch.Tensor):
            return reduced
        if obj.device.type != "npu":
            return NotImplemented
        rebuild, args, *rest = obj.__reduce_ex__(torch.serialization.DEFAULT_PROTOCOL)
        return *self._plain(rebuild, args, obj.device), *rest

    def _plain(self, rebuild: Function, args: Any, device: Any) -> tuple[Function, Any]:
        if rebuild is torch._tensor._rebuild_from_type_v2:
            inner, inner_args = self._plain(args[0], args[2], device)
            return rebuild, (inner, args[1], inner_args, args[3])
        if rebuild is torch_npu.utils.storage._rebuild_npu_tensor and all(args[2]):  # Not empty.
            rebuild, args = torch._utils._rebuild_tensor_v2, args[:6]
            if _storages.untyped(args[0]).device.type == "cpu":
                _saved_as_on(_storages.untyped(args[0]), device)
        if args and _is_scrambled(args[0]):
            storage = _unscrambled(args[0], vars(self).setdefault("_copies", {}))
            args = storage, *args[1:6], *map(_without_format, args[6:])
        return rebuild, args


def _without_format(arg: Any) -> Any:
    """torch_npu records the format in a tensor's metadata, as keys such as "npu_format_/..."."""
    if not isinstance(arg, dict):
        return arg
    return {key: value for key, value in arg.items() if "/" not in key}


def _legacy_save(
    original: Function, obj: Any, f: Any, pickle_module: Any, pickle_protocol: int
) -> Any:
    if not isinstance(obj, (torch.TypedStorage, torch.UntypedStorage)):
        pickle_module = WithMixin(pickle_module, _PlainTensors)
    elif _storages.untyped(obj).device.type != "npu":
        return original(obj, f, pickle_module, pickle_protocol)
    elif _is_scrambled(obj):
        obj = _unscrambled(obj, {})
    return original(obj, f, WithMixin(pickle_module, LetsGo), pickle_protocol)


def _write_file(original: Function, storage: Any, *args: Any) -> Any:
    """torch copies a device storage out through a tensor that 2.7.1.post11 refuses."""
    if storage.device.type == "npu" and not _is_scrambled(storage):
        storage = storage.cpu()
    return original(storage, *args)


def edits() -> Iterator[Wrap]:
    yield Wrap("torch.serialization:_legacy_save", _legacy_save)
    yield Wrap("torch.serialization:location_tag", _location_tag)
    if _stock_form.is_overridden():  # Unpatched, these releases never write a device storage.
        yield Wrap("torch:UntypedStorage._write_file", _write_file)
