"""With `torch.utils.serialization.config.save.use_pinned_memory_for_d2h = True`, `torch.save`
raises, gains nothing, or **loses half or more of a FRACTAL_NZ tensor's values, with no error**.

**Cause.** On 2.7.1 and 2.8.0, `Tensor.__reduce_ex__` has copied every tensor to pageable memory
before the setting is read. 2.9.0 cannot wait for its stream. Later releases copy a private format
as if it were a row of bytes, and wait once for every tensor.

**With the patch**, each byte goes once into pinned memory, in batches of 16 MiB with one wait each,
and the next batch is copied while the last is written. The saved values equal `tensor.cpu()`, and
an unpatched process loads the file. With the setting off, nothing is pinned.

**Limits.** torch's writer takes each storage in one piece, and computes its checksum as it does. So
a save needs 64 MiB of host memory at most only while no storage is over 32 MiB. Beyond that it
takes one buffer of the largest storage's size, which the allocator may round up to twice as much.

On 2.7.1 and 2.8.0, a pinned save has stock torch's layout: ties are kept, a small view saves its
whole storage, and a tensor loads onto the device that it came from. Tensors in a private format
still load onto the current device. A dtype view of one, and a subclass other than `Parameter`, are
saved as they are unpatched. The setting has no effect on legacy files, as in stock torch.
"""

from __future__ import annotations

import pickle
from typing import Any

from npu_compat import Patch
from npu_compat.helpers import samples
from npu_compat.helpers.modules import torch

from . import _zip
from ._switches import switch


def _turn_on() -> None:
    samples.need_torch("2.7")
    __import__("torch.utils.serialization.config")
    torch.utils.serialization.config.save.use_pinned_memory_for_d2h = True


def straight_into_one_pinned_buffer() -> None:
    import io
    from unittest import mock

    _turn_on()
    tensors, staged = [samples.packed(), samples.matrix().npu()], []

    class Writer(torch._C.PyTorchFileWriter):  # type: ignore[misc]
        def write_record(self, name: str, data: Any, size: int) -> None:
            staged.append(data)

    cpu = mock.Mock(wraps=torch.Tensor.cpu)
    with mock.patch.object(torch.Tensor, "cpu", lambda tensor: cpu(tensor)):
        torch.serialization._save(tensors, Writer(io.BytesIO()), pickle, 2, False)
    first, second = staged[-2:]
    pinned = torch.empty(0, dtype=torch.uint8).set_(first).is_pinned()
    samples.expect(pinned and not cpu.called, "the data went through pageable memory")
    adjoin = second.data_ptr() == first.data_ptr() + first.nbytes()
    samples.expect(adjoin, "each tensor took a pinned block")


def _expect_reloads(tensor: Any) -> None:
    samples.expect_same(samples.reloaded(tensor), tensor)


def private_format() -> None:
    _turn_on()
    _expect_reloads(samples.fractal(samples.matrix()))


def padded_private_format() -> None:
    _turn_on()
    _expect_reloads(samples.fractal(samples.matrix(33, 40)))


def dtype_view() -> None:
    _turn_on()
    _expect_reloads(samples.packed()[512:576].view(torch.float16))


PATCH = Patch(
    name="pinned",
    fault="mishandles use_pinned_memory_for_d2h",
    edits=lambda: [_zip.EDIT, switch("pinned")],
    symptoms=(
        "RuntimeError: Backend doesn't support synchronizing streams",
        "RuntimeError: size does not match, self was … bytes but src was … bytes",
    ),
    reproducers=(
        straight_into_one_pinned_buffer,
        private_format,
        padded_private_format,
        dtype_view,
    ),
)
