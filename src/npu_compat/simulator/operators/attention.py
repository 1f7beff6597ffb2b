"""Attention: dropout(softmax(mask(scale * (pse + query @ key.T)))) @ value.

A layout names a tensor's dimensions: B is the batch, N the heads, S the sequence and D a head's
width. H is N and D in one, and T is the sequences of a batch, end to end.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._formulas import formula

_NO_LIMIT = 2147483647
#: The device repeats each row's softmax statistics this many times.
_STATISTICS_WIDTH = 8

#: The result, and each row's largest score and sum of weights.
Attended = tuple[Tensor, Tensor, Tensor]
Attend = Callable[[Tensor, Tensor, Tensor], Attended]


@formula("aten::_fused_sdp_choice")
def choose_attention(*args: Any, **kwargs: Any) -> int:
    return 0  # torch's formula, rather than one of the CPU's fused kernels.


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
    pre_tockens: int = _NO_LIMIT,
    next_tockens: int = _NO_LIMIT,
    inner_precise: int = 0,
    prefix: list[int] | None = None,
    actual_seq_qlen: list[int] | None = None,
    actual_seq_kvlen: list[int] | None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
) -> tuple[Any, ...]:
    layout = input_layout.upper()
    if layout not in ("BNSD", "BSND", "BSH", "SBH", "TND"):
        raise RuntimeError(f"npu_fusion_attention has no layout {input_layout}")
    if sparse_mode not in range(5):
        raise NotImplementedError(f"npu_fusion_attention is not modelled with {sparse_mode=}")
    if layout == "TND" and pse is not None:
        raise NotImplementedError("npu_fusion_attention is not modelled with pse in TND")

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Attended:
        """In BNSD. A group of query heads may share each head of the keys and values."""
        group = head_num // keys.shape[1]
        scores = queries.float() @ keys.float().repeat_interleave(group, 1).transpose(-1, -2)
        scores = scale * (scores if pse is None else scores + pse)
        if atten_mask is not None:
            hidden = _hidden(scores, atten_mask, sparse_mode, pre_tockens, next_tockens)
            scores = scores.masked_fill(hidden, -torch.inf)
        weights, peak, total = _softmax(scores)
        weights = torch.dropout(weights, 1 - keep_prob, True)
        result = weights @ values.float().repeat_interleave(group, 1)
        return result.to(queries.dtype), peak, total

    with torch.autocast("npu", enabled=False):
        if layout == "TND":
            result, peak, total = _each_sequence(
                attend,
                _sequences(query, actual_seq_qlen),
                _sequences(key, actual_seq_kvlen),
                _sequences(value, actual_seq_kvlen),
            )
        else:
            key_heads = head_num * key.shape[-1] // query.shape[-1]  # Only H needs this.
            result, peak, total = attend(
                _to_bnsd(query, layout, head_num),
                _to_bnsd(key, layout, key_heads),
                _to_bnsd(value, layout, key_heads),
            )
            result = _from_bnsd(result, layout)
    # The last four are a reserved tensor, and the dropout's seed, offset and count.
    return result.contiguous(), peak, total, query.new_empty(0), 0, 0, 0


def _softmax(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weights, which are zero in a row that is all hidden, and the device's statistics."""
    peak = scores.detach().amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float32).min)
    weights = (scores - peak).exp()
    total = weights.sum(-1, keepdim=True)
    return (
        weights / total.clamp(min=1),
        peak.repeat_interleave(_STATISTICS_WIDTH, -1),
        total.detach().repeat_interleave(_STATISTICS_WIDTH, -1),
    )


def _hidden(scores: Tensor, mask: Tensor, mode: int, before: int, after: int) -> Tensor:
    """Modes 2 to 4 are given a fixed triangle as the mask, and say by themselves what to hide."""
    rows, columns = scores.shape[-2:]
    if mode == 1:
        return mask[..., :rows, :columns].bool()
    row = torch.arange(rows, device=scores.device)[:, None]
    column = torch.arange(columns, device=scores.device)
    ahead = column - row
    if mode in (3, 4):  # Their diagonal ends in the bottom right corner.
        ahead = ahead - (columns - rows)
    if mode in (2, 3):
        return ahead > 0
    outside_the_band = (ahead > after) | (ahead < -before)
    if mode == 4:
        return outside_the_band
    return outside_the_band | mask[..., :rows, :columns].bool()


def _sequences(packed: Tensor, ends: list[int] | None) -> list[Tensor]:
    """Each sequence of a TND tensor, as a batch of one in BNSD."""
    if not ends or ends[-1] != len(packed):
        raise RuntimeError("npu_fusion_attention: in TND, the lengths must be running totals of T")
    return [sequence.transpose(0, 1)[None] for sequence in packed.tensor_split(ends[:-1])]


def _each_sequence(
    attend: Attend, queries: list[Tensor], keys: list[Tensor], values: list[Tensor]
) -> Attended:
    results, peaks, totals = zip(*map(attend, queries, keys, values))
    return _to_tnd(results), _to_tnd(peaks), _to_tnd(totals)


def _to_tnd(sequences: tuple[Tensor, ...]) -> Tensor:
    return torch.cat(sequences, 2)[0].transpose(0, 1)


def _to_bnsd(tensor: Tensor, layout: str, heads: int) -> Tensor:
    if "H" in layout:
        tensor = tensor.unflatten(-1, (heads, -1))
    axes = layout.replace("H", "ND")
    return tensor.permute([axes.index(axis) for axis in "BNSD"])


def _from_bnsd(tensor: Tensor, layout: str) -> Tensor:
    tensor = tensor.permute(["BNSD".index(axis) for axis in layout.replace("H", "ND")])
    return tensor.flatten(-2) if "H" in layout else tensor
