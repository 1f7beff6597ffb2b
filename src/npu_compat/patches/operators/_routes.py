"""Declares an exact way to compute a refused call on the device, through operators that it takes.

A route gets the overload that returns new tensors, and then the call's arguments. It gives
NotImplemented for a call that it does not suit. Its own steps are mended in turn if they need it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import ALWAYS, FIRST, Condition, Operand
from npu_compat.helpers import kernels
from npu_compat.helpers.mends import REFUSED, Table

from ._refusals import DTYPE_IS_REFUSED, overloads_of

if TYPE_CHECKING:
    from torch._ops import OpOverload


def route(table: Table, names: str, dtypes: str = "") -> Callable[[Function], Function]:
    """For the operators of these names, where the first operand has one of the dtypes."""
    suits: Condition = Operand(FIRST, dtypes) if dtypes else ALWAYS

    def declare(function: Function) -> Function:
        @table.formula(overloads_of(names), DTYPE_IS_REFUSED & suits, REFUSED)
        @functools.wraps(function)
        def unless_it_is_inexact(operator: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
            # The routes are exact by the source of the `aclnn` kernels, and by no other.
            if kernels.uses_jit_kernels(args):
                return NotImplemented
            return function(operator, *args, **kwargs)

        return function

    return declare
