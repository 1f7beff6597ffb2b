"""Operators that stock torch can make of others, whose steps are then mended in turn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat.conditions import ANY, COMPLEX, FIRST, OneOf, Operand
from npu_compat.faults import errors
from npu_compat.helpers import kernels
from npu_compat.helpers.mends import REFUSED, WRONG, Table

from ._refusals import IS_REFUSED, LIMITED, WIDE

if TYPE_CHECKING:
    from torch._ops import OpOverload

TABLE = Table()
#: Each stands for its form in place too. torch_npu itself takes the slow way for the others.
_FOREACH = """
    abs addcmul.Tensor div.Scalar div.ScalarList exp expm1 log log10 log1p log2 neg pow.Scalar
    reciprocal sub.Scalar
"""


@TABLE.wrapper(LIMITED, IS_REFUSED, REFUSED)
@TABLE.wrapper("fft_fftshift fft_ifftshift l1_loss", Operand(ANY, COMPLEX), WRONG)
def as_composed(operator: OpOverload, original: object, /, *args: Any, **kwargs: Any) -> Any:
    """As stock torch composes it, if it does."""
    with kernels.plainly():
        return kernels.as_composed(operator, *kernels.with_tensors(operator, args), **kwargs)


def _foreach_overloads() -> list[str]:
    overloads = ["_foreach_zero_"]
    for entry in _FOREACH.split():
        name, dot, overload = entry.partition(".")
        overloads += [f"_foreach_{name}{ending}{dot}{overload}" for ending in ("", "_")]
    return overloads


# torch_npu does so itself with a list of several dtypes, so the first tensor tells.
@TABLE.wrapper(_foreach_overloads(), Operand(FIRST, f"{WIDE} int64"), REFUSED)
def one_at_a_time(operator: OpOverload, original: object, /, *args: Any, **kwargs: Any) -> Any:
    """One tensor at a time. Optimizers call these, so a model in float64 could not be stepped."""
    return kernels.run_stock(operator, "CompositeExplicitAutograd", *args, **kwargs)


@TABLE.wrapper(
    "_fused_sgd_ _fused_sgd_.tensor_lr",
    OneOf("momentum", (0,)) & ~Operand("self", "float64"),
    REFUSED,
    with_kernel=None,
    shown_by=errors.fused_sgd_with_no_momentum,
)
def by_foreach_operators(
    operator: OpOverload, original: object, /, *args: Any, **kwargs: Any
) -> None:
    """By `foreach` operators, as `fallbacks` does it."""
    from ..fallbacks._optimizers import step

    step(operator, original, *args, **kwargs)
