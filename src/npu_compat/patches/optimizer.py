"""Stepping an optimizer whose parameters are all on the CPU starts the NPU.

To choose between the foreach and the plain implementation, torch asks which device types support
foreach, and torch_npu answers by reading the device's name. While the device is not started, no
parameter can be on it, and torch's own answer serves.
"""

from __future__ import annotations

from typing import Any

from .._edits import Function, Wrap
from .._patch import Patch
from . import _trials
from ._torch import torch, torch_npu


def _foreach_devices(original: Function) -> Any:
    if torch_npu.npu.is_initialized():
        return original()
    return torch.utils._foreach_utils._get_foreach_kernels_supported_devices()


def step_on_the_cpu() -> None:
    weight = torch.nn.Parameter(torch.ones(1))
    weight.grad = torch.ones(1)
    torch.optim.AdamW([weight]).step()
    _trials.expect(not torch.npu.is_initialized(), "the NPU was started")


PATCH = Patch(
    name="optimizer",
    revision=1,
    fault="starts the NPU to step an optimizer on the CPU",
    edits=lambda: [
        Wrap("torch.optim.optimizer:_get_foreach_kernels_supported_devices", _foreach_devices)
    ],
    reproducers=(step_on_the_cpu,),
)
