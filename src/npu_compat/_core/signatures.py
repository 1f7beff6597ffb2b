"""Functions that take another function's parameters, and hand each call to a patch point.

Programs read `torch.load.__code__.co_varnames` to learn what it takes, so `*args` will not do, and
each forwarder is compiled. For `def load(f, map_location=None, *, mmap=None, **rest)`, it is:

    def enclose(_npu_compat_point):
        def forwarder(f, map_location, *, mmap, **rest):
            return _npu_compat_point.call(f, map_location, mmap=mmap, **rest)
        return forwarder

Only the code object of `forwarder` is used. Defaults belong to a function, and are set on that.
"""

from __future__ import annotations

import functools
import inspect
from inspect import Parameter, Signature
from types import CellType, CodeType, FunctionType
from typing import Any

from ..plugin import Function

_POINT = "_npu_compat_point"
_ANY_ARGUMENTS = Signature(
    [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
)
_HOW_TO_PASS = {
    Parameter.POSITIONAL_ONLY: "{name}",
    Parameter.POSITIONAL_OR_KEYWORD: "{name}",
    Parameter.VAR_POSITIONAL: "*{name}",
    Parameter.KEYWORD_ONLY: "{name}={name}",
    Parameter.VAR_KEYWORD: "**{name}",
}
_SOURCE = """
def enclose({free_variables}):
    {keyword} forwarder{parameters}:
        {body}
        [{free_variables}]  # Never reached, but it makes them the forwarder's closure.
    return forwarder
"""
# Python has no `yield from` for these, so each value and each error is passed on by hand.
_ASYNC_GENERATOR_BODY = """_inner = {call}
        _step = _inner.asend(None)
        while True:
            try:
                _value = await _step
            except StopAsyncIteration:
                return
            try:
                _step = _inner.asend((yield _value))
            except BaseException as _error:
                _step = _inner.athrow(_error)"""


def bare_copy(function: FunctionType) -> FunctionType:
    """A function with the same code, globals, closure and defaults, and no attributes."""
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def real_signature(function: Function) -> Signature:
    """What the function's code takes, whatever `__wrapped__` or `__signature__` claim."""
    if isinstance(function, FunctionType):
        return inspect.signature(bare_copy(function))
    return _ANY_ARGUMENTS


def signature_for_callers(wrapper: Function) -> Signature:
    """A wrapper's parameters, less the first, which is for the original."""
    return inspect.signature(functools.partial(wrapper, None))


def new_stand_in(point: Any, original: Function) -> FunctionType:
    """A function that passes for `original`, and takes any arguments until `forward` is called."""
    code = _compile(original, _ANY_ARGUMENTS, _POINT, free_variables=(_POINT,))
    # TorchScript looks up the names in the original's source in the stand-in's globals.
    scope = getattr(original, "__globals__", {})
    stand_in = FunctionType(code, scope, closure=(CellType(point),))
    functools.update_wrapper(stand_in, original)
    return stand_in


def forward(stand_in: FunctionType, original: Function, signature: Signature) -> None:
    """Make a stand-in take these parameters, and call the point that is in its closure."""
    code = _compile(original, signature, _POINT, free_variables=(_POINT,))
    _install(stand_in, code, signature)


def forward_in_place(
    function: FunctionType, point: Any, original: FunctionType, signature: Signature
) -> None:
    """Make an existing function take these parameters, and call the point.

    A function's closure cannot grow, and torch.compile refuses an object among its constants. So
    the point goes into its globals. It stays there, as another thread may be in the forwarder.
    """
    name = f"{_POINT}_{id(point)}"
    function.__globals__[name] = point
    _install(
        function, _compile(original, signature, name, original.__code__.co_freevars), signature
    )


def _compile(
    original: Function, signature: Signature, point: str, free_variables: tuple[str, ...]
) -> CodeType:
    parameters = signature.parameters.values()
    arguments = [_HOW_TO_PASS[each.kind].format(name=each.name) for each in parameters]
    keyword, body = _same_kind_as(original)
    source = _SOURCE.format(
        free_variables=", ".join(free_variables),
        keyword=keyword,
        parameters=Signature([Parameter(each.name, each.kind) for each in parameters]),
        body=body.format(call=f"{point}.call({', '.join(arguments)})"),
    )
    code = _code_in(source)
    # `types.coroutine` sets this flag on a generator, so that it can be awaited.
    flags = getattr(getattr(original, "__code__", None), "co_flags", 0)
    return code.replace(co_flags=code.co_flags | (flags & inspect.CO_ITERABLE_COROUTINE))


def _same_kind_as(original: Function) -> tuple[str, str]:
    """The keyword and the body of a forwarder that `inspect` takes for the same kind."""
    if inspect.iscoroutinefunction(original):
        return "async def", "return await {call}"
    if inspect.isasyncgenfunction(original):
        return "async def", _ASYNC_GENERATOR_BODY
    if inspect.isgeneratorfunction(original):
        return "def", "return (yield from {call})"
    return "def", "return {call}"


@functools.cache
def _code_in(source: str) -> CodeType:
    scope: dict[str, Any] = {}
    exec(compile(source, "<npu-compat>", "exec"), scope)
    enclosing: CodeType = scope["enclose"].__code__
    return next(constant for constant in enclosing.co_consts if isinstance(constant, CodeType))


def _install(function: FunctionType, code: CodeType, signature: Signature) -> None:
    defaults, keyword_defaults = [], {}
    for parameter in signature.parameters.values():
        if parameter.default is Parameter.empty:
            continue
        if parameter.kind is Parameter.KEYWORD_ONLY:
            keyword_defaults[parameter.name] = parameter.default
        else:
            defaults.append(parameter.default)
    function.__code__ = code.replace(co_name=function.__name__)
    function.__defaults__ = tuple(defaults) or None
    function.__kwdefaults__ = keyword_defaults or None
