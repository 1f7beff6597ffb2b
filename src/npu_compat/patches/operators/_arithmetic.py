"""Element-wise operators, statistics and new tensors, in dtypes that the chip lacks for them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from npu_compat import faults
from npu_compat.conditions import COMPLEX, INTEGERS, NEVER, UNSIGNED, Given, Operand
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import REFUSED, WRONG, Table

from . import _host
from ._refusals import IS_REFUSED, overloads_of
from ._routes import route

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_WHOLE = f"{INTEGERS} {UNSIGNED}"


@route(TABLE, "max min relu neg sign sgn roll", "int32 int16 int8 uint8 uint16 uint32")
def as_int64(operator: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """In int64. The first result wraps round as it is cast back."""
    if list(kernels.tensors_in(args)):  # `max` of two tensors has the dtype of both.
        return NotImplemented
    results = operator(x.long(), *args, **kwargs)
    if isinstance(results, tuple):
        return results[0].to(x.dtype), *results[1:]
    return results.to(x.dtype)


@TABLE.formula("logit logit.out", Operand("self", f"{_WHOLE} bool"), WRONG)
@route(TABLE, "exp expm1 erf erfc", f"{_WHOLE} bool")
def as_floats(operator: OpOverload, x: Tensor, *args: Any) -> Tensor:
    """Integers are cast to the default dtype first."""
    return operator(x.to(torch.get_default_dtype()), *args)


@route(TABLE, "ceil floor round trunc", _WHOLE)
def already_whole(_: OpOverload, x: Tensor, **kwargs: Any) -> Any:
    """A copy, as integers are whole already."""
    return NotImplemented if kwargs else x.clone()


@TABLE.wrapper(overloads_of("ones"), IS_REFUSED, REFUSED)
def ones(_: OpOverload, original: object, size: list[int], **options: Any) -> Tensor:
    """By `fill_`."""
    if "out" in options:
        return options["out"].resize_(size).fill_(1)
    return torch.empty(size, **options).fill_(1)


@TABLE.formula(
    "ones_like",
    Given("device"),
    WRONG,
    shown_by=faults.forms.ones_like_on_a_named_device,
    reported_if=NEVER,
)
@TABLE.formula("ones_like", IS_REFUSED, REFUSED)
def ones_like(_: OpOverload, x: Tensor, **options: Any) -> Tensor:
    """By `full_like`."""
    return torch.full_like(x, 1, **options)


@route(TABLE, "addcmul", "complex64")
def complex_addcmul(
    _: OpOverload, x: Tensor, left: Tensor, right: Tensor, value: Any = 1
) -> Tensor:
    """A product, and a sum."""
    return x + left * value * right


@route(TABLE, "var", "complex64")
def complex_variance(operator: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The sum of the two parts' variances."""
    return operator(x.real, *args, **kwargs) + operator(x.imag, *args, **kwargs)


@route(TABLE, "std", "complex64")
def complex_deviation(_: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The root of the variance."""
    return torch.ops.aten.var.correction(x, *args, **kwargs).sqrt()


@TABLE.formula(
    "abs", Operand("self", COMPLEX), WRONG, shown_by=faults.forms.magnitude_of_complex_numbers
)
@route(TABLE, "abs", "complex64")
def complex_magnitude(operator: OpOverload, x: Tensor) -> Any:
    """A real result, from the two parts. They are scaled, as their squares could overflow."""
    if x.dtype != torch.complex64 or kernels.uses_jit_kernels(x):
        return _host.through_the_cpu(operator, (x,), {})
    scale = torch.maximum(x.real.abs(), x.imag.abs())
    scale = scale.masked_fill((scale == 0) | (scale == math.inf), 1)
    return ((x.real / scale).square() + (x.imag / scale).square()).sqrt() * scale


@route(TABLE, "linalg_vector_norm norm", "complex64")
def complex_norm(operator: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The norm of the magnitudes. Backward finds the largest by comparing the two."""
    return operator(x.abs(), *args) if kwargs.get("dtype") in (None, x.dtype) else NotImplemented


@route(TABLE, "all any nonzero logical_not", COMPLEX)
def as_truths(operator: OpOverload, x: Tensor, *args: Any) -> Any:
    """The same of `x != 0`."""
    return operator(x != 0, *args)
