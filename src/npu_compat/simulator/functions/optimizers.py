"""Fused optimizers, and the steps of a gradient scaler."""

from __future__ import annotations

import torch
from torch import Tensor

from ._dtypes import widened
from ._registry import Float32, function


@function("ApplyAdamWV2")
def adamw(
    weight: Tensor,
    mean: Tensor,
    square: Tensor,
    largest_square: Tensor | None,
    grad: Tensor,
    steps_before: Tensor,
    rate: Float32,
    beta1: Float32,
    beta2: Float32,
    decay: Float32,
    epsilon: Float32,
    is_amsgrad: bool,
    maximizes: bool,
) -> None:
    """It adds 1 to the step: ops-nn@9.0.1:optim/apply_adam_w_v2/op_kernel/apply_adam_w_v2_fp.h."""
    step = steps_before.item() + 1
    old_weight, old_mean, old_square, slope = widened(weight, mean, square, grad)
    new_mean = old_mean.lerp(-slope if maximizes else slope, 1 - beta1)
    new_square = spread = old_square.lerp(slope * slope, 1 - beta2)
    if is_amsgrad and largest_square is not None:
        spread = torch.maximum(largest_square, new_square)
        largest_square.copy_(spread)
    change = new_mean / (1 - beta1**step) / ((spread / (1 - beta2**step)).sqrt() + epsilon)
    weight.copy_(old_weight * (1 - rate * decay) - rate * change)
    mean.copy_(new_mean)
    square.copy_(new_square)


@function("FusedSgd")
def sgd(
    weights: list[Tensor],
    grads: list[Tensor],
    velocities: list[Tensor] | None,
    grad_scale: Tensor | None,
    decay: Float32,
    momentum: Float32,
    rate: Float32,
    dampening: Float32,
    is_nesterov: bool,
    maximizes: bool,
    is_first_step: bool,
) -> None:
    """As the manual of CANN 9.2 has it. The gradients are left unscaled."""
    for place, (weight, grad) in enumerate(zip(weights, grads)):
        if grad_scale is not None:
            grad.div_(grad_scale.reshape(()))
        slope = (-grad if maximizes else grad) + decay * weight
        if velocities:
            velocity = velocities[place]
            velocity.copy_(
                slope if is_first_step else momentum * velocity + (1 - dampening) * slope
            )
            slope = slope + momentum * velocity if is_nesterov else velocity
        weight.sub_(rate * slope)


@function("ForeachNonFiniteCheckAndUnscale")
def unscale(grads: list[Tensor], found_infinity: Tensor, inverse_scale: Tensor) -> None:
    for grad in grads:
        if not grad.isfinite().all():
            found_infinity.fill_(1)
        grad.mul_(inverse_scale.reshape(()))


@function("AmpUpdateScale")
def next_scale(
    scale: Tensor,
    good_steps: Tensor,
    found_infinity: Tensor,
    growth: float,
    backoff: float,
    interval: int,
) -> tuple[Tensor, Tensor]:
    """As the manual of CANN 9.2 has it."""
    if found_infinity.item():
        return scale * backoff, torch.zeros_like(good_steps)
    if good_steps.item() + 1 != interval:
        return scale, good_steps + 1
    grown = scale * growth
    return torch.where(grown.isfinite(), grown, scale), torch.zeros_like(good_steps)
