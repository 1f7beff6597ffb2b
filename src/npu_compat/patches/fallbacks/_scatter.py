"""`scatter_reduce`, from the chip's `scatter`, `scatter_add` and `sort`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import FLOATS, INTEGERS, Operand
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import ON_THE_CPU, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
#: By a reduction that `scatter_add` cannot do, the function that does it to two tensors.
_PAIRWISE = {"amax": "maximum", "amin": "minimum", "prod": "mul"}
#: float32 holds every whole number up to this.
_MOST_EXACT_PLACES = 1 << 24


def _is_suited(x: Tensor, index: Tensor, source: Tensor, reduce: str) -> bool:
    fits = all(size <= most for size, most in zip(index.shape, source.shape))
    has_its_shapes = fits and x.ndim == index.ndim == source.ndim
    is_known = reduce in (*_PAIRWISE, "sum", "mean") and index.dtype in (torch.int64, torch.int32)
    return x.dtype == source.dtype and has_its_shapes and is_known


@TABLE.formula(
    "scatter_reduce.two scatter_reduce.two_out scatter_reduce_.two",
    Operand("self", f"{FLOATS} {INTEGERS}", least_dimensions=1),
    ON_THE_CPU,
    with_kernel=False,
)
def scatter_reduce(
    _: OpOverload,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    """By `scatter_add`, or by sorting, except in JIT mode."""
    if not _is_suited(x, index, source, reduce) or kernels.uses_jit_kernels(x, index, source):
        return NotImplemented
    if index.numel() == 0:
        return x.clone()
    wide = torch.float32 if x.is_floating_point() else torch.int64
    start, index = x.to(wide), index.long()
    source = source[tuple(map(slice, index.shape))].to(wide)
    if reduce in _PAIRWISE:
        combine = getattr(torch, _PAIRWISE[reduce])
        return _by_sorting(combine, start, dim, index, source, include_self).to(x.dtype)
    totals = _sums(start, dim, index, source, include_self)
    if reduce == "mean":
        counts = _sums(torch.ones_like(start), dim, index, torch.ones_like(source), include_self)
        totals = totals / counts if x.is_floating_point() else totals.floor_divide(counts)
    return totals.to(x.dtype)


def _sums(start: Tensor, dim: int, index: Tensor, source: Tensor, include_self: bool) -> Tensor:
    if not include_self:
        start = start.scatter(dim, index, 0)
    return start.scatter_add(dim, index, source)


def _sorted(index: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The chip sorts only floats on its AI Cores, and integers on its far slower AI CPU."""
    if length <= _MOST_EXACT_PLACES:
        order = index.float().sort()[1]
    else:  # By the low bits, and then stably by the high ones.
        low, high = index & (_MOST_EXACT_PLACES - 1), index.floor_divide(_MOST_EXACT_PLACES)
        order = low.float().sort()[1]
        order = order.gather(-1, high.gather(-1, order).float().sort(stable=True)[1])
    return index.gather(-1, order), order


def _by_sorting(
    combine: Function, start: Tensor, dim: int, index: Tensor, source: Tensor, include_self: bool
) -> Tensor:
    """Sorting puts the values for one place side by side. The last then takes in the rest."""
    start = start.movedim(dim, -1)
    places, order = _sorted(index.movedim(dim, -1), start.shape[-1])
    values = source.movedim(dim, -1).gather(-1, order)
    reach = 1
    while reach < places.shape[-1]:
        later, earlier = values[..., reach:], values[..., :-reach]
        is_one_place = places[..., reach:] == places[..., :-reach]
        later.copy_(torch.where(is_one_place, combine(later, earlier), later))
        reach *= 2
    own = start.gather(-1, places)  # This also refuses an index that is out of range.
    if include_self:
        values = combine(values, own)
    # The other values go to a spare place at the end, which is then cut off.
    spare = start.shape[-1]
    places[..., :-1].masked_fill_(places[..., :-1] == places[..., 1:], spare)
    padded = torch.cat([start, start[..., :1]], -1)
    return padded.scatter_(-1, places, values)[..., :spare].movedim(-1, dim).contiguous()
