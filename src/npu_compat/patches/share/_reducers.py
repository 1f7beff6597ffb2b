"""The wrappers that hand NPU tensors to a `Sender`, and everything else to stock torch."""

from __future__ import annotations

import functools
from types import BuiltinFunctionType
from typing import Any

from npu_compat import Function, record_use
from npu_compat.helpers import is_from_torch_npu, stock, storages, torch

from . import _by_value, _ipc
from ._sender import Sender, refuse_non_leaf

_SENDER = "_npu_compat_sender"


def init_pickler(original: Function, pickler: Any, *args: Any, **kwargs: Any) -> None:
    """Edit each pickler's own table, since `init_reductions()` resets the class's at any time."""
    original(pickler, *args, **kwargs)
    sender = Sender()
    setattr(pickler, _SENDER, sender)
    table = pickler.dispatch_table
    table.setdefault(BuiltinFunctionType, _by_value.reduce_builtin)
    for kind in torch.Tensor, torch.nn.Parameter:
        if reducer := table.get(kind):
            table[kind] = functools.partial(_send, sender, reducer, _is_the_users(reducer))
    if reducer := table.get(torch.UntypedStorage):
        table[torch.UntypedStorage] = functools.partial(reduce_storage, reducer)


def dump(original: Function, pickler: Any, *args: Any) -> None:
    if sender := vars(pickler).get(_SENDER):
        sender.dump(original, pickler, *args)
    else:  # The pickler was made before the patch was on.
        original(pickler, *args)


def _send(sender: Sender, reducer: Function, is_the_users: bool, tensor: torch.Tensor) -> Any:
    if storages.is_dense_on_npu(tensor):
        return sender.send(reducer, is_the_users, tensor)
    return _for_other_devices(reducer, "reduce_tensor")(tensor)


def reduce_tensor(original: Function, tensor: torch.Tensor) -> Any:
    """Its callers count on shared memory, so this never copies."""
    if not storages.is_dense_on_npu(tensor):
        return _for_other_devices(original, "reduce_tensor")(tensor)
    refuse_non_leaf(tensor)
    if reason := _ipc.why_not_shareable(tensor):
        raise _ipc.NotShareable(reason)
    record_use("share")
    return _ipc.reduce(original, tensor)


def reduce_storage(original: Function, storage: torch.TypedStorage | torch.UntypedStorage) -> Any:
    if storages.is_on_npu(storages.untyped(storage)):
        raise RuntimeError("Cannot pickle an NPU storage; send the NPU tensor instead")
    return _for_other_devices(original, "reduce_storage")(storage)


def _is_the_users(reducer: Function) -> bool:
    """Whether it is anything other than torch's or torch_npu's own reducer, unwrapped."""
    module = str(getattr(reducer, "__module__", ""))
    return not module.startswith(("torch.", "torch_npu.")) or hasattr(reducer, "__wrapped__")


def _for_other_devices(reducer: Function, name: str) -> Function:
    if is_from_torch_npu(reducer) and not _is_the_users(reducer):
        return stock(f"torch.multiprocessing.reductions:{name}")
    return reducer
