"""Products of matrices, convolutions and linear algebra."""

from __future__ import annotations

import torch
from torch import Tensor

from ._dtypes import widened
from ._registry import Float32, Int8, Int32, Number, function

aten = torch.ops.aten


@function("Addmv")
def add_product(x: Tensor, matrix: Tensor, vector: Tensor, alpha: Number, beta: Number) -> Tensor:
    """The header has alpha first, unlike aclnnAddmm's."""
    return torch.addmv(*widened(x, matrix, vector), beta=beta, alpha=alpha)


@function("ConvDepthwise2d")
def depthwise_convolution(
    x: Tensor,
    weight: Tensor,
    kernel_size: list[int],
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> Tensor:
    return torch.conv2d(*widened(x, weight, bias), stride, padding, dilation, x.shape[1])


@function("ConvolutionBackward")
def convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: list[int] | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    is_transposed: bool,
    output_padding: list[int],
    groups: Int32,
    is_needed: list[bool],
    cube_math_type: Int8,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    geometry = stride, padding, dilation, is_transposed, output_padding, groups
    gradients = aten.convolution_backward(
        *widened(grad, x, weight), bias_sizes, *geometry, is_needed
    )
    x_grad, weight_grad, bias_grad = (it if on else None for it, on in zip(gradients, is_needed))
    return x_grad, weight_grad, bias_grad


@function("ConvTbcBackward")
def convolution_in_time_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, padding: int, cube_math_type: Int8
) -> tuple[Tensor, Tensor, Tensor]:
    x_grad, weight_grad, bias_grad = aten.conv_tbc_backward(
        *widened(grad, x, weight, bias), padding
    )
    return x_grad, weight_grad, bias_grad


def _order(p: float) -> float:
    """op-plugin's CdistBackwardNpuOpApi.cpp passes -1 for infinity."""
    return torch.inf if p == -1 else p


@function("Cdist")
def distances(x: Tensor, other: Tensor, p: Float32, compute_mode: int) -> Tensor:
    """The manual: the mode has no effect."""
    return torch.cdist(*widened(x, other), _order(p), "donot_use_mm_for_euclid_dist")


@function("CdistBackward")
def distances_backward(
    grad: Tensor, x: Tensor, other: Tensor, result: Tensor, p: Float32
) -> Tensor:
    grad, x, other, result = (it.contiguous() for it in widened(grad, x, other, result))
    return aten._cdist_backward(grad, x, other, _order(p), result)


@function("Pdist")
def distances_within(x: Tensor, p: Float32) -> Tensor:
    return torch.pdist(widened(x)[0], p)


@function("LinalgCholesky")
def cholesky(x: Tensor, is_upper: bool) -> Tensor:
    return torch.linalg.cholesky(x, upper=is_upper)


@function("LinalgQr")
def qr(x: Tensor, mode: int) -> tuple[Tensor, Tensor]:
    """The manual numbers the modes so."""
    q, r = torch.linalg.qr(x, ("reduced", "complete", "r")[mode])
    return q, r


@function("Svd")
def svd(x: Tensor, is_full: bool, has_vectors: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The manual: the values come first, and V is not transposed."""
    u, values, transposed_v = torch.linalg.svd(x, is_full)
    return (values, u, transposed_v.mH) if has_vectors else (values, None, None)
