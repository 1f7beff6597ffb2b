"""Forward-mode gradients, which torch_npu's own derivatives and compositions lose or refuse."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat.conditions import ANY, NEVER, Condition, Operand
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import WRONG, ByChip, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_HAS_A_TANGENT = Operand(ANY, traits="having_a_tangent")
_OPERATORS = """
    _fft_c2r _fft_r2c binary_cross_entropy_with_logits fill_diagonal_ inverse kl_div l1_loss
    linalg_cholesky matmul renorm repeat_interleave.self_int repeat_interleave.self_Tensor slogdet
    softmax.int stft to.device to.dtype to.other
"""


def _if_torch_npu_has_its_own(overload: str, _: object) -> Condition:
    is_composed = kernels.has_kernel(overload, "CompositeImplicitAutograd")
    return _HAS_A_TANGENT if is_composed or kernels.has_torch_npus_derivative(overload) else NEVER


@TABLE.wrapper(
    _OPERATORS, ByChip(str(_HAS_A_TANGENT), _if_torch_npu_has_its_own), WRONG, above_autograd=True
)
def as_stock(operator: OpOverload, original: object, /, *args: Any, **kwargs: Any) -> Any:
    """Stock torch's own derivative."""
    return kernels.with_stocks_derivative(operator, *args, **kwargs)


@TABLE.wrapper("scaled_dot_product_attention", _HAS_A_TANGENT, WRONG, above_autograd=True)
def by_the_formula(_: OpOverload, original: object, /, *args: Any, **kwargs: Any) -> Tensor:
    """By torch's formula."""
    return kernels.attention_by_the_formula(*args, **kwargs)


@TABLE.wrapper("dropout native_dropout", _HAS_A_TANGENT, WRONG, above_autograd=True)
def as_a_product(operator: OpOverload, original: object, x: Tensor, *options: Any) -> Any:
    """A product with what dropout makes of ones."""
    with kernels.plainly():
        factors = operator(torch.ones_like(x), *options)
        return (x * factors[0], factors[1]) if isinstance(factors, tuple) else x * factors
