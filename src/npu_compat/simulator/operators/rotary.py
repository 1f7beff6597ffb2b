"""Rotary position embeddings."""

from __future__ import annotations

import torch
from torch import Tensor

from ._formulas import formula


@formula("npu::npu_rotary_mul")
def rotary_mul(
    x: Tensor, cos: Tensor, sin: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    if rotary_mode not in ("half", "interleave"):
        raise RuntimeError(f"npu_rotary_mul: rotary_mode is half or interleave, not {rotary_mode}")
    turned = _quarter_turn(x, rotary_mode) if rotate is None else x @ rotate
    return (x.float() * cos + turned.float() * sin).to(x.dtype)


def _quarter_turn(x: Tensor, mode: str) -> Tensor:
    """Multiply by i. The real and imaginary parts are the two halves, or alternate."""
    shape, axis = ((2, -1), -2) if mode == "half" else ((-1, 2), -1)
    real, imaginary = x.unflatten(-1, shape).unbind(axis)
    return torch.stack([-imaginary, real], axis).flatten(-2)
