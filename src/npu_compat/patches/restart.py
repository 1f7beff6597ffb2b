"""`restart_device` has no `disable_tensor_unsafe_check` argument.

A rebuild does two things before the restart: it marks the device's tensors unsafe, and it recovers
the streams. With the new argument set, this recovers the streams and asks for a plain restart.
"""

from __future__ import annotations

import inspect
from typing import Any

from .._edits import Function, Wrap
from .._patch import Patch
from . import _trials
from ._torch import torch, torch_npu

ARGUMENT = "disable_tensor_unsafe_check"


def _restart_device(
    original: Function,
    device_id: int,
    rebuild_all_resources: bool = False,
    disable_tensor_unsafe_check: bool = False,
) -> Any:
    if not (rebuild_all_resources and disable_tensor_unsafe_check):
        return original(device_id, rebuild_all_resources)
    torch_npu.npu._lazy_init()
    torch_npu.npu._recovery._recovery_all_npu_stream(device_id)
    return original(device_id, False)


def _edits() -> list[Wrap]:
    if not hasattr(torch_npu.npu, "restart_device"):
        return []
    owners = ("torch_npu.npu", "torch_npu.npu._recovery")
    return [Wrap(f"{it}:restart_device", _restart_device, new_signature=True) for it in owners]


def takes_the_argument() -> None:
    _trials.need(hasattr(torch_npu.npu, "restart_device"), "restart_device")
    for owner in (torch_npu.npu, torch_npu.npu._recovery):
        parameters = inspect.signature(owner.restart_device).parameters
        _trials.expect(ARGUMENT in parameters, f"restart_device has no {ARGUMENT}")


def leaves_tensors_safe() -> None:
    from .. import simulator

    _trials.need(simulator.is_running(), "the simulator, as it restarts the device")
    _trials.need(hasattr(torch_npu.npu, "restart_device"), "restart_device")
    recovery = torch_npu.npu._recovery
    torch.npu.set_device(0)
    tensor = torch.ones(2).npu()
    torch_npu.npu.restart_device(0, rebuild_all_resources=True, disable_tensor_unsafe_check=True)
    _trials.expect(recovery.check_npu_tensor_is_safe(tensor), "the tensor is marked unsafe")
    _trials.expect(not recovery.get_npu_tensor_unsafe_check_flag(), "the check is turned on")


PATCH = Patch(
    name="restart",
    revision=1,
    fault=f"lacks restart_device's {ARGUMENT}",
    edits=_edits,
    reproducers=(takes_the_argument, leaves_tensors_safe),
    unaffected=(">=2.7.1.post8,<2.7.2", ">=2.9.0.post6,<2.9.1", ">=2.10.0.post4"),
)
