"""Casts to float64, in whose place torch_npu casts to float32."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from npu_compat import Function, setting, warn
from npu_compat.conditions import Given, OneOf, Operand
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.caller import is_content_with_float32
from npu_compat.helpers.mends import WRONG, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
SETTING = "NPU_COMPAT_DOUBLE"


@functools.cache
def _is_set_to_float32() -> bool:
    wanted = setting(SETTING).lower().removeprefix("torch.") or "float64"
    if wanted not in ("float32", "float64"):
        warn(f"{SETTING}: {wanted!r} is neither float32 nor float64; using float64.")
    return wanted == "float32"


def _will_float32_do() -> bool:
    return _is_set_to_float32() or is_content_with_float32()


_IS_MADE_FLOAT64 = OneOf("dtype", ("float64",)) & ~Operand("self", "float64")


@TABLE.wrapper("_to_copy", _IS_MADE_FLOAT64 & ~Given("device") & ~Given("layout"), WRONG)
def with_the_device_named(_: OpOverload, original: Function, tensor: Tensor, **options: Any) -> Any:
    """The device is named, as torch_npu gives float32 only if it is not."""
    if _will_float32_do():
        return NotImplemented
    with kernels.plainly():
        return torch.ops.aten._to_copy(tensor, **{**options, "device": tensor.device})


@TABLE.wrapper("to.dtype", _IS_MADE_FLOAT64, WRONG)
def as_composed(operator: OpOverload, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """As stock torch composes it. Older releases have their own, which never reaches `_to_copy`."""
    if _will_float32_do():
        return NotImplemented
    return kernels.as_composed(operator, *args, **kwargs)
