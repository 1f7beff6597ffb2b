"""Operands and `out=` tensors that stock torch takes, and torch_npu's own checks do not."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import ANY, DTYPES, Condition, OneOf, Operand, any_of
from npu_compat.faults import errors
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import REFUSED, WRONG, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()


def _is_a_number(argument: str) -> Condition:
    return Operand(argument, most_dimensions=0, traits="on_cpu")


@TABLE.wrapper(
    "xlogy.Tensor fmod.Tensor fmod_.Tensor logical_xor",
    _is_a_number(ANY),
    REFUSED,
    shown_by=errors.a_number_on_the_cpu_beside_a_tensor,
)
@TABLE.wrapper(
    """
    logical_and logical_or __lshift__.Tensor __rshift__.Tensor
    bitwise_left_shift.Tensor bitwise_right_shift.Tensor
    """,
    _is_a_number("self"),
    REFUSED,
    shown_by=errors.a_number_on_the_cpu_beside_a_tensor,
)
@TABLE.wrapper(
    """
    pow.Tensor_Tensor pow_.Tensor remainder.Tensor remainder_.Tensor atan2 rsub.Tensor
    logical_and logical_and_
    """,
    _is_a_number(ANY),
    REFUSED,
    shown_by=errors.a_power_of_a_number_on_the_cpu,
)
@TABLE.wrapper(
    "gt.Tensor le.Tensor lt.Tensor ne.Tensor maximum",
    _is_a_number("self"),
    REFUSED,
    shown_by=errors.a_power_of_a_number_on_the_cpu,
)
def with_the_number_sent(operator: OpOverload, _: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The number is written to the device, which takes no wait."""
    device = next(tensor.device for tensor in kernels.tensors_in(args) if tensor.is_npu)

    def send(tensor: Tensor) -> Tensor:
        if tensor.is_npu or tensor.dim():
            return tensor
        return torch.full((), tensor.item(), dtype=tensor.dtype, device=device)

    if operator._schema.is_mutable and not args[0].is_npu:
        return NotImplemented
    with kernels.plainly():
        return operator(*kernels.map_tensors(send, kernels.with_tensors(operator, args)), **kwargs)


def _is_of_another_dtype(argument: str) -> Condition:
    return any_of(*(Operand("out", it) & ~Operand(argument, it) for it in DTYPES))


@TABLE.formula(
    """
    _softmax.out gelu.out scatter_reduce.two_out
    bitwise_left_shift.Tensor_out bitwise_right_shift.Tensor_out
    """,
    Operand("out", traits="empty"),
    WRONG,
    shown_by=errors.softmax_into_an_empty_tensor,
)
@TABLE.formula(
    "_linalg_svd.U",
    Operand("S", traits="empty"),
    WRONG,
    shown_by=errors.softmax_into_an_empty_tensor,
)
@TABLE.formula(
    "native_batch_norm.out",
    Operand("out", traits="empty"),
    REFUSED,
    shown_by=errors.softmax_into_an_empty_tensor,
)
def into_new_room(operator: OpOverload, *args: Any, **options: Any) -> Any:
    """The result is copied to `out`."""
    has_no_elements = any(tensor.numel() == 0 for tensor in kernels.tensors_in(args))
    if has_no_elements and not kernels.has_torch_npus_kernel(operator.name()):
        return NotImplemented  # torch's would call this overload again, with an empty `out`.
    return operator(*args, **options)


@TABLE.formula(
    """
    addcmul.out addcdiv.out pow.Tensor_Scalar_out var.correction_out std.correction_out logit.out
    angle.out
    """,
    _is_of_another_dtype("self"),
    REFUSED,
    shown_by=errors.addcmul_into_another_dtype,
)
@TABLE.formula(
    "stack.out",
    _is_of_another_dtype("tensors"),
    REFUSED,
    shown_by=errors.addcmul_into_another_dtype,
)
def without_out(operator: OpOverload, *args: Any, **options: Any) -> Any:
    """The result is copied to `out`."""
    if not kernels.has_torch_npus_kernel(operator.name()):  # It would call the overload with `out`.
        return NotImplemented
    return operator(*args, **options)


@TABLE.wrapper(
    "_cdist_backward _pdist_backward",
    Operand(ANY, traits="non_contiguous"),
    REFUSED,
    with_kernel=None,
    shown_by=errors.gradient_of_distances_with_strides,
)
def made_contiguous(_: OpOverload, original: Function, /, *args: Any) -> Any:
    """The operands are made contiguous first."""
    with kernels.plainly():
        return original(*kernels.map_tensors(torch.Tensor.contiguous, args))


# torch_npu reads outside an array, which may happen to work, so the survey cannot clear a release.
@TABLE.formula("_chunk_cat? _chunk_cat.out?", OneOf("dim", tuple(range(-8, 0))), REFUSED)
def from_the_front(operator: OpOverload, tensors: list[Tensor], dim: int, count: int) -> Any:
    """The dimension is counted from the front."""
    if len({tensor.dim() for tensor in tensors}) != 1 or dim + tensors[0].dim() < 0:
        return NotImplemented
    return operator(tensors, dim + tensors[0].dim(), count)
