"""`Module.to` ignores `channels_last_3d`, and calls any attribute of yours that is named
`cast_weight`. `x.type(x.type())` moves a tensor to the current device, and `x.type(dtype)` breaks a
full-graph compile.

**Cause.** torch_npu replaces `Module.to` with an old copy that first calls `cast_weight` on each
module, to put weights in the formats that the device prefers. And it replaces `Tensor.type` with a
Python function.

**With the patch**, stock `Module.to` runs, after torch_npu's own `cast_weight` and never yours.
`Tensor.type` keeps the device, and can be compiled.

**Why it is on request.** A `cast_weight` that was written to steer torch_npu is no longer called.

**Limits.** The NPU has no `channels_last_3d`, so it is still ignored for a module that is there or
goes there. `x.type()` with no argument still breaks a full graph.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import samples
from npu_compat.helpers.modules import as_npu, is_from_torch_npu, stock, torch


class _WithoutChildren:
    """A module as `cast_weight` is to see it, which would call each child's method of that name."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattribute__(self, name: str) -> Any:
        module = object.__getattribute__(self, "_module")
        return tuple if name == "children" else getattr(module, name)


def _to(original: Function, module: Any, *args: Any, **kwargs: Any) -> Any:
    record_use("convert")
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
    device = as_npu(device)
    if device is not None and device.type == "npu" and torch.npu.is_available():
        with torch.no_grad():
            for part in module.modules():
                torch.nn.Module.cast_weight(_WithoutChildren(part), device)
    places = (it.device for it in module.parameters()) if device is None else [device]
    if layout is torch.channels_last_3d and any(it.type == "npu" for it in places):
        layout = None
    options = {} if layout is None else {"memory_format": layout}
    return stock("torch.nn.modules.module:Module.to")(
        module, device, dtype, non_blocking, **options
    )


def _npu(original: Function, module: Any, device: Any = None) -> Any:
    """Given a device, the `module` patch calls `Module.to`."""
    return original(module, "npu" if device is None else device)


def _type(original: Function, tensor: Any, dtype: Any, non_blocking: bool, **kwargs: Any) -> Any:
    if isinstance(dtype, torch.dtype) and not kwargs:
        return tensor.to(dtype, non_blocking)
    if dtype is None or tensor.device.type != "npu":
        return original(tensor, dtype, non_blocking, **kwargs)
    record_use("convert")
    with torch.npu.device(tensor.device):
        return original(tensor, dtype, non_blocking, **kwargs)


def _edits() -> Iterator[Wrap]:
    if is_from_torch_npu(torch.nn.Module.to):
        yield Wrap("torch:nn.Module.to", _to)
        yield Wrap("torch:nn.Module.npu", _npu)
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
    default=False,
)
