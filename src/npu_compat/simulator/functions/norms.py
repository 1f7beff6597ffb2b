"""Batch and group normalisation."""

from __future__ import annotations

import torch
from torch import Tensor

from ..operators import batch_norm as steps
from ._dtypes import widened
from ._registry import function

aten = torch.ops.aten


@function("BatchNorm")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The manual: the statistics are saved in training only."""
    running = [running_mean, running_variance]
    operands = widened(x, weight, bias, *running)
    result, *saved = aten.native_batch_norm(*operands, is_training, momentum, epsilon)
    for statistic, updated in zip(running, operands[3:]):
        if statistic is not None:
            statistic.copy_(updated)
    return (result, saved[0], saved[1]) if is_training else (result, None, None)


@function("BatchNormBackward")
def batch_norm_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    saved_mean: Tensor | None,
    saved_spread: Tensor | None,
    is_training: bool,
    epsilon: float,
    is_needed: list[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """By the manual, the saved spread is a variance on some chips. So it is worked out again."""
    grad, x, *parameters = widened(grad, x, weight, running_mean, running_variance)
    saved = [None, None]
    if is_training:
        _, *saved = aten.native_batch_norm(x, None, None, None, None, True, 0.0, epsilon)
    x_grad, weight_grad, bias_grad = aten.native_batch_norm_backward(
        grad, x, *parameters, *saved, is_training, epsilon, is_needed
    )
    return x_grad, weight_grad, bias_grad


@function("GroupNormBackward")
def group_norm_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    samples: int,
    channels: int,
    area: int,
    groups: int,
    is_needed: list[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    operands = widened(grad.contiguous(), x.contiguous(), mean, inverse_deviation, weight)
    x_grad, weight_grad, bias_grad = aten.native_group_norm_backward(
        *operands, samples, channels, area, groups, is_needed
    )
    return x_grad, weight_grad, bias_grad


# The steps of `SyncBatchNorm` have ATen's arguments.
function("BatchNormStats")(steps.statistics)
function("BatchNormGatherStatsWithCounts")(steps.gather_statistics)
function("BatchNormElemt")(steps.normalise)
function("BatchNormReduceBackward")(steps.backward_sums)
function("BatchNormElemtBackward")(steps.backward)
