"""Gradients that torch_npu refuses or leaves out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import faults
from npu_compat.conditions import ANY, COMPLEX, OneOf, Operand
from npu_compat.helpers import gradients, kernels
from npu_compat.helpers.mends import REFUSED, WRONG, Table

from ._refusals import IS_REFUSED, WIDE, overloads_of

if TYPE_CHECKING:
    from torch._ops import OpOverload

TABLE = Table()
#: torch_npu's derivatives of these refuse a complex result.
_ARE_REAL = """
    matmul gather renorm inverse linalg_cholesky stft l1_loss
    repeat_interleave.self_int repeat_interleave.self_Tensor
"""


def _wants_a_gradient(argument: str) -> Operand:
    return Operand(argument, traits="wanting_a_gradient")


@TABLE.wrapper(
    _ARE_REAL, Operand(ANY, COMPLEX) & _wants_a_gradient(ANY), REFUSED, above_autograd=True
)
@TABLE.wrapper(
    "stft", _wants_a_gradient("window") | Operand("self", WIDE), REFUSED, above_autograd=True
)
@TABLE.wrapper(
    "binary_cross_entropy_with_logits", _wants_a_gradient("target"), WRONG, above_autograd=True
)
@TABLE.wrapper(
    "kl_div",
    _wants_a_gradient("target"),
    WRONG,
    above_autograd=True,
    shown_by=faults.gradients.gradient_of_the_target_of_kl_div,
)
def as_stock(operator: OpOverload, original: object, /, *args: Any, **kwargs: Any) -> Any:
    """Stock torch's own derivative."""
    return kernels.with_stocks_derivative(operator, *args, **kwargs)


@TABLE.formula("npu::repeat_interleave_backward_int", OneOf("repeats", (0,)), REFUSED)
@TABLE.formula("npu::repeat_interleave_backward_tensor", Operand("grad", traits="empty"), REFUSED)
@TABLE.formula(overloads_of(" ".join(gradients.BY_OPERATOR)), IS_REFUSED, REFUSED)
def by_its_formula(operator: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """By its formula, as the CPU has no such operator."""
    return gradients.BY_OPERATOR[operator._schema.name](*args, **kwargs)
