"""The optimizers in `torch_npu.optim` **keep stepping with their first gradient**, with no error,
after `model.zero_grad()`. That is how transformers' `Trainer` clears gradients.

```python
optimizer = torch_npu.optim.NpuFusedAdamW(model.parameters(), lr=0.1)
for _ in range(50):
    (model.weight - 1).square().sum().backward()
    optimizer.step()
    model.zero_grad()  # The weight ends near 5, not 1.
```

**Cause.** At its first step, such an optimizer moves all the gradients into one buffer, and from
then on reads only that. `model.zero_grad()` drops the gradients, so the next ones are elsewhere.

**With the patch**, new gradients are moved into the buffer before the optimizer or a gradient
scaler reads it. A parameter with no gradient stays as it is, as in stock torch.
`zero_grad(set_to_none=True)` works too, and so do these:

- A parameter whose first gradient comes late, a new group, and a state that is loaded after a step.
  Each parameter keeps its own count of steps.
- Gradients or parameters that change places, or are views of one tensor.
- A parameter in float64.
- One that is not contiguous, as in `channels_last`, whose update would be scrambled. It is made
  contiguous.
- A model that has been to the CPU and back. To step one that is still away raises.
- A model that outlives its optimizer, whose buffer held its weights.

**Limits.**

- Moving takes one copy on the device for each gradient. `optimizer.zero_grad()` avoids that.
- The buffers are made anew when a parameter joins, or first sits a step out. That copies all of them.
"""  # noqa: E501

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from npu_compat import Function, Patch, Wrap
from npu_compat.helpers import samples, torch, torch_npu

from . import _buffers, _cohorts

_BASE = "torch_npu.optim.npu_fused_optim_base:NpuFusedOptimizerBase"


def _combine(original: Function, optimizer: Any) -> None:
    if not _cohorts.is_in_use(optimizer):
        _cohorts.arrange(optimizer)
    with torch.no_grad(), _cohorts.as_groups(optimizer):
        _buffers.combine(original, optimizer)


def _bring_every_gradient_in(optimizer: Any) -> None:
    """Those of late parameters too, for which buffers that exist are made anew."""
    _buffers.collect_gradients(optimizer)
    if _buffers.slots_of(optimizer):
        optimizer._maybe_init_combined_params_and_grads()


def _after_collecting(original: Function, optimizer: Any, *args: Any) -> Any:
    if not _cohorts.is_in_use(optimizer):
        _bring_every_gradient_in(optimizer)
    with _cohorts.as_groups(optimizer):
        return original(optimizer, *args)


def _unscale(original: Function, scaler: Any, optimizer: Any, *args: Any) -> Any:
    _bring_every_gradient_in(optimizer)
    return original(scaler, optimizer, *args)


def _zero_grad(original: Function, optimizer: Any, set_to_none: bool = False) -> None:
    if set_to_none:
        torch.optim.Optimizer.zero_grad(optimizer, set_to_none=True)
        return
    for gradient in _buffers.collect_gradients(optimizer):
        gradient.detach().zero_()
    original(optimizer, set_to_none)


def _step(original: Function, optimizer: Any, closure: Callable[[], Any] | None = None) -> Any:
    if _cohorts.is_in_use(optimizer):  # A subclass has called its base.
        return original(optimizer, closure)
    loss = None
    if closure is not None:  # It makes the gradients, so it has to run first.
        with torch.enable_grad():
            loss = closure()
    _buffers.collect_parameters(optimizer)
    _buffers.collect_gradients(optimizer)
    _cohorts.arrange(optimizer, is_stepping=True)
    with _cohorts.as_groups(optimizer):
        original(optimizer, None)
    return loss


def _edits() -> list[Wrap]:
    edits = [
        Wrap(f"{_BASE}._maybe_init_combined_params_and_grads", _combine),
        Wrap("torch_npu:npu_change_data_ptr", _buffers.change_data_pointer),
        Wrap(f"{_BASE}.step", _step),
        Wrap(f"{_BASE}.zero_grad", _zero_grad),
        Wrap(f"{_BASE}.get_combined_grads", _after_collecting),
        Wrap(f"{_BASE}.clip_grad_norm_fused_", _after_collecting),
        Wrap("torch_npu.npu.amp:GradScaler._unscale_grads_", _unscale),
    ]
    for name, kind in vars(torch_npu.optim).items():
        if name.startswith("NpuFused") and not name.endswith("Base"):
            edits.append(Wrap(f"torch_npu.optim:{name}._group_step", _cohorts.step_one))
            if "step" in vars(kind):
                edits.append(Wrap(f"torch_npu.optim:{name}.step", _step))
    return edits


def new_gradients_are_seen() -> None:
    from torch_npu.optim import NpuFusedSGD

    weight = torch.nn.Parameter(torch.zeros(1).npu())
    optimizer = NpuFusedSGD([weight], lr=1)
    for gradient in 1.0, 2.0:
        weight.grad = torch.tensor([gradient]).npu()
        optimizer.step()
    samples.expect(weight.item() == -3, "it stepped with the first gradient again")


PATCH = Patch(
    name="fused",
    fault="has fused optimizers that miss gradients and parameters",
    edits=_edits,
    waits_for="torch_npu.optim",
    reproducers=(new_gradients_are_seen,),
    mends_wrong_results=True,
)
