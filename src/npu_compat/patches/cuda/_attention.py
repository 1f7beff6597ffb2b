"""Attention by its formula, for what the chip's fused kernel cannot express."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor


def by_the_formula(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    change_scores: Callable[[Tensor], Tensor],
    dropout: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The result, and the changed scores. The heads come before the sequence.

    A score of minus infinity hides its key, and a row that has no other gives zeros.
    """
    group = query.size(1) // key.size(1)
    exact = torch.promote_types(query.dtype, torch.float32)
    keys, values = (each.to(exact).repeat_interleave(group, 1) for each in (key, value))
    with torch.autocast("npu", enabled=False):
        scores = change_scores(query.to(exact) @ keys.mT * scale)
        sees_nothing = (scores == -torch.inf).all(-1, keepdim=True)
        weights = scores.masked_fill(sees_nothing, 0).softmax(-1)
        weights = torch.nn.functional.dropout(weights, dropout)
        result = (weights @ values).masked_fill(sees_nothing, 0)
    return result.to(query.dtype), scores
