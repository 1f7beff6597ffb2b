"""`copy.deepcopy` raises for a view of a tensor in another dtype.

```python
weights = torch.zeros(1024, dtype=torch.uint8).npu()
view = weights[512:576].view(torch.float16)
copy.deepcopy([weights, view])  # RuntimeError. On older releases, the view alone raises too.
```

**Cause.** torch_npu's `TypedStorage._deepcopy` copies a storage under the dtype that it was
allocated with, and remembers that typed copy. Stock torch copies and remembers the untyped storage.

**With the patch**, a copy has the dtype, bytes, strides, offset and aliasing that it would have on
the CPU. It is on the source's device and in its format. Each storage is copied once, on the device.

**Limits.**

- As on the CPU, copying a small view copies its whole storage.
- While `allow_internal_format` is off, a tensor in a private format comes back in a base format if
  it has 2^31 elements or more.
- A copy of packed int4 weights has the right values, in tiles of the usual width. Pack the weights
  again before you give them to a quantized operator.
"""

from __future__ import annotations

import copy
import warnings
from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import samples, stock, storages, torch, torch_npu

#: `copy_memory_` counts elements in a 32-bit integer.
_MOST_ELEMENTS = 2**31 - 1


def _copy_typed(original: Function, storage: torch.TypedStorage, memo: dict[Any, Any]) -> Any:
    return stock("torch.storage:TypedStorage._deepcopy")(storage, memo)


def _copy_untyped(original: Function, storage: torch.UntypedStorage, memo: dict[Any, Any]) -> Any:
    if not storages.is_on_npu(storage):
        return original(storage, memo)
    copies = memo.setdefault("torch", {})
    if storage._cdata not in copies:
        record_use("deepcopy")
        copies[storage._cdata] = _clone(storage)
    return copies[storage._cdata]


def _clone(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    if not storage.nbytes():
        return torch.empty(0, dtype=torch.uint8, device=storage.device).untyped_storage()
    if not storages.has_descriptor(storage):
        return storages.with_descriptor(storage).clone()
    base = storages.base_of(storage)
    if storages.is_private(base):
        return _clone_private(base).untyped_storage()
    # Cloning the base would reorder a transposed one, and fail for float8.
    if not base.is_contiguous() or base.dtype != storages.storage_dtype(base):
        return storages.as_bytes(base).clone().untyped_storage()
    clone, npu_format = base.clone(), storages.format_of(base)
    if storages.format_of(clone) != npu_format:
        clone = torch_npu.npu_format_cast(clone, npu_format)
    return clone.untyped_storage()


def _clone_private(base: torch.Tensor) -> torch.Tensor:
    npu_format = storages.format_of(base)
    if storages.uncastable_tiling(base):
        return torch_npu.npu_format_cast(storages.readable(base).to(base.device), npu_format)
    clone = base.clone()
    elements = storages.nbytes(base.untyped_storage()) // base.element_size()
    if storages.format_of(clone) == npu_format or elements > _MOST_ELEMENTS:
        return clone
    # allow_internal_format has been turned off since, so no cast would give this format.
    del clone
    clone = torch.ops.npu.unsafe_empty_with_format(
        base.shape, dtype=base.dtype, device=base.device, acl_format=npu_format, keep_format=True
    )
    return torch.ops.npu.copy_memory_(clone, base, True)


def _edits() -> list[Wrap]:
    return [
        Wrap("torch:UntypedStorage.__deepcopy__", _copy_untyped),
        Wrap("torch:TypedStorage._deepcopy", _copy_typed),
    ]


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
    edits=_edits,
    symptoms=("RuntimeError: Expected a Storage of type … or an UntypedStorage, but got type",),
    reproducers=(dtype_view, base_and_view_together, private_format, no_warning),
)
