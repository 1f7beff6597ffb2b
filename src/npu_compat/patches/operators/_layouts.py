"""`channels_last`, which torch_npu refuses or ignores wherever it is asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import OneOf
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import REFUSED, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_IS_CHANNELS_LAST = OneOf("memory_format", ("channels_last", "channels_last_3d"))


def _strides_for(size: list[int], memory_format: torch.memory_format) -> tuple[int, ...]:
    return tuple(torch.empty(size, device="meta", memory_format=memory_format).stride())


@TABLE.formula("empty.memory_format", _IS_CHANNELS_LAST, REFUSED)
def empty(_: OpOverload, size: list[int], *, memory_format: Any, **options: Any) -> Tensor:
    """By `empty_strided`."""
    return torch.empty_strided(size, _strides_for(size, memory_format), **options)


@TABLE.formula("empty_like", _IS_CHANNELS_LAST, REFUSED)
def empty_like(_: OpOverload, tensor: Tensor, **options: Any) -> Tensor:
    """By `empty_strided`."""
    dtype, device = options.get("dtype") or tensor.dtype, options.get("device") or tensor.device
    strides = _strides_for(tensor.shape, options["memory_format"])
    is_pinned = bool(options.get("pin_memory"))
    return torch.empty_strided(
        tensor.shape, strides, dtype=dtype, device=device, pin_memory=is_pinned
    )


@TABLE.formula("clone _to_copy", _IS_CHANNELS_LAST, REFUSED)
def copy(
    operator: OpOverload, tensor: Tensor, non_blocking: bool = False, **options: Any
) -> Tensor:
    """A copy into an empty tensor of those strides."""
    target = empty_like(operator, tensor, **options)
    # Only pinned memory can take a copy without a wait.
    return target.copy_(tensor, non_blocking and target.is_npu)


TABLE.composition(
    "contiguous to.dtype to.dtype_layout to.device to.other", _IS_CHANNELS_LAST, REFUSED
)


@TABLE.wrapper("resize_", _IS_CHANNELS_LAST, REFUSED)
def resize(
    _: OpOverload, original: Function, tensor: Tensor, size: list[int], *, memory_format: Any
) -> Tensor:
    """It is resized, and then given those strides."""
    with kernels.plainly():
        strides = _strides_for(size, memory_format)
        # On 2.6.0, `as_strided_` returns a reference that dangles, and would crash here.
        tensor.data = original(tensor, size).as_strided(size, strides)
    return tensor
