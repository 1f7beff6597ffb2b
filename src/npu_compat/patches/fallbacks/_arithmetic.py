"""Element-wise operators, made of those that the chip has. 16 bits are worked in float32."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from npu_compat.conditions import ANY, COMPLEX, FIRST, FLOATS, INTEGERS, Operand
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import ON_THE_CPU, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
#: The chip has every step only where no operand would widen the result to one of these.
_IS_NARROW = ~Operand(ANY, f"float64 {COMPLEX} uint16 uint32 uint64")
_SHIFTS = """
    bitwise_{side}_shift.Tensor bitwise_{side}_shift.Tensor_out bitwise_{side}_shift_.Tensor
    __{letter}shift__.Tensor __{letter}shift__.Scalar
    __i{letter}shift__.Tensor __i{letter}shift__.Scalar
"""


def _on_the_device(left: Any, right: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """One of two operands may be a number, or one on the CPU. To copy that over would wait."""
    device = next(x.device for x in (left, right) if isinstance(x, torch.Tensor) and x.is_npu)

    def move(operand: Any) -> Tensor:
        operand = torch.as_tensor(operand)
        if operand.is_cpu and operand.ndim == 0:
            return torch.full((), operand.to(dtype).item(), dtype=dtype, device=device)
        return operand.to(dtype)

    return move(left), move(right)


@TABLE.formula(
    "hypot hypot.out hypot_", Operand(ANY, FLOATS) & _IS_NARROW, ON_THE_CPU, with_kernel=False
)
def hypot(_: OpOverload, left: Tensor, right: Tensor) -> Tensor:
    """By a ratio of at most 1, as the sides' own squares could overflow or vanish."""
    dtype = torch.result_type(left, right)
    first, second = (side.float().abs() for side in _on_the_device(left, right, dtype))
    longer, shorter = torch.maximum(first, second), torch.minimum(first, second)
    length = longer * (1 + (shorter / longer).square()).sqrt()
    is_infinite = (first == math.inf) | (second == math.inf)  # Even beside a NaN.
    return length.masked_fill(longer == 0, 0).masked_fill(is_infinite, math.inf).to(dtype)


@TABLE.formula(
    "fmax fmax.out fmin fmin.out",
    Operand(ANY, f"{FLOATS} {INTEGERS}") & _IS_NARROW,
    ON_THE_CPU,
    with_kernel=False,
)
def ignoring_nan(operator: OpOverload, left: Tensor, right: Tensor) -> Tensor:
    """By `maximum` or `minimum`, and `where`."""
    choose = torch.maximum if operator is torch.ops.aten.fmax.default else torch.minimum
    left, right = _on_the_device(left, right, torch.result_type(left, right))
    return torch.where(left.isnan(), right, torch.where(right.isnan(), left, choose(left, right)))


def _shift(is_left: bool, x: Any, count: Any) -> Any:
    """Each bit of the count multiplies or divides by a power of two, which fits the dtype."""
    dtype = torch.result_type(x, count)
    if dtype.is_floating_point or kernels.uses_jit_kernels(x, count):  # Those divide in float32.
        return NotImplemented
    width = torch.iinfo(dtype).bits
    scale = torch.mul if is_left else torch.floor_divide
    steps = [step for step in (1, 2, 4, 8, 16, 32) if step < width]
    if isinstance(count, torch.Tensor) and count.is_cpu and count.ndim == 0:
        count = int(count.to(dtype))
    if isinstance(count, int) and 0 < count < width:
        shifted = x.to(dtype)
        for step in steps:
            if count & step:
                shifted = scale(shifted, 2**step)
        return shifted
    x, count = _on_the_device(x, count, dtype)
    shifted = x
    for step in steps:
        shifted = torch.where((count & step) != 0, scale(shifted, 2**step), shifted)
    is_too_far = (count < 0) | (count >= width)
    keeps_the_sign = dtype.is_signed and not is_left
    what_is_left = (x < 0).to(dtype) * -1 if keeps_the_sign else torch.zeros_like(x)
    return torch.where(is_too_far, what_is_left, shifted)


_HAS_INTEGERS = Operand(FIRST, INTEGERS) & _IS_NARROW


@TABLE.formula(
    _SHIFTS.format(side="left", letter="l"), _HAS_INTEGERS, ON_THE_CPU, with_kernel=False
)
def left_shift(_: OpOverload, x: Any, count: Any) -> Any:
    """By products with powers of two, except in JIT mode."""
    return _shift(True, x, count)


@TABLE.formula(
    _SHIFTS.format(side="right", letter="r"), _HAS_INTEGERS, ON_THE_CPU, with_kernel=False
)
def right_shift(_: OpOverload, x: Any, count: Any) -> Any:
    """By `floor_divide` with powers of two, except in JIT mode."""
    return _shift(False, x, count)
