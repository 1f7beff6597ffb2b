"""Inference with weights and activations of 8 bits."""

from __future__ import annotations

import torch
from torch import Tensor

from ...helpers import chips
from .. import _settings
from .._formulas import formula, limits
from .._gaps import not_modelled

#: Later releases pass a dtype as torch's number for it.
_DTYPES_BY_NUMBER = {
    0: torch.uint8,
    1: torch.int8,
    3: torch.int32,
    5: torch.float16,
    12: torch.qint8,
    13: torch.quint8,
    14: torch.qint32,
    15: torch.bfloat16,
}
_STORED_AS = {torch.qint8: torch.int8, torch.quint8: torch.uint8, torch.qint32: torch.int32}
_INTEGERS = (torch.int8, torch.uint8, torch.int32)

# A scale and an offset are packed in one int64: the top 19 bits of the float32, an offset of
# 9 bits, and a bit that is always set.
_SCALE_BITS = 0xFFFFE000
_OFFSET_SHIFT = 37
_OFFSET_RANGE = 512
_MARK = 1 << 46


def _dtype_of(operator: str, given: torch.dtype | int | None, *taken: torch.dtype) -> torch.dtype:
    dtype = _DTYPES_BY_NUMBER.get(given) if isinstance(given, int) else given or torch.int8
    if dtype is None or _STORED_AS.get(dtype, dtype) not in taken:
        raise not_modelled(f"{operator} with results of the dtype {dtype or given}")
    return _STORED_AS.get(dtype, dtype)


def _saturated(values: Tensor, dtype: torch.dtype) -> Tensor:
    bounds = torch.iinfo(dtype)
    largest = min(bounds.max, 2**31 - 128)  # No float32 lies between this and int32's largest.
    rounded = values.round()
    return rounded.clamp(bounds.min, largest).to(dtype).masked_fill(rounded > largest, bounds.max)


def _objection(operator: str, **operands: Tensor) -> str:
    rules = _settings.chip().fused.get(operator, {})
    for name, taken in rules.get("dtypes_by_argument", {}).items():
        if (dtype := chips.cann_name_of(operands[name].dtype)) not in taken.split():
            return f"{rules['function']}: {name} is not implemented for DT_{dtype}"
    return ""


@limits("npu::npu_dynamic_quant")
def dynamic_quant_limits(x: Tensor, **_: object) -> str:
    return _objection("npu_dynamic_quant", x=x)


@formula("npu::npu_dynamic_quant")
def dynamic_quant(
    x: Tensor,
    *,
    smooth_scales: Tensor | None = None,
    group_index: Tensor | None = None,
    dst_type: torch.dtype | int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each row has its own scale. `group_index` has the row at which each expert's rows end."""
    dtype = _dtype_of("npu_dynamic_quant", dst_type, torch.int8)
    values = x.float()
    if smooth_scales is not None and group_index is not None:
        rows = torch.arange(x.shape[:-1].numel(), device=x.device).view(x.shape[:-1])
        values = values * smooth_scales[(rows[..., None] >= group_index).sum(-1)]
    elif smooth_scales is not None:
        values = values * smooth_scales
    scale = values.abs().amax(-1) / torch.iinfo(dtype).max
    return _saturated((values / scale[..., None]).nan_to_num(0), dtype), scale


@formula("npu::npu_quantize")
def quantize(
    x: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: torch.dtype | int,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    if not div_mode:  # torch_npu then takes any axis but the last two to mean the last.
        axis = min(axis, -1)

    def along_the_axis(factors: Tensor) -> Tensor:
        if factors.dim() > 1 or factors.numel() == 1:
            return factors.float()
        return factors.float().view(-1, *[1] * (x.dim() - 1 - axis % x.dim()))

    taken = _INTEGERS if div_mode else (torch.int8,)
    values = x.float() / along_the_axis(scales) if div_mode else x.float() * along_the_axis(scales)
    if zero_points is not None:
        values = values + along_the_axis(zero_points)
    return _saturated(values, _dtype_of("npu_quantize", dtype, *taken))


@formula("npu::npu_trans_quant_param")
def pack(scale: Tensor, offset: Tensor | None = None) -> Tensor:
    packed = scale.contiguous().view(torch.int32).long() & _SCALE_BITS | _MARK
    if offset is None:
        return packed
    whole = offset.round().clamp(-_OFFSET_RANGE // 2, _OFFSET_RANGE // 2 - 1).long()
    return packed | (whole % _OFFSET_RANGE) << _OFFSET_SHIFT


def _unpack(packed: Tensor) -> tuple[Tensor, Tensor]:
    scale = (packed & 0xFFFFFFFF).int().view(torch.float32)
    half = _OFFSET_RANGE // 2
    return scale, ((packed >> _OFFSET_SHIFT) + half) % _OFFSET_RANGE - half


def _needs_8_bits(operator: str, *operands: Tensor) -> None:
    for operand in operands:
        if operand.dtype != torch.int8:
            raise not_modelled(f"{operator} with an operand of {operand.dtype}")


@limits("npu::npu_quant_matmul")
def quant_matmul_limits(x1: Tensor, x2: Tensor, scale: Tensor, **_: object) -> str:
    return _objection("npu_quant_matmul", x1=x1, x2=x2, scale=scale)


@formula("npu::npu_quant_matmul")
def quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | int | None = None,
) -> Tensor:
    """A bias of int32 is added before the scale, and one of floats after it."""
    _needs_8_bits("npu_quant_matmul", x1, x2)
    taken = torch.int8, torch.int32, torch.float16, torch.bfloat16
    dtype = _dtype_of("npu_quant_matmul", output_dtype, *taken)
    sums = x1.int() @ x2.int()
    if bias is not None and bias.dtype == torch.int32:
        sums, bias = sums + bias, None
    if dtype == torch.int32:
        return sums
    if scale.dtype == torch.float32 and pertoken_scale is None and dtype != torch.bfloat16:
        scale = pack(scale, offset)  # As torch_npu does, which drops the scale's last 13 bits.
    if scale.dtype == torch.int64:
        scale, offset = _unpack(scale)
    values = sums * scale.float()
    if pertoken_scale is not None:
        values = values * pertoken_scale[:, None]
    if bias is not None:
        values = values + bias
    if dtype != torch.int8:
        return values.to(dtype)
    return _saturated(values if offset is None else values + offset, dtype)


@limits("npu::npu_weight_quant_batchmatmul")
def weight_quant_limits(x: Tensor, *_: object, **__: object) -> str:
    return _objection("npu_weight_quant_batchmatmul", x=x)


@formula("npu::npu_weight_quant_batchmatmul")
def weight_quant_matmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
) -> Tensor:
    """With a size of group, each row of the scales is for that many rows of the weight."""
    _needs_8_bits("npu_weight_quant_batchmatmul", weight)
    if not antiquant_scale.is_floating_point():
        raise not_modelled("npu_weight_quant_batchmatmul with a packed antiquant_scale")

    def for_each_row(factors: Tensor) -> Tensor:
        if antiquant_group_size:
            return factors.repeat_interleave(antiquant_group_size, 0)[: weight.shape[-2]]
        return factors

    restored = weight.to(x.dtype)
    if antiquant_offset is not None:
        restored = restored + for_each_row(antiquant_offset)
    values = x.float() @ (restored * for_each_row(antiquant_scale)).float()
    if bias is not None:
        values = values + bias
    if quant_scale is None:
        return values.to(x.dtype)
    is_packed = quant_scale.dtype == torch.int64
    scale, offset = _unpack(quant_scale if is_packed else pack(quant_scale, quant_offset))
    return _saturated(values * scale + offset, torch.int8)
