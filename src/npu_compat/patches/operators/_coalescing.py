"""Knows when HCCL is collecting a group of calls. It then runs none, so none can be waited for."""

from __future__ import annotations

import functools
import threading
from typing import Any

from npu_compat import Function, Wrap
from npu_compat.helpers import torch


class _Thread(threading.local):
    is_coalescing = False


thread = _Thread()


def _noting(is_coalescing: bool, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    thread.is_coalescing = is_coalescing
    return original(*args, **kwargs)


def edits() -> list[Wrap]:
    if not torch.distributed.is_available():
        return []
    group = "torch.distributed:ProcessGroup"
    return [
        Wrap(f"{group}._start_coalescing", functools.partial(_noting, True)),
        Wrap(f"{group}._end_coalescing", functools.partial(_noting, False)),
    ]
