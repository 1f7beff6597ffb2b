"""Statistics, and the shapes of reductions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import COMPLEX, NEVER, Fractional, Given, OneOf, Operand
from npu_compat.faults import forms, values
from npu_compat.helpers import kernels
from npu_compat.helpers.mends import WRONG, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()


@TABLE.formula(
    """
    var.correction var.correction_out var_mean.correction
    std.correction std.correction_out std_mean.correction
    """,
    Fractional("correction"),
    WRONG,
    shown_by=values.variance_with_a_fractional_correction,
)
def rescaled(operator: OpOverload, x: Tensor, *dims: Any, correction: float, **options: Any) -> Any:
    """With no correction, and then rescaled."""
    if not x.numel():
        return NotImplemented
    results = operator(x, *dims, correction=0, **options)
    spread, *mean = results if isinstance(results, tuple) else [results]
    count = x.numel() // spread.numel()
    factor = count / (count - correction) if count > correction else math.inf
    spread = spread * (math.sqrt(factor) if "std" in operator.name() else factor)
    return (spread, *mean) if mean else spread


TABLE.new_result(
    "var.correction_out std.correction_out",
    Given("correction") & ~OneOf("correction", (0, 1)) & Operand("out", traits="empty"),
    WRONG,
    shown_by=forms.variance_into_an_empty_tensor,
)


@TABLE.formula(
    "argmax argmax.out argmin argmin.out", ~Given("dim") & OneOf("keepdim", (True,)), WRONG
)
def with_every_dimension(operator: OpOverload, x: Tensor, *options: Any) -> Tensor:
    """The dimensions are put back."""
    return operator(x).view([1] * x.dim())


@TABLE.wrapper(
    "_foreach_norm.Scalar",
    Operand("self"),
    WRONG,
    reported_if=NEVER,
    shown_by=forms.norms_of_a_list,
)
def with_no_dimension(_: OpOverload, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Each norm loses its dimension."""
    with kernels.plainly():
        return [norm.squeeze() for norm in original(*args, **kwargs)]


@TABLE.wrapper(
    "native_layer_norm",
    Operand("input", traits="empty"),
    WRONG,
    shown_by=forms.statistics_of_an_empty_layer_norm,
)
def with_the_rows_shape(
    _: OpOverload, original: Function, x: Tensor, row: list[int], *rest: Any
) -> Any:
    """The statistics are given their dimensions."""
    normalised, *statistics = original(x, row, *rest)
    shape = [*x.shape[: -len(row)], *[1] * len(row)]
    return normalised, *(statistic.view(shape) for statistic in statistics)


# torch_npu's logarithm would be complex.
TABLE.composition("slogdet", Operand("self", COMPLEX), WRONG)
