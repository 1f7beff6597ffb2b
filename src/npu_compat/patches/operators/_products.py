"""Products of matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat.conditions import ALWAYS, Operand
from npu_compat.helpers import gradients, torch
from npu_compat.helpers.mends import REFUSED, Table

from ._routes import route

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()


@route(TABLE, "mm bmm mv dot", "complex64")
def complex_product(operator: OpOverload, left: Tensor, right: Tensor) -> Any:
    """Four real products."""
    if right.dtype != torch.complex64:
        return NotImplemented
    real = operator(left.real, right.real) - operator(left.imag, right.imag)
    return torch.complex(real, operator(left.real, right.imag) + operator(left.imag, right.real))


@TABLE.formula(
    "matmul_backward", Operand("self", traits="empty") | Operand("other", traits="empty"), REFUSED
)
def gradient_of_an_empty_product(_: OpOverload, *args: Any) -> Any:
    """By its formula, as torch_npu cannot reshape an empty operand."""
    return gradients.matmul_backward(*args)


@TABLE.formula(
    """
    mm.dtype? mm.dtype_out? bmm.dtype? bmm.dtype_out?
    addmm.dtype? addmm.dtype_out? baddbmm.dtype? baddbmm.dtype_out?
    """,
    ALWAYS,
    REFUSED,
    with_kernel=False,
)
def in_the_results_dtype(operator: OpOverload, *args: Any, **options: Any) -> Tensor:
    """The operands are cast to `out_dtype` first, which is exact."""
    *operands, dtype = args
    given = operands[-1].dtype
    is_widened = dtype == torch.float32 and given in (torch.float16, torch.bfloat16)
    if dtype != given and not is_widened:
        raise RuntimeError(f"out_dtype is {dtype}, and must be {given}, or float32 for 16 bits")
    return operator.overloadpacket.default(*(it.to(dtype) for it in operands), **options)
