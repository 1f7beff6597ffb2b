"""`use_pinned_memory_for_d2h` does nothing, raises, or makes `torch.save` write wrong values.

On 2.7.1 and 2.8.0, `Tensor.__reduce_ex__` has copied every tensor to pageable memory before the
setting is read. Later releases copy a private format's tiles as if they were rows, and take a new
pinned block for every size of tensor. This leaves the data on the device while the tensors are
pickled, and `_staging` then writes it.
"""

from __future__ import annotations

import pickle
from typing import Any

from .._edits import Function, Wrap
from .._patch import Patch
from . import _legacy_format, _staging, _stock_form, _storages, _trials
from ._torch import torch


def _reduce_ex(original: Function, tensor: Any, protocol: int) -> Any:
    writer = _staging.thread.writer
    if writer is None or tensor.device.type != "npu":
        return original(tensor, protocol)
    if _storages.is_private(tensor) and _saves_copies(original, tensor.device):
        storage = tensor.untyped_storage()
        if tensor.dtype != _storages.base_of(storage).dtype:
            return original(tensor, protocol)
        # torch_npu restores a format only from a storage that is loaded on the CPU.
        writer.as_host.add(storage._cdata)
    return _stock_form.reduce(tensor, protocol)


def _saves_copies(reduce_ex: Function, device: Any) -> bool:
    """Whether torch_npu's override is in force, with nothing that replaces it."""
    return reduce_ex(torch.empty(0, device=device), 2)[0] is not torch._utils._rebuild_tensor_v2


def _edits() -> list[Wrap]:
    edits = [_staging.EDIT, *_storages.WHOLE_STORAGE_EDITS]
    if _stock_form.is_overridden():
        # An object that is being saved may call `pickle` on a tensor of its own.
        edits += [Wrap(_stock_form.TARGET, _reduce_ex), *_legacy_format.edits()]
    return edits


def _turn_on() -> None:
    _trials.need_torch("2.7")
    __import__("torch.utils.serialization.config")
    torch.utils.serialization.config.save.use_pinned_memory_for_d2h = True


def straight_into_one_pinned_buffer() -> None:
    from unittest import mock

    _turn_on()
    tensors, writer = [_trials.packed(), _trials.matrix().npu()], mock.Mock()
    cpu = mock.Mock(wraps=torch.Tensor.cpu)
    with mock.patch.object(torch.Tensor, "cpu", lambda tensor: cpu(tensor)):
        torch.serialization._save(tensors, writer, pickle, 2, False)
    staged = [call[0][1] for call in writer.write_record.call_args_list[-len(tensors) :]]
    pinned = all(torch.empty(0, dtype=torch.uint8).set_(it).is_pinned() for it in staged)
    _trials.expect(pinned and not cpu.called, "the data went through pageable memory")
    _trials.expect(len({it.data_ptr() for it in staged}) == 1, "each tensor took a pinned block")


def _expect_reloads(tensor: Any) -> None:
    _trials.expect_same(_trials.reloaded(tensor), tensor)


def private_format() -> None:
    _turn_on()
    _expect_reloads(_trials.fractal(_trials.matrix()))


def padded_private_format() -> None:
    _turn_on()
    _expect_reloads(_trials.fractal(_trials.matrix(33, 40)))


def dtype_view() -> None:
    _turn_on()
    _expect_reloads(_trials.packed()[512:576].view(torch.float16))


PATCH = Patch(
    name="pinned",
    revision=1,
    fault="mishandles use_pinned_memory_for_d2h",
    edits=_edits,
    reproducers=(
        straight_into_one_pinned_buffer,
        private_format,
        padded_private_format,
        dtype_view,
    ),
    unaffected=("<2.7",),
)
