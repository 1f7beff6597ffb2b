"""Messages that carry a tensor's values, and name only torch's own rebuild functions."""

from __future__ import annotations

import io
from typing import Any

from .. import _storages
from .._stock_form import Reduction, with_grad
from .._torch import dtypes_without_storage_class, torch


class _Inline:
    """Pickles as the given call, out of reach of the reducers that would use shared memory."""

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction

    def __reduce__(self) -> Reduction:
        return self._reduction


def reduce(tensor: Any) -> Reduction:
    torch.utils.hooks.warn_if_has_hooks(tensor)
    if isinstance(tensor, torch.nn.Parameter):
        data = _Inline(_reduce_values(tensor.detach(), False))
        return torch._utils._rebuild_parameter, (data, tensor.requires_grad, None)
    return _reduce_values(tensor.detach(), tensor.requires_grad)


def _reduce_values(tensor: Any, requires_grad: bool) -> Reduction:
    to_device = getattr(torch._utils, "_rebuild_device_tensor_from_cpu_tensor", None)
    if to_device is None or tensor.dtype in dtypes_without_storage_class():
        return _as_device_storage(tensor, requires_grad)
    host = tensor.cpu().resolve_conj().resolve_neg()
    storage = _Inline(host._typed_storage().__reduce__())
    args = (storage, host.storage_offset(), tuple(host.shape), host.stride(), False, None)
    data = _Inline((torch._utils._rebuild_tensor_v2, args))
    return to_device, (data, tensor.dtype, str(tensor.device), requires_grad)


def _as_device_storage(tensor: Any, requires_grad: bool) -> Reduction:
    """For what torch cannot move from the CPU as it loads: a saved storage names its device."""
    dtype = carrier = tensor.dtype
    if dtype in dtypes_without_storage_class():
        carrier = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
        tensor = tensor.view(carrier)
    compact = torch.empty(tensor.shape, dtype=carrier, device=tensor.device)
    compact.copy_(tensor.cpu() if _storages.is_private(tensor) else tensor)
    file = io.BytesIO()
    torch.save(_storages.typed(compact.untyped_storage(), carrier), file)
    storage = _Inline((torch.storage._load_from_bytes, (file.getvalue(),)))
    common = (storage, 0, tuple(compact.shape), compact.stride())
    if dtype == carrier:
        return torch._utils._rebuild_tensor_v2, (*common, requires_grad, None)
    rebuild = torch._utils._rebuild_tensor_v3
    return with_grad((rebuild, (*common, False, None, dtype)), requires_grad)
