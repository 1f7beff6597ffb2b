"""Code that runs on stock PyTorch **raises on the chip, or gives another result**.

| call | unpatched |
|---|---|
| Products, norms, sorts and losses in float64 or integers; indexing and statistics of complex numbers; casts of float8 | CANN refuses the dtype. |
| A tensor of more than 8 dimensions | CANN refuses it. |
| `memory_format=torch.channels_last`, also inside compiled code | torch_npu refuses it. |
| `.double()`, `float_power` | **They give float32.** |
| `hann_window` and the other windows | They raise, or give integers. |
| `cat`, `stack`, indexing and `randint` in float8 or unsigned dtypes; `bmm(out_dtype=)` | CANN or torch_npu refuses them. |
| An `out=` that is empty or of another dtype; a CPU tensor with no dimensions as an operand | Some operators refuse it. |
| `host.t().copy_(x)`, into a tensor on the CPU that is not contiguous | On older releases, **the values are scrambled**. |
| `z.conj().copy_(x)`, and other writes through a conjugate or negated view | **The sign is lost.** |
| `max_pool2d(…, return_indices=True)` | The indices are a mask. |
| `torch.native_dropout` | The mask is of packed bits, and its backward refuses booleans. |
| `std`, `var` and `norm` of complex numbers, `logit` of integers | The result has the wrong dtype. |
| The target's gradient in `binary_cross_entropy_with_logits`, and on older releases in `kl_div` | There is none. |
| `scaled_dot_product_attention` with a mask that broadcasts over queries, with `enable_gqa` and a bias, or with values wider than keys | It raises. |
| `batch_isend_irecv` of a private format | On older releases and chips, **it is scrambled, or nothing is received**. |
| `all_reduce`, `reduce` and `reduce_scatter` in float64, an average of integers, FSDP2's gradient divisor | HCCL or torch_npu refuses them. |

**Cause.** A chip has fewer kernels than a CPU or a GPU, and torch_npu passes its refusals on.

**With the patch**, such a call gives stock torch's result, on the device and with its gradient.
[Mends](mends.md#operators) lists the calls, and [operators](operators.md) says what is left. It
takes the first way that is exact:

1. Other operators on the device: a complex tensor as its two parts, fewer dimensions, a wider integer.
   A collective moves the ranks' tensors, and each device reduces them in the order of the ranks.
2. The CPU. That is slow, as it waits and copies both ways. It warns with your line, once for float64 and once for each
   other operator.

A job that casts to float64 has been getting float32, and may now be slower. `NPU_COMPAT_DOUBLE=float32` keeps that cast as
it is unpatched, with the rest of the patch on. The casts in torch's printing and gradient scalers always stay so.

Any other call goes from [the gate](interface.md#the-gate) straight to torch_npu's kernel.

What a chip refuses comes from [its own data](simulator.md#a-chips-data). That is whole for a 910B and
an A3, and covers bfloat16 and HCCL for a 910A and a 310P. On any other chip, such as a 950, the
patch mends only what torch_npu's own code gets wrong or refuses.

**Limits.**

- The data is CANN 9.0.0's. Where a newer CANN takes more, the patch makes a needless detour. Where
  one takes less, the call raises as it does unpatched. `npu-compat verify operators` shows which.
- In JIT mode, and for a private format, most refused calls take the CPU's way, and so do pooling's
  indices. The kernels that torch_npu then uses are not exact.
- `channels_last` is kept by the call that asks for it. Later results may be contiguous.
- A collective that is being coalesced raises as it does unpatched.
- `torch.ops.aten.native_dropout` keeps its packed mask, since compiled graphs count on that.
- An `all_reduce` or `reduce` that HCCL refuses holds one copy of the tensor for each rank.
- It needs torch 2.4.
"""  # noqa: E501

from __future__ import annotations

from typing import TYPE_CHECKING

from npu_compat import Edit, Patch

from . import _coalescing, _dropout_mask, _reproducers

if TYPE_CHECKING:
    from npu_compat.helpers.mends import Table


def _edits() -> list[Edit]:
    return [*_coalescing.edits(), _dropout_mask.edit()]


def _mends() -> Table:
    from ._table import TABLE  # Only here, as a job that never starts the device needs none of it.

    return TABLE


PATCH = Patch(
    name="operators",
    fault="refuses or miscomputes calls that stock torch takes",
    edits=_edits,
    mends=_mends,
    reproducers=_reproducers.ALL,
    symptoms=(
        "not implemented for DT_DOUBLE",
        "not implemented for DT_COMPLEX",
        "not implemented for DT_INT",
        "not implemented for DT_FLOAT8",
        "cannot be larger than 8 dimensions",
        "NPU contiguous operator only support… contiguous memory format",
        "Only contiguous_format or preserve_format is supported",
        "scaled_dot_product_attention\nunsupported atten_mask shape",
        "to be bool or to match query dtype, but got attn_mask.dtype: float and",
        '"_local_scalar_dense_npu" not implemented for …Complex',
        "logspace only support float32 and float16",
        "Unsupported data type …kDouble",
        "Unhandled ReduceOp",
        "distributed_c10d.py\nresult type Float can't be cast to the desired output type",
    ),
    needs_torch=">=2.4",
    mends_wrong_results=True,
)
