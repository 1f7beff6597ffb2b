"""Writes right values in the format that predates zip files, which `pickle` uses for storages.

That format holds each storage's raw bytes, which a private format has scrambled. And a reader
fills the storages last, so whatever copies or casts a tensor while it is rebuilt gets garbage.
"""

from __future__ import annotations

from typing import Any

import wrapt

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import is_started, storages, tiles, torch, torch_npu
from npu_compat.helpers.storages import Reduction

from ._picklers import ReleaseStoragesMixin, has_reducer_for, with_mixin
from ._switches import on

#: Set on a host copy of a storage: the device that the file is to name for it.
_SAVED_DEVICE = "_npu_compat_device"

#: By a storage's identity: the storage, kept so that its address is not used again, and its rows.
HostCopies = dict[int, tuple[Any, Any]]


def _save_as_if_on(host_storage: torch.UntypedStorage, device: torch.device) -> None:
    setattr(host_storage, _SAVED_DEVICE, str(device))


def _location_tag(original: Function, storage: torch.UntypedStorage) -> Any:
    return getattr(storage, _SAVED_DEVICE, None) or original(storage)


def _is_scrambled(obj: Any) -> bool:
    return torch.is_storage(obj) and storages.private_base_of(storages.untyped(obj)) is not None


def _unscrambled(storage: Any, copies: HostCopies) -> Any:
    """A host copy in rows, which is typed if the storage is."""
    untyped = storages.untyped(storage)
    record_use("save" if on.save else "pickle")
    if untyped._cdata not in copies:
        copies[untyped._cdata] = untyped, untyped.cpu()
    _, host = copies[untyped._cdata]
    _save_as_if_on(host, untyped.device)
    return host if storage is untyped else storages.typed(host, storage.dtype)


class _PlainTensorsMixin:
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
        rebuild, args, *state = obj.__reduce_ex__(torch.serialization.DEFAULT_PROTOCOL)
        copies = vars(self).setdefault("_copies", {})
        return *_plain(rebuild, args, device, copies), *state


def _plain(rebuild: Function, args: Any, device: torch.device, copies: HostCopies) -> Reduction:
    if rebuild is torch._tensor._rebuild_from_type_v2:
        inner, subclass, inner_args, state = args
        inner, inner_args = _plain(inner, inner_args, device, copies)
        return rebuild, (inner, subclass, inner_args, state)
    if rebuild is torch_npu.utils.storage._rebuild_npu_tensor:
        storage, offset, size, stride, requires_grad, hooks, _format = args
        if 0 not in size:  # An empty tensor has no values to lose, and this keeps its device.
            rebuild = torch._utils._rebuild_tensor_v2
            args = storage, offset, size, stride, requires_grad, hooks
            if storages.untyped(storage).device.type == "cpu":
                _save_as_if_on(storages.untyped(storage), device)
    if args and _is_scrambled(args[0]):
        storage, *others = args
        args = _unscrambled(storage, copies), *map(_without_format, others)
    return rebuild, args


def _without_format(argument: Any) -> Any:
    """A tensor's metadata is the only plain dictionary among the arguments that rebuild it."""
    if type(argument) is not dict:
        return argument
    return {key: value for key, value in argument.items() if not tiles.is_format_key(key)}


class _MarkingModule(wrapt.ObjectProxy):  # type: ignore[misc]
    """A pickle module that says in a file's header that the file holds rows.

    That is for a pickled storage, whose tensor is pickled apart and still records its format.
    """

    def dump(self, obj: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(obj, dict):  # Of what torch writes with `dump`, only the header is one.
            obj = {**obj, tiles.PLAIN_ROWS: tiles.MARK_VERSION}
        self.__wrapped__.dump(obj, *args, **kwargs)


def _legacy_save(
    original: Function, obj: Any, file: Any, pickle_module: Any, pickle_protocol: int
) -> Any:
    is_storage = isinstance(obj, (torch.TypedStorage, torch.UntypedStorage))
    if not is_started() or (is_storage and not storages.is_on_npu(storages.untyped(obj))):
        return original(obj, file, pickle_module, pickle_protocol)
    if not is_storage:
        pickle_module = with_mixin(pickle_module, _PlainTensorsMixin)
    elif _is_scrambled(obj):
        obj = _unscrambled(obj, {})
        pickle_module = _MarkingModule(pickle_module)
    return original(obj, file, with_mixin(pickle_module, ReleaseStoragesMixin), pickle_protocol)


EDITS = (
    Wrap("torch.serialization:_legacy_save", _legacy_save),
    # Other modules hold it by name.
    Wrap("torch.serialization:location_tag", _location_tag, keep_identity=True),
)
