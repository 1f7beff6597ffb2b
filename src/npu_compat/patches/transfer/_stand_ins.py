"""Stand-ins for torch's builtins and classes, which translate devices and pass for them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any

from npu_compat import Add, Edit, Function, Replace, Wrap, record_use, warn
from npu_compat.helpers.modules import as_npu, torch

#: They take a device, and `transfer_to_npu` leaves them out on some or all releases.
_MISSED = """asarray empty_permuted sparse_csc_tensor sparse_bsr_tensor sparse_bsc_tensor
sparse_compressed_tensor is_autocast_enabled set_autocast_enabled get_autocast_dtype
set_autocast_dtype"""


class _Builtin:
    """It equals the builtin, so tables that were made before the import still find it."""

    def __init__(self, builtin: Function, name: str) -> None:
        functools.update_wrapper(self, builtin)
        self._builtin, self._name = builtin, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "autocast" in self._name:
            return self._autocast(*args, **kwargs)
        if "device" in kwargs:
            device = kwargs["device"]
            kwargs["device"] = f"npu:{device}" if type(device) is int else as_npu(device)
        operands = (None, *args, *kwargs.values())  # With None, a mode counts too.
        if torch.overrides.has_torch_function(operands):
            return torch.overrides.handle_torch_function(self, operands, *args, **kwargs)
        return self._builtin(*args, **kwargs)

    def _autocast(self, *args: Any, **kwargs: Any) -> Any:
        """With no device type, these ask about CUDA."""
        if "device_type" in kwargs:
            kwargs["device_type"] = as_npu(kwargs["device_type"])
        elif args and isinstance(args[0], str):
            args = as_npu(args[0]), *args[1:]
        else:
            return getattr(torch.npu, self._name)(*args, *kwargs.values())
        return self._builtin(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_builtin"), name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._builtin

    def __hash__(self) -> int:
        return hash(self._builtin)

    def __repr__(self) -> str:
        return repr(self._builtin)

    def __reduce__(self) -> str:
        return self._name


def _translating_class(real: type) -> type:
    class Translating(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            make = real if cls is proxy else super().__call__
            return make(*map(as_npu, args), **{key: as_npu(it) for key, it in kwargs.items()})

        def __instancecheck__(cls, instance: object) -> bool:
            return (
                isinstance(instance, real) if cls is proxy else super().__instancecheck__(instance)
            )

    proxy = Translating(real.__name__, (real,), {"__module__": "torch", "__doc__": real.__doc__})
    return proxy


def _script(original: Function, obj: Any, *args: Any, **kwargs: Any) -> Any:
    record_use("transfer")
    for stand_in in vars(torch).values():
        if isinstance(stand_in, _Builtin) and (
            op := torch.jit._builtins._find_builtin(stand_in._builtin)
        ):
            torch.jit._builtins._register_builtin(stand_in, op)
    try:
        return torch.jit._script.script(obj, *args, **kwargs)
    except Exception as error:  # It ran as Python without the patch, so it still may.
        cause = str(error).strip().partition("\n")[0]
    warn(f"{getattr(obj, '__name__', type(obj).__name__)} is left as Python, not scripted: {cause}")
    return obj


def _is_from_transfer(value: Any) -> bool:
    code = getattr(value, "__code__", None)
    return code is not None and code.co_filename.endswith("transfer_to_npu.py")


def edits() -> Iterator[Edit]:
    # These remember the builtins that they find, so they must look before those are replaced.
    torch.utils._device._device_constructors()
    torch.jit._builtins._get_builtin_table()
    for name, value in list(vars(torch).items()):
        if inspect.isfunction(value) or inspect.isbuiltin(value):
            original = inspect.unwrap(value)
            if inspect.isbuiltin(original) and (
                _is_from_transfer(value) or name in _MISSED.split()
            ):
                yield Replace(f"torch:{name}", _Builtin(original, name))
            elif _is_from_transfer(value):
                inner = vars(value)["__wrapped__"]
                for lost in {"cache_clear", "cache_info"} & set(dir(inner)):
                    yield Add(f"torch:{name}.{lost}", getattr(inner, lost))
    for name in "Generator", "Event":
        proxy: Any = getattr(torch, name, None)
        if type(proxy) is type and proxy.__module__.endswith("transfer_to_npu"):
            yield Replace(f"torch:{name}", _translating_class(proxy.__mro__[1]))
        elif _is_from_transfer(proxy):
            yield Replace(f"torch:{name}", _translating_class(proxy.__wrapped__))
    yield Replace("torch:get_autocast_gpu_dtype", torch.npu.get_autocast_dtype)
    yield Replace("torch:set_autocast_gpu_dtype", torch.npu.set_autocast_dtype)
    yield Wrap("torch.jit:script", _script)
