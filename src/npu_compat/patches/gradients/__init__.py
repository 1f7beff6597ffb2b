"""**Some gradients are wrong or left out**, with no error.

```python
x = torch.ones(2, 2).npu().requires_grad_()
(x * 3).fill_diagonal_(0).sum().backward()
x.grad  # All 3, and the diagonal should be 0.
```

| call | unpatched |
|---|---|
| `fill_diagonal_` | The gradient flows to what was overwritten. |
| `torch.slogdet`, and on older releases `torch.inverse` | There is no gradient. |
| `linalg.solve`, `det` and `slogdet` of a matrix that is not contiguous | On older releases, the gradient is wrong. |
| A second gradient, as in a gradient penalty, through dropout, `binary_cross_entropy_with_logits`, `l1_loss`, `kl_div`, `repeat_interleave`, `renorm`, `affine_grid` or `conv_tbc` | That term is left out. |

**Cause.** torch_npu replaces operators that torch composes of others, and gives its kernels no
derivative. [Faults](faults.md#wrong-gradients) has each one, with its releases.

**With the patch**, such a call is composed as stock torch composes it, if an operand wants a
gradient. Any other goes from [the gate](interface.md#the-gate) straight to torch_npu's kernel.
`torch.slogdet` with a gradient then runs on the CPU, as `torch.linalg.slogdet` does.
"""  # noqa: E501

from __future__ import annotations

from typing import TYPE_CHECKING

from npu_compat import Patch
from npu_compat.faults import gradients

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
    ),
)
