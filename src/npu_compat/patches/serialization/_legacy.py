"""Writes right values in the format that predates zip files, which `pickle` uses for storages.

That format holds each storage's raw bytes, which a private format has scrambled. And a reader
fills the storages last, so whatever copies or casts a tensor while it is rebuilt gets garbage.
"""

from __future__ import annotations

from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import storages, tiles
from npu_compat.helpers.modules import is_started, torch, torch_npu

from ._picklers import ModuleWith, ReleaseStoragesMixin, has_reducer_for, with_mixin
from ._switches import on

#: Set on a host copy of a storage: the device that the file is to name for it.
_SAVED_DEVICE = "_npu_compat_device"


def _saved_as_on(host_storage: Any, device: Any) -> Any:
    setattr(host_storage, _SAVED_DEVICE, str(device))
    return host_storage


def _location_tag(original: Function, storage: Any) -> Any:
    return getattr(storage, _SAVED_DEVICE, None) or original(storage)


def _is_scrambled(obj: Any) -> bool:
    return torch.is_storage(obj) and storages.private_base_of(storages.untyped(obj)) is not None


def _unscrambled(storage: Any, copies: dict[int, Any]) -> Any:
    raw = storages.untyped(storage)
    record_use("save" if on.save else "pickle")
    if raw._cdata not in copies:
        # The original is kept so that its address is not used again.
        copies[raw._cdata] = raw, _saved_as_on(raw.cpu(), raw.device)
    host = copies[raw._cdata][1]
    return host if storage is raw else storages.typed(host, storage.dtype)


class _PlainTensors:
    """A pickler that rebuilds NPU tensors without copying or casting them."""

    def reducer_override(self, obj: Any) -> Any:
        inherited = getattr(super(), "reducer_override", None)
        reduced = inherited(obj) if inherited else NotImplemented
        if reduced is not NotImplemented or not isinstance(obj, torch.Tensor):
            return reduced
        with torch._C.DisableTorchFunctionSubclass():
            device = obj.device
        if device.type != "npu" or has_reducer_for(self, type(obj)):
            return NotImplemented
        rebuild, args, *rest = obj.__reduce_ex__(torch.serialization.DEFAULT_PROTOCOL)
        return *self._plain(rebuild, args, device), *rest

    def _plain(self, rebuild: Function, args: Any, device: Any) -> tuple[Function, Any]:
        if rebuild is torch._tensor._rebuild_from_type_v2:
            inner, inner_args = self._plain(args[0], args[2], device)
            return rebuild, (inner, args[1], inner_args, args[3])
        if rebuild is torch_npu.utils.storage._rebuild_npu_tensor and all(args[2]):  # Not empty.
            rebuild, args = torch._utils._rebuild_tensor_v2, args[:6]
            if storages.untyped(args[0]).device.type == "cpu":
                _saved_as_on(storages.untyped(args[0]), device)
        if args and _is_scrambled(args[0]):
            storage = _unscrambled(args[0], vars(self).setdefault("_copies", {}))
            args = storage, *args[1:6], *map(_without_format, args[6:])
        return rebuild, args


def _without_format(arg: Any) -> Any:
    if not isinstance(arg, dict):
        return arg
    return {key: value for key, value in arg.items() if not tiles.is_format_key(key)}


def _marking(pickle_module: Any) -> ModuleWith:
    """A pickled storage's tensor still records its format, so the header says these are rows."""

    def dump(obj: Any, *args: Any, **kwargs: Any) -> None:
        is_header = isinstance(obj, dict)
        pickle_module.dump({**obj, tiles.PLAIN_ROWS: True} if is_header else obj, *args, **kwargs)

    return ModuleWith(pickle_module, dump=dump)


def _legacy_save(
    original: Function, obj: Any, f: Any, pickle_module: Any, pickle_protocol: int
) -> Any:
    is_storage = isinstance(obj, (torch.TypedStorage, torch.UntypedStorage))
    if not is_started() or (is_storage and not storages.is_on_npu(storages.untyped(obj))):
        return original(obj, f, pickle_module, pickle_protocol)
    if not is_storage:
        pickle_module = with_mixin(pickle_module, _PlainTensors)
    elif _is_scrambled(obj):
        obj, pickle_module = _unscrambled(obj, {}), _marking(pickle_module)
    return original(obj, f, with_mixin(pickle_module, ReleaseStoragesMixin), pickle_protocol)


EDITS = (
    Wrap("torch.serialization:_legacy_save", _legacy_save),
    Wrap("torch.serialization:location_tag", _location_tag),
)
