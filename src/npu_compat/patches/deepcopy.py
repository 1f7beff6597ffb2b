"""`copy.deepcopy` of a dtype view raises "Expected a Storage of type c10::Half ...".

torch_npu's `TypedStorage._deepcopy` returns a storage of the dtype that the memory was allocated
with, and memoises that typed storage. Stock torch copies and memoises the untyped storage, and
types it anew for each tensor. This goes back to that, and keeps the storage's format.
"""

from __future__ import annotations

import copy
import warnings
from typing import Any

from .._edits import Function, Wrap
from .._patch import Patch
from . import _storages, _trials
from ._torch import stock, torch, torch_npu


def _copy_typed(original: Function, storage: Any, memo: dict[Any, Any]) -> Any:
    return stock("torch.storage:TypedStorage._deepcopy")(storage, memo)


def _copy_untyped(original: Function, storage: Any, memo: dict[Any, Any]) -> Any:
    if storage.device.type != "npu":
        return original(storage, memo)
    copies = memo.setdefault("torch", {})
    if storage._cdata not in copies:
        copies[storage._cdata] = _clone(storage).untyped_storage()
    return copies[storage._cdata]


def _clone(storage: Any) -> Any:
    if not storage.nbytes():
        return torch.empty(0, dtype=torch.uint8, device=storage.device)
    base = _storages.base_of(storage)
    clones_bytes = base.is_contiguous() and base.dtype == _storages.storage_dtype(base)
    if not clones_bytes and not _storages.is_private(base):
        return _storages.as_bytes(base).clone()
    clone, npu_format = base.clone(), _storages.format_of(base)
    if _storages.format_of(clone) == npu_format:
        return clone
    if not _storages.is_private(base):
        return torch_npu.npu_format_cast(clone, npu_format)
    # allow_internal_format has been turned off since, so no cast would give this format.
    like = {"dtype": base.dtype, "device": base.device, "acl_format": npu_format}
    clone = torch.ops.npu.unsafe_empty_with_format(base.shape, keep_format=True, **like)
    return torch.ops.npu.copy_memory_(clone, base, True)


def dtype_view() -> None:
    view = _trials.packed()[512:576].view(torch.float16)
    _trials.expect_same(copy.deepcopy(view), view)


def base_and_view_together() -> None:
    base = _trials.packed()
    view = base[512:576].view(torch.float16)
    base_copy, view_copy = copy.deepcopy((base, view))
    _trials.expect_same(view_copy, view)
    _trials.expect(view_copy.data_ptr() == base_copy.data_ptr() + 512, "they no longer alias")


def private_format() -> None:
    tensor = _trials.fractal(_trials.matrix(33, 40))
    clone = copy.deepcopy(tensor)
    _trials.expect_same(clone, tensor)
    _trials.expect(_storages.is_private(clone), "the format is lost")


def no_warning() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        copy.deepcopy(torch.ones(3))


PATCH = Patch(
    name="deepcopy",
    revision=1,
    fault="cannot deep-copy dtype views",
    edits=lambda: (
        Wrap("torch:UntypedStorage.__deepcopy__", _copy_untyped),
        Wrap("torch:TypedStorage._deepcopy", _copy_typed),
    ),
    reproducers=(dtype_view, base_and_view_together, private_format, no_warning),
)
