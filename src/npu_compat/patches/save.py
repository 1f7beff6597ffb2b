"""Saving or pickling an NPU tensor gives wrong values, raises KeyError, or holds device memory.

Each cause is told where it is mended: private formats in `_legacy_format`, out-of-date descriptors
in `_storages`, and held memory in `_picklers`. float8 fails on 2.7.1 and 2.8.0 because their
`Tensor.__reduce_ex__` asks for a storage class that such dtypes do not have.
"""

from __future__ import annotations

import gc
import pickle
from typing import Any

from .._edits import Function, Wrap
from .._patch import Patch
from . import _legacy_format, _picklers, _stock_form, _storages, _trials
from ._torch import torch


def _reduce_ex(original: Function, tensor: Any, protocol: int) -> Any:
    if tensor.is_cpu or tensor.dtype not in torch.storage._new_dtypes():
        return original(tensor, protocol)
    return _stock_form.reduce(tensor, protocol)


def _edits() -> list[Wrap]:
    edits = [_picklers.LET_GO_EDIT]
    if _stock_form.is_overridden():
        edits.append(Wrap(_stock_form.TARGET, _reduce_ex))
    return [*edits, *_legacy_format.edits(), *_storages.WHOLE_STORAGE_EDITS]


def private_format_by_pickle() -> None:
    tensor = _trials.fractal(_trials.matrix())
    _trials.expect_same(pickle.loads(pickle.dumps(tensor)).cpu(), tensor.cpu())


def private_format_in_legacy_file() -> None:
    tensor = _trials.fractal(_trials.matrix())
    loaded = _trials.reloaded(tensor, _use_new_zipfile_serialization=False)
    _trials.expect_same(loaded.cpu(), tensor.cpu())


def float8() -> None:
    _trials.need_torch("2.7")
    source = _trials.packed()
    loaded = _trials.reloaded(source.view(torch.float8_e4m3fn))
    _trials.expect_same(loaded.view(torch.uint8), source)


def dtype_view_saved_twice() -> None:
    view = torch.arange(64.0).npu().view(torch.uint8)[8:24]
    _trials.expect_same(_trials.reloaded(_trials.reloaded(view)), view)


def frees_device_memory() -> None:
    gc.disable()
    _trials.saved(_trials.packed())
    _trials.expect(not torch.npu.memory_allocated(), "memory is held until the next collection")


PATCH = Patch(
    name="save",
    revision=1,
    fault="saves some tensors wrongly, or holds their memory",
    edits=_edits,
    reproducers=(
        private_format_by_pickle,
        private_format_in_legacy_file,
        float8,
        dtype_view_saved_twice,
        frees_device_memory,
    ),
    unaffected=("<2.6",),
)
