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


@formula("npu::npu_silu")
def silu(x: Tensor) -> Tensor:
    return torch.nn.functional.silu(x)
