"""Solves and determinants that fall back to the CPU, on a contiguous copy of their matrix.

torch factors the transpose of a contiguous matrix, and a derivative asks again if it was one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import WANTS_A_GRADIENT, Operand
from npu_compat.faults.gradients import gradient_of_a_solve_with_a_transposed_matrix
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import WRONG, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_OPERATORS = "_linalg_solve_ex _linalg_det _linalg_slogdet"
_HAS_STRIDES = Operand("A", traits="non_contiguous")
_OPTIONS = {"with_kernel": False, "shown_by": gradient_of_a_solve_with_a_transposed_matrix}


def _is_in_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


@TABLE.wrapper(
    _OPERATORS, _HAS_STRIDES, WRONG, reported_if=WANTS_A_GRADIENT, above_autograd=True, **_OPTIONS
)
def of_a_contiguous_matrix(
    _: OpOverload, original: Function, matrix: Tensor, /, *args: Any, **kwargs: Any
) -> Any:
    """The matrix is made contiguous, so that backward sees what the CPU saw."""
    if _is_in_forward_mode():
        return NotImplemented
    with kernels.plainly():
        return original(matrix.contiguous(), *args, **kwargs)


@TABLE.wrapper(_OPERATORS, _HAS_STRIDES, WRONG, reported_if=WANTS_A_GRADIENT, **_OPTIONS)
def with_strides_on_the_cpu(
    operator: OpOverload, _: Function, matrix: Tensor, /, *args: Any, **kwargs: Any
) -> Any:
    """In forward mode the CPU's copy gets strides, as `torch.func.jvp` has seen them already."""
    if not _is_in_forward_mode():
        return NotImplemented
    with kernels.plainly():
        columns = matrix.mT.contiguous().cpu().mT
        results = operator(columns, *kernels.map_tensors(torch.Tensor.cpu, args), **kwargs)
        return kernels.map_tensors(lambda result: result.to(matrix.device), results)
