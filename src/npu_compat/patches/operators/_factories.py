"""New tensors: windows, and random numbers in dtypes that torch_npu does not draw."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import ALWAYS, FLOAT8, NEVER, UNSIGNED, Given, Operand
from npu_compat.helpers import kernels, storages, torch
from npu_compat.helpers.mends import REFUSED, WRONG, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_WINDOWS = """
    bartlett_window bartlett_window.periodic blackman_window blackman_window.periodic
    hann_window hann_window.periodic hamming_window hamming_window.periodic
    hamming_window.periodic_alpha hamming_window.periodic_alpha_beta
"""


@TABLE.wrapper(_WINDOWS, ~Given("dtype"), WRONG, with_kernel=None, reported_if=NEVER)
def with_the_dtype_named(_: OpOverload, original: Function, /, *args: Any, **options: Any) -> Any:
    """The default dtype is named, as torch_npu would work in int64."""
    return original(*args, **{**options, "dtype": torch.get_default_dtype()})


@TABLE.wrapper(
    "kaiser_window kaiser_window.periodic kaiser_window.beta", ALWAYS, REFUSED, with_kernel=False
)
def made_on_the_host(operator: OpOverload, _: Function, /, *args: Any, **options: Any) -> Any:
    """It is made on the CPU, and sent."""
    with kernels.plainly():
        return operator(*args, **{**options, "device": torch.device("cpu")}).to(options["device"])


@TABLE.wrapper("random_ random_.from random_.to", Operand("self", f"{UNSIGNED} {FLOAT8}"), REFUSED)
def drawn_in_int64(operator: OpOverload, _: Function, x: Tensor, *args: Any, **options: Any) -> Any:
    """They are drawn in int64."""
    if x.is_floating_point():
        least, beyond = torch.finfo(x.dtype).min, torch.finfo(x.dtype).max + 1
        default_end = round(2 / torch.finfo(x.dtype).eps) + 1  # Beyond it, some are not exact.
    else:
        least = 0
        beyond = default_end = min(torch.iinfo(x.dtype).max + 1, torch.iinfo(torch.int64).max)
    bounds = kernels.by_name(operator, (x, *args), {})
    start, end = bounds.get("from", 0), default_end if bounds.get("to") is None else bounds["to"]
    if start < least or end > beyond:
        raise RuntimeError(f"the range from {start} to {end} is out of bounds for {x.dtype}")
    with kernels.plainly():
        drawn = x.new_empty(x.shape, dtype=torch.int64).random_(start, end, **options)
        if x.is_floating_point():
            return x.copy_(drawn.float())
        storages.as_integers(x).copy_(drawn)
    return x
