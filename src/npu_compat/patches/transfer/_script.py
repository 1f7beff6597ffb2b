"""`torch.jit.script`, which `transfer_to_npu` turns into a function that returns its argument."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from npu_compat import Function, Wrap, first_line, record_use, warn
from npu_compat.helpers import torch


def _tell_torchscript_of_wrappers() -> None:
    """TorchScript knows a builtin by its id."""
    for value in list(vars(torch).values()):
        is_function = inspect.isfunction(value) or inspect.isbuiltin(value)
        if is_function and (operator := torch.jit._builtins._find_builtin(inspect.unwrap(value))):
            torch.jit._builtins._register_builtin(value, operator)


def _compiled(obj: Any, *args: Any, **kwargs: Any) -> Any:
    _tell_torchscript_of_wrappers()
    try:
        return torch.jit._script.script(obj, *args, **kwargs)
    except Exception as error:  # It ran as Python without the patch, so it still may.
        cause = first_line(error)
    warn(f"{getattr(obj, '__name__', type(obj).__name__)} is left as Python, not scripted: {cause}")
    return obj


def _script(original: Function, obj: Any, *args: Any, **kwargs: Any) -> Any:
    record_use("transfer")
    return _compiled(obj, *args, **kwargs)


def _script_in_a_trace(original: Function, obj: Any, *args: Any, **kwargs: Any) -> Any:
    """A function runs as Python unless it is traced, which would record only one branch."""
    function = original(obj, *args, **kwargs)
    if not inspect.isfunction(function):
        return function

    @functools.cache
    def for_a_trace() -> Function:
        compiled: Function = _compiled(function)
        # TorchScript would not translate the name.
        return function if "cuda" in str(getattr(compiled, "inlined_graph", "")) else compiled

    is_tracing = torch.jit.is_tracing  # Dynamo can follow this, and not our stand-in for torch.

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        return (for_a_trace() if is_tracing() else function)(*args, **kwargs)

    vars(run)["__prepare_scriptable__"] = lambda: function
    return run


ALWAYS = Wrap("torch.jit:script", _script)
IN_A_TRACE = Wrap("torch.jit:script", _script_in_a_trace)
