"""The steps of torch's fused optimizers, as `foreach` operators. None reads a value on the host."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from npu_compat.conditions import FLOATS, Given, OneOf, Operand
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import ON_THE_CPU, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
#: The parameters are stepped so many elements at a time, which bounds the working memory.
_BATCH_ELEMENTS = 1 << 24


def _batches(parameters: list[Tensor]) -> Iterator[slice]:
    start = elements = 0
    for end, parameter in enumerate(parameters, start=1):
        elements += parameter.numel()
        if elements >= _BATCH_ELEMENTS or end == len(parameters):
            yield slice(start, end)
            start, elements = end, 0


class _Draft:
    """The tensors that a step changes, in float32. A step that met an overflow changes nothing."""

    def __init__(self, found_inf: Tensor | None) -> None:
        self._is_skipped = None if found_inf is None else found_inf.reshape(()) != 0
        self._pairs: list[tuple[Tensor, Tensor]] = []

    def of(self, tensors: list[Tensor]) -> list[Tensor]:
        drafts = [tensor.float() for tensor in tensors]
        if self._is_skipped is not None:
            drafts = [draft.clone() if draft is x else draft for x, draft in zip(tensors, drafts)]
        self._pairs += zip(tensors, drafts)
        return drafts

    def commit(self) -> None:
        for tensor, draft in self._pairs:
            if self._is_skipped is not None:
                tensor.copy_(torch.where(self._is_skipped, tensor, draft.to(tensor.dtype)))
            elif draft is not tensor:
                tensor.copy_(draft)


def _gradients(draft: _Draft, grads: list[Tensor], scale: Tensor | None, maximize: bool) -> Any:
    """Those to descend along. As in stock torch, the parameters' own are left unscaled."""
    if scale is None:
        grads = [grad.float() for grad in grads]
    else:
        grads = draft.of(grads)
        for grad in grads:
            grad.div_(scale.reshape(()))
    return torch._foreach_neg(grads) if maximize else grads


def _rate(lr: Any) -> Any:
    """A number, or a tensor of no dimension on the device."""
    if not isinstance(lr, torch.Tensor):
        return lr
    return lr.item() if lr.is_cpu else lr.reshape(()).float()


def _bias_correction(beta: float, steps: Tensor) -> Tensor:
    """This is `1 - beta**steps`, which in float32 would lose most of its digits."""
    return -torch.expm1(steps * (math.log(beta) if beta else -math.inf))


def _adam(
    decays_the_weights: bool,
    parameters: list[Tensor],
    grads: list[Tensor],
    averages: list[Tensor],
    squares: list[Tensor],
    peaks: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    """The caller has counted this step. Adam adds its weight decay to the gradients."""
    lr = _rate(lr)
    for batch in _batches(parameters):
        draft = _Draft(found_inf)
        weights, first, second = (draft.of(each[batch]) for each in (parameters, averages, squares))
        slopes = _gradients(draft, grads[batch], grad_scale, maximize)
        if weight_decay and decays_the_weights:
            torch._foreach_mul_(weights, 1 - lr * weight_decay)
        elif weight_decay:
            slopes = torch._foreach_add(slopes, weights, alpha=weight_decay)
        torch._foreach_lerp_(first, slopes, 1 - beta1)
        torch._foreach_mul_(second, beta2)
        torch._foreach_addcmul_(second, slopes, slopes, 1 - beta2)
        if amsgrad:
            highest = draft.of(peaks[batch])
            torch._foreach_maximum_(highest, second)
            second = highest

        counts = torch.stack([step.reshape(()) for step in steps[batch]]).float()
        divisors = torch._foreach_sqrt(second)
        torch._foreach_div_(divisors, _bias_correction(beta2, counts).sqrt().unbind())
        torch._foreach_add_(divisors, eps)
        torch._foreach_div_(divisors, (lr / _bias_correction(beta1, counts)).unbind())
        torch._foreach_addcdiv_(weights, first, divisors, -1)
        draft.commit()


def _sgd(
    parameters: list[Tensor],
    grads: list[Tensor],
    buffers: list[Tensor],
    *,
    weight_decay: float,
    momentum: float,
    lr: Any,
    dampening: float,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> None:
    lr = _rate(lr)
    for batch in _batches(parameters):
        draft = _Draft(found_inf)
        weights = draft.of(parameters[batch])
        slopes = _gradients(draft, grads[batch], grad_scale, maximize)
        if weight_decay:
            slopes = torch._foreach_add(slopes, weights, alpha=weight_decay)
        if buffers:
            velocities = draft.of(buffers[batch])
            if is_first_step:
                torch._foreach_copy_(velocities, slopes)
            else:
                torch._foreach_mul_(velocities, momentum)
                torch._foreach_add_(velocities, slopes, alpha=1 - dampening)
            if nesterov:
                slopes = torch._foreach_add(slopes, velocities, alpha=momentum)
            else:
                slopes = velocities
        torch._foreach_sub_(weights, torch._foreach_mul(slopes, lr))
        draft.commit()


_ADAMW_AND_SGD = "_fused_adamw_ _fused_adamw_.tensor_lr _fused_sgd_ _fused_sgd_.tensor_lr"
_HAS_FLOATS = Operand("self", FLOATS) & ~Operand("self", "float64")
#: torch_npu's own steps ignore these tensors or wait for them, and its SGD must have a momentum.
_DOES_NOT_SUIT_TORCH_NPU = (
    Given("grad_scale") | Given("found_inf") | Operand("lr") | OneOf("momentum?", (0,))
)


# The kernel that 2.13.0 has for Adam can itself fall back.
@TABLE.wrapper("_fused_adam_ _fused_adam_.tensor_lr", _HAS_FLOATS, ON_THE_CPU, with_kernel=None)
@TABLE.wrapper(_ADAMW_AND_SGD, _HAS_FLOATS, ON_THE_CPU, with_kernel=False)
@TABLE.wrapper(_ADAMW_AND_SGD, _HAS_FLOATS & _DOES_NOT_SUIT_TORCH_NPU, ON_THE_CPU, with_kernel=None)
def step(operator: OpOverload, original: object, /, *args: Any, **options: Any) -> None:
    """By `foreach` operators, with no wait."""
    name = operator._schema.name
    with kernels.plainly():
        if name == "aten::_fused_sgd_":
            _sgd(*args, **options)
        else:
            _adam(name == "aten::_fused_adamw_", *args, **options)
