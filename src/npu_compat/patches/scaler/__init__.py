"""torch_npu's gradient scalers refuse what stock torch's take. So with `fp16=True`, transformers'
`Trainer` dies at its first step.

```python
scaler = torch.npu.amp.GradScaler()
scaler.step(torch.optim.AdamW(model.parameters(), fused=True))  # TypeError
scaler.load_state_dict(torch.amp.GradScaler("cpu").state_dict())  # KeyError
ShardedGradScaler(device="npu")  # TypeError, on older releases.
```

Under stock's `torch.amp.GradScaler`, **fused AdamW takes the step that overflowed, and the weights
become NaN**. Its other steps use gradients that are still scaled.

On those older releases, with gradients offloaded to the CPU, **a rank can also miss another's
overflow**, and step while that one does not.

**Cause.** torch_npu's scaler passes itself to a fused optimizer as `grad_scaler=`, which torch's
own optimizers no longer take. It has an option of its own, `dynamic`, and expects it in every
state. Its `ShardedGradScaler` copies the ranks' verdict to the CPU before it has waited for it.
Its kernel for fused AdamW reads neither the scale nor the verdict.

**With the patch:**

- Fused AdamW gets unscaled gradients, and is not stepped after an overflow. To know that takes one
  wait for the device, as it does for any optimizer that is not fused. `fallbacks` needs none.
- An optimizer that does not take `grad_scaler=` gets unscaled gradients, and is not stepped after
  an overflow.
- A state without `dynamic` leaves that option as it is.
- `ShardedGradScaler` takes a device, first or by keyword. It still finds the device from the loss.
- The ranks' verdict stays on the NPU, where it is waited for.

**Limits.** Parameters in float16 are refused with a fused optimizer too, as they are with others.
"""

from __future__ import annotations

import inspect
import sys
from typing import TYPE_CHECKING, Any

from npu_compat import Function, Patch, Wrap, record_use
from npu_compat.faults.values import fused_adamw_after_an_overflow
from npu_compat.helpers import is_from_torch_npu, samples, torch

if TYPE_CHECKING:
    from npu_compat.helpers.mends import Table

_SCALES_BY_ITSELF = "_step_supports_amp_scaling"


def _takes_the_scaler(optimizer: torch.optim.Optimizer) -> bool:
    # accelerate puts a function that takes anything over the instance's method, so ask the classes.
    steps = [vars(kind)["step"] for kind in type(optimizer).__mro__ if "step" in vars(kind)]
    if "grad_scaler" in inspect.signature(optimizer.step).parameters:
        return True
    for step in steps:
        parameters = inspect.signature(step).parameters
        if "grad_scaler" in parameters:
            return True
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            # A subclass that takes anything passes it on, and torch's fused optimizers refuse it.
            return step is not steps[0] and not getattr(optimizer, "defaults", {}).get("fused")
    return True


def _step(original: Function, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    if not getattr(optimizer, _SCALES_BY_ITSELF, False) or _takes_the_scaler(optimizer):
        return original(scaler, optimizer, *args, **kwargs)
    record_use("scaler")
    # torch_npu's way with any other optimizer also sees to the overflow flag of older chips.
    setattr(optimizer, _SCALES_BY_ITSELF, False)
    try:
        return original(scaler, optimizer, *args, **kwargs)
    finally:
        setattr(optimizer, _SCALES_BY_ITSELF, True)


def _load_state(original: Function, scaler: Any, state: dict[str, Any]) -> Any:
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


def _keep_flags_on_the_npu(original: Function, scaler: Any, *args: Any, **kwargs: Any) -> Any:
    """`original` returns, for each device, a flag that says whether its gradients overflowed."""
    flags = original(scaler, *args, **kwargs)
    device = scaler._scale.device
    if device.type != "npu" or not any(flag.is_cpu for flag in flags.values()):
        return flags
    record_use("scaler")
    return {key: flag.to(device) if flag.is_cpu else flag for key, flag in flags.items()}


def _edits() -> list[Wrap]:
    edits = [
        Wrap("torch_npu.npu.amp:GradScaler.step", _step),
        Wrap("torch_npu.npu.amp:GradScaler.load_state_dict", _load_state),
    ]
    module = sys.modules.get("torch.distributed.fsdp.sharded_grad_scaler")
    sharded: Any = getattr(module, "ShardedGradScaler", None)
    if is_from_torch_npu(sharded) and "device" not in sharded.__init__.__code__.co_varnames:
        owner = f"{sharded.__module__}:{sharded.__name__}"
        edits.append(Wrap(f"{owner}.__init__", _init_sharded, new_signature=True))
        edits.append(Wrap(f"{owner}._unscale_grads_", _keep_flags_on_the_npu))
    return edits


def _mends() -> Table:
    from ._fused_adamw import TABLE  # Only here, as a job may never start the device.

    return TABLE


def skips_an_overflowed_step_of_fused_adamw() -> None:
    weight, gradient, average, square, count = (torch.ones(1).npu() for _ in range(5))
    options: dict[str, Any] = {"lr": 0.5, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0, "eps": 0.1}
    options.update(amsgrad=False, maximize=False, found_inf=torch.ones(()).npu())
    torch._fused_adamw_([weight], [gradient], [average], [square], [], [count], **options)
    samples.expect(weight.item() == 1, "it took the step")


def steps_a_fused_optimizer() -> None:
    samples.need_torch("2.6")
    weight = torch.nn.Parameter(torch.ones(1).npu())
    optimizer = torch.optim.AdamW([weight], lr=0.5, weight_decay=0, fused=True)
    scaler = torch.npu.amp.GradScaler()
    scaler.scale(weight.sum()).backward()
    scaler.step(optimizer)
    samples.expect(abs(weight.item() - 0.5) < 1e-3, "wrong values")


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
    fault="has gradient scalers that refuse stock's optimizers, state or arguments",
    edits=_edits,
    mends=_mends,
    symptoms=(
        "torch_npu/npu/amp/\nstep() got an unexpected keyword argument 'grad_scaler'",
        "torch_npu/npu/amp/\nKeyError: 'dynamic'",
        "ShardedGradScaler.__init__() got an unexpected keyword argument 'device'",
    ),
    reproducers=(
        skips_an_overflowed_step_of_fused_adamw,
        fused_adamw_after_an_overflow,
        steps_a_fused_optimizer,
        resumes_from_a_stock_state,
        sharded_takes_a_device,
    ),
    mends_wrong_results=True,
)
