"""Attention for inference, in which the keys and values may lie in the blocks of a cache."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from ...helpers import chips
from .. import _settings
from .._formulas import formula, limits
from .._gaps import not_modelled
from ._weights import NO_LIMIT, Options, weigh

_NAME = "npu::npu_fused_infer_attention_score"


def _rules() -> dict[str, Any]:
    rules: dict[str, Any] = _settings.chip().fused.get("npu_fused_infer_attention_score", {})
    return rules


def _dtype_objection(query: Tensor) -> str:
    dtype = chips.cann_name_of(query.dtype)
    if _rules() and dtype not in _rules()["dtypes"].split():
        return f"aclnnFusedInferAttentionScore: query is not implemented for DT_{dtype}"
    return ""


@limits(_NAME)
@limits(f"{_NAME}.out")
def attention_limits(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> str:
    mask, rules = options.get("atten_mask"), _rules()
    is_fixed = rules and options.get("sparse_mode") in rules["modes_with_a_fixed_mask"]
    if is_fixed and mask is not None and list(mask.shape[-2:]) != rules["fixed_mask_shape"]:
        shapes = f"{list(mask.shape)}; it must end in {rules['fixed_mask_shape']}"
        return f"aclnnFusedInferAttentionScore: unsupported atten_mask shape {shapes}"
    return _dtype_objection(query)


def _sequences(tensor: Tensor, layout: str, heads: int, lengths: list[int] | None) -> list[Tensor]:
    """A view of each, in NSD. In TND the lengths are running totals, and one may stand for all."""
    if layout == "TND":
        ends = lengths or [len(tensor)]
        return [tensor[start:end].transpose(0, 1) for start, end in zip([0, *ends], ends)]
    if layout == "BSH":
        tensor = tensor.unflatten(-1, (heads, -1))
    batch = tensor if layout == "BNSD" else tensor.transpose(1, 2)
    lengths = lengths or [batch.shape[2]]
    if len(lengths) == 1:
        lengths = lengths * len(batch)
    return [sequence[:, :length] for sequence, length in zip(batch, lengths)]


def _from_blocks(cache: Tensor, table: Tensor, heads: int, lengths: list[int]) -> list[Tensor]:
    """The cache is blocks, tokens and H, or blocks, heads, tokens and D."""
    blocks = cache.unflatten(-1, (heads, -1)) if cache.dim() == 3 else cache.transpose(1, 2)
    if len(lengths) == 1:
        lengths = lengths * len(table)
    sequences = []
    for row, length in zip(table, lengths):
        count = (length + blocks.shape[1] - 1) // blocks.shape[1]
        tokens = blocks.index_select(0, row[:count]).flatten(0, 1)
        sequences.append(tokens[:length].transpose(0, 1))
    return sequences


def _mask_of(mask: Tensor | None, sequence: int, query: Tensor, layout: str) -> Tensor | None:
    """That of one sequence. For a single token, a mask of two dimensions has a row for each."""
    if mask is None:
        return None
    is_decoding = layout != "TND" and query.shape[layout.index("S")] == 1
    if mask.dim() == 2 and is_decoding:
        mask = mask.unsqueeze(1)
    return mask if mask.dim() == 2 else mask[sequence if len(mask) > 1 else 0]


@formula(_NAME)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: list[int] | None = None,
    actual_seq_lengths_kv: list[int] | None = None,
    block_table: Tensor | None = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = NO_LIMIT,
    next_tokens: int = NO_LIMIT,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    """The second result is the logarithm of each row's sum of weights, if it is asked for."""
    layout, key_heads = input_layout, num_key_value_heads or num_heads
    if layout not in ("BSH", "BSND", "BNSD", "TND") or not key.is_floating_point():
        raise not_modelled(f"{_NAME} in the layout {layout}, with keys in {key.dtype},")
    if block_table is None:
        cut = functools.partial(_sequences, layout=layout)
    else:
        cut = functools.partial(_from_blocks, table=block_table)
    keys, values = (cut(it, heads=key_heads, lengths=actual_seq_lengths_kv) for it in (key, value))

    width = values[0].shape[-1] * (num_heads if layout == "BSH" else 1)
    result = query.new_zeros(*query.shape[:-1], width)
    sums_layout = "TND" if layout == "TND" else "BNSD"
    rows = [len(query), num_heads] + ([] if layout == "TND" else [query.shape[layout.index("S")]])
    sums = query.new_full([*rows, 1], torch.inf, dtype=torch.float32)
    parts = [
        _sequences(tensor, its_layout, num_heads, actual_seq_lengths)
        for tensor, its_layout in ((query, layout), (result, layout), (sums, sums_layout))
    ]
    for index, (queries, results, own_sums, *cached) in enumerate(zip(*parts, keys, values)):
        own_keys, own_values = (
            x.float().repeat_interleave(num_heads // key_heads, 0) for x in cached
        )
        mask = _mask_of(atten_mask, index, query, layout)
        options = Options(None, mask, scale, 1.0, pre_tokens, next_tokens, sparse_mode)
        weights = weigh(queries.float(), own_keys, options)
        results.copy_(weights.softmax @ own_values)
        if softmax_lse_flag:
            own_sums.copy_(weights.peak + weights.total.log())
    return result, sums if softmax_lse_flag else sums.new_empty(0)


@formula(f"{_NAME}.out")
def attention_into(
    *args: Tensor, out: list[Tensor] | None = None, workspace: Tensor | None = None, **options: Any
) -> Any:
    """A graph uses this one, so that an update writes where the captured call did."""
    outs = out or [options.pop("attention_out"), options.pop("softmax_lse")]
    result, sums = torch.ops.npu.npu_fused_infer_attention_score(*args, **options)
    outs[0].copy_(result.view(outs[0].shape))
    if sums.numel():
        outs[1].copy_(sums)
    return tuple(outs)


@formula("npu::_npu_fused_infer_attention_score_get_max_workspace")
@formula("atb::_npu_paged_attention_get_workspace")
def workspace(query: Tensor, *args: Any, **options: Any) -> Tensor:
    return query.new_empty(1, dtype=torch.uint8)


@formula("atb::_npu_paged_attention")
def paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    key_heads: int,
    heads: int,
    scale: float,
    block_table: Tensor,
    lengths: Tensor,
    out: Tensor,
    *,
    workspace: Tensor | None = None,
) -> None:
    """One new token for each sequence. The lengths are on the host."""
    result, _ = attention(
        query,
        key_cache.flatten(2),
        value_cache.flatten(2),
        actual_seq_lengths=list(range(1, len(query) + 1)),
        actual_seq_lengths_kv=lengths.tolist(),
        block_table=block_table,
        num_heads=heads,
        scale=scale,
        input_layout="TND",
        num_key_value_heads=key_heads,
    )
    out.copy_(result)
