"""Operators that move or choose numbers, in dtypes that the chip cannot index."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat.conditions import COMPLEX, FLOAT8, UNSIGNED, Operand
from npu_compat.helpers import kernels, storages, torch
from npu_compat.helpers.mends import REFUSED, Table

from . import _reproducers
from ._routes import route

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_MOVE_OR_ADD = (
    "index _index_put_impl gather index_add masked_scatter roll tril triu unfold_backward"
)


def _part(name: str, value: Any) -> Any:
    return kernels.map_tensors(lambda x: getattr(x, name) if x.is_complex() else x, value)


@route(TABLE, _MOVE_OR_ADD, COMPLEX)
def by_parts(operator: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The real and imaginary parts, each by itself."""
    has_reals = any(other.is_floating_point() for other in kernels.tensors_in(args))
    if has_reals or isinstance(kwargs.get("alpha"), complex):
        return NotImplemented
    real = operator(x.real, *_part("real", args), **kwargs)
    return torch.complex(real, operator(x.imag, *_part("imag", args), **kwargs))


@route(TABLE, "index index_select gather roll", f"float64 {FLOAT8} {UNSIGNED}")
def as_bits(operator: OpOverload, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Integers of the same width carry the numbers."""
    return operator(storages.as_integers(x), *args, **kwargs).view(x.dtype)


@route(TABLE, "cat stack", f"{FLOAT8} {UNSIGNED}")
def joined_as_bits(operator: OpOverload, tensors: list[Tensor], *args: Any) -> Any:
    """Integers of the same width carry the numbers."""
    if len({tensor.dtype for tensor in tensors}) > 1:
        return NotImplemented
    return operator([*map(storages.as_integers, tensors)], *args).view(tensors[0].dtype)


@route(TABLE, "masked_fill")
def masked_fill(_: OpOverload, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    """By `where`."""
    if isinstance(value, torch.Tensor) and value.is_npu and value.ndim == 0:
        return torch.where(mask, value.to(x.dtype), x)
    return torch.where(mask, x.new_full((), value), x)


@route(TABLE, "index_fill")
def index_fill(operator: OpOverload, x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """By a mask of the indices."""
    if x.ndim == 0:
        return NotImplemented
    chosen = x.new_zeros(x.shape[dim], dtype=torch.bool).index_fill_(0, index, True)
    shape = [1] * x.ndim
    shape[dim] = x.shape[dim]
    return masked_fill(operator, x, chosen.view(shape), value)


@TABLE.formula(
    "_local_scalar_dense",
    Operand("self", COMPLEX),
    REFUSED,
    shown_by=_reproducers.a_complex_number_is_read,
)
def item(_: OpOverload, x: Tensor) -> complex:
    """`.item()` of a copy on the host."""
    return complex(x.cpu().item())


@TABLE.formula("_local_scalar_dense", Operand("self", UNSIGNED), REFUSED, releases="<2.10")
def unsigned_item(_: OpOverload, x: Tensor) -> int:
    """`.item()` of a copy on the host."""
    return int(x.cpu().item())
