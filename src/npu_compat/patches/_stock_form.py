"""Pickles a tensor as stock torch does, on releases that override `Tensor.__reduce_ex__`.

The override copies each tensor to the host by itself. That lets dtype views of one storage be
saved together, and it records private formats; both are kept here.
"""

from __future__ import annotations

from typing import Any

from .._edits import Function
from . import _storages
from ._torch import is_from_torch_npu, stock, torch, torch_npu

TARGET = "torch:Tensor.__reduce_ex__"

Reduction = tuple[Function, tuple[Any, ...]]


def is_overridden() -> bool:
    return is_from_torch_npu(torch.Tensor.__reduce_ex__)


def reduce(tensor: Any, protocol: int) -> Reduction:
    return _adapt(*stock("torch._tensor:Tensor.__reduce_ex__")(tensor, protocol))


def with_grad(reduction: Reduction, requires_grad: bool) -> Reduction:
    """Set requires_grad last: `_rebuild_tensor_v3` and `_rebuild_npu_tensor` set it too early."""
    if not requires_grad:
        return reduction
    rebuild, args = reduction
    state = {"requires_grad": True}
    return torch._tensor._rebuild_from_type_v2, (rebuild, torch.Tensor, args, state)


def _adapt(rebuild: Function, args: tuple[Any, ...]) -> Reduction:
    """Subclasses come through here twice, so the second pass must change nothing."""
    if rebuild is torch._tensor._rebuild_from_type_v2:
        inner, inner_args = _adapt(args[0], args[2])
        return rebuild, (inner, args[1], inner_args, args[3])
    v2, v3 = torch._utils._rebuild_tensor_v2, torch._utils._rebuild_tensor_v3
    if rebuild not in (v2, v3) or _storages.untyped(args[0]).device.type != "npu":
        return rebuild, args
    storage, *place, requires_grad, hooks = args[:6]
    dtype, *metadata = args[6:] if rebuild is v3 else (storage.dtype, *args[6:])
    storage = _storages.untyped(storage)
    if not storage.nbytes():  # These releases would load it on the CPU.
        stand_in = torch.zeros(16, dtype=torch.uint8, device="cpu").to(storage.device)
        storage = stand_in.untyped_storage()
    base = _storages.base_of(storage)
    # torch.save takes each storage under one dtype only.
    carrier = _storages.storage_dtype(base)
    common = (_storages.typed(storage, carrier), *place, False, hooks)
    if dtype != carrier:
        return with_grad((v3, (*common, dtype, *metadata)), requires_grad)
    if _storages.is_private(base) and not metadata:
        rebuild = torch_npu.utils.storage._rebuild_npu_tensor
        return with_grad((rebuild, (*common, _storages.format_of(base))), requires_grad)
    return rebuild, (common[0], *args[1:])
