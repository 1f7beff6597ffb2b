"""`Module.to` as stock torch has it, after torch_npu has chosen the weights' formats."""

from __future__ import annotations

from typing import Any

import wrapt

from npu_compat import Function, record_use
from npu_compat.helpers import as_npu, stock, torch


class _WithoutChildren(wrapt.ObjectProxy):  # type: ignore[misc]
    """A module as `cast_weight` is to see it, which would call each child's method of that name."""

    def children(self) -> tuple[()]:
        return ()


def to(original: Function, module: torch.nn.Module, *args: Any, **kwargs: Any) -> torch.nn.Module:
    record_use("convert")
    device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    device = as_npu(device)
    if device is not None and device.type == "npu" and torch.npu.is_available():
        with torch.no_grad():
            for part in module.modules():
                torch.nn.Module.cast_weight(_WithoutChildren(part), device)
    if memory_format is torch.channels_last_3d and _ends_up_on_the_npu(module, device):
        memory_format = None
    options = {} if memory_format is None else {"memory_format": memory_format}
    stock_to = stock("torch.nn.modules.module:Module.to")
    return stock_to(module, device, dtype, non_blocking, **options)


def _ends_up_on_the_npu(module: torch.nn.Module, device: torch.device | None) -> bool:
    if device is not None:
        return bool(device.type == "npu")
    return any(parameter.device.type == "npu" for parameter in module.parameters())


def npu(original: Function, module: torch.nn.Module, device: Any = None) -> torch.nn.Module:
    """Always name a device, so that the `module` patch calls `Module.to`."""
    return original(module, "npu" if device is None else device)
