"""`Module.to` as stock torch has it, after torch_npu has chosen the weights' formats."""

from __future__ import annotations

import inspect
from typing import Any

import wrapt

from npu_compat import Function, record_use
from npu_compat.helpers import as_npu, stock, torch, torch_npu


class _WithoutChildren(wrapt.ObjectProxy):  # type: ignore[misc]
    """A module as `cast_weight` is to see it, which would call each child's method of that name."""

    def children(self) -> tuple[()]:
        return ()


def _is_steered(module: torch.nn.Module, device: torch.device | None) -> bool:
    """Call a `cast_weight` of the module's own, and say whether it was meant for a device."""
    own: Any = module.cast_weight
    if getattr(own, "__func__", None) is torch.nn.Module.cast_weight or not callable(own):
        return False
    try:
        own(device)
    except (AttributeError, TypeError):  # Such as one that takes a tensor, to read its dtype.
        if "device" in inspect.signature(own).parameters:
            raise
        return False
    return True


def _would_be_rounded(module: torch.nn.Module) -> bool:
    """On older chips, `cast_weight` takes a Conv3d's weight to float16, and then to float32."""
    if not isinstance(module, torch.nn.Conv3d) or torch.npu.is_jit_compile_false():
        return False
    exempt = getattr(torch_npu.utils._module, "CONV3D_SUPPORT_FP32_SOC_PREFIX", ())
    return not torch.npu.get_device_name().startswith(tuple(exempt))


def _choose_formats(module: torch.nn.Module, device: torch.device | None) -> None:
    if not _is_steered(module, device) and device is not None and device.type == "npu":
        if not _would_be_rounded(module):
            torch.nn.Module.cast_weight(_WithoutChildren(module), device)
        for child in module.children():
            _choose_formats(child, device)


def to(original: Function, module: torch.nn.Module, *args: Any, **kwargs: Any) -> torch.nn.Module:
    record_use("convert")
    device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    device = as_npu(device)
    if torch.npu.is_available():
        with torch.no_grad():
            _choose_formats(module, device)
    stock_to = stock("torch.nn.modules.module:Module.to")
    if memory_format is torch.channels_last:
        # Stock torch would raise for a weight of five dimensions, which torch_npu leaves alone.
        return stock_to(module, device, dtype, non_blocking)._apply(_as_channels_last)
    if memory_format is torch.channels_last_3d and _ends_up_on_the_npu(module, device):
        memory_format = None
    options = {} if memory_format is None else {"memory_format": memory_format}
    return stock_to(module, device, dtype, non_blocking, **options)


def _as_channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def _ends_up_on_the_npu(module: torch.nn.Module, device: torch.device | None) -> bool:
    if device is not None:
        return bool(device.type == "npu")
    return any(parameter.device.type == "npu" for parameter in module.parameters())


def npu(original: Function, module: torch.nn.Module, device: Any = None) -> torch.nn.Module:
    """Always name a device, so that the `module` patch calls `Module.to`."""
    return original(module, "npu" if device is None else device)
