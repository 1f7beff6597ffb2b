"""`share_memory_()` moves nothing on the NPU, as on CUDA, but rules out sending a copy."""

from __future__ import annotations

import inspect
from typing import Any

from npu_compat._torch.modules import torch
from npu_compat.plugin import Function

from ._weak import WeakStorages

_marked = WeakStorages()


def is_marked(tensor: Any) -> bool:
    return bool(_marked) and _marked.get(tensor.untyped_storage()._cdata)[0] is not None


def _is_not_ours(tensor: Any) -> bool:
    """The original hands a subclass to its `__torch_function__`, which may call here again."""
    return bool(torch.overrides.has_torch_function_unary(tensor) or tensor.device.type != "npu")


def share_tensor(original: Function, tensor: Any) -> Any:
    if _is_not_ours(tensor):
        return original(tensor)
    storage = tensor.untyped_storage()
    _marked.put(storage._cdata, storage)
    return tensor


def is_shared(original: Function, tensor: Any) -> Any:
    if _is_not_ours(tensor):
        return original(tensor)
    return is_marked(tensor) or tensor.untyped_storage().is_shared()


def share_module(original: Function, module: Any) -> Any:
    """torch_npu wraps torch's method in one that refuses modules on the NPU."""
    on_npu = any(parameter.device.type == "npu" for parameter in module.parameters())
    return (inspect.unwrap(original) if on_npu else original)(module)
