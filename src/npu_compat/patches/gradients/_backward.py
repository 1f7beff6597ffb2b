"""Gradients in backward. The rows are above autograd, so the gradient comes from their steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function, faults
from npu_compat.conditions import WANTS_A_GRADIENT, Operand
from npu_compat.helpers import gradients, kernels, torch
from npu_compat.helpers.mends import WRONG, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_OVER_A_NAMED_DIMENSION = """
    sum.dim_DimnameList? mean.names_dim? max.names_dim? min.names_dim? logsumexp.names?
    kthvalue.dimname?
"""
_BACKWARD_OPERATORS = [f"{name}?" for name in gradients.BY_OPERATOR if name.startswith("npu::")]


TABLE.composition(
    "fill_diagonal_ slogdet affine_grid_generator_backward conv_tbc_backward",
    WANTS_A_GRADIENT,
    WRONG,
    above_autograd=True,
)
TABLE.composition(
    "inverse",
    WANTS_A_GRADIENT,
    WRONG,
    above_autograd=True,
    shown_by=faults.gradients.gradient_of_inverse,
)
TABLE.composition(
    "nanmean",
    WANTS_A_GRADIENT,
    WRONG,
    above_autograd=True,
    shown_by=faults.gradients.gradient_of_nanmean,
)
TABLE.composition(
    _OVER_A_NAMED_DIMENSION,
    WANTS_A_GRADIENT,
    WRONG,
    above_autograd=True,
    shown_by=faults.gradients.gradient_over_a_named_dimension,
)


@TABLE.formula(_BACKWARD_OPERATORS, WANTS_A_GRADIENT, WRONG, above_autograd=True)
def by_its_formula(operator: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """By its formula, whose steps have derivatives."""
    return gradients.BY_OPERATOR[operator._schema.name](*args, **kwargs)


@TABLE.wrapper(
    "npu::npu_dropout_backward native_dropout_backward",
    WANTS_A_GRADIENT & Operand("mask", "uint8"),
    WRONG,
    above_autograd=True,
)
def as_a_product(
    _: OpOverload, original: Function, grad: Tensor, mask: Tensor, share: float
) -> Tensor:
    """The kernel unpacks the mask, and the gradient is multiplied by that."""
    with kernels.plainly():
        factors = original(torch.ones_like(grad, dtype=torch.float32), mask, share)
        return (grad * factors).to(grad.dtype)
