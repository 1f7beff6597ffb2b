"""What `scaled_dot_product_attention` takes, and the chip's fused attention does not."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function, faults
from npu_compat.conditions import (
    NEVER,
    Condition,
    Given,
    OneOf,
    Operand,
    Size,
    Wider,
    all_of,
    any_of,
)
from npu_compat.helpers import chips, kernels
from npu_compat.helpers.mends import REFUSED, ByChip, Table

from . import _reproducers
from ._refusals import ON_A_KNOWN_CHIP

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_ATTENTION = "scaled_dot_product_attention"
#: torch_npu fuses only a call whose operands are a batch, heads, a sequence and features.
_FUSED_DIMENSIONS = 4
#: By the data's name for a mask's axis, where its size comes from.
_AXES = {"B": ("query", 0), "N": ("query", 1), "Sq": ("query", 2), "Skv": ("key", 2)}


def _shapes_taken_by(chip: chips.Chip) -> list[list[str]]:
    """The largest is first."""
    rules = chip.fused.get("npu_fusion_attention", {})
    return [shape.split() for shape in rules.get("mask_shapes", [])]


def _has_dimensions(argument: str, count: int) -> Condition:
    return Operand(argument, least_dimensions=count, most_dimensions=count)


_IS_NOT_FUSED = (
    Given("attn_mask") & ~Operand("attn_mask", "bool")
    | _has_dimensions("attn_mask", 3)
    | ~_has_dimensions("query", _FUSED_DIMENSIONS)
    | Operand("query", "float64")
)


def _mask_has(shape: list[str]) -> Condition:
    sizes = [Size("attn_mask", axis, _AXES.get(name, 1)) for axis, name in enumerate(shape)]
    return all_of(_has_dimensions("attn_mask", len(shape)), *sizes)


def _mask_is_refused(_: str, chip: chips.Chip) -> Condition:
    shapes = _shapes_taken_by(chip)
    is_fused = all_of(*(_has_dimensions(it, _FUSED_DIMENSIONS) for it in ("query", "key")))
    return is_fused & ~any_of(*map(_mask_has, shapes)) if shapes else NEVER


@TABLE.wrapper(
    _ATTENTION,
    Operand("attn_mask", "bool")
    & ~Wider("value", "key")
    & ByChip("the chip refuses its shape", _mask_is_refused),
    REFUSED,
    shown_by=_reproducers.attention_takes_one_row_of_mask,
)
def with_the_mask_expanded(
    _: OpOverload,
    original: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """The mask is broadcast, as little as the chip allows."""
    operands = {"query": query, "key": key}
    sizes = {name: operands[operand].shape[axis] for name, (operand, axis) in _AXES.items()}
    for names in reversed(_shapes_taken_by(chips.started())):
        shape = [sizes.get(name, 1) for name in names]
        pairs = zip(reversed(mask.shape), reversed(shape))
        if mask.ndim <= len(shape) and all(own in (1, wanted) for own, wanted in pairs):
            return original(query, key, value, mask.expand(shape), *args, **kwargs)
    return NotImplemented


@TABLE.wrapper(
    _ATTENTION,
    OneOf("enable_gqa?", (True,)) & _IS_NOT_FUSED,
    REFUSED,
    shown_by=faults.errors.grouped_attention_with_a_bias,
)
@TABLE.wrapper(
    _ATTENTION,
    Operand("attn_mask", "float32") & ~Operand("query", "float32"),
    REFUSED,
    shown_by=_reproducers.attention_takes_a_float32_mask,
)
@TABLE.wrapper(_ATTENTION, Wider("value", "key") & ON_A_KNOWN_CHIP, REFUSED)
def by_the_formula(_: OpOverload, original: Function, /, *args: Any, **kwargs: Any) -> Tensor:
    """By torch's formula, which torch_npu itself runs with any other floating mask."""
    return kernels.attention_by_the_formula(*args, **kwargs)
