"""Random whole numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat.conditions import Given, OneOf, Operand
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import WRONG, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()


@TABLE.wrapper("random_.from random_.to", Operand("self", "bool") & OneOf("to", (2,)), WRONG)
def drawn_as_integers(operator: OpOverload, _: object, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """They are drawn as integers, and cast."""
    with kernels.plainly():
        return x.copy_(operator(torch.empty_like(x, dtype=torch.int32), *args, **kwargs))


# In a wider dtype, the lack of one value could never be seen.
@TABLE.wrapper("random_", Operand("self", "int16 int8 uint8"), WRONG)
@TABLE.wrapper("random_.from", Operand("self", "int16 int8 uint8") & ~Given("to"), WRONG)
def up_to_the_largest(
    _: OpOverload, original: object, x: Tensor, low: int = 0, high: None = None, **options: Any
) -> Tensor:
    """The bound is given, as one more than the dtype's largest value."""
    with kernels.plainly():
        return x.random_(low, torch.iinfo(x.dtype).max + 1, **options)
