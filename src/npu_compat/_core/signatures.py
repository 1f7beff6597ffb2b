"""Functions that have another function's parameters, down to the code object, and forward to a
point.

Programs read `torch.load.__code__.co_varnames` to learn what it takes, so `*args` will not do.
"""

from __future__ import annotations

import functools
import inspect
from types import CodeType, FunctionType
from typing import Any

from ..plugin import Function

_POINT = "the patch point"


def _any_arguments(*args: Any, **kwargs: Any) -> None: ...


@functools.cache
def _forwarder(code: CodeType, skipped: int, in_closure: bool) -> CodeType:
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)][skipped:]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    others = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    parameters = [*positional, *(rest or ["*"] * bool(keywords)), *keywords, *others]
    if code.co_posonlyargcount > skipped:
        parameters.insert(code.co_posonlyargcount - skipped, "/")
    arguments = [*positional, *rest, *(f"{it}={it}" for it in keywords), *others]
    point = "_npu_compat_point" if in_closure else repr(_POINT)
    source = f"""
def enclose(_npu_compat_point):
    return lambda {", ".join(parameters)}: {point}.call({", ".join(arguments)})
"""
    scope: dict[str, Any] = {}
    exec(compile(source, "<npu-compat>", "exec"), scope)
    forwarder: CodeType = scope["enclose"](None).__code__
    return forwarder


def new_forwarder(point: Any, like: Function) -> FunctionType:
    """It has the original's globals too, in which TorchScript looks names up."""
    code = _forwarder(_any_arguments.__code__, 0, True)
    closure = (lambda: point).__closure__
    function = FunctionType(code, getattr(like, "__globals__", {}), None, None, closure)
    functools.update_wrapper(function, like)
    return function


def take_parameters(function: FunctionType, point: Any, like: Function, skipped: int = 0) -> None:
    """Make `function` take the parameters of `like`, less the first few, and call `point.call`."""
    model: Any = like if isinstance(like, FunctionType) else _any_arguments
    code = _forwarder(model.__code__, skipped, bool(function.__closure__))
    # A function that is edited in place has no closure, so the point goes among its constants.
    constants = tuple(point if it == _POINT else it for it in code.co_consts)
    function.__code__ = code.replace(co_consts=constants, co_name=function.__name__)
    function.__defaults__, function.__kwdefaults__ = model.__defaults__, model.__kwdefaults__
