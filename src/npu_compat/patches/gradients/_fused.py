"""torch_npu's own operators that have no derivative, whose gradients autograd drops."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import ANY, NEVER, Condition, Operand
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import WRONG, ByChip, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
_WANTS_A_GRADIENT = Operand(ANY, traits="wanting_a_gradient")


def _if_it_lacks_a_derivative(overload: str, _: object) -> Condition:
    operator: Any = kernels.overload_of(overload)
    has_new_tensors = any(
        "Tensor" in str(result.type) and result.alias_info is None
        for result in operator._schema.returns
    )
    return _WANTS_A_GRADIENT if has_new_tensors and kernels.lacks_a_derivative(overload) else NEVER


_LOSES_A_GRADIENT = ByChip(
    f"it has no derivative, and {_WANTS_A_GRADIENT}", _if_it_lacks_a_derivative
)


@functools.cache
def _add_rms_norm() -> Any:
    class AddRmsNorm(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, kernel: Function, *args: Any) -> Any:
            _, _, weight, *_ = args
            normalised, inverse_rms, total = kernel(*args)
            context.save_for_backward(total, weight, inverse_rms)
            context.mark_non_differentiable(inverse_rms)
            return normalised, inverse_rms, total

        @staticmethod
        def backward(context: Any, grad: Tensor, _: Tensor, total_grad: Tensor) -> Any:
            total, weight, inverse_rms = context.saved_tensors
            backward = torch.ops.npu.npu_rms_norm_backward
            x_grad, weight_grad = backward(grad, total, weight, inverse_rms)
            x_grad = x_grad + total_grad
            return (None, x_grad, x_grad, weight_grad, None)[: len(context.needs_input_grad)]

    return AddRmsNorm


@TABLE.wrapper("npu::npu_add_rms_norm?", _WANTS_A_GRADIENT, WRONG, above_autograd=True)
def by_the_norms_derivative(_: OpOverload, original: Function, /, *args: Any) -> Any:
    """The gradient is that of `npu_rms_norm`, of the sum."""
    return _add_rms_norm().apply(original, *args)


def _drops_the_gradient(node: Any) -> bool:
    """A kernel that only calls other operators has their gradients, and another node."""
    return node is not None and "WarnNotImplemented" in node.name()


@TABLE.wrapper("npu::*", _LOSES_A_GRADIENT, WRONG, above_autograd=True, with_kernel=None)
def raising_in_backward(
    operator: OpOverload, original: Function, /, *args: Any, **kwargs: Any
) -> Any:
    """Backward raises, if a gradient reaches the result."""

    def refuse(grads: tuple[Tensor | None, ...]) -> None:
        if any(grad is not None for grad in grads):
            raise RuntimeError(
                f"torch_npu has no derivative for {operator.name()}, so the gradient would be "
                "lost. Detach its operands, or use torch's own operators there."
            )

    results = original(*args, **kwargs)
    for result in kernels.tensors_in(results):
        # A compiler traces backward on fake tensors, even for a job that never runs it.
        if type(result) is torch.Tensor and _drops_the_gradient(result.grad_fn):
            result.grad_fn.register_prehook(refuse)
    return results
