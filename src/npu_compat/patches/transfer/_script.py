"""`torch.jit.script`, which `transfer_to_npu` turns into a function that returns its argument."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from typing import Any

from npu_compat import Function, Wrap, first_line, record_use, warn
from npu_compat.helpers import torch

#: The modules that `jit.script` has given back as they were.
_left_as_python: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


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


def _compiled_for_a_trace(obj: Any) -> Any:
    compiled = _compiled(obj)
    # TorchScript would not translate the name.
    return obj if "cuda" in str(getattr(compiled, "inlined_graph", "")) else compiled


def _script_in_a_trace(original: Function, obj: Any, *args: Any, **kwargs: Any) -> Any:
    """A function runs as Python unless it is traced, which would record only one branch."""
    function = original(obj, *args, **kwargs)
    if isinstance(function, torch.nn.Module) and not isinstance(function, torch.jit.ScriptModule):
        _left_as_python[id(function)] = function
    if not inspect.isfunction(function):
        return function
    for_a_trace = functools.cache(functools.partial(_compiled_for_a_trace, function))
    is_tracing = torch.jit.is_tracing  # Dynamo can follow this, and not our stand-in for torch.

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        return (for_a_trace() if is_tracing() else function)(*args, **kwargs)

    vars(run)["__prepare_scriptable__"] = lambda: function
    return run


def _trace_module(original: Function, module: Any, *args: Any, **kwargs: Any) -> Any:
    """For as long as the trace takes, each module that was scripted is compiled."""
    if not _left_as_python or not isinstance(module, torch.nn.Module):
        return original(module, *args, **kwargs)
    if id(module) in _left_as_python and (whole := _compiled_for_a_trace(module)) is not module:
        return whole
    with contextlib.ExitStack() as restorers:
        for parent in list(module.modules()):
            for name, child in list(parent.named_children()):
                if id(child) in _left_as_python:
                    restorers.callback(setattr, parent, name, child)
                    setattr(parent, name, _compiled_for_a_trace(child))
        return original(module, *args, **kwargs)


ALWAYS = Wrap("torch.jit:script", _script)
IN_A_TRACE = (
    Wrap("torch.jit:script", _script_in_a_trace),
    Wrap("torch.jit._trace:trace_module", _trace_module),
    Wrap("torch.jit:trace_module", _trace_module),
)
