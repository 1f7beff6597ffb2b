"""Stand-ins for torch's builtins and classes, which translate devices and pass for them."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

from npu_compat import Add, Edit, Replace
from npu_compat.helpers import TRANSFER, as_npu, torch

from ._builtin import Builtin

#: They take a device, and `transfer_to_npu` leaves them out on some or all releases.
_MISSED_FACTORIES = (
    "asarray",
    "empty_permuted",
    "sparse_csc_tensor",
    "sparse_bsr_tensor",
    "sparse_bsc_tensor",
    "sparse_compressed_tensor",
)
#: `transfer_to_npu` puts these in the place of functions of Inductor's that have a cache.
_UNCACHED = ("_get_npu_type", "_patch_has_triton")


class _Factory(Builtin):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            device = kwargs["device"]
            kwargs["device"] = f"npu:{device}" if type(device) is int else as_npu(device)
        operands = (None, *args, *kwargs.values())  # A mode is asked only if there is an operand.
        if torch.overrides.has_torch_function(operands):
            return torch.overrides.handle_torch_function(self, operands, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)


def translating_class(real: type) -> type:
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

        def __subclasscheck__(cls, subclass: type) -> bool:
            if cls is stand_in:
                return issubclass(subclass, real)
            return super().__subclasscheck__(subclass)

    stand_in = Translating(real.__name__, (real,), {"__module__": "torch", "__doc__": real.__doc__})
    return stand_in


def is_from_transfer(value: Any) -> bool:
    code = getattr(value, "__code__", None)
    return code is not None and code.co_filename.endswith("transfer_to_npu.py")


def _cache_methods(target: str, cached: Any) -> Iterator[Edit]:
    for name in "cache_clear", "cache_info":
        if hasattr(cached, name):
            yield Add(f"{target}.{name}", getattr(cached, name))


def _edits_of_function(name: str, function: Any) -> Iterator[Edit]:
    original = inspect.unwrap(function)
    is_wrapped = is_from_transfer(function)
    if not inspect.isbuiltin(original):
        if is_wrapped:
            yield from _cache_methods(f"torch:{name}", function.__wrapped__)
    elif is_wrapped or name in _MISSED_FACTORIES:
        yield Replace(f"torch:{name}", _Factory(original, name))


def _edits_of_class(name: str) -> Iterator[Edit]:
    """By release, `transfer_to_npu` puts a subclass or a function in a class's place."""
    theirs: Any = getattr(torch, name, None)
    if type(theirs) is type and theirs.__module__.endswith("transfer_to_npu"):
        yield Replace(f"torch:{name}", translating_class(theirs.__bases__[0]))
    elif is_from_transfer(theirs):
        yield Replace(f"torch:{name}", translating_class(theirs.__wrapped__))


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
