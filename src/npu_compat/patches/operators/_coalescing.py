"""Knows when HCCL is collecting a group of calls. It then runs none, so none can be waited for."""

from __future__ import annotations

import functools
import threading
from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import storages, torch, torch_npu

#: Those of Huawei's train 26.0.0. It takes two ranks to show, so the survey cannot.
_LOSE_A_BATCHED_RECEIVE = ("2.7.1.post4", "2.8.0.post4", "2.9.0.post2", "2.10.0")


class _Thread(threading.local):
    is_coalescing = False


thread = _Thread()


def _noting(is_coalescing: bool, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    thread.is_coalescing = is_coalescing
    return original(*args, **kwargs)


def _copy_of(operation: Any) -> Any:
    """`copy.copy` would call the `__new__` of a `P2POp`, which wants its arguments."""
    copied = object.__new__(type(operation))
    vars(copied).update(vars(operation))
    return copied


def _receive_in_base_formats(original: Function, operations: list[Any]) -> Any:
    """torch_npu would copy each into its private format before HCCL has received it."""
    stand_ins, sent_on = [], []
    for operation in operations:
        target = operation.tensor
        if (
            operation.op is torch.distributed.irecv
            and target.is_npu
            and storages.is_private(target)
        ):
            operation = _copy_of(operation)
            operation.tensor = torch.empty(target.shape, dtype=target.dtype, device=target.device)
            stand_ins.append((target, operation.tensor))
        sent_on.append(operation)
    works = original(sent_on)
    if stand_ins:
        record_use("operators")
        for work in works:
            work.wait()  # The stream waits, and this thread does not.
        for target, received in stand_ins:
            target.detach().copy_(received)
    return works


def edits() -> list[Wrap]:
    if not torch.distributed.is_available():
        return []
    group = "torch.distributed:ProcessGroup"
    edits = [
        Wrap(f"{group}._start_coalescing", functools.partial(_noting, True)),
        Wrap(f"{group}._end_coalescing", functools.partial(_noting, False)),
    ]
    if torch_npu.__version__.partition("+")[0] in _LOSE_A_BATCHED_RECEIVE:
        edits.append(Wrap("torch.distributed:batch_isend_irecv", _receive_in_base_formats))
    return edits
