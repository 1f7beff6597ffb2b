"""Pooling."""

from __future__ import annotations

import torch
from torch import Tensor

from ._dtypes import widened
from ._registry import Int8, function

aten = torch.ops.aten
#: It is no index, and no mask that keeps or drops everything.
_SCRAMBLED = 0x5A


@function("AvgPool3d")
def average(
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int,
) -> Tensor:
    """The manual: a divisor of 0 is none."""
    window = kernel, stride, padding, rounds_up, counts_padding, divisor or None
    return aten.avg_pool3d(*widened(x), *window)


@function("AvgPool2d")
def average_in_a_plane(
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int,
    cube_math_type: Int8,
) -> Tensor:
    window = kernel, stride, padding, rounds_up, counts_padding, divisor or None
    return aten.avg_pool2d(*widened(x), *window)


@function("AvgPool3dBackward")
def average_backward(
    grad: Tensor,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int,
) -> Tensor:
    window = kernel, stride, padding, rounds_up, counts_padding, divisor or None
    return aten.avg_pool3d_backward(*widened(grad, x), *window)


@function("AvgPool2dBackward")
def average_in_a_plane_backward(
    grad: Tensor,
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int,
    cube_math_type: Int8,
) -> Tensor:
    window = kernel, stride, padding, rounds_up, counts_padding, divisor or None
    return aten.avg_pool2d_backward(*widened(grad, x), *window)


@function("MaxPool2dWithMask")
def largest_with_a_mask(
    x: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    rounds_up: bool,
    out: Tensor,
    mask: Tensor,
) -> None:
    """The manual calls the mask's layout its own. It is not modelled, and holds no indices."""
    largest, _ = aten.max_pool2d_with_indices(x, kernel, stride, padding, dilation, rounds_up)
    out.copy_(largest.view(out.shape))
    mask.fill_(_SCRAMBLED)


@function("MaxPool2dWithMaskBackward")
def largest_with_a_mask_backward(
    grad: Tensor,
    x: Tensor,
    mask: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    rounds_up: bool,
) -> Tensor:
    window = kernel, stride, padding, dilation, rounds_up
    _, indices = aten.max_pool2d_with_indices(x, *window)
    return aten.max_pool2d_with_indices_backward(grad, x, *window, indices)


@function("MaxPool2dWithIndicesBackward")
def largest_in_a_plane_backward(
    grad: Tensor,
    x: Tensor,
    indices: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    rounds_up: bool,
) -> Tensor:
    window = kernel, stride, padding, dilation, rounds_up
    return aten.max_pool2d_with_indices_backward(grad, x, *window, indices.long())


@function("MaxPool3dWithArgmaxBackward")
def largest_backward(
    grad: Tensor,
    x: Tensor,
    indices: Tensor,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    rounds_up: bool,
) -> Tensor:
    window = kernel, stride, padding, dilation, rounds_up
    return aten.max_pool3d_with_indices_backward(grad, x, *window, indices.long())
