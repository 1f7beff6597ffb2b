"""A FRACTAL_NZ tensor **comes back with wrong values and no error** from `pickle`, a legacy file or
`torch.distributed.checkpoint.async_save`. `torch_npu.utils.save_async` can save stale values.
float8 cannot be saved, and device memory stays in use after `torch.save` until the next garbage
collection.

**Cause.** The legacy format and `UntypedStorage.copy_` take a storage's raw bytes, which are tiles.
`save_async` reads on a stream that waits for no other. 2.7.1 and 2.8.0 ask for a storage class that
float8 does not have. And the pickler class that `torch.save` defines is in a reference cycle with
the storages.

**With the patch**, a storage gives and takes rows through `copy_`, `to`, `clone`, `tolist` and
every file format. `save_async` first waits for the caller's stream. float8 saves, pickling works in
JIT mode, and memory is freed at once. A file that holds a private format is marked as
[sound](checkpoints.md), in a way that every reader ignores.

**Limits.** Where a release really writes legacy files, such a file gives its tensors back in a base
format. Raw tiles can still be seen by indexing a storage, through `data_ptr()` or DLPack, and in a
view whose dtype has another width; cast to a base format first.
"""

from __future__ import annotations

import gc
import pickle
from typing import Any

from npu_compat import Edit, Function, Patch, Wrap, record_use
from npu_compat.helpers import samples
from npu_compat.helpers.modules import is_started, torch, torch_npu

from . import _host, _legacy, _reduce, _zip
from ._switches import switch


def _save_async(original: Function, *args: Any, **kwargs: Any) -> Any:
    if is_started():
        record_use("save")
        torch.npu.current_stream().synchronize()
    return original(*args, **kwargs)


def _edits() -> list[Edit]:
    edits = [_zip.EDIT, *_legacy.EDITS, *_host.SAVING_EDITS, *_host.COPYING_EDITS]
    if _reduce.is_overridden():
        edits.append(_reduce.EDIT)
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
        frees_device_memory,
    ),
)
