"""Dropout in dtypes that the chip lacks. Its mask is of booleans, and not of packed bits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat.conditions import NEVER, Operand
from npu_compat.helpers import torch
from npu_compat.helpers.mends import REFUSED, WRONG, Table

from ._refusals import IS_REFUSED, overloads_of

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_HAS_OUR_MASK = IS_REFUSED & Operand("mask", "bool")


@TABLE.formula(overloads_of("native_dropout npu::_npu_dropout"), IS_REFUSED, REFUSED)
def dropout(_: OpOverload, x: Tensor, p: float, train: bool | None = True) -> Any:
    """A product with a mask of booleans."""
    share_kept = 1.0 if train is False else 1 - p
    mask = x.new_empty(x.shape, dtype=torch.bool).bernoulli_(share_kept)
    return x * mask * (1 / share_kept if share_kept else 0), mask


# torch_npu takes such a mask only with a scale of 0 or 1, and may give the wrong dtype or shape.
@TABLE.formula(
    overloads_of("native_dropout_backward"), Operand("mask", "bool"), WRONG, reported_if=NEVER
)
def dropout_backward(_: OpOverload, grad: Tensor, mask: Tensor, scale: float) -> Tensor:
    """A product with the same mask."""
    return grad * mask * scale


@TABLE.formula(overloads_of("npu::npu_dropout_backward"), _HAS_OUR_MASK, REFUSED)
def dropout_backward_by_share(operator: OpOverload, grad: Tensor, mask: Tensor, p: float) -> Tensor:
    """A product with the same mask."""
    return dropout_backward(operator, grad, mask, 1 / (1 - p) if p < 1 else 0)
