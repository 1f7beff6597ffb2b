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

- A parameter in float64.
- One that is not contiguous, as in `channels_last`, whose update would be scrambled. It is made
  contiguous.
- A model that has been to the CPU and back. To step one that is still away raises.

**Limits.**

- Moving takes one copy on the device for each gradient. `optimizer.zero_grad()` avoids that.
- A parameter that had no gradient at the first step is never updated. The patch warns of it.
- A group's parameters share one count of steps, so bias correction counts a step that one sat out.
- Turn the patch on before the optimizer's first step.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from npu_compat import Function, Patch, Wrap, warn
from npu_compat.helpers import samples, torch, torch_npu

from . import _buffers

_BASE = "torch_npu.optim.npu_fused_optim_base:NpuFusedOptimizerBase"
_HAS_WARNED = "_npu_compat_has_warned"


def _after_collecting(original: Function, optimizer: Any, *args: Any) -> Any:
    _buffers.collect_gradients(optimizer)
    return original(optimizer, *args)


def _unscale(original: Function, scaler: Any, optimizer: Any, *args: Any) -> Any:
    _buffers.collect_gradients(optimizer)
    return original(scaler, optimizer, *args)


def _zero_grad(original: Function, optimizer: Any, set_to_none: bool = False) -> None:
    if set_to_none:
        torch.optim.Optimizer.zero_grad(optimizer, set_to_none=True)
        return
    for gradient in _buffers.collect_gradients(optimizer):
        gradient.detach().zero_()
    original(optimizer, set_to_none)


def _step(original: Function, optimizer: Any, closure: Callable[[], Any] | None = None) -> Any:
    loss = None
    if closure is not None:  # It makes the gradients, so it has to run first.
        with torch.enable_grad():
            loss = closure()
    _buffers.collect_parameters(optimizer)
    _buffers.collect_gradients(optimizer)
    _warn_of_latecomers(optimizer)
    with contextlib.ExitStack() as stack:
        for parameter, slot in _buffers.slots_of(optimizer).items():
            if parameter.grad is None:
                state = optimizer.state[parameter]
                stack.enter_context(_sitting_out(parameter, slot.gradient, state))
        original(optimizer, None)
    return loss


@contextlib.contextmanager
def _sitting_out(
    parameter: torch.Tensor, zeros: torch.Tensor, state: dict[str, Any]
) -> Iterator[None]:
    """The optimizer steps its whole buffer, so this parameter and its state are put back after."""
    tensors = [parameter.detach(), *filter(torch.is_tensor, state.values())]
    copies = [tensor.clone() for tensor in tensors]
    counts = {name: value for name, value in state.items() if not torch.is_tensor(value)}
    parameter.grad = zeros.detach()
    try:
        yield
    finally:
        parameter.grad = None
        state.update(counts)
        for tensor, copy in zip(tensors, copies):
            tensor.copy_(copy)


def _warn_of_latecomers(optimizer: Any) -> None:
    slots = _buffers.slots_of(optimizer)
    if not slots or hasattr(optimizer, _HAS_WARNED):
        return
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    if any(each.grad is not None and each not in slots for each in parameters):
        setattr(optimizer, _HAS_WARNED, True)
        warn(
            f"{type(optimizer).__name__} does not update a parameter that had no gradient at its "
            "first step. Give each a zero gradient before that step, or use torch.optim."
        )


def _edits() -> list[Wrap]:
    edits = [
        Wrap(f"{_BASE}._maybe_init_combined_params_and_grads", _buffers.combine),
        Wrap("torch_npu:npu_change_data_ptr", _buffers.change_data_pointer),
        Wrap(f"{_BASE}.step", _step),
        Wrap(f"{_BASE}.zero_grad", _zero_grad),
        Wrap(f"{_BASE}.get_combined_grads", _after_collecting),
        Wrap("torch_npu.npu.amp:GradScaler._unscale_grads_", _unscale),
    ]
    for name, kind in vars(torch_npu.optim).items():
        if name.startswith("NpuFused") and "step" in vars(kind):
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
    fault="has fused optimizers that miss new gradients",
    edits=_edits,
    waits_for="torch_npu.optim",
    reproducers=(new_gradients_are_seen,),
)
