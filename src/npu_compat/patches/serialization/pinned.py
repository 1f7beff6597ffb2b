"""A pinned save raises, gains nothing, or **loses half or more of a FRACTAL_NZ tensor's values,
with no error**.

```python
torch.utils.serialization.config.save.use_pinned_memory_for_d2h = True
torch.save(torch_npu.npu_format_cast(weight, 29), "weight.pt")
torch.load("weight.pt")  # Wrong values, on 2.10.0.post4 and 2.13.0.
```

**Cause.** On 2.7.1 and 2.8.0, `Tensor.__reduce_ex__` has copied every tensor to pageable memory
before the setting is read. 2.9.0 cannot wait for its stream. Later releases copy a private format
as if it were a row of bytes, and wait once for every tensor.

**With the patch**, the data goes straight into pinned memory, in batches of 16 MiB with one wait
each. The next batch is copied while the last is written. The saved values equal `tensor.cpu()`, and
an unpatched process loads the file. With the setting off, nothing is pinned.

**Limits.**

- A save takes at most 64 MiB of host memory only while no storage is over 32 MiB. Beyond that it
  takes one buffer of the largest storage's size, which the allocator may round up to twice as much.
- The setting has no effect on legacy files, as in stock torch.
- On 2.7.1 and 2.8.0, a pinned save has stock torch's layout: ties are kept, a small view saves its
  whole storage, and a tensor loads onto the device that it came from.
- There, a tensor in a private format still loads onto the current device.
- There, a dtype view of such a tensor, and a subclass other than `Parameter`, are saved as copies, as they
  are with the setting off.
"""  # noqa: E501

from __future__ import annotations

import importlib
import io
from typing import Any

from npu_compat import Edit, Patch
from npu_compat.helpers import samples, torch

from ._switches import switch


def _edits() -> list[Edit]:
    from . import _zip

    return [_zip.EDIT, switch("pinned")]


def _turn_on() -> None:
    samples.need_torch("2.7")
    config = importlib.import_module("torch.utils.serialization.config")
    config.save.use_pinned_memory_for_d2h = True


def straight_into_one_pinned_buffer() -> None:
    from unittest import mock

    _turn_on()
    given = []

    def write_record(writer: Any, name: str, data: Any, size: int) -> None:
        if name.startswith("data/"):
            given.append(data)

    tensors = [samples.packed(), samples.matrix().npu()]
    cpu = mock.Mock(wraps=torch.Tensor.cpu)
    watching_cpu = mock.patch.object(torch.Tensor, "cpu", lambda tensor: cpu(tensor))
    with watching_cpu, mock.patch.object(torch._C.PyTorchFileWriter, "write_record", write_record):
        torch.save(tensors, io.BytesIO())
    first, second = given
    are_pinned = first.is_pinned("npu") and second.is_pinned("npu")
    samples.expect(are_pinned and not cpu.called, "the data went through pageable memory")
    samples.expect(first.data_ptr() == second.data_ptr(), "each tensor took a pinned block")


def _expect_reloads(tensor: torch.Tensor) -> None:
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
    edits=_edits,
    symptoms=(
        "RuntimeError: Backend doesn't support synchronizing streams",
        "in _npu_save\nRuntimeError: size does not match, self was … bytes but src was … bytes",
    ),
    reproducers=(
        straight_into_one_pinned_buffer,
        private_format,
        padded_private_format,
        dtype_view,
    ),
    mends_wrong_results=True,
)
