"""Losses, and their gradients. A `reduction` has torch's numbers."""

from __future__ import annotations

import torch
from torch import Tensor

from ...helpers import gradients
from ._dtypes import widened
from ._registry import Float32, function

aten = torch.ops.aten


@function("BinaryCrossEntropyWithLogitsBackward")
def cross_entropy_of_logits_backward(
    grad: Tensor,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    positive_weight: Tensor | None,
    reduction: int,
) -> Tensor:
    operands = widened(grad, logits, target, weight, positive_weight, reduction)
    return gradients.binary_cross_entropy_with_logits_backward(*operands)


function("L1LossBackward")(gradients.l1_loss_backward)


@function("KlDivBackward")
def divergence_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, is_log: bool
) -> Tensor:
    """What was broadcast is summed, here and for the target.

    That is in ops-nn@9.0.1:loss/kl_div_loss_grad/op_api.
    """
    slopes = gradients.kl_div_backward(grad, x, target, reduction, log_target=is_log)
    return slopes.sum_to_size(x.shape)


@function("KlDivTargetBackward")
def divergence_backward_to_the_target(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, is_log: bool
) -> Tensor:
    slopes = gradients.kl_div_target_backward(grad, x, target, reduction, log_target=is_log)
    return slopes.sum_to_size(target.shape)


@function("SmoothL1Loss")
def smooth_l1(x: Tensor, target: Tensor, reduction: int, beta: Float32) -> Tensor:
    return aten.smooth_l1_loss(*widened(x, target), reduction, beta)


@function("SmoothL1LossBackward")
def smooth_l1_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: Float32
) -> Tensor:
    return aten.smooth_l1_loss_backward(*widened(grad, x, target), reduction, beta)


@function("CtcLoss")
def ctc_loss(
    log_probabilities: Tensor,
    targets: Tensor,
    input_lengths: list[int],
    target_lengths: list[int],
    blank: int,
    zeroes_infinity: bool,
) -> tuple[Tensor, None]:
    """The second result is for backward alone, and is padded in CANN's own way."""
    lengths = input_lengths, target_lengths
    return aten._ctc_loss(log_probabilities, targets, *lengths, blank, zeroes_infinity)[0], None


@function("CtcLossBackward")
def ctc_loss_backward(
    grad: Tensor,
    log_probabilities: Tensor,
    targets: Tensor,
    input_lengths: list[int],
    target_lengths: list[int],
    losses: Tensor,
    paths: Tensor,
    blank: int,
    zeroes_infinity: bool,
) -> Tensor:
    given = log_probabilities, targets, input_lengths, target_lengths
    losses, paths = aten._ctc_loss(*given, blank, zeroes_infinity)
    return aten._ctc_loss_backward(grad, *given, losses, paths, blank, zeroes_infinity)
