"""The one wrapper of `Tensor.__reduce_ex__`, which 2.7.1 and 2.8.0 override.

The override copies each tensor to the host by itself. That lets dtype views of one storage be
saved together, and it records private formats. `as_stock` leaves the data on the device, as stock
torch does, and keeps both.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import storages
from npu_compat.helpers.modules import (
    dtypes_without_storage_class,
    is_from_torch_npu,
    stock,
    torch,
    torch_npu,
)
from npu_compat.helpers.storages import Reduction, with_grad

from ._switches import on


def is_overridden() -> bool:
    return is_from_torch_npu(torch.Tensor.__reduce_ex__)


def _reduce_ex(original: Function, tensor: Any, protocol: int) -> Any:
    if not on.stock_form and not _lacks_storage_class(tensor):
        return original(tensor, protocol)
    record_use("pickle" if on.stock_form else "save")
    return as_stock(tensor, protocol)


EDIT = Wrap("torch:Tensor.__reduce_ex__", _reduce_ex)


def _lacks_storage_class(tensor: Any) -> bool:
    """The override raises for such a tensor. A subclass's `__torch_function__` sees no look."""
    if type(tensor) is torch.Tensor:
        return not tensor.is_cpu and tensor.dtype in dtypes_without_storage_class()
    with torch._C.DisableTorchFunctionSubclass():
        return not tensor.is_cpu and tensor.dtype in dtypes_without_storage_class()


def is_dense_on_npu(tensor: Any) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    return bool(is_dense and tensor.device.type == "npu")


def is_plain(tensor: Any, base: Any) -> bool:
    """Whether the tensor is no more than a view of its storage, in the storage's own dtype."""
    if vars(tensor) or tensor._backward_hooks or tensor.is_conj() or tensor.is_neg():
        return False
    return tensor.dtype == base.dtype == storages.storage_dtype(base) and not tensor.has_names()


def plain(tensor: Any, storage: Any) -> Reduction:
    """What `as_stock` gives for a plain tensor, in a fraction of the time.

    `storage` is whatever the pickler will identify as the tensor's typed storage.
    """
    place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    args: Any = storage, *place, tensor.requires_grad, OrderedDict()
    return torch._utils._rebuild_tensor_v2, args


def as_stock(tensor: Any, protocol: int) -> Reduction:
    reduction = stock("torch._tensor:Tensor.__reduce_ex__")(tensor, protocol)
    is_torchs = isinstance(reduction, tuple) and len(reduction) == 2  # A subclass may answer.
    return _adapt(*reduction) if is_torchs else reduction


def _adapt(rebuild: Function, args: tuple[Any, ...]) -> Reduction:
    """Subclasses come through here twice, so the second pass must change nothing."""
    if rebuild is torch._tensor._rebuild_from_type_v2:
        inner, inner_args = _adapt(args[0], args[2])
        return rebuild, (inner, args[1], inner_args, args[3])
    v2, v3 = torch._utils._rebuild_tensor_v2, torch._utils._rebuild_tensor_v3
    if rebuild not in (v2, v3) or storages.untyped(args[0]).device.type != "npu":
        return rebuild, args
    storage, *place, requires_grad, hooks = args[:6]
    dtype, *metadata = args[6:] if rebuild is v3 else (storage.dtype, *args[6:])
    storage = storages.untyped(storage)
    if not storage.nbytes():  # These releases would load it on the CPU.
        stand_in = torch.zeros(16, dtype=torch.uint8, device="cpu").to(storage.device)
        storage = stand_in.untyped_storage()
    base = storages.base_of(storage)
    # torch.save takes each storage under one dtype only.
    carrier = storages.storage_dtype(base)
    common = (storages.typed(storage, carrier), *place, False, hooks)
    if dtype != carrier:
        return with_grad((v3, (*common, dtype, *metadata)), requires_grad)
    if storages.is_private(base) and not metadata:
        rebuild = torch_npu.utils.storage._rebuild_npu_tensor
        return with_grad((rebuild, (*common, storages.format_of(base))), requires_grad)
    return rebuild, (common[0], *args[1:])
