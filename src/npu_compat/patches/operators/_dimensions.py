"""Calls with more dimensions than the chip takes, as calls with fewer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import REFUSED, Table

from ._refusals import LIMITED, TOO_MANY_DIMENSIONS, overloads_of

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()


def _merged(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Views of two tensors of one shape, with neighbouring dimensions joined where both allow."""
    sizes: list[int] = []
    target_strides: list[int] = []
    source_strides: list[int] = []
    for size, in_target, in_source in zip(target.shape, target.stride(), source.stride()):
        if size == 1:
            continue
        spans = [in_target * size, in_source * size]
        if sizes and [target_strides[-1], source_strides[-1]] == spans:
            size *= sizes.pop()
            del target_strides[-1], source_strides[-1]
        sizes.append(size)
        target_strides.append(in_target)
        source_strides.append(in_source)
    return target.as_strided(sizes, target_strides), source.as_strided(sizes, source_strides)


def copy(target: Tensor, source: Tensor, most: int) -> None:
    """If joining leaves too many, each slice along the shortest dimension is copied by itself."""
    target, source = _merged(target, source.expand_as(target))
    if target.ndim <= most:
        target.copy_(source)
        return
    shortest = target.shape.index(min(target.shape))
    for position in range(target.shape[shortest]):
        copy(target.select(shortest, position), source.select(shortest, position), most)


@TABLE.formula(LIMITED, TOO_MANY_DIMENSIONS, REFUSED)
def on_each_element(operator: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """In one dimension, if it works on each element by itself."""
    if torch.Tag.pointwise not in operator.tags and operator._schema.name != "aten::fill":
        return NotImplemented
    shape = torch.broadcast_shapes(*(operand.shape for operand in kernels.tensors_in(args)))

    def flatten(operand: Tensor) -> Tensor:
        """One with no dimension counts for less in choosing the result's dtype, so it stays."""
        return operand.expand(shape).reshape(-1) if operand.ndim else operand

    results = operator(*kernels.map_tensors(flatten, args), **kwargs)
    return kernels.map_tensors(lambda result: result.view(shape), results)


@TABLE.formula(overloads_of("sum mean amax amin"), TOO_MANY_DIMENSIONS, REFUSED)
def over_the_rows_of_a_matrix(
    operator: OpOverload,
    x: Tensor,
    dims: list[int] | None = None,
    keepdim: bool = False,
    **kwargs: Any,
) -> Tensor:
    """Over the rows of a matrix."""
    reduced = sorted(range(x.ndim)[dim] for dim in dims or range(x.ndim))
    kept = [dim for dim in range(x.ndim) if dim not in reduced]
    shape = [x.shape[dim] for dim in kept]
    columns = math.prod(x.shape[dim] for dim in reduced)
    rows = x.permute(*kept, *reduced).reshape(math.prod(shape), columns)
    if keepdim:
        shape = [size if dim in kept else 1 for dim, size in enumerate(x.shape)]
    return operator.overloadpacket(rows, [1], **kwargs).view(shape)
