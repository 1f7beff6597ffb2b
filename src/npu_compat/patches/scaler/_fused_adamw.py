"""The row of `scaler`'s table: torch_npu's fused AdamW reads neither the scale nor the overflow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npu_compat import Function
from npu_compat.conditions import Given
from npu_compat.helpers import kernels, torch
from npu_compat.helpers.mends import WRONG, Table

if TYPE_CHECKING:
    from torch import Tensor

TABLE = Table()


def _is_capturing() -> bool:
    has_graphs = hasattr(torch.npu, "is_current_stream_capturing")
    return bool(has_graphs and torch.npu.is_current_stream_capturing())


@TABLE.wrapper("_fused_adamw_", Given("grad_scale") | Given("found_inf"), WRONG, with_kernel=None)
def heeding_the_scaler(
    _: object,
    original: Function,
    *lists: list[Tensor],
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
    **options: Any,
) -> None:
    """It is not stepped after an overflow, and otherwise the gradients are unscaled first."""
    parameters, grads, *states, _steps = lists
    written = [tensor for each in (parameters, grads, *states) for tensor in each]
    with kernels.plainly():
        kept = []
        if found_inf is not None and _is_capturing():
            kept = [tensor.clone() for tensor in written]  # A graph cannot wait for the verdict.
        elif found_inf is not None and found_inf.item():
            return
        if grad_scale is not None:
            scale = grad_scale.reshape(())
            for grad in grads:
                grad.div_(scale)
        original(*lists, **options)
        if found_inf is not None:
            for tensor, before in zip(written, kept):
                tensor.copy_(torch.where(found_inf.reshape(()) != 0, before, tensor))
