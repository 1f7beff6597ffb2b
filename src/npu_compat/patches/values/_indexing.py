"""Assignments and searches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import (
    ALWAYS,
    NEVER,
    Call,
    Condition,
    Deterministic,
    Given,
    Longer,
    Operand,
    name_of,
)
from npu_compat.faults import forms, values
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import WRONG, ByChip, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_MASKS = "bool uint8"
#: Those before Huawei's train 26.1.0. The simulator has one order, so the survey cannot show it.
_ADD_IN_ANY_ORDER = "<2.11,!=2.7.1.post8,!=2.9.0.post6,!=2.10.0.post4"


def _is_a_mask(index: Tensor) -> bool:
    return name_of(index.dtype) in _MASKS.split()


def _may_select_nothing(indices: list[Any]) -> bool:
    """Only an index of one element, or of none, can be broadcast with an empty one."""
    given = [index for index in indices if index is not None]
    lengths = [tuple(index.shape[-1:]) for index in given if not _is_a_mask(index)]
    is_any_empty = any(0 in index.shape for index in given)
    return len(given) > 1 and (is_any_empty or all(it in ((), (1,)) for it in lengths))


class _MaySelectNothing(Condition):
    def holds(self, call: Call) -> bool:
        return _may_select_nothing(call.value_of("indices"))


def _as_positions(x: Tensor, indices: list[Tensor | None]) -> list[Tensor | None] | None:
    """With each mask as the positions that it selects. None if one does not fit the tensor."""
    positions: list[Tensor | None] = []
    for index in indices:
        if index is None or not _is_a_mask(index):
            positions.append(index)
        elif index.dim() and x.shape[len(positions) :][: index.dim()] == index.shape:
            positions += index.nonzero().unbind(1)
        else:
            return None
    return positions


@TABLE.wrapper(
    "_index_put_impl_",
    Longer("indices", 1) & (Operand("indices", traits="empty") | Operand("indices", _MASKS)),
    WRONG,
    reported_if=_MaySelectNothing(),
)
def unless_nothing_is_selected(
    _: OpOverload,
    original: Function,
    x: Tensor,
    indices: list[Tensor | None],
    value: Any,
    *options: Any,
) -> Any:
    """Masks become positions, as in the kernel, and nothing is written if there are none."""
    if not _may_select_nothing(indices):
        return NotImplemented
    with kernels.plainly():
        positions = _as_positions(x, indices)
        if positions is None:
            return NotImplemented
        if all(index is None or index.numel() for index in positions):
            return original(x, positions, value, *options)
        # These raise for shapes that do not fit, as stock torch does.
        selected = torch.ops.aten.index(x, positions)
        torch.broadcast_shapes(selected.shape, getattr(value, "shape", ()))
    return x


@TABLE.wrapper(
    "searchsorted.Tensor searchsorted.Tensor_out searchsorted.Scalar",
    Given("side"),
    WRONG,
    shown_by=values.searchsorted_on_the_right_side,
)
def by_the_flag(_: OpOverload, original: Function, /, *args: Any, side: str, **options: Any) -> Any:
    """The side is passed as `right`."""
    return original(*args, **{**options, "right": True}) if side == "right" else NotImplemented


TABLE.new_result(
    "isin.Tensor_Tensor_out",
    Operand("out", traits="empty"),
    WRONG,
    shown_by=forms.isin_into_an_empty_tensor,
)


#: On older chips, aclnnIndexAdd heeds the setting itself.
_ON_A_950 = ByChip("the chip is a 950", lambda _, chip: ALWAYS if chip.name == "950" else NEVER)


@TABLE.wrapper(
    "index_add index_add.out", _ON_A_950 & Deterministic(), WRONG, releases=_ADD_IN_ANY_ORDER
)
def added_by_assignment(
    _: OpOverload, __: Function, x: Tensor, dim: int, index: Tensor, source: Tensor, **options: Any
) -> Any:
    """By `index_put_`, as later releases do. CANN's own sum may take any order."""
    is_valid = x.dim() > 0 and index.dim() <= 1 and index.dtype in (torch.int32, torch.int64)
    if not is_valid or not x.is_floating_point() or x.dtype != source.dtype:
        return NotImplemented  # Whole numbers add up alike in any order.
    shape = list(x.shape)
    shape[dim] = index.numel()
    if list(source.shape) != shape or not source.numel():
        return NotImplemented
    out, alpha = options.get("out"), options.get("alpha", 1)
    indices = [None] * (dim % x.dim()) + [index.reshape(-1).long()]
    with kernels.plainly():
        total = x if out is x else x.clone()
        torch.ops.aten.index_put_(total, indices, source if alpha == 1 else source * alpha, True)
        return total if out is None or out is x else kernels.write(out, total, is_out=True)
