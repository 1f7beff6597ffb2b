"""Functions that make a tensor from numbers. Its length and dtype are those of the room given."""

from __future__ import annotations

import torch
from torch import Tensor

from ._registry import Int32, Number, function


@function("Arange", "Range")
def steps(start: Number, end: Number, step: Number, out: Tensor) -> None:
    """For int64, the numbers are cut to that first: ops-math@9.0.1:math/range/op_api/arange.cpp."""
    dtype = torch.long if out.dtype == torch.long else torch.double
    first, stride = torch.tensor(start, dtype=dtype), torch.tensor(step, dtype=dtype)
    out.copy_((first + stride * torch.arange(out.numel(), dtype=dtype)).view(out.shape))


@function("Linspace")
def linspace(start: Number, end: Number, count: int, out: Tensor) -> None:
    out.copy_(torch.linspace(start, end, count, dtype=out.dtype).view(out.shape))


@function("LogSpace")
def logspace(start: Number, end: Number, count: int, base: float, out: Tensor) -> None:
    out.copy_(torch.logspace(start, end, count, base, dtype=out.dtype).view(out.shape))


@function("Eye")
def identity(rows: int, columns: int) -> Tensor:
    return torch.eye(rows, columns)


@function("OneHot")
def one_hot(x: Tensor, classes: Int32, on: Tensor, off: Tensor, axis: int) -> Tensor:
    """The manual: `on` where the class is x's, and `off` elsewhere. No class is refused."""
    is_on = x.unsqueeze(-1) == torch.arange(classes)
    return torch.where(is_on, on.reshape(()), off.reshape(())).movedim(-1, axis)
