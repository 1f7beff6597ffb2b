"""Chooses how a tensor travels: by IPC, by value, or not at all."""

from __future__ import annotations

import functools
from typing import Any

import _npu_compat_hook as hook

from ... import _environ
from ..._edits import Function
from .._torch import is_from_torch_npu, stock, torch
from . import _by_value, _ipc, _loopback, _marks

_warned: set[str] = set()


def init_pickler(original: Function, pickler: Any, *args: Any, **kwargs: Any) -> None:
    """Edit each pickler's own table, since `init_reductions()` resets the class's at any time."""
    original(pickler, *args, **kwargs)
    table = pickler.dispatch_table
    for kind, reducer in (
        (torch.Tensor, _send),
        (torch.nn.Parameter, _send),
        (torch.UntypedStorage, reduce_storage),
    ):
        if kind in table:
            table[kind] = functools.partial(reducer, table[kind])


def _send(registered: Function, tensor: Any) -> Any:
    if not _is_on_npu(tensor):
        return reduce_tensor(registered, tensor)
    _refuse_non_leaf(tensor)
    mode = _mode()
    if not tensor.untyped_storage().nbytes():  # There is nothing to share.
        return _by_value.reduce(tensor)
    if mode == "ipc" or _marks.is_marked(tensor):
        return reduce_tensor(registered, tensor)
    if mode == "auto":
        reason = _ipc.obstacle(tensor)
        if reason is None:
            try:
                return _share(registered, tensor)
            except RuntimeError as error:  # Such as for a tensor that was itself received.
                reason = str(error).strip().partition("\n")[0].rstrip(".")
        _warn_once("copy", f"sending a copy, so writes will not be shared: {reason}.")
    return _by_value.reduce(tensor)


def reduce_tensor(original: Function, tensor: Any) -> Any:
    """Its callers count on shared memory, so this never copies."""
    if not _is_on_npu(tensor):
        return _for_other_devices(original, "reduce_tensor")(tensor)
    _refuse_non_leaf(tensor)
    if reason := _ipc.obstacle(tensor):
        raise RuntimeError(
            f"Cannot share this NPU tensor's memory: {reason}. Shared memory was asked for by "
            "reduce_tensor, share_memory_() or NPU_COMPAT_SHARE=ipc, so no copy is sent."
        )
    return _share(original, tensor)


def reduce_storage(original: Function, storage: Any) -> Any:
    device = getattr(storage, "_untyped_storage", storage).device
    if device.type == "npu":
        raise RuntimeError("Cannot pickle an NPU storage; send the NPU tensor instead")
    return _for_other_devices(original, "reduce_storage")(storage)


def _share(reducer: Function, tensor: Any) -> Any:
    # Waiting for the whole device could deadlock with a collective on another stream.
    torch.npu.current_stream(tensor.device).synchronize()
    rebuild, args = reducer(tensor)
    _loopback.note(tensor, args)
    return rebuild, args


def _for_other_devices(reducer: Function, name: str) -> Function:
    if is_from_torch_npu(reducer) and not hasattr(reducer, "__wrapped__"):
        return stock(f"torch.multiprocessing.reductions:{name}")
    return reducer


def _is_on_npu(tensor: Any) -> bool:
    return tensor.device.type == "npu" and tensor.layout == torch.strided and not tensor.is_nested


def _refuse_non_leaf(tensor: Any) -> None:
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError(
            "Refusing to serialize a non-leaf tensor which requires_grad: autograd cannot follow "
            "it into another process. Send tensor.detach() instead."
        )


def _mode() -> str:
    mode = _environ.read("NPU_COMPAT_SHARE").lower() or "auto"
    if mode in ("auto", "ipc", "copy"):
        return mode
    _warn_once("mode", f"NPU_COMPAT_SHARE: {mode!r} is not auto, ipc or copy; using auto.")
    return "auto"


def _warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        hook.warn(message)
