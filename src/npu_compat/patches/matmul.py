"""**The gradient of a matrix that multiplies a batch is wrong**, with no error.

```python
weight = torch.ones(2, 3).npu().requires_grad_()
batch, slopes = torch.arange(24.0).view(2, 3, 4).npu(), torch.arange(16.0).view(2, 2, 4).npu()
(weight @ batch).backward(slopes)
weight.grad  # Its first row is [316, 428, 540], and should be [532, 708, 884].
```

The left operand may also have leading dimensions of size 1. `nn.Linear`, where the weight is on
the right, is not affected. If the result's gradient is not contiguous, backward raises instead.

**Cause.** torch_npu makes one product of the whole batch. It lays the samples' gradients side by
side with a `view`, and does not move the batch's axis first.

**With the patch**, that axis is moved, as later releases move it. The right operand's gradient, and
every other product, still come from torch_npu's kernel.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from npu_compat import Function, Patch
from npu_compat.faults.gradients import gradient_of_a_matrix_times_a_batch
from npu_compat.helpers import samples, torch

if TYPE_CHECKING:
    from torch import Tensor

    from npu_compat.helpers.mends import Table


def _with_the_axis_moved(
    _: object, original: Function, grad: Tensor, left: Tensor, right: Tensor, is_needed: list[bool]
) -> Any:
    """The batch's axis is moved before the samples are laid side by side."""
    from npu_compat.helpers import kernels

    if not is_needed[0]:
        return NotImplemented
    with kernels.plainly():
        rows = grad.unsqueeze(-2) if left.ndim == 1 else grad
        side_by_side, stacked = rows.movedim(-2, 0).flatten(1), right.mH.flatten(0, -2)
        if kernels.uses_jit_kernels(grad, left, right):
            # That kernel is right, and this rounds as it does. Each thread keeps its own copy of
            # the mode, so the call cannot just be left to it.
            product = stacked.mT.mm(side_by_side.mT.contiguous()).mT
            grad = grad.contiguous()  # It views the gradient for the right operand too.
        else:
            product = side_by_side @ stacked
        left_grad = product.reshape(left.shape)
    return left_grad, original(grad, left, right, [False, True])[1] if is_needed[1] else None


def _by_its_formula(_: object, *args: Any) -> Any:
    """By its formula, as torch_npu's second gradient would call the kernel directly."""
    from npu_compat.helpers import gradients

    return gradients.matmul_backward(*args)


@functools.cache
def _mends() -> Table:
    from npu_compat.conditions import ANY, Operand
    from npu_compat.helpers.mends import WRONG, Table

    is_folded = ~Operand("self", traits="batched") & Operand("other", least_dimensions=3)
    is_scrambled = Operand("self", least_dimensions=2) & Operand("other", traits="batched")
    cannot_be_viewed = Operand("grad", traits="non_contiguous")
    when = Operand("grad") & is_folded & (is_scrambled | cannot_be_viewed)
    table = Table()
    table.wrapper("matmul_backward", when, WRONG)(_with_the_axis_moved)
    is_differentiated = when & Operand(ANY, traits="wanting_a_gradient")
    table.formula("matmul_backward", is_differentiated, WRONG, above_autograd=True)(_by_its_formula)
    return table


def the_results_gradient_may_have_strides() -> None:
    def gradient(device: str) -> Tensor:
        weight = torch.ones(2, 3).to(device).requires_grad_()
        batch = torch.arange(24.0).view(2, 3, 4).to(device)
        slopes = torch.arange(16.0).view(2, 4, 2).to(device).mT
        return torch.autograd.grad(weight @ batch, weight, slopes)[0]

    samples.expect_close(gradient("npu"), gradient("cpu"))


PATCH = Patch(
    name="matmul",
    fault="gives a wrong gradient to a matrix that multiplies a batch",
    edits=tuple,
    mends=_mends,
    reproducers=(gradient_of_a_matrix_times_a_batch, the_results_gradient_may_have_strides),
    symptoms=("torch/autograd/\nview size is not compatible with input tensor's size and stride",),
    mends_wrong_results=True,
)
