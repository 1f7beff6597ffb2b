"""`share_memory_()` moves nothing on the NPU, as on CUDA, but rules out sending a copy."""

from __future__ import annotations

import inspect
from typing import Any

from ..._edits import Function
from ._weak import WeakStorages

_marked = WeakStorages()


def is_marked(tensor: Any) -> bool:
    return _marked.get(tensor.untyped_storage()._cdata)[0] is not None


def share_tensor(original: Function, tensor: Any) -> Any:
    if tensor.device.type != "npu":
        return original(tensor)
    storage = tensor.untyped_storage()
    _marked.put(storage._cdata, storage)
    return tensor


def is_shared(original: Function, tensor: Any) -> Any:
    if tensor.device.type != "npu":
        return original(tensor)
    return is_marked(tensor) or tensor.untyped_storage().is_shared()


def share_module(original: Function, module: Any) -> Any:
    """torch_npu wraps torch's method in one that refuses modules on the NPU."""
    on_npu = any(parameter.device.type == "npu" for parameter in module.parameters())
    return (inspect.unwrap(original) if on_npu else original)(module)
