"""Attention: dropout(softmax(mask(scale * (pse + query @ key.T)))) @ value."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ...helpers import chips, kernels
from .. import _settings
from .._formulas import formula, fused_form, limits, schema_of
from .._gaps import not_modelled
from ._layouts import Layout
from ._weights import NO_LIMIT, Dropout, Options, weigh

#: The device repeats each row's softmax statistics this many times.
_STATISTICS_WIDTH = 8
#: The shape of the mask that torch_npu makes for causal attention.
_TRIANGLE = (2048, 2048)


@formula("aten::_fused_sdp_choice")
def choose_attention(*args: Any, **kwargs: Any) -> int:
    return 0  # torch's formula, rather than one of the CPU's fused kernels.


@fused_form("aten::scaled_dot_product_attention")
def attention_as_fused(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """It keeps for backward what torch_npu's kernel does, and not the weights."""
    operands = query, key, value
    has_a_tangent = any(unpack_dual(operand).tangent is not None for operand in operands)
    is_plain = all(operand.dim() == 4 and operand.numel() for operand in operands)
    if has_a_tangent or not is_plain or (mask is not None and mask.dtype != torch.bool):
        operator = torch.ops.aten.scaled_dot_product_attention.default
        return kernels.as_composed(operator, *operands, mask, dropout, is_causal, **options)
    hidden = None if mask is None else ~mask
    if is_causal:
        # torch_npu cuts the triangle out of a square, and holds both for a moment. Nothing reads
        # it here, and it is slow to fill on a CPU.
        hidden = torch.empty_like(query.new_empty(_TRIANGLE, dtype=torch.bool))
    scale = options.get("scale")
    with kernels.plainly():
        return torch.ops.npu.npu_fusion_attention(
            *operands,
            query.shape[1],
            "BNSD",
            atten_mask=hidden,
            scale=query.shape[-1] ** -0.5 if scale is None else scale,
            keep_prob=1 - dropout,
            sparse_mode=2 if is_causal else 1,
        )[0]


@limits("npu::npu_fusion_attention")
@limits("npu::npu_fusion_attention_v3")
def fusion_attention_limits(*args: Any, **kwargs: Any) -> str:
    rules = _settings.chip().fused.get("npu_fusion_attention")
    if not rules:
        return ""
    names = [argument.name for argument in schema_of("npu::npu_fusion_attention").arguments]
    call = {**dict(zip(names, args)), **kwargs}
    objection = (
        _dtype_objection(rules, call) or _width_objection(call) or _mask_objection(rules, call)
    )
    return f"aclnnFlashAttentionScore: {objection}" if objection else ""


def _dtype_objection(rules: dict[str, Any], call: dict[str, Any]) -> str:
    dtypes = {name: chips.cann_name_of(call[name].dtype) for name in ("query", "key", "value")}
    if dtypes["query"] not in rules["dtypes"].split():
        return f"query is not implemented for DT_{dtypes['query']}"
    if len(set(dtypes.values())) > 1:
        given = ", ".join(f"{name} is DT_{dtype}" for name, dtype in dtypes.items())
        return f"the dtypes must be the same, but {given}"
    return ""


def _width_objection(call: dict[str, Any]) -> str:
    """Keys and values have the same number of heads, so this holds in every layout."""
    key, value = call["key"].shape[-1], call["value"].shape[-1]
    return f"values may be no wider than keys, but have {value} to {key}" if value > key else ""


def _mask_objection(rules: dict[str, Any], call: dict[str, Any]) -> str:
    mask = call.get("atten_mask")
    if mask is None or mask.dim() == 0:
        return ""
    if (dtype := chips.cann_name_of(mask.dtype)) not in rules["mask_dtypes"].split():
        return f"atten_mask is not implemented for DT_{dtype}"
    layout, mode = call["input_layout"].upper(), call.get("sparse_mode", 0)
    if mode in rules["modes_with_a_fixed_mask"]:
        taken = [rules["fixed_mask_shape"]]
    elif mode in (0, 1) and "S" in layout:
        query, key = call["query"].shape, call["key"].shape
        batch, sequence = layout.index("B"), layout.index("S")
        sizes = {"B": query[batch], "N": call["head_num"], "1": 1}
        sizes.update(Sq=query[sequence], Skv=key[sequence])
        taken = [[sizes[axis] for axis in shape.split()] for shape in rules["mask_shapes"]]
    else:
        return ""
    if list(mask.shape) in taken:
        return ""
    return f"unsupported atten_mask shape {list(mask.shape)}; it must have one of {taken}"


def attend(
    query: Tensor, key: Tensor, value: Tensor, layout: Layout, options: Options, dropout: Dropout
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and each row's largest score and sum of weights."""
    if options.sparse_mode not in range(5):
        raise not_modelled(f"npu_fusion_attention with sparse_mode={options.sparse_mode}")
    if layout.is_packed and options.pse is not None:
        raise not_modelled("npu_fusion_attention with pse in TND")
    results, peaks, totals = [], [], []
    for queries, keys, values in layout.sequences(query, key, value):
        weights = weigh(queries, keys, options, dropout)
        results.append((weights.softmax * weights.kept) @ values)
        peaks.append(weights.peak.repeat_interleave(_STATISTICS_WIDTH, -1))
        totals.append(weights.total.repeat_interleave(_STATISTICS_WIDTH, -1))
    result = layout.joined(results).to(query.dtype).contiguous()
    return result, layout.joined_statistics(peaks), layout.joined_statistics(totals)


def attend_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    layout: Layout,
    options: Options,
    dropout: Dropout,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """It works the weights out again, and so needs none of the statistics that forward saved."""
    query_grads, key_grads, value_grads = [], [], []
    sequences = zip(layout.sequences(query, key, value), layout.like_queries(grad))
    for (queries, keys, values), grads in sequences:
        weights = weigh(queries, keys, options, dropout)
        pulls = (grads @ values.mT) * weights.kept
        mean_pull = (pulls * weights.softmax).sum(-1, keepdim=True)
        score_grads = options.scale * weights.softmax * (pulls - mean_pull)
        query_grads.append(score_grads @ keys)
        key_grads.append(layout.summed_over_groups(score_grads.mT @ queries, key))
        value_grad = (weights.softmax * weights.kept).mT @ grads
        value_grads.append(layout.summed_over_groups(value_grad, key))
    pse = options.pse
    return (
        layout.joined(query_grads).to(query.dtype),
        layout.joined(key_grads).to(key.dtype),
        layout.joined(value_grads).to(value.dtype),
        None if pse is None else score_grads.sum_to_size(pse.shape).to(pse.dtype),
    )


@formula("npu::npu_fusion_attention")
def fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = NO_LIMIT,
    next_tockens: int = NO_LIMIT,
    inner_precise: int = 0,
    prefix: list[int] | None = None,
    actual_seq_qlen: list[int] | None = None,
    actual_seq_kvlen: list[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
) -> tuple[Any, ...]:
    layout = Layout(input_layout, head_num, query, actual_seq_qlen, actual_seq_kvlen)
    options = Options(pse, atten_mask, scale, keep_prob, pre_tockens, next_tockens, sparse_mode)
    seed, offset = _draw_seed(query.device) if keep_prob < 1 else (0, 0)
    dropout = _dropout(query.device, keep_prob, seed, offset)
    with kernels.plainly():
        result, *statistics = attend(query, key, value, layout, options, dropout)
    # The last four are a reserved tensor, and the dropout's seed, offset and count.
    return result, *statistics, query.new_empty(0), seed, offset, 0


@formula("npu::npu_fusion_attention_grad")
def fusion_attention_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grad: Tensor,
    head_num: int,
    input_layout: str,
    *,
    pse: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale_value: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = NO_LIMIT,
    next_tockens: int = NO_LIMIT,
    seed: int = 0,
    offset: int = 0,
    actual_seq_qlen: list[int] | None = None,
    actual_seq_kvlen: list[int] | None = None,
    sparse_mode: int = 0,
    **not_needed: Any,
) -> tuple[Tensor | None, ...]:
    layout = Layout(input_layout, head_num, query, actual_seq_qlen, actual_seq_kvlen)
    options = Options(
        pse, atten_mask, scale_value, keep_prob, pre_tockens, next_tockens, sparse_mode
    )
    dropout = _dropout(query.device, keep_prob, seed, offset)
    with kernels.plainly():
        gradients = [*attend_backward(grad, query, key, value, layout, options, dropout)]
    if len(schema_of("npu::npu_fusion_attention_grad").returns) > len(gradients):
        gradients.append(None)  # Later releases have one for `sink`.
    return tuple(gradients)


def _draw_seed(device: torch.device) -> tuple[int, int]:
    """The seed and offset of the device's generator, which moves on."""
    generator = torch.npu.default_generators[device.index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return generator.initial_seed() % 2**63, offset


def _dropout(device: torch.device, keep_prob: float, seed: int, offset: int) -> Dropout:
    """Each sequence draws in turn, so the seed must not lead into another call's draws."""
    generator = torch.Generator(device).manual_seed(hash((seed, offset)) % 2**63)
    return lambda weights: torch.empty_like(weights).bernoulli_(keep_prob, generator=generator)
