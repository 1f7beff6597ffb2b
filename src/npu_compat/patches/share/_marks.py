"""`share_memory_()` moves nothing on the NPU, as on CUDA, but rules out sending a copy."""

from __future__ import annotations

import inspect
from typing import Any

from npu_compat import Function
from npu_compat.helpers import torch

from ._weak import WeakStorages

_marked = WeakStorages()


def is_marked(tensor: torch.Tensor) -> bool:
    if not _marked:
        return False
    storage, _ = _marked.get(tensor.untyped_storage()._cdata)
    return storage is not None


def _device_type(tensor: torch.Tensor) -> str:
    with torch._C.DisableTorchFunctionSubclass():  # A subclass is not to see us look.
        return str(tensor.device.type)


def share_tensor(original: Function, tensor: torch.Tensor) -> Any:
    """Older releases refuse an NPU tensor before they ask its `__torch_function__`."""
    if _device_type(tensor) != "npu":
        return original(tensor)
    if torch.overrides.has_torch_function_unary(tensor):
        return torch.overrides.handle_torch_function(torch.Tensor.share_memory_, (tensor,), tensor)
    storage = tensor.untyped_storage()
    _marked.put(storage._cdata, storage)
    return tensor


def is_shared(original: Function, tensor: torch.Tensor) -> Any:
    if _device_type(tensor) != "npu":
        return original(tensor)
    if torch.overrides.has_torch_function_unary(tensor):
        return torch.overrides.handle_torch_function(torch.Tensor.is_shared, (tensor,), tensor)
    return is_marked(tensor) or tensor.untyped_storage().is_shared()


def share_module(original: Function, module: torch.nn.Module) -> Any:
    """torch_npu wraps torch's method in one that refuses modules on the NPU."""
    if any(parameter.device.type == "npu" for parameter in module.parameters()):
        return inspect.unwrap(original)(module)
    return original(module)
