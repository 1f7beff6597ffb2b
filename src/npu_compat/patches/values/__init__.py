"""**Some operators give wrong values, shapes or dtypes**, with no error.

```python
x = torch.zeros(2, 3).npu()
x[x[:, 0] > 0, [1]] = 1.0  # It selects nothing, and fills a whole column.
```

| call | unpatched |
|---|---|
| An assignment through several indices, of which one selects nothing | A whole dimension is overwritten. |
| `to(dtype, copy=True)` | It gives the tensor itself, so a write changes the original. |
| `searchsorted(side="right")` | It searches on the left. |
| `var` and `std` with a fractional `correction` | The fraction is dropped, or an empty `out` stays empty. |
| A number divided by small integers, and `fmod` of integers by a fraction | The number, or the result, is cut to their dtype. |
| `arange` in int32, from a fraction | Each value is cut, and not the start. |
| `index_add` under `use_deterministic_algorithms` | On a 950 before 2.10.0.post4 and its train, the order of its sums may vary. |
| `randint` of booleans, and `random_()` of small integers | Three in four are true, and the largest value never comes. |
| `linalg.solve_triangular`, `slogdet`, `fftshift` and `repeat_interleave` of a conjugated or negated view | The sign is lost. |
| A Fourier transform, if the last axis has one element | It gives its input back. |
| `argmax` and `argmin` with `keepdim` and no `dim`, `_foreach_norm`, `isin(out=)`, and the statistics of an empty layer norm | The shape is wrong. |
| `_foreach_addcdiv` and `_foreach_addcmul` of a long list, with a tensor of factors | The factors are misplaced. |
| `addcmul`, `addcdiv` and `smooth_l1_loss` of two dtypes | The dtype is the first operand's. |
| `>>` of two dtypes or shapes | The dtype is the left operand's, which cannot broadcast. |

**Cause.** Each is a slip in one of torch_npu's kernels. [Faults](faults.md#wrong-values) has each
one, with its releases.

**With the patch**, such a call gives stock torch's result, on the device. [Mends](mends.md#values)
lists the calls. Any other goes from [the gate](interface.md#the-gate) straight to torch_npu's kernel.

**Limits.** From 2.1.0.post12 to 2.1.0.post17, and on 2.3.1.post6, an `arange` that itself starts the
device is not mended, as its kernel has begun by then.
"""  # noqa: E501

from __future__ import annotations

from typing import TYPE_CHECKING

from npu_compat import Patch
from npu_compat.faults import errors, forms, values

if TYPE_CHECKING:
    from npu_compat.helpers.mends import Table


def _mends() -> Table:
    from ._table import TABLE  # Only here, as a job that never starts the device needs none of it.

    return TABLE


PATCH = Patch(
    name="values",
    fault="gives some operators wrong values, shapes or dtypes, with no error",
    edits=tuple,
    mends=_mends,
    reproducers=(
        values.assignment_through_an_empty_index,
        values.a_cast_that_must_copy,
        values.searchsorted_on_the_right_side,
        values.variance_with_a_fractional_correction,
        values.a_number_over_small_integers,
        values.a_range_of_integers_from_a_fraction,
        values.random_booleans,
        values.random_bytes,
        values.triangular_solve_of_a_conjugate,
        values.shift_of_a_conjugate,
        values.repeats_of_a_negated_view,
        values.fourier_transform_of_a_column,
        forms.argmax_that_keeps_its_dimensions,
        forms.variance_into_an_empty_tensor,
        forms.isin_into_an_empty_tensor,
        forms.norms_of_a_list,
        forms.remainder_of_integers_by_a_fraction,
        forms.a_right_shift_of_two_dtypes,
        errors.a_right_shift_that_broadcasts,
        values.foreach_addcdiv_of_a_long_list,
        forms.addcmul_of_two_dtypes,
        forms.smooth_l1_loss_of_two_dtypes,
        forms.statistics_of_an_empty_layer_norm,
    ),
    mends_wrong_results=True,
)
