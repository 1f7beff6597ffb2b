"""Stand-ins for torch's builtins and classes, which translate devices and pass for them."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import wrapt

from npu_compat import Add, Edit, Function, Replace, Wrap, first_line, record_use, warn
from npu_compat.helpers import TRANSFER, as_npu, torch

#: They take a device, and `transfer_to_npu` leaves them out on some or all releases.
_MISSED_FACTORIES = (
    "asarray",
    "empty_permuted",
    "sparse_csc_tensor",
    "sparse_bsr_tensor",
    "sparse_bsc_tensor",
    "sparse_compressed_tensor",
)
#: They take a device's type, and with none they mean CUDA.
_AUTOCAST = (
    "is_autocast_enabled",
    "set_autocast_enabled",
    "get_autocast_dtype",
    "set_autocast_dtype",
)
#: `transfer_to_npu` puts these in the place of functions of Inductor's that have a cache.
_UNCACHED = ("_get_npu_type", "_patch_has_triton")


class _Builtin(wrapt.ObjectProxy):  # type: ignore[misc]
    """It equals the builtin, so tables that were made before the import still find it."""

    def __init__(self, builtin: Function, name: str) -> None:
        super().__init__(builtin)
        self._self_name = name  # wrapt keeps a name with this prefix on the proxy.

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, protocol: object) -> str:
        return self._self_name

    def __copy__(self) -> _Builtin:
        return self

    def __deepcopy__(self, memo: object) -> _Builtin:
        return self


class _Factory(_Builtin):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            device = kwargs["device"]
            kwargs["device"] = f"npu:{device}" if type(device) is int else as_npu(device)
        operands = (None, *args, *kwargs.values())  # A mode is asked only if there is an operand.
        if torch.overrides.has_torch_function(operands):
            return torch.overrides.handle_torch_function(self, operands, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)


class _AutocastSetting(_Builtin):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "device_type" in kwargs:
            kwargs["device_type"] = as_npu(kwargs["device_type"])
        elif args and isinstance(args[0], str):
            args = as_npu(args[0]), *args[1:]
        else:
            return getattr(torch.npu, self._self_name)(*args, *kwargs.values())
        return self.__wrapped__(*args, **kwargs)


def _translating_class(real: type) -> type:
    """A subclass that makes instances of `real`, and counts all of those as its own."""

    class Translating(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            make = real if cls is stand_in else super().__call__
            translated = {name: as_npu(value) for name, value in kwargs.items()}
            return make(*map(as_npu, args), **translated)

        def __instancecheck__(cls, instance: object) -> bool:
            if cls is stand_in:
                return isinstance(instance, real)
            return super().__instancecheck__(instance)

    stand_in = Translating(real.__name__, (real,), {"__module__": "torch", "__doc__": real.__doc__})
    return stand_in


def _tell_torchscript_of_stand_ins() -> None:
    """TorchScript knows a builtin by its id."""
    for value in vars(torch).values():
        if issubclass(type(value), _Builtin):
            operator = torch.jit._builtins._find_builtin(value.__wrapped__)
            if operator:
                torch.jit._builtins._register_builtin(value, operator)


def _script(original: Function, obj: Any, *args: Any, **kwargs: Any) -> Any:
    record_use("transfer")
    _tell_torchscript_of_stand_ins()
    try:
        return torch.jit._script.script(obj, *args, **kwargs)
    except Exception as error:  # It ran as Python without the patch, so it still may.
        cause = first_line(error)
    warn(f"{getattr(obj, '__name__', type(obj).__name__)} is left as Python, not scripted: {cause}")
    return obj


def _is_from_transfer(value: Any) -> bool:
    code = getattr(value, "__code__", None)
    return code is not None and code.co_filename.endswith("transfer_to_npu.py")


def _cache_methods(target: str, cached: Any) -> Iterator[Edit]:
    for name in "cache_clear", "cache_info":
        if hasattr(cached, name):
            yield Add(f"{target}.{name}", getattr(cached, name))


def _edits_of_function(name: str, function: Any) -> Iterator[Edit]:
    original = inspect.unwrap(function)
    is_wrapped = _is_from_transfer(function)
    if not inspect.isbuiltin(original):
        if is_wrapped:
            yield from _cache_methods(f"torch:{name}", function.__wrapped__)
    elif name in _AUTOCAST:
        yield Replace(f"torch:{name}", _AutocastSetting(original, name))
    elif is_wrapped or name in _MISSED_FACTORIES:
        yield Replace(f"torch:{name}", _Factory(original, name))


def _edits_of_class(name: str) -> Iterator[Edit]:
    """By release, `transfer_to_npu` puts a subclass or a function in a class's place."""
    theirs: Any = getattr(torch, name, None)
    if type(theirs) is type and theirs.__module__.endswith("transfer_to_npu"):
        yield Replace(f"torch:{name}", _translating_class(theirs.__bases__[0]))
    elif _is_from_transfer(theirs):
        yield Replace(f"torch:{name}", _translating_class(theirs.__wrapped__))


def edits() -> Iterator[Edit]:
    # These remember the builtins that they find, so they must look before those are replaced.
    torch.utils._device._device_constructors()
    torch.jit._builtins._get_builtin_table()
    for name, value in list(vars(torch).items()):
        if inspect.isfunction(value) or inspect.isbuiltin(value):
            yield from _edits_of_function(name, value)
    yield from _edits_of_class("Generator")
    yield from _edits_of_class("Event")
    for name in _UNCACHED:
        if function := getattr(sys.modules[TRANSFER], name, None):
            yield from _cache_methods(f"{TRANSFER}:{name}", functools.cache(function))
    yield Replace("torch:get_autocast_gpu_dtype", torch.npu.get_autocast_dtype)
    yield Replace("torch:set_autocast_gpu_dtype", torch.npu.set_autocast_dtype)
    yield Wrap("torch.jit:script", _script)
