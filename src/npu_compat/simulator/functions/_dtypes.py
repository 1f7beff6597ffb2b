"""The dtypes in which CANN's functions compute."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...helpers import kernels


def _common_dtype(dtypes: list[torch.dtype]) -> torch.dtype:
    return functools.reduce(torch.promote_types, dtypes)


def promoted(*arguments: Any) -> list[Any]:
    """CANN promotes by dtype alone, so a tensor with no dimensions counts as any other does.

    That is `PromoteType` in ops-math@9.0.1:math/add/op_api/aclnn_add.cpp, and in its like.
    """
    dtypes = {argument.dtype for argument in arguments if isinstance(argument, Tensor)}
    if len(dtypes) < 2:
        return list(arguments)
    dtype = _common_dtype([*dtypes])
    return [it.to(dtype) if isinstance(it, Tensor) else it for it in arguments]


def promoting(formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: formula(*promoted(*arguments))


def widened(*arguments: Any) -> list[Any]:
    """With the floats in one dtype, of 32 bits or more. The chip sums in that, and rounds once."""
    floats = [it.dtype for it in kernels.tensors_in(arguments) if it.is_floating_point()]
    dtype = _common_dtype([torch.float32, *floats])

    def widen(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    return [kernels.map_tensors(widen, argument) for argument in arguments]


def widening(formula: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: formula(*widened(*arguments))


def all_widened(arguments: list[Any]) -> list[Any]:
    """Indices too, which CANN takes in 32 bits."""

    def widen(tensor: Tensor) -> Tensor:
        return tensor.long() if tensor.dtype == torch.int32 else tensor

    return [kernels.map_tensors(widen, argument) for argument in widened(*arguments)]
