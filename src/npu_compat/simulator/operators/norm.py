"""Normalisation by the root mean square."""

from __future__ import annotations

import torch
from torch import Tensor

from ._formulas import formula


@formula("npu::npu_rms_norm")
def rms_norm(x: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    if x.shape[x.dim() - gamma.dim() :] != gamma.shape:
        raise RuntimeError(f"npu_rms_norm: gamma's {gamma.shape} does not end x's {x.shape}")
    last_dimensions = list(range(-gamma.dim(), 0))
    mean_square = x.float().square().mean(last_dimensions, keepdim=True)
    inverse_rms = torch.rsqrt(mean_square + epsilon)
    return (x * inverse_rms * gamma).to(x.dtype), inverse_rms.detach()


@formula("npu::npu_add_rms_norm")
def add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    total = x1 + x2
    normalised, inverse_rms = rms_norm(total, gamma, epsilon)
    return normalised, inverse_rms, total
