"""Activation functions."""

from __future__ import annotations

import torch
from torch import Tensor

from ._formulas import formula


@formula("npu::npu_swiglu")
def swiglu(x: Tensor, dim: int = -1) -> Tensor:
    if x.shape[dim] % 2:
        raise RuntimeError(f"npu_swiglu: dimension {dim} has the odd size {x.shape[dim]}")
    gate, value = x.float().chunk(2, dim)
    return (gate * gate.sigmoid() * value).to(x.dtype)


@formula("npu::npu_swiglu_backward")
def swiglu_backward(grad: Tensor, x: Tensor, dim: int = -1) -> Tensor:
    gate, value = x.float().chunk(2, dim)
    slopes = [value * _silu_slope(gate), gate * gate.sigmoid()]
    return torch.cat([grad * slope for slope in slopes], dim).to(x.dtype)


@formula("npu::npu_silu")
def silu(x: Tensor) -> Tensor:
    return torch.nn.functional.silu(x)


@formula("npu::npu_silu_backward")
def silu_backward(grad: Tensor, x: Tensor, result: Tensor) -> Tensor:
    return (grad * _silu_slope(x.float())).to(x.dtype)


def _silu_slope(x: Tensor) -> Tensor:
    sigmoid = x.sigmoid()
    return sigmoid * (1 + x * (1 - sigmoid))
