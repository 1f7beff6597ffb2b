"""Activation functions, and their gradients."""

from __future__ import annotations

import torch
from torch import Tensor

from ._dtypes import widened
from ._registry import function

aten = torch.ops.aten


@function("Gelu")
def gelu_by_tanh(x: Tensor) -> Tensor:
    """The manual gives the tanh formula, whichever torch was asked for."""
    return aten.gelu(x, approximate="tanh")


@function("GeluBackward")
def gelu_by_tanh_backward(grad: Tensor, x: Tensor) -> Tensor:
    return aten.gelu_backward(grad, x, approximate="tanh")


@function("GeluV2")
def gelu(x: Tensor, approximate: int) -> Tensor:
    """The manual: 0 is the exact function, and 1 the tanh formula."""
    return aten.gelu(x, approximate=("none", "tanh")[approximate])


@function("GeluBackwardV2")
def gelu_backward(grad: Tensor, x: Tensor, approximate: str) -> Tensor:
    return aten.gelu_backward(grad, x, approximate=approximate)


@function("Logit")
def logit(x: Tensor, epsilon: float) -> Tensor:
    """The manual: a negative epsilon is none."""
    return x.logit(epsilon if epsilon >= 0 else None)


@function("LogitGrad")
def logit_backward(x: Tensor, grad: Tensor, epsilon: float) -> Tensor:
    return aten.logit_backward(grad, x, epsilon if epsilon >= 0 else None)


@function("LogSigmoidForward")
def log_sigmoid(x: Tensor) -> tuple[Tensor, None]:
    """Its second result is scratch space."""
    return aten.log_sigmoid(x), None


@function("LogSigmoidBackward")
def log_sigmoid_backward(grad: Tensor, x: Tensor, scratch: Tensor) -> Tensor:
    grad, x = widened(grad, x)
    return grad * (-x).sigmoid()


def _along_channels(weight: Tensor, x: Tensor) -> Tensor:
    """The manual: one weight, or one for each place in dimension 1."""
    return weight.reshape(-1, *[1] * (x.dim() - 2)) if x.dim() > 1 else weight.reshape(())


@function("Prelu")
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    return torch.where(x > 0, x, x * _along_channels(weight, x))


@function("PreluBackward")
def prelu_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    slopes = _along_channels(weight, x)
    weight_grad = torch.where(x > 0, 0, grad * x).sum_to_size(slopes.shape)
    return torch.where(x > 0, grad, grad * slopes), weight_grad


@function("Softmax")
def softmax(x: Tensor, dim: int) -> Tensor:
    return widened(x)[0].softmax(dim)


@function("SoftmaxBackward")
def softmax_backward(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    grad, result = widened(grad, result)
    return aten._softmax_backward_data(grad, result, dim, result.dtype)


@function("LogSoftmax")
def log_softmax(x: Tensor, dim: int) -> Tensor:
    return widened(x)[0].log_softmax(dim)


@function("LogSoftmaxBackward")
def log_softmax_backward(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    grad, result = widened(grad, result)
    return aten._log_softmax_backward_data(grad, result, dim, result.dtype)
