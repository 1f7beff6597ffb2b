"""`restart_device` has no `disable_tensor_unsafe_check` argument.

```python
torch.npu.restart_device(0, rebuild_all_resources=True, disable_tensor_unsafe_check=True)
# TypeError
```

**Cause.** The argument is newer than the release. A rebuild does two things before the restart: it
marks the device's tensors unsafe, and it recovers the streams.

**With the patch**, `torch_npu.npu.restart_device` and `torch_npu.npu._recovery.restart_device` take
it. When it is set, a rebuild recovers the streams, but marks no tensor unsafe and leaves the
unsafe-check flag alone.

**Limits.** A name that was imported with `from ... import restart_device` before the patch was
applied keeps the old function.
"""

from __future__ import annotations

import inspect
from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import machine, samples, torch, torch_npu

ARGUMENT = "disable_tensor_unsafe_check"


def _restart_device(
    original: Function,
    device_id: int,
    rebuild_all_resources: bool = False,
    disable_tensor_unsafe_check: bool = False,
) -> Any:
    if not (rebuild_all_resources and disable_tensor_unsafe_check):
        return original(device_id, rebuild_all_resources)
    record_use("restart")
    torch_npu.npu._lazy_init()
    torch_npu.npu._recovery._recovery_all_npu_stream(device_id)
    return original(device_id, False)


def _edits() -> list[Wrap]:
    if not hasattr(torch_npu.npu, "restart_device"):
        return []
    owners = ("torch_npu.npu", "torch_npu.npu._recovery")
    return [
        Wrap(f"{owner}:restart_device", _restart_device, new_signature=True) for owner in owners
    ]


def takes_the_argument() -> None:
    samples.need(hasattr(torch_npu.npu, "restart_device"), "restart_device")
    for owner in (torch_npu.npu, torch_npu.npu._recovery):
        parameters = inspect.signature(owner.restart_device).parameters
        samples.expect(ARGUMENT in parameters, f"restart_device has no {ARGUMENT}")


def leaves_tensors_safe() -> None:
    samples.need(machine.is_simulated(), "the simulator, as it restarts the device")
    samples.need(hasattr(torch_npu.npu, "restart_device"), "restart_device")
    recovery = torch_npu.npu._recovery
    torch.npu.set_device(0)
    tensor = torch.ones(2).npu()
    torch_npu.npu.restart_device(0, rebuild_all_resources=True, disable_tensor_unsafe_check=True)
    samples.expect(recovery.check_npu_tensor_is_safe(tensor), "the tensor is marked unsafe")
    samples.expect(not recovery.get_npu_tensor_unsafe_check_flag(), "the check is turned on")


PATCH = Patch(
    name="restart",
    fault=f"lacks restart_device's {ARGUMENT}",
    edits=_edits,
    symptoms=(f"restart_device() got an unexpected keyword argument '{ARGUMENT}'",),
    reproducers=(takes_the_argument, leaves_tensors_safe),
)
