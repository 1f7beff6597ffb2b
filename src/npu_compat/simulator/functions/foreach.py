"""Functions of lists of tensors. Each does to every member what a plain function does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._dtypes import widened
from ._registry import Number, declare, function

#: By `roundMode`, as the manual of aclnnForeachRoundOffNumberV2 numbers them.
_ROUNDINGS = {1: torch.round, 2: torch.floor, 3: torch.ceil, 5: torch.trunc, 7: torch.frac}
_OF_ONE_LIST = """
    Abs Acos Asin Atan Cos Cosh Erf Erfc Exp Expm1 Log Log10 Log1p Log2 Neg Reciprocal Sigmoid Sign
    Sin Sinh Sqrt Tan Tanh
"""
#: The second operand is a number, a list of them, or a list of tensors.
_OF_TWO = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Pow": torch.pow,
    "Maximum": torch.clamp_min,
    "Minimum": torch.clamp_max,
}


def _rows(arguments: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """The arguments for each member. The first versions of the functions take a number as a tensor
    of one element, and some take a list of numbers as a longer one."""
    count = len(next(argument for argument in arguments if isinstance(argument, list)))

    def column(argument: Any) -> list[Any]:
        values = argument.flatten().tolist() if isinstance(argument, Tensor) else argument
        members = values if isinstance(values, list) else [values]
        return members * count if len(members) == 1 else members

    return list(zip(*map(column, arguments)))


def _for_each(names: str, operands: int, formula: Callable[..., Tensor]) -> None:
    def of_lists(*arguments: Any) -> list[Tensor]:
        return [formula(*row) for row in _rows(arguments)]

    for name in names.split():
        declare(f"Foreach{name}", of_lists, ["list"] * operands, results=1)


def _add_product(x: Tensor, left: Tensor, right: Tensor, factor: Number) -> Tensor:
    return torch.addcmul(x, left, right, value=factor)


def _add_quotient(x: Tensor, left: Tensor, right: Tensor, factor: Number) -> Tensor:
    return torch.addcdiv(x, left, right, value=factor)


for name in _OF_ONE_LIST.split():
    _for_each(name, 1, getattr(torch, name.lower()))
for name, operator in _OF_TWO.items():
    _for_each(f"{name}Scalar {name}ScalarV2 {name}ScalarList", 2, operator)
    if name not in ("Add", "Sub"):
        _for_each(f"{name}List", 2, operator)
_for_each("AddList AddListV2", 3, lambda x, other, alpha: x.add(other, alpha=alpha))
_for_each("SubList SubListV2", 3, lambda x, other, alpha: x.sub(other, alpha=alpha))
_for_each("AddcmulScalar AddcmulScalarV2 AddcmulScalarList", 4, _add_product)
_for_each("AddcdivScalar AddcdivScalarV2 AddcdivScalarList", 4, _add_quotient)
_for_each("LerpList LerpScalar", 3, torch.lerp)
_for_each("PowScalarAndTensor", 2, torch.pow)
_for_each("RoundOffNumber RoundOffNumberV2", 2, lambda x, mode: _ROUNDINGS[mode](x))
_for_each("Norm", 2, lambda x, order: torch.linalg.vector_norm(*widened(x), order))
_for_each("Copy", 1, torch.clone)


@function("ForeachZeroInplace")
def zero(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        tensor.zero_()
