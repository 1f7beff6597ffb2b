"""NPU storages, and the descriptor that torch_npu keeps with each.

The descriptor holds a dtype, a shape and a format. In a base format the bytes lie as on the CPU;
in a private one, such as FRACTAL_NZ, they are tiled and padded. A storage's *base* is a tensor
that spans it. Views are made from that, as `Tensor.set_` may rewrite the descriptor.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ..plugin import Function
from . import formats, tiles
from ._descriptors import has_descriptor as has_descriptor
from ._descriptors import stored_shape
from ._modules import torch, torch_npu

#: What `__reduce_ex__` returns: a function, and the arguments with which it rebuilds a tensor.
Reduction = tuple[Function, tuple[Any, ...]]

#: A pickled storage names its device, and has its header, within this many bytes.
PICKLE_HEADER_SIZE = 512


@functools.cache  # Reading a device's type takes several times as long as looking it up.
def _is_an_npu(device: torch.device) -> bool:
    return bool(device.type == "npu")


def is_on_npu(storage: torch.UntypedStorage) -> bool:
    return _is_an_npu(storage.device)


def is_dense_on_npu(tensor: torch.Tensor) -> bool:
    """Whether the tensor is an ordinary view of one NPU storage."""
    if not _is_an_npu(tensor.device) or tensor.layout is not torch.strided:
        return False
    return not (tensor.is_nested or tensor.is_quantized)


def format_of(tensor: torch.Tensor) -> int:
    if not has_descriptor(tensor.untyped_storage()):
        return formats.ND
    return int(torch.ops.npu.get_npu_format.default(tensor))


def is_private(tensor: torch.Tensor) -> bool:
    return format_of(tensor) not in formats.BASE


def in_format(tensor: torch.Tensor, npu_format: int, is_loaded: bool) -> torch.Tensor:
    """Cast a tensor to a format. `is_loaded` says that its storage was read from a file."""
    if is_loaded and npu_format not in formats.BASE:
        tensor = tensor.clone()  # Such a storage is described as flat, and cannot be tiled.
    return torch_npu.npu_format_cast(tensor, npu_format)


def untyped(storage: torch.TypedStorage | torch.UntypedStorage) -> torch.UntypedStorage:
    return storage._untyped_storage if isinstance(storage, torch.TypedStorage) else storage


def typed(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.TypedStorage:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def nbytes(storage: torch.TypedStorage | torch.UntypedStorage) -> int:
    # Before 2.5, torch_npu replaces the storage's own method while it saves.
    return int(torch._C.StorageBase.nbytes(untyped(storage)))


def first_bytes(storage: torch.UntypedStorage, count: int) -> torch.UntypedStorage:
    """A second storage over the start of this one's memory. It has a descriptor of its own."""
    return torch._C.StorageBase.__getitem__(storage, slice(0, count))


def with_descriptor(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """The storage, or one over the same bytes if torch_npu cannot safely be given this one.

    torch 2.1 cannot make the second, so there the result may still have no descriptor.
    """
    if is_on_npu(storage) and not has_descriptor(storage) and nbytes(storage):
        return first_bytes(storage, nbytes(storage))
    return storage


def view_as(
    tensor: torch.Tensor,
    dtype: torch.dtype,
    size: Sequence[int],
    stride: Sequence[int],
    offset: int = 0,
) -> torch.Tensor:
    """Any view of the tensor's storage."""
    no_bytes = tensor.as_strided((0,), (1,), 0).view(torch.uint8)
    return no_bytes.view(dtype).as_strided(size, stride, offset)


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's whole storage, as it lies in memory."""
    return view_as(tensor, torch.uint8, (nbytes(tensor.untyped_storage()),), (1,))


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """A view of the same bits, in a dtype that every chip can move."""
    by_size = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.view(by_size[tensor.element_size()])


def base_of(storage: torch.UntypedStorage) -> torch.Tensor:
    """A tensor that spans the storage: the descriptor's, unless that is out of date."""
    construct = torch_npu._C._tensor_construct_from_storage
    return spanning(getattr(construct, "__wrapped__", construct), storage)


def _in_form_of(given: Any, storage: torch.UntypedStorage) -> Any:
    """Later releases give the tensor the dtype of a typed storage."""
    return storage if given is untyped(given) else typed(storage, given.dtype)


def spanning(original: Function, storage: Any) -> torch.Tensor:
    """A wrapper for torch_npu's function that makes the descriptor's tensor."""
    own = untyped(storage)
    safe = with_descriptor(own)
    if safe is not own:
        return original(_in_form_of(storage, safe))
    size = nbytes(own)
    try:
        base = original(storage)
    except RuntimeError as error:
        # torch_npu's own DLPack import describes any shape with a single stride.
        if "unequal size length" not in str(error):
            raise
        return original(_in_form_of(storage, first_bytes(own, size)))
    if 0 < size < nbytes(own) and not is_private(base):
        # A loaded dtype view may be described as larger than it is, and has been grown to fit.
        own.resize_(size)
        base = original(storage)
    if base.nbytes == size or not size or base.device.type != "npu" or is_private(base):
        return base
    if size % base.element_size():
        return as_bytes(base)
    return view_as(base, base.dtype, (size // base.element_size(),), (1,))


def private_base_of(storage: torch.UntypedStorage) -> torch.Tensor | None:
    """The storage's base if it is on the NPU in a private format, and otherwise None."""
    if not is_on_npu(storage) or not has_descriptor(storage) or not nbytes(storage):
        return None
    # `base_of` would trust the descriptor's shape, and move a storage that it finds too small.
    probe = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage, 0, (0,), (1,))
    return base_of(storage) if is_private(probe) else None


def uncastable_tiling(tensor: torch.Tensor) -> tiles.Tiling | None:
    """The tiling of a tensor's storage, if the device would misread it as it cast it to rows.

    Packed int4 weights are such: int32 in tiles that are 8 wide, where the device expects 16.
    """
    if tensor.dtype is not torch.int32 or format_of(tensor) != formats.FRACTAL_NZ:
        return None
    width = stored_shape(tensor)[-1]
    if width == tiles.usual_width(tensor.element_size()):
        return None
    if torch.__version__ < "2.2":  # It has no safe way to read the tiles as they lie.
        raise RuntimeError("torch 2.1 would scramble packed int4 weights; use the unpacked ones")
    base = base_of(tensor.untyped_storage())
    return tiles.Tiling(tuple(base.shape), width) if base.dtype is tensor.dtype else None


def _raw_elements(tensor: torch.Tensor) -> torch.Tensor:
    """Its storage's memory as a flat tensor in a base format, which is copied as it lies."""
    storage = tensor.untyped_storage()
    return base_of(first_bytes(storage, nbytes(storage))).view(tensor.dtype)


def readable(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or its values on the host if the device would misread its tiles."""
    tiling = uncastable_tiling(tensor)
    if tiling is None:
        return tensor
    rows = tiling.untile(_raw_elements(tensor).cpu())
    return rows.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).contiguous()


def fill_from_host(base: torch.Tensor, values: torch.Tensor) -> None:
    """As `base.copy_(values)`, and right for tiles that the device would misread."""
    if tiling := uncastable_tiling(base):
        _raw_elements(base).copy_(tiling.tile(values))
    else:
        base.copy_(values)


def with_grad(reduction: Reduction, requires_grad: bool) -> Reduction:
    """Set requires_grad last: `_rebuild_tensor_v3` and `_rebuild_npu_tensor` set it too early."""
    if not requires_grad:
        return reduction
    rebuild, args = reduction
    state = {"requires_grad": True}
    return torch._tensor._rebuild_from_type_v2, (rebuild, torch.Tensor, args, state)


@functools.cache
def dtypes_without_storage_class() -> set[torch.dtype]:
    """float8 and the like, which torch saves as bytes with `_rebuild_tensor_v3`."""
    return set(torch.storage._new_dtypes()) if hasattr(torch.storage, "_new_dtypes") else set()


def storage_dtype(base: torch.Tensor) -> torch.dtype:
    """The dtype under which to save the storage that `base` spans."""
    return torch.uint8 if base.dtype in dtypes_without_storage_class() else base.dtype


@functools.cache
def storage_class(dtype: torch.dtype) -> Any:
    """The class by which a file names a storage of this dtype, such as `torch.HalfStorage`."""
    return getattr(torch, torch.storage._dtype_to_storage_type_map()[dtype])
