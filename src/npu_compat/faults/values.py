"""Results that have wrong values."""

from __future__ import annotations

from typing import Any

from ..helpers import torch
from ._declaration import FUNCTIONS, KERNELS, fault


@fault(KERNELS + "FusedAdamWKernelNpuOpApi.cpp", torch="2.4")
def fused_adamw_after_an_overflow(device: str) -> Any:
    """Fused AdamW steps on overflowed and scaled gradients

    The kernel reads neither `grad_scale` nor `found_inf`, which a gradient scaler leaves to it.
    2.4.0 has no kernel, and its fallback to the CPU raises.
    """
    weight = torch.ones(2).to(device).requires_grad_()
    optimizer, scaler = torch.optim.AdamW([weight], fused=True), torch.amp.GradScaler(device)
    scaler.scale((weight * torch.inf).sum()).backward()
    scaler.step(optimizer)
    return weight


@fault(
    KERNELS + "IndexPutKernelNpuOpApi.cpp",
    reading_of_cann="aclnnIndexPutImpl takes an index with no elements for a whole dimension",
)
def assignment_through_an_empty_index(device: str) -> Any:
    """An assignment that selects nothing overwrites a whole dimension

    An index with no elements is passed on, which is also how the kernel passes a slice.
    """
    x = torch.zeros(2, 3).to(device)
    x[x[:, 0] > 0, [1]] = 1.0
    return x


@fault(KERNELS + "PackPaddedSequenceKernelNpuOpApi.cpp")
def padding_of_a_packed_sequence(device: str) -> Any:
    """A packed sequence keeps its padding

    Packing only reshapes, so `data` has rows that are in no sequence. Unpacking reshapes again, and
    gives those rows in place of `padding_value`.
    """
    rnn = torch.nn.utils.rnn
    packed = rnn.pack_padded_sequence(torch.tensor([[1.0, 2], [3, 4]]).to(device), [2, 1])
    return rnn.pad_packed_sequence(packed)[0]


@fault("pytorch:torch_npu/csrc/aten/common/ToKernelNpu.cpp", fix="71ea0373a")
def a_cast_that_must_copy(device: str) -> Any:
    """`to(dtype, copy=True)` gives the tensor itself

    It returns early if the dtype is the tensor's own. A write to the copy changes the original.
    """
    x = torch.ones(2).to(device)
    x.to(torch.float32, copy=True).zero_()
    return x


@fault(FUNCTIONS, fix="c26b2ff3")
def searchsorted_on_the_right_side(device: str) -> Any:
    """`searchsorted` ignores `side`

    Only `right` is passed on.
    """
    sequence = torch.tensor([1.0, 2, 2, 3]).to(device)
    return torch.searchsorted(sequence, torch.tensor([2.0]).to(device), side="right")


@fault(KERNELS + "VarKernelNpuOpApi.cpp", fix="d53ed98b")
def variance_with_a_fractional_correction(device: str) -> Any:
    """`var` and `std` drop the fraction of a `correction`

    It is cast to an integer. The same holds for `var_mean` and `std_mean`.
    """
    return torch.var(torch.tensor([1.0, 2, 4]).to(device), correction=0.5)


@fault(
    KERNELS + "ArangeKernelNpuOpApi.cpp",
    reading_of_cann="a range in int32 is computed before it is cut",
)
def a_range_of_integers_from_a_fraction(device: str) -> Any:
    """`arange` in int32 cuts each value, and not its start

    So a range that starts at a negative fraction has 0 twice. In int64 it is right.
    """
    started = torch.ones(1).to(device).device
    return torch.arange(-1.5, 2, dtype=torch.int32, device=started)


@fault(KERNELS + "DivKernelNpuOpApi.cpp", fix="af7d7be0")
def a_number_over_small_integers(device: str) -> Any:
    """A number that is divided by integers is first cast to their dtype

    So 300 is 44, over a tensor of `uint8`.
    """
    return torch.div(300, torch.tensor([2], dtype=torch.uint8).to(device))


@fault(
    KERNELS + "RandomKernelNpuOpApi.cpp",
    reading_of_cann="aclnnInplaceRandom rounds a real number below its bound to get a boolean",
)
def random_booleans(device: str) -> Any:
    """`randint(0, 2)` of booleans is true three times in four

    The bound of 2 is passed on, and all from 0.5 up to it is true. `random_()` passes 1, and
    is fair.
    """
    coins = torch.randint(0, 2, [40_000], dtype=torch.bool, device=device)
    return (coins.float().mean() * 4).round() / 4


@fault(
    KERNELS + "RandomKernelNpuOpApi.cpp",
    reading_of_cann="aclnnInplaceRandom leaves its upper bound out",
)
def random_bytes(device: str) -> Any:
    """`random_()` never gives the largest value of an integer dtype

    That value is passed as the upper bound.
    """
    return torch.empty(9999, dtype=torch.uint8, device=device).random_().int().max()


@fault(KERNELS + "LinalgSolveTriangularKernelNpuOpApi.cpp")
def triangular_solve_of_a_conjugate(device: str) -> Any:
    """`linalg.solve_triangular` ignores that an operand is conjugated or negated

    torch notes that in a bit, which it leaves to this kernel. CANN gets only the memory.
    """
    lower = torch.tensor([[1, 0], [2j, 1]]).to(device)
    return torch.linalg.solve_triangular(lower.mH, torch.tensor([[1], [1j]]).to(device), upper=True)


@fault(KERNELS + "FFTShiftKernelNpuOpApi.cpp")
def shift_of_a_conjugate(device: str) -> Any:
    """`fftshift` and `ifftshift` scramble a conjugated tensor

    The kernel relabels complex numbers as integers, while the bit for the conjugate is still set.
    """
    return torch.fft.fftshift(torch.tensor([1j, 2j]).to(device).conj()).resolve_conj()


@fault(KERNELS + "RepeatInterLeaveKernelNpuOpApi.cpp")
def repeats_of_a_negated_view(device: str) -> Any:
    """`repeat_interleave` loses the sign of a negated view

    torch leaves that bit to the steps of its composition, which this kernel replaces. The same
    holds for `torch.slogdet`.
    """
    return torch.tensor([1j, 2j]).to(device).conj().imag.repeat_interleave(2)


@fault("pytorch:torch_npu/csrc/aten/ops/op_api/CopyKernelOpApi.cpp", fix="b123a91a6")
def a_copy_into_a_negated_view(device: str) -> Any:
    """A copy into a negated view loses the sign

    The kernel does not read the target's bit for a negation.
    """
    numbers = torch.zeros(2, dtype=torch.complex64).to(device)
    numbers.conj().imag.copy_(torch.tensor([1.0, 2]).to(device))
    return numbers


@fault(KERNELS + "FFTc2cKernelNpuOpApi.cpp", fix="5284ec86")
def fourier_transform_of_a_column(device: str) -> Any:
    """A Fourier transform gives its input back if the last axis has one element

    The shortcut for a transform of one element looks at the last axis, and not at `dim`.
    """
    return torch.fft.fft(torch.tensor([[1 + 0j], [2 + 0j]]).to(device), dim=0)


@fault(KERNELS + "ForeachAddcdivTensorKernelNpuOpApi.cpp", fix="857b87b8")
def foreach_addcdiv_of_a_long_list(device: str) -> Any:
    """`_foreach_addcdiv` and `_foreach_addcmul` misplace their factors in a long list

    A long list is cut into parts, and the tensor of factors is cut at the wrong places.
    """
    ones = [torch.ones(1).to(device) for _ in range(40)]
    return torch.cat(torch._foreach_addcdiv(ones, ones, ones, torch.arange(40.0)))


@fault(FUNCTIONS, reading_of_cann="aclnnGelu is the tanh formula, by its manual")
def gelu_that_must_be_exact(device: str) -> Any:
    """`gelu` is always the tanh formula

    `approximate` is not passed on. The difference is below 0.0005, which bfloat16 rounds away.
    """
    return torch.nn.functional.gelu(torch.tensor([-2.7]).to(device))
