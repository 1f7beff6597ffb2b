"""`copy.deepcopy` of a view such as `weights[512:576].view(torch.float16)` raises: alone on older
releases, and together with its base on all.

**Cause.** torch_npu's `TypedStorage._deepcopy` copies a storage under the dtype that it was
allocated with, and remembers that typed copy. Stock torch copies and remembers the untyped storage.

**With the patch**, a copy has the dtype, bytes, strides, offset and aliasing that it would have on
the CPU. It is on the source's device and in its format. Each storage is copied once, on the device.

**Limits.** As on the CPU, copying a small view copies its whole storage. While
`allow_internal_format` is off, a private format of 2^31 elements or more is copied into a base
format.
"""

from __future__ import annotations

import copy
import warnings
from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import samples, storages
from npu_compat.helpers.modules import stock, torch, torch_npu


def _copy_typed(original: Function, storage: Any, memo: dict[Any, Any]) -> Any:
    return stock("torch.storage:TypedStorage._deepcopy")(storage, memo)


def _copy_untyped(original: Function, storage: Any, memo: dict[Any, Any]) -> Any:
    if not storages.is_on_npu(storage):
        return original(storage, memo)
    copies = memo.setdefault("torch", {})
    if storage._cdata not in copies:
        record_use("deepcopy")
        copies[storage._cdata] = _clone(storage).untyped_storage()
    return copies[storage._cdata]


def _clone(storage: Any) -> Any:
    if not storage.nbytes():
        return torch.empty(0, dtype=torch.uint8, device=storage.device)
    base = storages.base_of(storage)
    clones_bytes = base.is_contiguous() and base.dtype == storages.storage_dtype(base)
    if not clones_bytes and not storages.is_private(base):
        return storages.as_bytes(base).clone()
    clone, npu_format = base.clone(), storages.format_of(base)
    if storages.format_of(clone) == npu_format:
        return clone
    if not storages.is_private(base):
        return torch_npu.npu_format_cast(clone, npu_format)
    # allow_internal_format has been turned off since, so no cast would give this format.
    if storage.nbytes() // base.element_size() >= 1 << 31:  # `copy_memory_` counts in an int.
        return clone
    del clone
    like = {"dtype": base.dtype, "device": base.device, "acl_format": npu_format}
    clone = torch.ops.npu.unsafe_empty_with_format(base.shape, keep_format=True, **like)
    return torch.ops.npu.copy_memory_(clone, base, True)


def dtype_view() -> None:
    view = samples.packed()[512:576].view(torch.float16)
    samples.expect_same(copy.deepcopy(view), view)


def base_and_view_together() -> None:
    base = samples.packed()
    view = base[512:576].view(torch.float16)
    base_copy, view_copy = copy.deepcopy((base, view))
    samples.expect_same(view_copy, view)
    samples.expect(view_copy.data_ptr() == base_copy.data_ptr() + 512, "they no longer alias")


def private_format() -> None:
    tensor = samples.fractal(samples.matrix(33, 40))
    clone = copy.deepcopy(tensor)
    samples.expect_same(clone, tensor)
    samples.expect(storages.is_private(clone), "the format is lost")


def no_warning() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        copy.deepcopy(torch.ones(3))


PATCH = Patch(
    name="deepcopy",
    fault="cannot deep-copy dtype views",
    edits=lambda: (
        Wrap("torch:UntypedStorage.__deepcopy__", _copy_untyped),
        Wrap("torch:TypedStorage._deepcopy", _copy_typed),
    ),
    symptoms=("RuntimeError: Expected a Storage of type … or an UntypedStorage, but got type",),
    reproducers=(dtype_view, base_and_view_together, private_format, no_warning),
)
