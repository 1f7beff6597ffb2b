"""Results that have the wrong shape or dtype."""

from __future__ import annotations

from typing import Any

from ..helpers import torch
from ._declaration import FUNCTIONS, KERNELS, fault


@fault("pytorch:torch_npu/csrc/aten/common/ToKernelNpu.cpp")
def a_cast_to_float64(device: str) -> Any:
    """`.double()` gives float32

    The dtype is replaced, with one warning. `float_power` gives float32 for the same reason.
    """
    return torch.ones(2).to(device).double()


@fault(KERNELS + "MaxPool2dWithIndicesKernelNpuOpApi.cpp")
def indices_of_pooling(device: str) -> Any:
    """`max_pool2d` gives a mask in place of its indices

    So does `max_pool1d`. Pooling in three dimensions gives indices, but in int32.
    """
    image = torch.arange(16.0).view(1, 1, 4, 4).to(device)
    return torch.nn.functional.max_pool2d(image, 2, return_indices=True)[1]


@fault(KERNELS + "ArgmaxKernelNpuOpApi.cpp")
def argmax_that_keeps_its_dimensions(device: str) -> Any:
    """`argmax` and `argmin` of a whole tensor do not keep its dimensions

    The tensor is flattened first. Commit bb092763 keeps one dimension, and not all.
    """
    return torch.argmax(torch.eye(2, 3).to(device)[:1], keepdim=True)


@fault(KERNELS + "VarKernelNpuOpApi.cpp")
def variance_into_an_empty_tensor(device: str) -> Any:
    """`var` and `std` leave an empty `out` empty, if the `correction` has a fraction

    The result is computed on the CPU, and copied without resizing `out`.
    """
    x = torch.tensor([[1.0, 2, 4]]).to(device)
    return torch.var(x, 1, correction=0.5, out=torch.empty(0).to(device)).isfinite()


@fault(KERNELS + "IsInKernelNpuOpApi.cpp", fix="35c606b1")
def isin_into_an_empty_tensor(device: str) -> Any:
    """`isin` leaves an empty `out` empty

    The result is returned, and `out` is not written.
    """
    x, out = torch.arange(3.0).to(device), torch.empty(0, dtype=torch.bool).to(device)
    torch.isin(x, x[:2], out=out)
    return out


@fault(KERNELS + "ForeachNormKernelOpApi.cpp", fix="896c82f2")
def norms_of_a_list(device: str) -> Any:
    """`_foreach_norm` gives each norm a dimension

    The results are made with the shape `[1]`.
    """
    return torch._foreach_norm([torch.ones(2).to(device)])[0]


@fault(KERNELS + "LayerNormKernelNpuOpApi.cpp")
def statistics_of_an_empty_layer_norm(device: str) -> Any:
    """`native_layer_norm` of no rows gives its statistics one dimension

    The branch for an empty input makes them flat.
    """
    return torch.native_layer_norm(torch.ones(0, 2).to(device), [2], None, None, 1e-5)[1]


@fault(FUNCTIONS, fix="73a77947")
def remainder_of_integers_by_a_fraction(device: str) -> Any:
    """`fmod` of integers by a fraction gives integers

    The result is made with the tensor's dtype, so it is cut too.
    """
    return torch.fmod(torch.tensor([4]).to(device), 2.5)


@fault(KERNELS + "__Rshift__KernelNpuOpApi.cpp")
def a_right_shift_of_two_dtypes(device: str) -> Any:
    """`>>` gives the dtype of its left operand

    The result is made like that operand, and the dtypes are not promoted.
    """
    return torch.tensor([8], dtype=torch.int32).to(device) >> torch.tensor([1]).to(device)


@fault(KERNELS + "AddcmulKernelNpuOpApi.cpp", fix="edefa0d0")
def addcmul_of_two_dtypes(device: str) -> Any:
    """`addcmul` and `addcdiv` give the dtype of their first operand

    The dtypes are not promoted.
    """
    x = torch.ones(2).to(device)
    return torch.addcmul(x.half(), x, x)


@fault(KERNELS + "SmoothL1LossKernelNpuOpApi.cpp", fix="f099e1d1")
def smooth_l1_loss_of_two_dtypes(device: str) -> Any:
    """`smooth_l1_loss` gives the dtype of its input

    The dtypes are not promoted, so a float16 input with a float32 target gives a float16 loss.
    """
    x = torch.ones(2).to(device)
    return torch.nn.functional.smooth_l1_loss(x.half(), x * 3)


@fault(KERNELS + "OnesLikeKernelNpuOpApi.cpp", fix="fbb8f12d")
def ones_like_on_a_named_device(device: str) -> Any:
    """`ones_like` gives the default dtype if it is given a device

    The operand's dtype is then not read.
    """
    return torch.ones_like(torch.ones(2).half().to(device), device=device)


@fault(FUNCTIONS)
def magnitude_of_complex_numbers(device: str) -> Any:
    """`abs` of complex numbers is complex

    The result is made with the operand's dtype. So are those of `l1_loss` and `slogdet`, and on
    some releases those of `var`, `std` and `linalg.norm`.
    """
    return torch.tensor([3 + 4j]).to(device).abs()


@fault(KERNELS + "NativeDropoutKernelNpuOpApi.cpp")
def dropout_gradient_of_integers(device: str) -> Any:
    """Some operators give integers where torch gives floats, if they have nothing to compute

    The result is made with the operand's dtype, and CANN, which would refuse that, is not asked.
    This holds for `native_dropout_backward` with a scale of 0 or 1, and for `exp` and `erfc` of
    an empty tensor.
    """
    grad = torch.ones(2, dtype=torch.int64).to(device)
    return torch.ops.aten.native_dropout_backward(grad, grad.bool(), 1.0)


@fault("pytorch:torch_npu/csrc/aten/common/TensorFactories.cpp")
def a_window_with_no_dtype(device: str) -> Any:
    """A window is made of integers, unless it is given a dtype

    Its positions are counted in int64. `hann_window`, `hamming_window` and `blackman_window` raise
    for that.
    """
    return torch.bartlett_window(8, device=device)
