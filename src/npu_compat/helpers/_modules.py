"""torch and torch_npu, for modules that must not import them."""

from __future__ import annotations

import functools
import importlib
import sys
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from ..plugin import Function, NotApplicable

TRANSFER = "torch_npu.contrib.transfer_to_npu"


class _Imported:
    """A module that someone else has imported by the time that it is used."""

    __slots__ = ("__dict__", "_module_name")

    def __init__(self, name: str) -> None:
        self._module_name = name

    def __getattr__(self, name: str) -> Any:
        module = sys.modules.get(self._module_name)
        if module is None:
            raise AttributeError(f"{self._module_name} is not imported, so it has no {name}")
        self.__dict__ = vars(module)  # Later lookups cost no more than the module's own.
        return getattr(module, name)


if TYPE_CHECKING:
    import torch as torch
    import torch_npu as torch_npu
else:
    torch = _Imported("torch")
    torch_npu = _Imported("torch_npu")


@functools.cache
def stock(target: str, *defaults: Any) -> Function:
    """The function that torch defines as "module:qualified.name", which torch_npu has replaced.

    torch_npu keeps no reference to it, so it is made again from the installed torch's code.
    It must have no closure or decorator. Its keyword-only parameters default to None.
    """
    module_name, path = target.split(":")
    module: Any = sys.modules[module_name]
    code = module.__spec__.loader.get_code(module_name)
    for name in path.split("."):
        definitions = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        # The last one of a name wins, as it does over its overloads when the module runs.
        code = {definition.co_name: definition for definition in definitions}[name]
    function = FunctionType(code, vars(module), None, defaults)
    function.__qualname__ = path
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    function.__kwdefaults__ = dict.fromkeys(keywords) or None
    return function


def is_from_torch_npu(value: object) -> bool:
    """Whether torch_npu defines this function or class, even under one of torch's names."""
    scope = getattr(value, "__globals__", {})  # `functools.wraps` does not disguise this.
    modules = getattr(value, "__module__", None), scope.get("__name__")
    return any(str(module).startswith("torch_npu.") for module in modules)


def import_transfer() -> None:
    try:
        importlib.import_module(TRANSFER)
    except TypeError as error:  # As on 2.12.0rc1.
        raise NotApplicable(f"transfer_to_npu cannot be imported: {error}") from None


def as_npu(device: Any) -> Any:
    """What `transfer_to_npu`, if it is imported, takes a device or a device's name to mean."""
    if TRANSFER in sys.modules:
        if isinstance(device, str):
            is_cuda = device == "cuda" or (device.startswith("cuda:") and device[5:].isdecimal())
            return "npu" + device.removeprefix("cuda") if is_cuda else device
        if isinstance(device, torch.device) and device.type == "cuda":
            return torch.device("npu", device.index)
    return device


def is_started() -> bool:
    """Whether the device is started. Until it is, no tensor is on it."""
    return bool(torch_npu.npu._initialized)
