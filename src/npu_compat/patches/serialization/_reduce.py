"""The one wrapper of `Tensor.__reduce_ex__`, which 2.7.1 and 2.8.0 override.

The override copies each tensor to the host by itself. That lets dtype views of one storage be
saved together, and it records private formats. `as_stock` leaves the data on the device, as stock
torch does, and keeps both.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from npu_compat import Function, Wrap, record_use
from npu_compat.helpers import is_from_torch_npu, stock, storages, torch, torch_npu
from npu_compat.helpers.storages import Reduction, with_grad

from . import _ties
from ._switches import on


def is_overridden() -> bool:
    return is_from_torch_npu(torch.Tensor.__reduce_ex__)


def _reduce_ex(original: Function, tensor: torch.Tensor, protocol: int) -> Any:
    if on.stock_form or _defeats_the_override(tensor):
        record_use("pickle" if on.stock_form else "save")
        return as_stock(tensor, protocol)
    if type(tensor) is torch.Tensor:
        return _with_its_ties(original, tensor, protocol)
    state = torch._utils._get_obj_state(tensor)
    if state:
        return _with_its_ties(original, tensor, protocol)
    # The override takes a subclass with no attributes for a plain tensor.
    record_use("save")
    with torch._C.DisableTorchFunctionSubclass():
        is_copied = storages.is_dense_on_npu(tensor) and not _is_a_wrapper(tensor)
        plain = tensor.as_subclass(torch.Tensor) if is_copied else None
    if plain is None:
        return as_stock(tensor, protocol)
    rebuild, args = _with_its_ties(original, plain, protocol)
    return torch._tensor._rebuild_from_type_v2, (rebuild, type(tensor), args, state)


def _is_a_wrapper(tensor: torch.Tensor) -> bool:
    """Such as a DTensor or a fake one, which has no memory of its own."""
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def _with_its_ties(original: Function, tensor: torch.Tensor, protocol: int) -> Any:
    ties = _ties.thread.ties
    if ties is None or _is_a_wrapper(tensor):
        return original(tensor, protocol)
    with torch._C.DisableTorchFunctionSubclass():
        has_ties = storages.is_dense_on_npu(tensor) and tensor.numel()
        has_ties = has_ties and not (tensor.is_conj() or tensor.is_neg())
        has_attributes = bool(torch._utils._get_obj_state(tensor))
        if has_ties and has_attributes:
            ties.note_whole(tensor)
    if not has_ties or has_attributes:
        return original(tensor, protocol)
    if ties.is_saved_whole(tensor):
        return as_stock(tensor, protocol)
    return ties.reduce(tensor, lambda: original(tensor, protocol))


EDIT = Wrap("torch:Tensor.__reduce_ex__", _reduce_ex)


def _defeats_the_override(tensor: torch.Tensor) -> bool:
    """Whether the override would raise for the tensor's dtype, or have its tiles misread."""
    if type(tensor) is not torch.Tensor:
        with torch._C.DisableTorchFunctionSubclass():  # A subclass is not to see us look.
            return not tensor.is_cpu and tensor.dtype in storages.dtypes_without_storage_class()
    if tensor.is_cpu:
        return False
    if tensor.dtype in storages.dtypes_without_storage_class():
        return True
    return storages.is_dense_on_npu(tensor) and storages.uncastable_tiling(tensor) is not None


def is_plain(tensor: torch.Tensor, base: torch.Tensor) -> bool:
    """Whether the tensor is no more than a view of its storage, in the storage's own dtype."""
    if vars(tensor) or tensor._backward_hooks or tensor.is_conj() or tensor.is_neg():
        return False
    return tensor.dtype == base.dtype == storages.storage_dtype(base) and not tensor.has_names()


class NoHooks:
    """It pickles as an empty OrderedDict, which itself looks up its class's slots each time."""

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return OrderedDict, ()


def plain(tensor: torch.Tensor, storage: Any) -> Reduction:
    """What `as_stock` gives for a plain tensor, in a fraction of the time.

    `storage` is whatever the pickler will identify as the tensor's typed storage.
    """
    place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    return torch._utils._rebuild_tensor_v2, (storage, *place, tensor.requires_grad, NoHooks())


def as_stock(tensor: torch.Tensor, protocol: int) -> Any:
    reduction = stock("torch._tensor:Tensor.__reduce_ex__")(tensor, protocol)
    # A subclass may have answered in another of pickle's forms.
    is_from_torch = isinstance(reduction, tuple) and len(reduction) == 2
    return _adapt(*reduction) if is_from_torch else reduction


def _adapt(rebuild: Function, args: tuple[Any, ...]) -> Reduction:
    """Change stock's reduction so that these releases can save and load it.

    Subclasses come through here twice, so a second pass must change nothing.
    """
    if rebuild is torch._tensor._rebuild_from_type_v2:
        inner, subclass, inner_args, state = args
        inner, inner_args = _adapt(inner, inner_args)
        return rebuild, (inner, subclass, inner_args, state)
    # The second differs from the first in taking a dtype, before the metadata.
    rebuild_typed, rebuild_untyped = (
        torch._utils._rebuild_tensor_v2,
        torch._utils._rebuild_tensor_v3,
    )
    if rebuild not in (rebuild_typed, rebuild_untyped):
        return rebuild, args
    storage, offset, size, stride, requires_grad, hooks, *metadata = args
    if not storages.is_on_npu(storages.untyped(storage)):
        return rebuild, args
    dtype = metadata.pop(0) if rebuild is rebuild_untyped else storage.dtype

    storage = _not_empty(storages.untyped(storage))
    base = storages.base_of(storage)
    # torch.save takes each storage under one dtype only.
    carrier = storages.typed(storage, storages.storage_dtype(base))
    without_grad = carrier, offset, size, stride, False, hooks
    if dtype != carrier.dtype:
        return with_grad((rebuild_untyped, (*without_grad, dtype, *metadata)), requires_grad)
    if storages.is_private(base) and not metadata:
        rebuild = torch_npu.utils.storage._rebuild_npu_tensor
        return with_grad((rebuild, (*without_grad, storages.format_of(base))), requires_grad)
    return rebuild, (carrier, *args[1:])


def _not_empty(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """These releases would load an empty storage on the CPU, so a few bytes stand in for it."""
    if storage.nbytes():
        return storage
    return torch.zeros(16, dtype=torch.uint8, device="cpu").to(storage.device).untyped_storage()
