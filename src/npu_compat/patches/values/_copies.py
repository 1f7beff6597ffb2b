"""Copies that are not made, and views whose signs are not read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import ANY, DTYPES, FLOATS, Given, OneOf, Operand, any_of
from npu_compat.faults import values
from npu_compat.helpers import kernels
from npu_compat.helpers.mends import WRONG, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_KEEPS_ITS_DTYPE = any_of(*(OneOf("dtype", (it,)) & Operand("self", it) for it in DTYPES))
#: Unpatched, such a call works, as its layout is ignored. A real copy would be refused.
_IS_CHANNELS_LAST = OneOf("memory_format", ("channels_last", "channels_last_3d"))
_MUST_COPY = OneOf("copy", (True,)) & _KEEPS_ITS_DTYPE & ~_IS_CHANNELS_LAST


TABLE.composition("to.dtype", _MUST_COPY, WRONG, shown_by=values.a_cast_that_must_copy)
# There, the kernel above autograd does not call the device's.
TABLE.composition("to.dtype", _MUST_COPY, WRONG, above_autograd=True, releases="<2.2")


@TABLE.wrapper(
    "_to_copy",
    ~Given("device") & ~Given("layout") & _KEEPS_ITS_DTYPE & ~_IS_CHANNELS_LAST,
    WRONG,
    shown_by=values.a_cast_that_must_copy,
)
def with_the_device_named(_: OpOverload, original: Function, x: Tensor, **options: Any) -> Tensor:
    """The device is named, as torch_npu returns early only if it is not."""
    return original(x, **{**options, "device": x.device})


@TABLE.wrapper(
    """
    linalg_solve_triangular linalg_solve_triangular.out fft_fftshift fft_ifftshift
    repeat_interleave.self_int repeat_interleave.self_Tensor
    """,
    Operand(ANY, traits="conjugated") | Operand(ANY, traits="negated"),
    WRONG,
)
@TABLE.wrapper("slogdet", Operand("self", f"{FLOATS} float64", traits="negated"), WRONG)
def with_the_signs_applied(_: OpOverload, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The signs are applied to copies first."""
    with kernels.plainly():
        plain = kernels.map_tensors(lambda tensor: tensor.resolve_conj().resolve_neg(), args)
    return original(*plain, **kwargs)
