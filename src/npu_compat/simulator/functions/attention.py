"""Fused attention, by the formula of `npu_fusion_attention`.

The arguments are those of ops-transformer@c29bc10. The functions for sequences that lie end to end
differ only in taking their lengths.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..operators import attention
from ..operators._layouts import Layout
from ..operators._weights import Dropout, Options
from ._registry import function
from .random import kept_by

_NO_ENDS = (None, None)


def _dropout_by(mask: Tensor | None) -> Dropout:
    """Each sequence takes the next bits of the mask."""
    used = 0

    def kept(weights: Tensor) -> Tensor:
        nonlocal used
        used += weights.numel()
        return kept_by(mask, weights.shape, used - weights.numel())

    return kept


@function("FlashAttentionVarLenScore")
def attend_to_sequences(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    shift: Tensor | None,
    dropout_mask: Tensor | None,
    padding_mask: Tensor | None,
    mask: Tensor | None,
    prefix: list[int] | None,
    query_ends: list[int] | None,
    key_ends: list[int] | None,
    scale: float,
    share_kept: float,
    before: int,
    after: int,
    heads: int,
    layout: str,
    precision: int,
    sparse_mode: int,
) -> tuple[Tensor, Tensor, None, Tensor]:
    """The third result is reserved."""
    axes = Layout(layout, heads, query, query_ends, key_ends)
    options = Options(shift, mask, scale, share_kept, before, after, sparse_mode)
    result, peaks, totals = attention.attend(
        query, key, value, axes, options, _dropout_by(dropout_mask)
    )
    return peaks, totals, None, result


@function("FlashAttentionScore")
def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    shift: Tensor | None,
    dropout_mask: Tensor | None,
    padding_mask: Tensor | None,
    mask: Tensor | None,
    prefix: list[int] | None,
    scale: float,
    share_kept: float,
    before: int,
    after: int,
    heads: int,
    layout: str,
    precision: int,
    sparse_mode: int,
) -> tuple[Tensor, Tensor, None, Tensor]:
    tensors = query, key, value, shift, dropout_mask, padding_mask, mask
    options: list[Any] = [scale, share_kept, before, after, heads, layout, precision, sparse_mode]
    return attend_to_sequences(*tensors, prefix, *_NO_ENDS, *options)


@function("FlashAttentionUnpaddingScoreGrad")
def attend_to_sequences_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grad: Tensor,
    shift: Tensor | None,
    dropout_mask: Tensor | None,
    padding_mask: Tensor | None,
    mask: Tensor | None,
    peaks: Tensor | None,
    totals: Tensor | None,
    reserved: Tensor | None,
    result: Tensor | None,
    prefix: list[int] | None,
    query_ends: list[int] | None,
    key_ends: list[int] | None,
    scale: float,
    share_kept: float,
    before: int,
    after: int,
    heads: int,
    layout: str,
    precision: int,
    sparse_mode: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    axes = Layout(layout, heads, query, query_ends, key_ends)
    options = Options(shift, mask, scale, share_kept, before, after, sparse_mode)
    dropout = _dropout_by(dropout_mask)
    return attention.attend_backward(grad, query, key, value, axes, options, dropout)


@function("FlashAttentionScoreGrad")
def attend_backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grad: Tensor,
    shift: Tensor | None,
    dropout_mask: Tensor | None,
    padding_mask: Tensor | None,
    mask: Tensor | None,
    peaks: Tensor | None,
    totals: Tensor | None,
    reserved: Tensor | None,
    result: Tensor | None,
    prefix: list[int] | None,
    scale: float,
    share_kept: float,
    before: int,
    after: int,
    heads: int,
    layout: str,
    precision: int,
    sparse_mode: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    tensors = query, key, value, grad, shift, dropout_mask, padding_mask, mask
    saved = peaks, totals, reserved, result
    options: list[Any] = [scale, share_kept, before, after, heads, layout, precision, sparse_mode]
    return attend_to_sequences_backward(*tensors, *saved, prefix, *_NO_ENDS, *options)
