"""A FRACTAL_NZ tensor **comes back with wrong values and no error** from `pickle`, a legacy file or
`torch.distributed.checkpoint.async_save`.

```python
tiled = torch_npu.npu_format_cast(weight, 29)
pickle.loads(pickle.dumps(tiled))  # Scrambled, on 2.10.0.post4 and 2.13.0.
```

On 2.7.1 and 2.8.0, **tied weights and overlapping views are saved as separate copies**, and a subclass
comes back as `Tensor`, even on the CPU. So it loses its class on the way from a `DataLoader` worker.

There are three more faults in saving. `torch_npu.utils.save_async` can save stale values. float8
cannot be saved. And device memory stays in use after `torch.save`, until a garbage collection.

**Cause.** The legacy format and `UntypedStorage.copy_` take a storage's raw bytes, which are tiles.
`save_async` reads on a stream that waits for no other. 2.7.1 and 2.8.0 copy each tensor to the host by
itself, and ask for a storage class that float8 does not have. The pickler class that `torch.save` defines is in a reference cycle with the
storages.

**With the patch:**

- A storage gives and takes rows, through `copy_`, `to`, `clone`, `tolist` and every file format.
  Packed int4 weights are untiled on the host, since the device cannot cast them.
- Tensors that overlap are saved as views of one copy, and [`load`](#load) ties them on the device. Any
  other view still saves small. A subclass is kept, so under `weights_only=True` it must be allowed.
- `save_async` first waits for the caller's stream, and takes a `Path`.
- float8 saves, pickling works in JIT mode, and memory is freed at once.
- A file that holds a private format is marked as [sound](checkpoints.md). Every reader ignores the
  mark.

**Limits.**

- A legacy file gives its tensors back in a base format, on the releases that really write one.
- Raw tiles can still be seen by indexing a storage, through `data_ptr()` or DLPack, and in a view
  whose dtype has another width. Cast to a base format first.
- Packed int4 weights load with the right values, in tiles of the usual width. Pack the weights
  again before you give them to a quantized operator.
- On torch 2.1, packed int4 weights cannot be read right, so to save or copy them raises.
- Views of one storage in two dtypes come back untied, where stock torch refuses them.
"""  # noqa: E501

from __future__ import annotations

import gc
import os
import pickle
from typing import Any

from npu_compat import Edit, Function, Patch, Wrap, record_use
from npu_compat.helpers import is_started, samples, torch, torch_npu

from ._switches import switch


def _save_async(original: Function, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
    if is_started():
        record_use("save")
        torch.npu.current_stream().synchronize()
    # Its thread would fail on a `Path`, and no file would be written.
    return original(obj, os.fspath(f) if isinstance(f, os.PathLike) else f, *args, **kwargs)


def _edits() -> list[Edit]:
    from . import _host, _legacy, _reduce, _zip

    edits = [_zip.EDIT, *_legacy.EDITS, *_host.SAVING_EDITS, *_host.COPYING_EDITS]
    if _reduce.is_overridden():
        edits += [_reduce.EDIT, _zip.SAVE_ASYNC_EDIT]
    if hasattr(torch_npu.utils, "save_async"):
        edits.append(Wrap("torch_npu.utils:save_async", _save_async))
    return [*edits, switch("save")]


def private_format_by_pickle() -> None:
    tensor = samples.fractal(samples.matrix())
    samples.expect_same(pickle.loads(pickle.dumps(tensor)).cpu(), tensor.cpu())


def private_format_in_legacy_file() -> None:
    tensor = samples.fractal(samples.matrix())
    loaded = samples.reloaded(tensor, _use_new_zipfile_serialization=False)
    samples.expect_same(loaded.cpu(), tensor.cpu())


def private_format_by_storage_copy() -> None:
    tensor = samples.fractal(samples.matrix())
    copied = torch.zeros_like(samples.matrix())
    copied.untyped_storage().copy_(tensor.untyped_storage())
    samples.expect_same(copied, samples.matrix())


def float8() -> None:
    samples.need_torch("2.7")
    source = samples.packed()
    loaded = samples.reloaded(source.view(torch.float8_e4m3fn))
    samples.expect_same(loaded.view(torch.uint8), source)


def dtype_view_saved_twice() -> None:
    view = torch.arange(64.0).npu().view(torch.uint8)[8:24]
    samples.expect_same(samples.reloaded(samples.reloaded(view)), view)


def tied_weights() -> None:
    weight = samples.matrix().npu()
    first, second = torch.load(samples.saved([weight, weight.detach()]), "cpu", weights_only=False)
    samples.expect(first.data_ptr() == second.data_ptr(), "they were saved as two copies")


def frees_device_memory() -> None:
    gc.disable()
    samples.saved(samples.packed())
    samples.expect(not torch.npu.memory_allocated(), "memory is held until the next collection")


PATCH = Patch(
    name="save",
    fault="saves some tensors wrongly, or holds their memory",
    edits=_edits,
    symptoms=("KeyError: 'dtype torch.… is not recognized'",),
    reproducers=(
        private_format_by_pickle,
        private_format_in_legacy_file,
        private_format_by_storage_copy,
        float8,
        dtype_view_saved_twice,
        tied_weights,
        frees_device_memory,
    ),
    mends_wrong_results=True,
)
