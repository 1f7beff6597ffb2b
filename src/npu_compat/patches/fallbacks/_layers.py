"""A loss and a norm, made of operators that the chip has. 16 bits are worked in float32."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat.conditions import ANY, FIRST, FLOATS, Operand
from npu_compat.helpers import torch
from npu_compat.helpers.mends import ON_THE_CPU, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_HAS_FLOATS = Operand(FIRST, FLOATS) & ~Operand(ANY, "float64")


@TABLE.formula(
    "huber_loss huber_loss.out huber_loss_backward huber_loss_backward.out",
    _HAS_FLOATS,
    ON_THE_CPU,
    with_kernel=False,
)
def by_torchs_decomposition(operator: OpOverload, *args: Any) -> Tensor:
    """By torch's own decomposition, of whose steps the chip has all."""
    return torch._decomp.decomposition_table[operator](*args)


def _suits_weight_norm(direction: Tensor, length: Tensor, dim: int) -> bool:
    shape = [size if axis == dim else 1 for axis, size in enumerate(direction.shape)]
    return direction.dtype == length.dtype and [*length.shape] == shape


@TABLE.formula("_weight_norm_interface", _HAS_FLOATS, ON_THE_CPU, with_kernel=False)
def weight_norm(_: OpOverload, direction: Tensor, length: Tensor, dim: int = 0) -> Any:
    """By a sum of squares."""
    if not _suits_weight_norm(direction, length, dim):
        return NotImplemented
    norms = direction.float().square().sum_to_size(length.shape).sqrt()
    return (direction.float() * (length.float() / norms)).to(direction.dtype), norms


@TABLE.formula("_weight_norm_interface_backward", _HAS_FLOATS, ON_THE_CPU, with_kernel=False)
def weight_norm_backward(
    _: OpOverload, grad: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> Any:
    """By its formula."""
    if not _suits_weight_norm(direction, length, dim):
        return NotImplemented
    unit = direction.float() / norms.float()
    length_grad = (grad.float() * unit).sum_to_size(length.shape)
    direction_grad = (grad.float() - unit * length_grad) * (length.float() / norms.float())
    return direction_grad.to(direction.dtype), length_grad.to(length.dtype)
