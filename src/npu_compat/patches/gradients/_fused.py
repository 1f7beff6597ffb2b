"""torch_npu's own operators that have no derivative, whose gradients autograd drops."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import NEVER, WANTS_A_GRADIENT, Condition
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import WRONG, ByChip, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()


def _if_it_lacks_a_derivative(overload: str, _: object) -> Condition:
    schema = kernels.overload_of(overload)._schema  # type: ignore[union-attr]
    has_new_tensors = any("Tensor" in str(it.type) and not it.alias_info for it in schema.returns)
    has_results = has_new_tensors or schema.is_mutable
    return WANTS_A_GRADIENT if has_results and kernels.lacks_a_derivative(overload) else NEVER


_LOSES_A_GRADIENT = ByChip(
    f"it has no derivative, and {WANTS_A_GRADIENT}", _if_it_lacks_a_derivative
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


@TABLE.wrapper("npu::npu_add_rms_norm?", WANTS_A_GRADIENT, WRONG, above_autograd=True)
def by_the_norms_derivative(_: OpOverload, original: Function, /, *args: Any) -> Any:
    """The gradient is that of `npu_rms_norm`, of the sum."""
    return _add_rms_norm().apply(original, *args)


def _drops_the_gradient(node: Any) -> bool:
    """A kernel that only calls other operators has their gradients, and another node."""
    return node is not None and "WarnNotImplemented" in node.name()


def _refuse(name: str, grads: tuple[Tensor | None, ...]) -> None:
    message = (
        f"torch_npu has no derivative for {name}, so the gradient would be lost. "
        "Detach its operands, or use torch's own operators there."
    )
    for grad in kernels.tensors_in(grads):
        if type(grad) is torch.Tensor:
            raise RuntimeError(message)
        # A compiler is tracing backward, which may never run, or may give this result only zeros.
        torch._assert_async((grad == 0).all(), message)


@functools.cache
def _overwritten() -> Any:
    class Overwritten(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, name: str, tensor: Tensor) -> Tensor:
            context.operator_name = name
            context.mark_dirty(tensor)
            context.set_materialize_grads(False)
            return tensor

        @staticmethod
        def backward(context: Any, grad: Tensor | None) -> Any:
            _refuse(context.operator_name, (grad,))
            return None, grad

    return Overwritten


def _written_with_a_history(operator: OpOverload, call: dict[str, Any]) -> list[Tensor]:
    """A parameter, or a view of one, is left out: that is an optimizer's step."""
    parameters = operator._schema.arguments
    written = [call.get(it.name) for it in parameters if it.alias_info and it.alias_info.is_write]
    tensors = kernels.tensors_in(written)
    return [it for it in tensors if it.grad_fn and (it._base is None or it._base.grad_fn)]


@TABLE.wrapper("npu::*", _LOSES_A_GRADIENT, WRONG, above_autograd=True, with_kernel=None)
def raising_in_backward(
    operator: OpOverload, original: Function, /, *args: Any, **kwargs: Any
) -> Any:
    """Backward raises, if a gradient reaches what it returns or writes."""
    written = _written_with_a_history(operator, kernels.by_name(operator, args, kwargs))
    histories = [tensor.grad_fn for tensor in written]
    results = original(*args, **kwargs)
    for result in kernels.tensors_in(results):
        if _drops_the_gradient(result.grad_fn):
            result.grad_fn.register_prehook(functools.partial(_refuse, operator.name()))
    for tensor, history in zip(written, histories):
        if tensor.grad_fn is history:
            _overwritten().apply(operator.name(), tensor)
    return results
