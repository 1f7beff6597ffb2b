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


def _forwarder(code: CodeType, skipped: int, in_closure: bool) -> CodeType:
    rest, others = (bool(code.co_flags & it) for it in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS))
    named = code.co_argcount + code.co_kwonlyargcount
    counts = code.co_argcount - skipped, code.co_posonlyargcount - skipped
    keywords = code.co_varnames[code.co_argcount : named]
    template = _template(*counts, keywords, rest, others, in_closure)
    return template.replace(co_varnames=code.co_varnames[skipped : named + rest + others])


@functools.cache
def _template(
    count: int,
    by_position: int,
    keywords: tuple[str, ...],
    rest: bool,
    others: bool,
    in_closure: bool,
) -> CodeType:
    """Compiling is slow, so functions of one shape share this, and differ in their names."""
    positional = [f"_npu_compat_{index}" for index in range(count)]
    starred, double = ["*_npu_compat_rest"] * rest, ["**_npu_compat_others"] * others
    parameters = [*positional, *(starred or ["*"] * bool(keywords)), *keywords, *double]
    if by_position > 0:
        parameters.insert(by_position, "/")
    arguments = [*positional, *starred, *(f"{it}={it}" for it in keywords), *double]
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
