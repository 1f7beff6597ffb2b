"""The functions behind torch_npu's fused operators. They share the operators' formulas."""

from __future__ import annotations

from torch import Tensor

from ..operators import activation, norm, rotary
from ._registry import function

#: By `mode`, as ops-transformer@c29bc10 numbers them in the manual of aclnnRotaryPositionEmbedding.
_ROTARY_MODES = ("half", "interleave")

function("RmsNorm")(norm.rms_norm)
function("AddRmsNorm")(norm.add_rms_norm)
function("SwiGlu")(activation.swiglu)
function("SwiGluGrad")(activation.swiglu_backward)


@function("RmsNormGrad")
def rms_norm_backward(
    grad: Tensor, x: Tensor, inverse_rms: Tensor, gamma: Tensor
) -> tuple[Tensor, Tensor]:
    return norm.rms_norm_backward(grad, x, gamma, inverse_rms)


@function("RotaryPositionEmbedding")
def rotate(x: Tensor, cos: Tensor, sin: Tensor, mode: int) -> Tensor:
    return rotary.rotary_mul(x, cos, sin, _ROTARY_MODES[mode])


@function("RotaryPositionEmbeddingV2")
def rotate_by_a_matrix(
    x: Tensor, cos: Tensor, sin: Tensor, mode: int, turn: Tensor | None
) -> Tensor:
    """Its arguments are those that op-plugin's RotaryMulKernelNpuOpApi.cpp passes."""
    return rotary.rotary_mul(x, cos, sin, _ROTARY_MODES[mode], turn)


@function("RotaryPositionEmbeddingGrad")
def rotate_backward(
    grad: Tensor, cos: Tensor, sin: Tensor, x: Tensor | None, mode: int
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The manual: without x, only its own gradient is given."""
    if x is None:
        return rotary.rotary_mul_backward(grad, grad, cos, sin, _ROTARY_MODES[mode])[0], None, None
    return rotary.rotary_mul_backward(grad, x, cos, sin, _ROTARY_MODES[mode])
