"""**Some gradients are wrong or left out**, with no error.

```python
x = torch.ones(2, 2).npu().requires_grad_()
(x * 3).fill_diagonal_(0).sum().backward()
x.grad  # All 3, and the diagonal should be 0.
```

| call | unpatched |
|---|---|
| `fill_diagonal_` | The gradient flows to what was overwritten. |
| `torch.slogdet`, reductions over a named dimension, and on some releases `torch.inverse` and `nanmean` | There is no gradient. |
| `linalg.solve`, `det` and `slogdet` of a matrix that is not contiguous | On older releases, the gradient is wrong. |
| A second gradient, as in a gradient penalty, through dropout, `binary_cross_entropy_with_logits`, `l1_loss`, `kl_div`, `repeat_interleave`, `renorm`, `affine_grid` or `conv_tbc` | That term is left out. |
| Forward-mode gradients of casts, Fourier transforms, attention, some losses and others | The tangent is lost. `matmul` refuses it. |
| `npu_add_rms_norm`, and torch_npu's other operators that have no derivative | There is no gradient. |
| A second gradient through fused attention, `npu_rms_norm` or another fused operator | That term is left out. |

**Cause.** torch_npu replaces operators that torch composes of others, and gives its kernels no
derivative. [Faults](faults.md#wrong-gradients) has each one, with its releases.

**With the patch**, such a call is composed as stock torch composes it, if an operand wants a
gradient. Any other goes from [the gate](interface.md#the-gate) straight to torch_npu's kernel.
`torch.slogdet` with a gradient then runs on the CPU, as `torch.linalg.slogdet` does.

`npu_add_rms_norm` gets its gradient. For the other fused operators there is no derivative to be had, so
backward raises if a gradient reaches one, as it does for stock torch's fused kernels. In compiled code it raises if that
gradient is not zero, and waits for the device to see.
"""  # noqa: E501

from __future__ import annotations

from typing import TYPE_CHECKING

from npu_compat import Patch
from npu_compat.faults import errors, gradients

if TYPE_CHECKING:
    from npu_compat.helpers.mends import Table


def _mends() -> Table:
    from ._table import TABLE  # Only here, as a job that never starts the device needs none of it.

    return TABLE


PATCH = Patch(
    name="gradients",
    fault="leaves out or miscomputes some gradients, with no error",
    edits=tuple,
    mends=_mends,
    reproducers=(
        gradients.gradient_through_a_filled_diagonal,
        gradients.gradient_of_slogdet,
        gradients.gradient_of_inverse,
        gradients.gradient_of_a_solve_with_a_transposed_matrix,
        gradients.second_gradient_of_bce_with_logits,
        gradients.second_gradient_of_dropout,
        gradients.gradient_of_nanmean,
        gradients.gradient_over_a_named_dimension,
        gradients.gradient_of_add_rms_norm,
        gradients.forward_gradient_of_repeat_interleave,
        errors.forward_gradient_of_a_product,
    ),
    mends_wrong_results=True,
)
