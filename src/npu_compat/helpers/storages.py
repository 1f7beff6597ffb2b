"""NPU storages, and the descriptor that torch_npu keeps with each.

The descriptor holds a dtype, a shape and a format. In a base format the bytes lie as on the CPU;
in a private one, such as FRACTAL_NZ, they are tiled and padded. `Tensor.set_` rewrites the
descriptor, so nothing here calls it.
"""

from __future__ import annotations

from typing import Any

from npu_compat.helpers.modules import dtypes_without_storage_class, torch, torch_npu
from npu_compat.plugin import Function

#: What `__reduce_ex__` returns: a function, and the arguments with which it rebuilds a tensor.
Reduction = tuple[Function, tuple[Any, ...]]

BASE_FORMATS = {0: "NCHW", 1: "NHWC", 2: "ND", 27: "NDHWC", 30: "NCDHW", 47: "NCL"}


def is_on_npu(storage: Any) -> bool:
    """Reading a device's type takes several times as long as reading its index."""
    device = storage.device
    return device.index is not None and device.type == "npu"


def format_of(tensor: Any) -> int:
    return int(torch.ops.npu.get_npu_format.default(tensor))


def is_private(tensor: Any) -> bool:
    return format_of(tensor) not in BASE_FORMATS


def in_format(tensor: Any, npu_format: int, is_loaded: bool) -> Any:
    """A storage that was loaded onto the device is described as flat, and cannot be tiled."""
    if is_loaded and npu_format not in BASE_FORMATS:
        tensor = tensor.clone()
    return torch_npu.npu_format_cast(tensor, npu_format)


def untyped(storage: Any) -> Any:
    return storage._untyped_storage if isinstance(storage, torch.TypedStorage) else storage


def typed(storage: Any, dtype: Any) -> Any:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def nbytes(storage: Any) -> int:
    """Before 2.5, torch_npu replaces the method of this name while it saves."""
    return int(torch._C.StorageBase.nbytes(untyped(storage)))


def size_in_bytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def view_as(tensor: Any, dtype: Any, size: Any, stride: Any, offset: int = 0) -> Any:
    """Any view of the tensor's storage."""
    nothing = tensor.as_strided((0,), (1,), 0).view(torch.uint8)
    return nothing.view(dtype).as_strided(size, stride, offset)


def as_bytes(tensor: Any) -> Any:
    """The tensor's whole storage, as it lies in memory."""
    return view_as(tensor, torch.uint8, (nbytes(tensor.untyped_storage()),), (1,))


def base_of(storage: Any) -> Any:
    """A tensor that spans the storage: the descriptor's, unless that is out of date."""
    construct = torch_npu._C._tensor_construct_from_storage
    return spanning(getattr(construct, "__wrapped__", construct), storage)


def spanning(original: Function, storage: Any) -> Any:
    """`original` is torch_npu's function that makes the descriptor's tensor."""
    size, base = nbytes(storage), original(storage)
    if 0 < size < nbytes(storage) and not is_private(base):
        # A loaded dtype view may be described as larger than it is, and has been grown to fit.
        untyped(storage).resize_(size)
        base = original(storage)
    if size_in_bytes(base) == size or not size or base.device.type != "npu" or is_private(base):
        return base
    if size % base.element_size():
        return as_bytes(base)
    return view_as(base, base.dtype, (size // base.element_size(),), (1,))


def private_base_of(storage: Any) -> Any:
    """`base_of` the storage if that is on the NPU in a private format, and otherwise None."""
    if not is_on_npu(storage) or not nbytes(storage):
        return None
    base = base_of(storage)
    return base if is_private(base) else None


def with_grad(reduction: Reduction, requires_grad: bool) -> Reduction:
    """Set requires_grad last: `_rebuild_tensor_v3` and `_rebuild_npu_tensor` set it too early."""
    if not requires_grad:
        return reduction
    rebuild, args = reduction
    state = {"requires_grad": True}
    return torch._tensor._rebuild_from_type_v2, (rebuild, torch.Tensor, args, state)


def storage_dtype(base: Any) -> Any:
    """The dtype under which to save the storage that `base` spans."""
    return torch.uint8 if base.dtype in dtypes_without_storage_class() else base.dtype
