"""torch and torch_npu, for modules that must not import them."""

from __future__ import annotations

import functools
import sys
from types import CodeType, FunctionType
from typing import Any

from .._edits import Function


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


torch: Any = _Imported("torch")
torch_npu: Any = _Imported("torch_npu")


@functools.cache
def stock(target: str) -> Function:
    """The function that torch defines as "module:qualified.name", which torch_npu has replaced.

    torch_npu keeps no reference to it, so it is made again from the installed torch's code.
    It must have no closure, default or decorator.
    """
    module_name, path = target.split(":")
    module: Any = sys.modules[module_name]
    code = module.__spec__.loader.get_code(module_name)
    for name in path.split("."):
        code = {it.co_name: it for it in code.co_consts if isinstance(it, CodeType)}[name]
    return FunctionType(code, vars(module))


def is_from_torch_npu(function: Function) -> bool:
    return str(getattr(function, "__module__", "")).startswith("torch_npu.")


def dtypes_without_storage_class() -> Any:
    """float8 and the like, which torch saves as bytes with `_rebuild_tensor_v3`."""
    return torch.storage._new_dtypes() if hasattr(torch.storage, "_new_dtypes") else ()
