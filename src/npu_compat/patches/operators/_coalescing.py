"""Calls that HCCL collects into a group. It runs none meanwhile, so none can be waited for."""

from __future__ import annotations

import functools
import threading
from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import chips, storages, torch, torch_npu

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


def _casts_by_itself() -> bool:
    """Newer releases send each tensor singly, and cast it, if the chip and CANN allow that."""
    release = torch_npu.__version__.partition("+")[0]
    has_the_cann = getattr(torch_npu.distributed.distributed_c10d, "_CANN_VERSION", False)
    is_the_chip = chips.started().name == chips.USUAL
    return bool(has_the_cann and is_the_chip and release not in _LOSE_A_BATCHED_RECEIVE)


def _has_a_private_format(operation: Any) -> bool:
    return bool(operation.tensor.is_npu and storages.is_private(operation.tensor))


def _in_base_formats(original: Function, p2p_op_list: list[Any]) -> Any:
    """torch_npu would move tiles as they lie, though the other end may have another format."""
    if not any(map(_has_a_private_format, p2p_op_list)) or _casts_by_itself():
        return original(p2p_op_list)
    record_use("operators")
    operations, arrivals = [], []
    for operation in p2p_op_list:
        if _has_a_private_format(operation):
            tiled = operation.tensor.detach()
            operation = _copy_of(operation)
            operation.tensor = torch.empty(tiled.shape, dtype=tiled.dtype, device=tiled.device)
            if operation.op is torch.distributed.irecv:
                arrivals.append((tiled, operation.tensor))
            else:
                operation.tensor.copy_(tiled)
        operations.append(operation)
    works = original(operations)
    if arrivals:
        for work in works:
            work.wait()  # The stream waits, and this thread does not.
        for tiled, rows in arrivals:
            tiled.copy_(rows)
    return works


def edits() -> list[Wrap]:
    if not torch.distributed.is_available():
        return []
    group = "torch.distributed:ProcessGroup"
    return [
        Wrap(f"{group}._start_coalescing", functools.partial(_noting, True)),
        Wrap(f"{group}._end_coalescing", functools.partial(_noting, False)),
        Wrap("torch.distributed:batch_isend_irecv", _in_base_formats),
        Wrap("torch.distributed.distributed_c10d:batch_isend_irecv", _in_base_formats),
    ]
