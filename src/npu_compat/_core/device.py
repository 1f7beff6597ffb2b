"""Notices that this process starts the device, until which no kernel need be taken over."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable


class Start:
    def __init__(self, listener: Callable[[], None]) -> None:
        """`listener` is called as the device starts, before any tensor is on it."""
        self._listener = listener
        self._has_begun = False

    def has_happened(self) -> bool:
        """If it has not, the listener will hear of it. torch_npu must be imported."""
        if self._has_begun or sys.modules["torch_npu"].npu._initialized:
            return True
        _call_at_the_start(self._begin)
        return False

    def _begin(self) -> None:
        self._has_begun = True  # torch_npu says so only once all that it has queued has run.
        # The start may come in the eager part of a compiled function, where all would be traced.
        disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
        listener = disable(self._listener) if disable else self._listener
        listener()


@functools.cache
def _call_at_the_start(function: Callable[[], None]) -> None:
    """As `_lazy_call`, which would also read the source of every frame of the import."""
    sys.modules["torch_npu"].npu._queued_calls.append((function, ["npu-compat"]))
