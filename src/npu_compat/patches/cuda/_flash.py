"""The functions of `flash_attn` that training code imports, over `npu_fusion_attention`."""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from npu_compat import record_use

from ._attention import by_the_formula
from ._refusals import refusal

__all__ = [
    "__version__",
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
]
#: The release whose parameters these functions have.
__version__ = "2.6.3"

#: The kernel's modes whose diagonal ends in the bottom right corner, as flash_attn's does.
_CAUSAL, _BAND = 3, 4
_TRIANGLE = (2048, 2048)
_MOST_SEQUENCES = 1024


class _Options(NamedTuple):
    """In the order in which flash_attn takes them."""

    dropout_p: float = 0.0
    softmax_scale: float | None = None
    causal: bool = False
    window_size: tuple[int, int] = (-1, -1)
    softcap: float = 0.0
    alibi_slopes: Tensor | None = None
    #: torch_npu follows `torch.use_deterministic_algorithms` alone.
    deterministic: bool = False
    return_attn_probs: bool = False
    block_table: Tensor | None = None

    def reach(self) -> tuple[int, int]:
        """How many keys a query sees before and after its own. A negative number is all."""
        before, after = self.window_size
        return before, 0 if self.causal else after

    def scale_for(self, query: Tensor) -> float:
        return query.size(-1) ** -0.5 if self.softmax_scale is None else self.softmax_scale

    def needs_the_formula(self) -> bool:
        return self.softcap > 0 or self.alibi_slopes is not None

    def for_sequences(self, chosen: int | slice) -> _Options:
        """The slopes may have a row for each sequence."""
        slopes = self.alibi_slopes
        if slopes is None or slopes.dim() != 2:
            return self
        return self._replace(alibi_slopes=slopes[chosen])

    def blind_queries(self, queries: int, keys: int) -> int:
        """How many, at the start, see no key. Their results are zeros."""
        if not keys:
            return queries
        after = self.reach()[1]
        return max(queries - keys - after, 0) if after >= 0 else 0


def _options_from(*args: Any, **kwargs: Any) -> _Options:
    record_use("cuda")
    options = _Options(*args, **kwargs)
    if options.return_attn_probs or options.block_table is not None:
        what = "flash_attn with return_attn_probs or block_table"
        raise NotImplementedError(refusal(what, "Call torch_npu's own attention operators."))
    return options


@functools.cache
def _triangle_on(device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # Training may come later, and save it for backward.
        return torch.ones(_TRIANGLE, dtype=torch.bool, device="cpu").triu(1).to(device)


def _fused(q: Tensor, k: Tensor, v: Tensor, options: _Options, **ends: list[int]) -> Tensor:
    before, after = options.reach()
    band: dict[str, Any] = {}
    if before >= 0 or after >= 0:
        longest = max(q.size(-3), k.size(-3))
        band["atten_mask"] = _triangle_on(q.device)
        band["sparse_mode"] = _CAUSAL if before < 0 and after == 0 else _BAND
        band["pre_tockens"] = longest if before < 0 else before
        band["next_tockens"] = longest if after < 0 else after
    layout, scale, kept = "TND" if ends else "BSND", options.scale_for(q), 1 - options.dropout_p
    attend = torch.ops.npu.npu_fusion_attention
    results = attend(q, k, v, q.size(-2), layout, scale=scale, keep_prob=kept, **band, **ends)
    result: Tensor = results[0]
    return result


def _unfused(q: Tensor, k: Tensor, v: Tensor, options: _Options) -> Tensor:
    queries, keys = q.size(1), k.size(1)
    own_keys = torch.arange(keys - queries, keys, device=q.device)
    ahead = torch.arange(keys, device=q.device) - own_keys[:, None]
    before, after = options.reach()

    def change_scores(scores: Tensor) -> Tensor:
        if options.softcap > 0:
            scores = (scores / options.softcap).tanh() * options.softcap
        if options.alibi_slopes is not None:
            scores = scores - options.alibi_slopes[..., None, None] * ahead.abs()
        if before >= 0:
            scores = scores.masked_fill(ahead < -before, -torch.inf)
        return scores.masked_fill(ahead > after, -torch.inf) if after >= 0 else scores

    by_head = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    result, _ = by_the_formula(*by_head, options.scale_for(q), change_scores, options.dropout_p)
    return result.transpose(1, 2).contiguous()


def _of_a_batch(q: Tensor, k: Tensor, v: Tensor, options: _Options) -> Tensor:
    blind = options.blind_queries(q.size(1), k.size(1))
    if blind == q.size(1) or not q.size(0):
        return q[..., : v.size(-1)].masked_fill(q.new_ones((), dtype=torch.bool), 0)
    attend = _unfused if options.needs_the_formula() else _fused
    if blind:
        return pad(attend(q[:, blind:], k, v, options), (0, 0, 0, 0, blind, 0))
    return attend(q, k, v, options)


def _of_sequences(
    q: Tensor, k: Tensor, v: Tensor, queries: list[int], keys: list[int], options: _Options
) -> Tensor:
    """`queries` and `keys` have the length of each sequence."""
    lengths = [pair for pair in zip(queries, keys) if pair != (0, 0)]
    has_a_gap = any(options.blind_queries(*pair) or not pair[0] for pair in lengths)
    if lengths and not has_a_gap and not options.needs_the_formula():
        query_ends, key_ends = (list(itertools.accumulate(each)) for each in zip(*lengths))
        return _fused(q, k, v, options, actual_seq_qlen=query_ends, actual_seq_kvlen=key_ends)
    results = []
    for number, operands in enumerate(zip(q.split(queries), k.split(keys), v.split(keys))):
        one_q, one_k, one_v = (operand[None] for operand in operands)
        results.append(_of_a_batch(one_q, one_k, one_v, options.for_sequences(number))[0])
    return torch.cat(results)


def _lengths_between(ends: list[int]) -> list[int]:
    return [end - start for start, end in zip(ends, ends[1:])]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _of_a_batch(q, k, v, _options_from(*args, **kwargs))


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_func(q, *kv.unbind(2), *args, **kwargs)


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_func(*qkv.unbind(2), *args, **kwargs)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """It waits for the device, as the kernel takes the lengths from the host."""
    options = _options_from(*args, **kwargs)
    query_ends = cu_seqlens_q.tolist()
    key_ends = query_ends if cu_seqlens_k is cu_seqlens_q else cu_seqlens_k.tolist()
    results = []
    for first in range(0, len(query_ends) - 1, _MOST_SEQUENCES):
        part = slice(first, first + _MOST_SEQUENCES + 1)
        rows, columns = query_ends[part], key_ends[part]
        operands = q[rows[0] : rows[-1]], k[columns[0] : columns[-1]], v[columns[0] : columns[-1]]
        lengths = _lengths_between(rows), _lengths_between(columns)
        results.append(_of_sequences(*operands, *lengths, options.for_sequences(part)))
    result = results[0] if len(results) == 1 else torch.cat(results)
    unused = query_ends[0], len(q) - query_ends[-1]
    return pad(result, (0, 0, 0, 0, *unused)) if any(unused) else result


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    return flash_attn_varlen_func(q, *kv.unbind(1), *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Any:
    lengths = cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    return flash_attn_varlen_func(*qkv.unbind(1), *lengths, *args, **kwargs)
