"""`npu_fusion_attention`: dropout(softmax(mask(scale * (pse + query @ key.T)))) @ value."""

from __future__ import annotations

from typing import Any

import torch

Tensor = Any
_NO_LIMIT = 2147483647
#: The device repeats each row's softmax statistics this many times.
_STATISTICS_WIDTH = 8


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor = None,
    padding_mask: Tensor = None,
    atten_mask: Tensor = None,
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
    if sparse_mode not in range(5) or (layout == "TND" and pse is not None):
        case = f"sparse_mode={sparse_mode}" if sparse_mode not in range(5) else "pse in TND"
        raise NotImplementedError(f"npu_fusion_attention is not modelled with {case}")

    def attend(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, ...]:
        """In BNSD. A group of query heads may share each head of the keys and values."""
        k, v = (it.float().repeat_interleave(head_num // k.shape[1], 1) for it in (k, v))
        scores = q.float() @ k.transpose(-1, -2)
        scores = scale * (scores if pse is None else scores + pse)
        if atten_mask is not None:
            hidden = _hidden(scores, atten_mask, sparse_mode, pre_tockens, next_tockens)
            scores = scores.masked_fill(hidden, -torch.inf)
        peak = scores.detach().amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float32).min)
        weights = (scores - peak).exp()
        total = weights.sum(-1, keepdim=True)
        weights = torch.dropout(weights / total.clamp(min=1), 1 - keep_prob, True)
        statistics = (it.detach().repeat_interleave(_STATISTICS_WIDTH, -1) for it in (peak, total))
        return (weights @ v).to(q.dtype), *statistics

    with torch.autocast("npu", enabled=False):
        if layout == "TND":
            ends = actual_seq_qlen, actual_seq_kvlen, actual_seq_kvlen
            batches = map(attend, *map(_sequences, (query, key, value), ends))
            result, *statistics = (torch.cat(it, 2)[0].transpose(0, 1) for it in zip(*batches))
        else:
            heads = head_num * key.shape[-1] // query.shape[-1]  # Where H stands for N and D.
            q, k, v = map(_in_bnsd, (query, key, value), [layout] * 3, (head_num, heads, heads))
            result, *statistics = attend(q, k, v)
            result = _from_bnsd(result, layout)
    return result.contiguous(), *statistics, query.new_empty(0), 0, 0, 0


def _hidden(scores: Tensor, mask: Tensor, mode: int, before: int, after: int) -> Tensor:
    """Modes 2 to 4 are given a fixed triangle as the mask, and say by themselves what to hide."""
    rows, columns = scores.shape[-2:]
    if mode == 1:
        return mask[..., :rows, :columns].bool()
    row, column = (torch.arange(it, device=scores.device) for it in (rows, columns))
    ahead = column - row[:, None] - (columns - rows if mode in (3, 4) else 0)
    if mode in (2, 3):
        return ahead > 0
    outside = (ahead > after) | (ahead < -before)
    return outside | mask[..., :rows, :columns].bool() if mode == 0 else outside


def _sequences(packed: Tensor, ends: list[int] | None) -> list[Tensor]:
    if not ends or ends[-1] != len(packed):
        raise RuntimeError("npu_fusion_attention: in TND, the lengths must be running totals of T")
    return [it.transpose(0, 1)[None] for it in packed.tensor_split(ends[:-1])]


def _in_bnsd(tensor: Tensor, layout: str, heads: int) -> Tensor:
    if "H" in layout:
        tensor = tensor.unflatten(-1, (heads, -1))
    axes = layout.replace("H", "ND")
    return tensor.permute([axes.index(axis) for axis in "BNSD"])


def _from_bnsd(tensor: Tensor, layout: str) -> Tensor:
    tensor = tensor.permute(["BNSD".index(axis) for axis in layout.replace("H", "ND")])
    return tensor.flatten(-2) if "H" in layout else tensor
