"""Calls that stock torch takes, and that fail in torch_npu's own code or by what it asks of CANN.

A dtype that the chip lacks is no fault of torch_npu's, and is not here.
"""

from __future__ import annotations

from typing import Any

from ..helpers import torch
from ._declaration import DERIVATIVES, FUNCTIONS, KERNELS, fault

_CHECKS_ITS_OUT = "refuses an `out` of another shape than its result"


@fault(
    KERNELS + "__Rshift__KernelNpuOpApi.cpp", reading_of_cann=f"aclnnRightShift {_CHECKS_ITS_OUT}"
)
def a_right_shift_that_broadcasts(device: str) -> Any:
    """`>>` cannot broadcast its left operand

    The result is made like that operand. int4 weights are unpacked in this way.
    """
    packed = torch.tensor([[0x4321], [0x8765]], dtype=torch.int32).to(device)
    return packed >> torch.tensor([0, 4, 8, 12], dtype=torch.int32).to(device)


@fault(FUNCTIONS, reading_of_cann=f"aclnnSoftmax {_CHECKS_ITS_OUT}")
def softmax_into_an_empty_tensor(device: str) -> Any:
    """Some operators do not resize an empty `out`

    It is passed to CANN as it is. Besides `softmax`, this holds on one release or another for
    `gelu`, `svd`, `scatter_reduce`, `split_with_sizes_copy`, `native_batch_norm` and the shifts.
    If the result has no elements either, there is no error, and `out` keeps its shape.
    """
    return torch.softmax(torch.ones(2, 3).to(device), 1, out=torch.empty(0).to(device))


@fault(KERNELS + "AddcmulKernelNpuOpApi.cpp")
def addcmul_into_another_dtype(device: str) -> Any:
    """Some operators refuse an `out` of another dtype

    torch casts the result. Besides `addcmul`, this holds for `addcdiv`, `stack`, `square`, `var`,
    `std`, `logit` and `angle`.
    """
    x = torch.ones(2).to(device)
    return torch.addcmul(x, x, x, out=x.half())


@fault(FUNCTIONS)
def a_number_on_the_cpu_beside_a_tensor(device: str) -> Any:
    """Some operators refuse an operand with no dimensions that is on the CPU

    torch takes it as a number. Besides `xlogy`, this holds for `fmod`, the logical operators and
    the shifts. On older releases `<<` can crash the process.
    """
    return torch.xlogy(torch.tensor(2.0), torch.tensor([1.0, 2, 3]).to(device))


@fault(FUNCTIONS)
def a_power_of_a_number_on_the_cpu(device: str) -> Any:
    """`pow` refuses an operand with no dimensions that is on the CPU

    torch takes it as a number. The same holds for `remainder`, `atan2` and some comparisons.
    """
    return torch.tensor(2.0) ** torch.tensor([1.0, 2, 3]).to(device)


@fault(KERNELS + "MatmulBackwardKernelNpuOpApi.cpp")
def gradient_of_an_empty_product(device: str) -> Any:
    """A product with an empty operand has no gradient

    The operand is reshaped with a size of -1, which is ambiguous.
    """
    weight = torch.ones(0, 3).to(device).requires_grad_()
    (torch.ones(2, 2, 0).to(device) @ weight).sum().backward()
    return weight.grad


@fault(DERIVATIVES, fix="fc03aacf")
def forward_gradient_of_a_product(device: str) -> Any:
    """`matmul` refuses forward-mode gradients

    torch_npu's derivative has no forward formula. So `linear` and attention refuse them too.
    """
    forward_ad = torch.autograd.forward_ad
    x = torch.ones(2, 2).to(device)
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(x, x) @ x).tangent


@fault("op-plugin:op_plugin/ops/aclops/CdistBackwardKernelNpu.cpp")
def gradient_of_distances_with_strides(device: str) -> Any:
    """`cdist` and `pdist` have no gradient for an operand that is not contiguous

    torch's composition makes it contiguous, and torch_npu's kernel, which replaces that, does not.
    """
    x = torch.arange(6.0).view(2, 3).to(device).requires_grad_()
    torch.cdist(x.t(), x.t()[:2] + 1).sum().backward()
    return x.grad


@fault(KERNELS + "ScaledDotProductAttentionKernelNpuOpApi.cpp", fix="2ecd17f4", torch="2.5")
def grouped_attention_with_a_bias(device: str) -> Any:
    """Attention loses `enable_gqa` if it is not fused

    The flag is not passed to torch's formula, which serves any mask that is not of booleans.
    """
    query, key = torch.ones(1, 4, 3, 8).to(device), torch.ones(1, 2, 3, 8).to(device)
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(query, key, key, torch.zeros(3, 3).to(device), enable_gqa=True)


@fault(KERNELS + "FusedSgdKernelOpApi.cpp", torch="2.4")
def fused_sgd_with_no_momentum(device: str) -> Any:
    """Fused SGD refuses to run without momentum

    The kernel asks for a momentum above 0, and torch's default is 0. With torch 2.4 there is no
    kernel, and the fallback to the CPU raises.
    """
    weight = torch.ones(2).to(device).requires_grad_()
    weight.grad = torch.ones_like(weight)
    torch.optim.SGD([weight], lr=0.1, fused=True).step()
    return weight


@fault(KERNELS + "RepeatInterleaveBackwardKernelOpApi.cpp")
def gradient_of_no_repeats(device: str) -> Any:
    """`repeat_interleave` has no gradient for a count of 0

    Its backward operator divides by the count.
    """
    x = torch.ones(2).to(device).requires_grad_()
    x.repeat_interleave(torch.tensor([0]).to(device)).sum().backward()
    return x.grad


@fault(KERNELS + "ChunkCatKernelOpApi.cpp", fix="1d9378ad", torch="2.3")
def chunks_along_a_negative_dimension(device: str) -> Any:
    """`_chunk_cat` runs out of memory for a negative `dim`

    The result's size is worked out before `dim` is counted from the front. That reads outside an
    array, so it does not fail in every run.
    """
    return torch._chunk_cat([torch.ones(1, 2, 3).to(device)] * 2, -1, 2)


@fault("pytorch:torch_npu/csrc/aten/ops/op_api/CopyKernelOpApi.cpp", fix="46ccbd04e")
def a_copy_of_a_zero_tensor(device: str) -> Any:
    """A copy from one of torch's tensors of zeros, which have no memory, passes a null pointer

    Forward-mode gradients make such tensors.
    """
    return torch.ones(2).to(device).copy_(torch._efficientzerotensor(2))
