"""Notices what a program still asks of CUDA. Most of that does nothing, with no error.

It wraps only private steps of torch's, so `transfer_to_npu` and compilers see the usual functions.
"""

from __future__ import annotations

import functools
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

from ...helpers import caller, torch
from . import _findings

_NEEDS_A_GPU = "it needs a GPU, so it raises"
_IS_FOR_A_GPU = "it is about GPUs, and says or does nothing of the NPU"
#: By a module, the steps that every function of it takes on a machine with no GPU.
_STEPS = {
    "torch.cuda": ("_is_compiled", "_lazy_init"),
    "torch.cuda.memory": ("is_initialized", "_lazy_init"),
    "torch.cuda.random": ("_lazy_call", "_lazy_init"),
}
#: By a module that warns as it turns itself off, what the program has called.
_TURNED_OFF = {
    "torch.amp.autocast_mode": "torch.autocast",
    "torch.amp.grad_scaler": "torch.amp.GradScaler",
    "torch.cuda.amp.grad_scaler": "torch.cuda.amp.GradScaler",
}


def _call_into_torch_cuda() -> tuple[str, bool]:
    """The function of `torch.cuda` that has led here, and whether the user's own line called it."""
    name = ""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("torch.cuda"):
            name = f"torch.cuda.{frame.f_code.co_name}"
        elif module != __name__:
            return name, caller.is_the_users(frame)
    return name, False


def _watched(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def watch(*args: Any, **kwargs: Any) -> Any:
        name, is_the_users = _call_into_torch_cuda()
        if step.__name__ == "_lazy_init":
            _findings.record("cuda", name or "the device cuda", _NEEDS_A_GPU, raised=True)
        elif name and is_the_users:  # A library is right to ask whether there is a GPU.
            _findings.record("cuda", name, _IS_FOR_A_GPU)
        return step(*args, **kwargs)

    return watch


class _Warnings:
    """Stands for the module `warnings` in one of torch's, whatever the program's filters are."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(warnings, name)

    def warn(self, message: Any, category: Any = None, stacklevel: int = 1) -> None:
        if "CUDA is not available" in str(message):
            _findings.record("cuda", self._name, "it is for cuda, so it does nothing on the NPU")
        warnings.warn(message, category, stacklevel + 1)


def _watch_switches(name: str, switches: object) -> None:
    kind: Any = type(switches)
    set_switch = kind.__setattr__

    def set_and_note(self: object, switch: str, value: object) -> None:
        if caller.is_the_users(sys._getframe(1)):
            _findings.record("cuda", f"{name}.{switch}", _IS_FOR_A_GPU)
        set_switch(self, switch, value)

    kind.__setattr__ = set_and_note


@functools.cache
def watch() -> None:
    for name, steps in _STEPS.items():
        members = vars(sys.modules[name])
        members.update({step: _watched(members[step]) for step in steps if step in members})
    for name, called in _TURNED_OFF.items():
        if hasattr(sys.modules.get(name), "warnings"):
            vars(sys.modules[name])["warnings"] = _Warnings(called)
    _watch_switches("torch.backends.cudnn", torch.backends.cudnn)
    _watch_switches("torch.backends.cuda.matmul", torch.backends.cuda.matmul)
