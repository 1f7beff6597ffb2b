"""Arithmetic whose operands or results are cut to the wrong dtype, and a Fourier transform."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import (
    ANY,
    FLOATS,
    INTEGERS,
    NEVER,
    Condition,
    Fractional,
    Longer,
    OneOf,
    Operand,
    Size,
    all_of,
    any_of,
)
from npu_compat.faults import forms, values
from npu_compat.helpers import chips, kernels, torch
from npu_compat.helpers.mends import WRONG, ByChip, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_WHOLE = f"{INTEGERS} bool"
#: CANN takes no more.
_MOST_DIMENSIONS = 8
_NUMBERS = f"{FLOATS} float64 {INTEGERS}".split()
#: torch_npu gives CANN so many tensors of each list at once, or more.
_ONE_PART = 12


@TABLE.formula(
    "div.Tensor",
    ~Operand("self", traits="on_npu") & Operand("other", "int32 int16 int8 uint8 bool"),
    WRONG,
    shown_by=values.a_number_over_small_integers,
)
def over_floats(operator: OpOverload, number: Tensor, divisor: Tensor) -> Any:
    """The divisor is cast to the result's dtype first, unless the number fits its own."""
    if number.dim() or number.is_floating_point() or number.is_complex():
        return NotImplemented
    if number.to(divisor.dtype).item() == number.item():
        return NotImplemented
    return operator(number, divisor.to(torch.get_default_dtype()))


@TABLE.formula(
    "fmod.Scalar",
    Operand("self", _WHOLE),
    WRONG,
    reported_if=NEVER,
    shown_by=forms.remainder_of_integers_by_a_fraction,
)
def promoted(operator: OpOverload, x: Tensor, divisor: float) -> Any:
    """The tensor is cast to the result's dtype first."""
    dtype = torch.result_type(x, divisor)
    return NotImplemented if dtype == x.dtype else operator(x.to(dtype), divisor)


_NARROW = "int32 int16 int8 uint8"


@TABLE.wrapper(
    "arange.start arange.start_step arange.start_out",
    (Fractional("start") | Fractional("step?"))
    & (OneOf("dtype?", tuple(_NARROW.split())) | Operand("out?", _NARROW)),
    WRONG,
    shown_by=values.a_range_of_integers_from_a_fraction,
)
def in_whole_steps(
    operator: OpOverload, original: Function, start: float, end: float, *step: float, **options: Any
) -> Any:
    """The start and the step are cut once the length is known, as in stock torch."""
    stride, out = step[0] if step else 1, options.get("out")
    if not stride or not 0 < (end - start) / stride < math.inf:
        return NotImplemented
    with kernels.plainly():
        device = options["device"] if out is None else out.device
        counts = torch.arange(math.ceil((end - start) / stride), device=device)
        whole = counts * int(stride) + int(start)
        return whole.to(options["dtype"]) if out is None else kernels.write(out, whole, is_out=True)


_HAVE_TWO_DTYPES = any_of(
    *(
        Operand("self", narrow) & Operand(ANY, " ".join(it for it in _NUMBERS if it != narrow))
        for narrow in _NUMBERS
    )
)


@TABLE.formula(
    "addcmul addcdiv",
    _HAVE_TWO_DTYPES,
    WRONG,
    reported_if=NEVER,
    shown_by=forms.addcmul_of_two_dtypes,
)
@TABLE.formula(
    "smooth_l1_loss",
    _HAVE_TWO_DTYPES,
    WRONG,
    reported_if=NEVER,
    shown_by=forms.smooth_l1_loss_of_two_dtypes,
)
def in_the_common_dtype(operator: OpOverload, *args: Any, **options: Any) -> Any:
    """The operands are cast to the result's dtype first, unless the first has it."""
    tensors = list(kernels.tensors_in(args))
    # A tensor with no dimensions counts for less than one with some.
    first, *others = sorted(tensors, key=lambda tensor: tensor.dim() == 0)
    dtype = first.dtype
    for other in others:
        dtype = torch.promote_types(dtype, torch.result_type(first, other))
    if dtype == tensors[0].dtype:
        return NotImplemented
    return operator(*kernels.map_tensors(lambda tensor: tensor.to(dtype), args), **options)


@TABLE.wrapper(
    """
    _foreach_addcdiv.Tensor _foreach_addcdiv_.Tensor
    _foreach_addcmul.Tensor _foreach_addcmul_.Tensor
    """,
    Longer("self", _ONE_PART),
    WRONG,
    shown_by=values.foreach_addcdiv_of_a_long_list,
)
def a_part_at_a_time(operator: OpOverload, original: Function, *lists: Any) -> Any:
    """The lists and the factors are cut into parts first."""
    starts = range(0, len(lists[0]), _ONE_PART)
    with kernels.plainly():
        parts = [original(*(it[start : start + _ONE_PART] for it in lists)) for start in starts]
    return None if operator._schema.is_mutable else [result for part in parts for result in part]


def _fits_on_the_axis(count: int) -> Condition:
    """Whether the right operand broadcasts to the left's size, that far from the end."""
    is_broadcast = Size("other", -count, 1) & Operand("self", least_dimensions=count)
    is_lacking = Operand("other", most_dimensions=count - 1)
    return Size("other", -count, ("self", -count)) | is_broadcast | is_lacking


def _lacks_the_form(_: str, chip: chips.Chip) -> Condition:
    have_one_dtype = any_of(*(Operand("self", it) & Operand("other", it) for it in _WHOLE.split()))
    return ~all_of(have_one_dtype, *map(_fits_on_the_axis, range(1, _MOST_DIMENSIONS + 1)))


@TABLE.wrapper(
    "__rshift__.Tensor",
    Operand("other", traits="on_npu")
    & ByChip("the left operand lacks the result's form", _lacks_the_form),
    WRONG,
    reported_if=NEVER,
    shown_by=forms.a_right_shift_of_two_dtypes,
)
def with_the_results_form(_: OpOverload, original: Function, x: Tensor, bits: Tensor) -> Any:
    """The operands are given the result's shape and dtype first."""
    with kernels.plainly():
        dtype = torch.result_type(x, bits)
        return original(*torch.broadcast_tensors(x.to(dtype), bits.to(dtype)))


@TABLE.formula(
    "_fft_c2c _fft_c2c.out",
    Size("self", -1, 1) & ~Longer("dim", 1),
    WRONG,
    shown_by=values.fourier_transform_of_a_column,
)
def along_the_last_axis(operator: OpOverload, x: Tensor, dims: list[int], *options: Any) -> Any:
    """The axis is moved to the end, and back."""
    if not dims or x.shape[dims[0]] == 1:
        return NotImplemented
    moved = x.movedim(dims[0], -1).contiguous()
    return operator(moved, [x.dim() - 1], *options).movedim(-1, dims[0])
