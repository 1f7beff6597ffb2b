"""Copies and casts. torch_npu's `clone`, `contiguous` and `_to_copy` all end in `copy_`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from npu_compat import Function, faults
from npu_compat.conditions import ANY, NEVER, Condition, OneOf, Operand, any_of, name_of
from npu_compat.helpers import chips, kernels, storages, torch
from npu_compat.helpers.mends import REFUSED, WRONG, ByChip, Table

from . import _dimensions, _host, _reproducers
from ._refusals import has_more_dimensions, limits_of, on_the_npu

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_COPY, _CAST = "aclnnInplaceCopy", "aclnnCast"
_FUNCTIONS = frozenset([_COPY, _CAST])


def _has_a_sign_bit(argument: str) -> Condition:
    return Operand(argument, traits="conjugated") | Operand(argument, traits="negated")


@TABLE.wrapper(
    "copy_",
    _has_a_sign_bit("self") | (_has_a_sign_bit("src") & Operand(ANY, traits="on_cpu")),
    WRONG,
)
def keeping_the_sign(
    operator: OpOverload, _: Function, target: Tensor, source: Any, non_blocking: bool = False
) -> Tensor:
    """The sign is applied first, as torch_npu heeds a view's only from device to device."""
    with kernels.plainly():
        plain, source = kernels.with_tensors(operator, (target, source))
        if plain.is_conj():
            plain, source = plain.conj(), source.conj()
        if plain.is_neg():
            plain, source = torch._neg_view(plain), -source.to(target.dtype)
        plain.copy_(source.resolve_conj().resolve_neg(), non_blocking)
    return target


@TABLE.wrapper(
    "copy_",
    Operand("self", traits="on_cpu non_contiguous"),
    WRONG,
    shown_by=_reproducers.a_transposed_tensor_on_the_host_is_filled,
)
def by_way_of_a_contiguous_tensor(
    _: OpOverload, original: Function, target: Tensor, source: Tensor, non_blocking: bool = False
) -> Tensor:
    """By way of a contiguous tensor, as torch_npu would write rows whatever the strides."""
    with kernels.plainly():
        rows = torch.empty(source.shape, dtype=source.dtype, device="cpu")
        return target.copy_(rows.copy_(source))


@TABLE.wrapper(
    "copy_",
    Operand("src", traits="without_memory"),
    REFUSED,
    shown_by=faults.errors.a_copy_of_a_zero_tensor,
)
def of_zeros(_: OpOverload, original: Function, target: Tensor, *rest: Any) -> Tensor:
    """By `zero_`. Forward-mode gradients make tensors of zeros that have no memory to read."""
    return target.zero_()


@functools.cache
def _values_of_bytes(source: torch.dtype, target: torch.dtype) -> Tensor:
    """What each of the 256 bytes of a float8 dtype is in another, on the CPU."""
    return torch.arange(256, device="cpu").to(torch.uint8).view(source).to(target)


def _cast(source: Tensor, dtype: torch.dtype, lacked: tuple[str, ...]) -> Tensor:
    """A cast that CANN lacks. It is exact either way."""
    is_float8 = source.is_floating_point() and source.element_size() == 1
    if is_float8 and name_of(dtype) not in lacked:
        table = _values_of_bytes(source.dtype, dtype).to(source.device, non_blocking=True)
        positions = source.view(torch.uint8).reshape(-1).int()
        return table.index_select(0, positions).view(source.shape)
    kernels.note_detour("operators", "aten::copy_")
    _host.warn_once("aten::copy_", source.dtype, dtype)
    return source.cpu().to(dtype)


def _copy_is_refused(_: str, chip: chips.Chip) -> Condition:
    """From the host, a contiguous target takes only a copy of bytes."""
    copy, not_cast = limits_of(chip, _COPY), limits_of(chip, _CAST).lacked
    from_the_device = Operand("src", traits="on_npu")
    is_beyond_it = has_more_dimensions("self", copy.most_dimensions) | on_the_npu(
        "self", copy.lacked
    )
    is_copied = from_the_device | Operand("self", traits="non_contiguous")
    have_one_dtype = any_of(*(Operand("self", it) & Operand("src", it) for it in not_cast))
    is_cast = on_the_npu(ANY, not_cast) & from_the_device & ~have_one_dtype
    return ((is_beyond_it & is_copied) | is_cast) & Operand("self", traits="on_npu")


@TABLE.wrapper("copy_", ByChip("the chip refuses it", _copy_is_refused, _FUNCTIONS), REFUSED)
def in_a_form_that_is_taken(
    operator: OpOverload, _: Function, target: Tensor, source: Any, non_blocking: bool = False
) -> Tensor:
    """In fewer dimensions, or as bits. Float8 is read from a table; other casts use the CPU."""
    chip = chips.started()
    copy, not_cast = limits_of(chip, _COPY), limits_of(chip, _CAST).lacked
    with kernels.plainly():
        plain, source = kernels.with_tensors(operator, (target, source))
        source = source.resolve_conj().resolve_neg() if source.dtype != target.dtype else source
        dtypes = {name_of(target.dtype), name_of(source.dtype)}
        if len(dtypes) > 1 and dtypes.intersection(not_cast):
            is_on_npu = source.is_npu
            source = _cast(source, target.dtype, not_cast) if is_on_npu else source.to(target.dtype)
        if name_of(target.dtype) in copy.lacked:
            if source.is_conj() or source.is_neg():
                return NotImplemented
            plain, source = storages.as_integers(target), storages.as_integers(source)
        if plain.ndim > copy.most_dimensions:
            _dimensions.copy(plain, source, copy.most_dimensions)
        else:
            plain.copy_(source, non_blocking)
    return target


def _cast_is_refused(_: str, chip: chips.Chip) -> Condition:
    limits = limits_of(chip, _CAST)
    lacked, most = limits.lacked, limits.most_dimensions
    is_asked_for = OneOf("dtype", lacked) if lacked else NEVER
    return is_asked_for | on_the_npu("self", lacked) | has_more_dimensions("self", most)


# Older releases have a kernel for it, which never reaches `copy_`.
TABLE.composition("to.dtype", ByChip("the chip refuses it", _cast_is_refused, _FUNCTIONS), REFUSED)
