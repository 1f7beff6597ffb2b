"""`Module.to` and `Tensor.type` differ from stock torch's, mostly with no error.

```python
conv3d.to(memory_format=torch.channels_last_3d)  # It is ignored, even on the CPU.
x = torch.ones(2, device="npu:1")
x.type(x.type()).device  # The current device.
```

On a 910A or a 310P, `conv3d.to("npu")` rounds the weight to float16 and makes it float32.
`Module.to` also calls any attribute of yours that is named `cast_weight`. And `x.type(dtype)`
breaks a full-graph compile.

**Cause.** torch_npu replaces `Module.to` with an old copy that first calls `cast_weight` on each
module, to put weights in the formats that the device prefers. And it replaces `Tensor.type` with a
Python function.

**With the patch**, stock `Module.to` runs, after torch_npu's own `cast_weight`. One of yours that
takes a device is called in its place, as it is unpatched, so it can steer the formats. One that is
no function, or fails on a device, is passed over. A weight that would be rounded stays in a base
format. `Tensor.type` keeps the device, and can be compiled.

**Limits.**

- The NPU has no `channels_last_3d`, so that is still ignored for a module that is there or goes
  there.
- `x.type()` with no argument still breaks a full graph.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import is_from_torch_npu, samples, torch


def _type(
    original: Function, tensor: torch.Tensor, dtype: Any, non_blocking: bool, **kwargs: Any
) -> Any:
    if isinstance(dtype, torch.dtype) and not kwargs:
        return tensor.to(dtype, non_blocking)
    if dtype is None or tensor.device.type != "npu":
        return original(tensor, dtype, non_blocking, **kwargs)
    record_use("convert")
    with torch.npu.device(tensor.device):
        return original(tensor, dtype, non_blocking, **kwargs)


def _edits() -> Iterator[Wrap]:
    from . import _module_to  # It needs wrapt, which `npu-compat status` should not wait for.

    if is_from_torch_npu(torch.nn.Module.to):
        yield Wrap("torch:nn.Module.to", _module_to.to)
        yield Wrap("torch:nn.Module.npu", _module_to.npu)
    if is_from_torch_npu(torch.Tensor.type):
        yield Wrap("torch:Tensor.type", _type)


def channels_last_3d() -> None:
    weight = torch.nn.Conv3d(2, 2, 2).to(memory_format=torch.channels_last_3d).weight
    samples.expect(weight.is_contiguous(memory_format=torch.channels_last_3d), "it was ignored")


def own_cast_weight() -> None:
    layer = torch.nn.Linear(2, 2)
    layer.cast_weight = True
    samples.expect(torch.nn.Sequential(layer).npu().to("npu")[0].weight.is_npu, "it did not move")


def type_keeps_the_device() -> None:
    tensor = torch.ones(2).to(samples.second_device())
    samples.expect_same(tensor.type(tensor.type()), tensor)


PATCH = Patch(
    name="convert",
    fault="has a Module.to or a Tensor.type that differs from stock",
    edits=_edits,
    requires=("module",),
    symptoms=("sub_module.cast_weight(device)",),
    reproducers=(channels_last_3d, own_cast_weight, type_keeps_the_device),
    mends_wrong_results=True,
)
