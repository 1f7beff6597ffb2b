"""Keeps autograd on in a signal's handler, where every call on the NPU enters Python.

Python runs a handler in the midst of whatever Python is running, and a kernel runs with autograd
switched off for its thread. With the gate, a call that works runs no Python.
"""

from __future__ import annotations

import contextlib
import signal
import threading
from types import FrameType
from typing import Any

import torch

from ...plugin import Function, Wrap
from ..edits import InstalledEdit

_KEYS = ("AutogradFunctionality", "AutogradOther", "AutogradNestedTensor", "ADInplaceOrView")
_INNERMOST = -1


class _WithAutograd:
    def __init__(self, handler: Function) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> Any:
        with contextlib.ExitStack() as guards:
            if not torch.is_inference_mode_enabled():
                for name in _KEYS:
                    key = getattr(torch._C.DispatchKey, name)
                    guards.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
            return self.handler(number, frame)


def _guarded(handler: Any) -> Any:
    is_the_programs = callable(handler) and handler is not signal.default_int_handler
    return _WithAutograd(handler) if is_the_programs else handler


def _as_it_was_given(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _WithAutograd) else handler


def _set_handler(original: Function, number: int, handler: Any) -> Any:
    return _as_it_was_given(original(number, _guarded(handler)))


def _get_handler(original: Function, number: int) -> Any:
    return _as_it_was_given(original(number))


def guard_handlers() -> None:
    """Those that are set later, and those that are there if this thread may change them."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    InstalledEdit(Wrap("signal:signal", _set_handler, keep_identity=True), _INNERMOST)
    InstalledEdit(Wrap("signal:getsignal", _get_handler, keep_identity=True), _INNERMOST)
    if threading.current_thread() is threading.main_thread():
        for number, handler in handlers.items():
            if _guarded(handler) is not handler:
                signal.signal(number, handler)
