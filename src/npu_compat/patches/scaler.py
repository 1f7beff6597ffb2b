"""`torch.npu.amp.GradScaler` cannot resume from the state of a stock scaler. On older releases
`ShardedGradScaler` does not take `device`; and with gradients offloaded to the CPU, **a rank can
miss another's overflow**, and step while that one does not.

**Cause.** torch_npu's scaler has an option of its own, `dynamic`, and expects it in every state. It
puts its own class in `ShardedGradScaler`'s place, as some chips report overflow by a flag. That
class copies the ranks' verdict to the CPU before it has waited for it.

**With the patch**, a state without `dynamic` leaves that option as it is. `ShardedGradScaler` takes
a device, first or by keyword, as in stock torch; it still finds the device from the loss. The
verdict stays on the NPU, where it is waited for.
"""

from __future__ import annotations

import sys
from typing import Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.helpers import samples
from npu_compat.helpers.modules import is_from_torch_npu, torch


def _load_state(original: Function, scaler: Any, state: Any) -> Any:
    if state and "dynamic" not in state and hasattr(scaler, "_dynamic"):
        record_use("scaler")
        state = {**state, "dynamic": scaler._dynamic}
    return original(scaler, state)


def _init_sharded(
    original: Function, self: Any, *args: Any, device: Any = None, **kwargs: Any
) -> Any:
    if args and isinstance(args[0], (str, torch.device)):
        device, args = args[0], args[1:]
    if device is not None:
        record_use("scaler")
    return original(self, *args, **kwargs)


def _overflows(original: Function, scaler: Any, *args: Any, **kwargs: Any) -> Any:
    flags, device = original(scaler, *args, **kwargs), scaler._scale.device
    if device.type != "npu" or not any(it.is_cpu for it in flags.values()):
        return flags
    record_use("scaler")
    return {key: it.to(device) if it.is_cpu else it for key, it in flags.items()}


def _edits() -> list[Wrap]:
    edits = [Wrap("torch_npu.npu.amp:GradScaler.load_state_dict", _load_state)]
    module = sys.modules.get("torch.distributed.fsdp.sharded_grad_scaler")
    sharded: Any = getattr(module, "ShardedGradScaler", None)
    if is_from_torch_npu(sharded) and "device" not in sharded.__init__.__code__.co_varnames:
        owner = f"{sharded.__module__}:{sharded.__name__}"
        edits.append(Wrap(f"{owner}.__init__", _init_sharded, new_signature=True))
        edits.append(Wrap(f"{owner}._unscale_grads_", _overflows))
    return edits


def resumes_from_a_stock_state() -> None:
    scaler = torch.npu.amp.GradScaler()
    state = {**scaler.state_dict(), "scale": 8.0}
    state.pop("dynamic", None)
    scaler.load_state_dict(state)
    samples.expect(scaler.get_scale() == 8, "the scale was not loaded")


def sharded_takes_a_device() -> None:
    samples.need_torch("2.3")
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    samples.expect(ShardedGradScaler(device="npu", init_scale=4).get_scale() == 4, "wrong scale")


PATCH = Patch(
    name="scaler",
    fault="has gradient scalers that refuse stock's state or arguments",
    edits=_edits,
    symptoms=(
        "KeyError: 'dynamic'",
        "ShardedGradScaler.__init__() got an unexpected keyword argument 'device'",
    ),
    reproducers=(resumes_from_a_stock_state, sharded_takes_a_device),
)
