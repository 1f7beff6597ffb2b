"""Chooses how a tensor travels: by IPC, by value, or not at all."""

from __future__ import annotations

import functools
import io
from types import BuiltinFunctionType
from typing import Any

from npu_compat import Function, record_use, setting, warn
from npu_compat.helpers.machine import has_ipc
from npu_compat.helpers.modules import is_from_torch_npu, stock, torch

from . import _by_value, _ipc, _loopback, _marks
from ._batch import Batches

_warned: set[str] = set()


class _Sender:
    """What the tensors that one pickler sends have in common."""

    def __init__(self, is_buffered: bool) -> None:
        self.is_buffered = is_buffered
        self.begin(None, None)
        self._devices: dict[int, Any] = {}

    def begin(self, message: Any, unawaited: set[int] | None) -> None:
        """`unawaited` gathers the devices to wait for once the message is whole."""
        self._message, self._unawaited = message, unawaited
        self._batches: Batches | None = None

    @functools.cached_property
    def _mode(self) -> str:
        mode = setting("NPU_COMPAT_SHARE").lower() or "auto"
        if mode in ("auto", "ipc", "copy"):
            return mode
        _warn_once("mode", f"NPU_COMPAT_SHARE: {mode!r} is not auto, ipc or copy; using auto.")
        return "auto"

    def send(self, registered: Function, is_the_users: bool, tensor: Any) -> Any:
        if not _is_on_npu(tensor):
            return _for_other_devices(registered, "reduce_tensor")(tensor)
        _refuse_non_leaf(tensor)
        record_use("share")
        if not tensor.numel() and not is_the_users and _by_value.follows_device(tensor):
            return self._copy(registered, tensor)
        if self._mode != "copy" or _marks.is_marked(tensor) or _is_freed(tensor):
            try:
                if not is_the_users and (reason := _ipc.why_not_shareable(tensor)):
                    raise _ipc.NotShareable(reason)
                reduction = _ipc.reduce(registered, tensor)
            except _ipc.NotShareable as refusal:
                self._accept(refusal, tensor)
            else:
                if self._unawaited is None:
                    _ipc.wait_for_writes(tensor.get_device())
                else:
                    self._unawaited.add(tensor.get_device())
                return reduction
        return self._copy(registered, tensor)

    def _accept(self, refusal: _ipc.NotShareable, tensor: Any) -> None:
        if _is_freed(tensor):
            raise RuntimeError("Cannot send this NPU tensor: its storage has been freed") from None
        if not tensor.numel():
            return
        if self._mode == "ipc" or _marks.is_marked(tensor):
            raise refusal
        _warn_once("copy", f"sending a copy, so writes will not be shared: {refusal.args[0]}.")
        if has_ipc() and not _by_value.follows_device(tensor):
            _warn_once("device", f"a copy in {tensor.dtype} stays on the sender's device index.")

    def _copy(self, registered: Function, tensor: Any) -> Any:
        index = tensor.get_device()
        if index not in self._devices:
            self._devices[index] = f"npu:{index}"
            if has_ipc():
                probe = registered(torch.empty(0, dtype=torch.uint8, device=tensor.device))
                if _loopback.is_message(probe[1]):
                    self._devices[index] = _by_value.device_of(probe, index)
        if self._batches is None:
            copies_all = self._mode == "copy" or _ipc.why_machine_cannot_share()
            self._batches = Batches(self._message if copies_all else None)
        return _by_value.reduce(tensor, self._devices[index], self._batches.on_host(tensor))


def init_pickler(original: Function, pickler: Any, *args: Any, **kwargs: Any) -> None:
    """Edit each pickler's own table, since `init_reductions()` resets the class's at any time."""
    original(pickler, *args, **kwargs)
    table = pickler.dispatch_table
    sender = pickler._npu_compat_sender = _Sender(bool(args) and type(args[0]) is io.BytesIO)
    table.setdefault(BuiltinFunctionType, _by_value.reduce_builtin)
    for kind in torch.Tensor, torch.nn.Parameter:
        if reducer := table.get(kind):
            table[kind] = functools.partial(sender.send, reducer, not _is_built_in(reducer))
    if reducer := table.get(torch.UntypedStorage):
        table[torch.UntypedStorage] = functools.partial(reduce_storage, reducer)


def dump(original: Function, pickler: Any, *args: Any) -> None:
    """One wait serves a whole message, as long as nobody can read it before this returns."""
    sender = vars(pickler).get("_npu_compat_sender")
    if sender is None:
        return original(pickler, *args)  # type: ignore[no-any-return]
    devices = set[int]()
    sender.begin(args, devices if sender.is_buffered else None)
    try:
        original(pickler, *args)
    finally:
        sender.begin(None, None)
    for index in devices:
        _ipc.wait_for_writes(index)


def reduce_tensor(original: Function, tensor: Any) -> Any:
    """Its callers count on shared memory, so this never copies."""
    if not _is_on_npu(tensor):
        return _for_other_devices(original, "reduce_tensor")(tensor)
    _refuse_non_leaf(tensor)
    if reason := _ipc.why_not_shareable(tensor):
        raise _ipc.NotShareable(reason)
    record_use("share")
    _ipc.wait_for_writes(tensor.get_device())
    return _ipc.reduce(original, tensor)


def reduce_storage(original: Function, storage: Any) -> Any:
    device = getattr(storage, "_untyped_storage", storage).device
    if device.type == "npu":
        raise RuntimeError("Cannot pickle an NPU storage; send the NPU tensor instead")
    return _for_other_devices(original, "reduce_storage")(storage)


def _is_built_in(reducer: Function) -> bool:
    module = str(getattr(reducer, "__module__", ""))
    return module.startswith(("torch.", "torch_npu.")) and not hasattr(reducer, "__wrapped__")


def _for_other_devices(reducer: Function, name: str) -> Function:
    if is_from_torch_npu(reducer) and _is_built_in(reducer):
        return stock(f"torch.multiprocessing.reductions:{name}")
    return reducer


def _is_on_npu(tensor: Any) -> bool:
    return tensor.device.type == "npu" and tensor.layout == torch.strided and not tensor.is_nested


def _is_freed(tensor: Any) -> bool:
    """As FSDP leaves a parameter: it has a shape, and no values to copy."""
    return bool(tensor.numel() and not tensor.untyped_storage().nbytes())


def _refuse_non_leaf(tensor: Any) -> None:
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError(
            "Refusing to serialize a non-leaf tensor which requires_grad: autograd cannot follow "
            "it into another process. Send tensor.detach() instead."
        )


def _warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        warn(message)
