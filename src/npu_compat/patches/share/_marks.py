"""`share_memory_()` moves nothing on the NPU, as on CUDA, but rules out sending a copy."""

from __future__ import annotations

import inspect
from typing import Any

from npu_compat import Function
from npu_compat.helpers.modules import torch

from ._weak import WeakStorages

_marked = WeakStorages()


def is_marked(tensor: Any) -> bool:
    return bool(_marked) and _marked.get(tensor.untyped_storage()._cdata)[0] is not None


def _is_on_npu(tensor: Any) -> bool:
    with torch._C.DisableTorchFunctionSubclass():
        return bool(tensor.device.type == "npu")


def share_tensor(original: Function, tensor: Any) -> Any:
    """Older releases refuse an NPU tensor before they ask its `__torch_function__`."""
    if not _is_on_npu(tensor):
        return original(tensor)
    if torch.overrides.has_torch_function_unary(tensor):
        return torch.overrides.handle_torch_function(torch.Tensor.share_memory_, (tensor,), tensor)
    storage = tensor.untyped_storage()
    _marked.put(storage._cdata, storage)
    return tensor


def is_shared(original: Function, tensor: Any) -> Any:
    if not _is_on_npu(tensor):
        return original(tensor)
    if torch.overrides.has_torch_function_unary(tensor):
        return torch.overrides.handle_torch_function(torch.Tensor.is_shared, (tensor,), tensor)
    return is_marked(tensor) or tensor.untyped_storage().is_shared()


def share_module(original: Function, module: Any) -> Any:
    """torch_npu wraps torch's method in one that refuses modules on the NPU."""
    on_npu = any(parameter.device.type == "npu" for parameter in module.parameters())
    return (inspect.unwrap(original) if on_npu else original)(module)
