"""Chooses how an NPU tensor travels: by IPC, by value, or not at all."""

from __future__ import annotations

import functools
from typing import Any

from npu_compat import Function, record_use, setting, warn
from npu_compat.helpers import devices, machine, torch
from npu_compat.helpers.storages import Reduction

from . import _by_value, _ipc, _marks, _message
from ._batch import Batches

_warned: set[str] = set()


class Sender:
    """What the tensors that one pickler sends have in common."""

    def __init__(self) -> None:
        #: By a device's index here, how the receiver is to find that device.
        self._destinations: dict[int, _by_value.Call | str] = {}
        self._message: Any = None
        self._batches: Batches | None = None

    def dump(self, original: Function, pickler: Any, *args: Any) -> None:
        """Pickle one message."""
        self._message = args
        self._batches = None
        try:
            original(pickler, *args)
        finally:
            self._message = self._batches = None

    @functools.cached_property
    def _mode(self) -> str:
        mode = setting("NPU_COMPAT_SHARE").lower() or "auto"
        if mode in ("auto", "ipc", "copy"):
            return mode
        _warn_once("mode", f"NPU_COMPAT_SHARE: {mode!r} is not auto, ipc or copy; using auto.")
        return "auto"

    def send(self, reducer: Function, is_the_users: bool, tensor: torch.Tensor) -> Reduction:
        """`reducer` is the one that is registered, which may be torch_npu's or the user's own."""
        refuse_non_leaf(tensor)
        record_use("share")
        if not tensor.numel() and not is_the_users and _by_value.can_follow_a_device():
            return self._copy(reducer, tensor)
        if self._mode == "copy" and not _marks.is_marked(tensor) and not _is_freed(tensor):
            return self._copy(reducer, tensor)
        try:
            if is_the_users:
                return _ipc.reduce(reducer, tensor)
            if reason := _ipc.why_not_shareable(tensor):
                raise _ipc.NotShareable(reason)
            quickest = _message.make if _message.can_make(reducer, tensor) else reducer
            return _ipc.reduce(quickest, tensor)
        except _ipc.NotShareable as refusal:
            self._check_that_a_copy_will_do(refusal, tensor)
        return self._copy(reducer, tensor)

    def _check_that_a_copy_will_do(self, refusal: _ipc.NotShareable, tensor: torch.Tensor) -> None:
        if _is_freed(tensor):
            raise RuntimeError("Cannot send this NPU tensor: its storage has been freed") from None
        if not tensor.numel():
            return
        if self._mode == "ipc" or _marks.is_marked(tensor):
            raise refusal
        _warn_once("copy", f"sending a copy, so writes will not be shared: {refusal.reason}.")
        if machine.has_ipc() and not _by_value.can_follow_a_device():
            _warn_once("device", "on this torch, a copy stays on the sender's device index.")

    def _copy(self, reducer: Function, tensor: torch.Tensor) -> Reduction:
        index = tensor.get_device()
        if self._batches is None:
            # Looking ahead pays only if the tensors that follow will be copied too.
            copies_all = self._mode == "copy" or _ipc.why_machine_cannot_share()
            self._batches = Batches(self._message if copies_all else None)
        with devices.borrowing(index):
            if index not in self._destinations:
                self._destinations[index] = _destination(reducer, tensor.device)
            fetched = self._batches.take(tensor)
            return _by_value.reduce(tensor, self._destinations[index], fetched)


def _destination(reducer: Function, device: torch.device) -> _by_value.Call | str:
    if machine.has_ipc():
        rebuild, args = reducer(torch.empty(0, dtype=torch.uint8, device=device))
        if _message.parse(args):
            return _by_value.device_of((rebuild, args), device.index)
    return str(device)


def _is_freed(tensor: torch.Tensor) -> bool:
    """As FSDP leaves a parameter: it has a shape, and no values to copy."""
    return bool(tensor.numel() and not tensor.untyped_storage().nbytes())


def refuse_non_leaf(tensor: torch.Tensor) -> None:
    if tensor.requires_grad and not tensor.is_leaf:
        raise RuntimeError(
            "Refusing to serialize a non-leaf tensor which requires_grad: autograd cannot follow "
            "it into another process. Send tensor.detach() instead."
        )


def _warn_once(topic: str, message: str) -> None:
    if topic not in _warned:
        _warned.add(topic)
        warn(message)
