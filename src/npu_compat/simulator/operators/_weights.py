"""The weights that attention gives to each key, in training and in inference."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

NO_LIMIT = 2147483647
#: Given the weights of one sequence after another, it gives 1 for each that is kept, and else 0.
Dropout = Callable[[Tensor], Tensor]


class Options(NamedTuple):
    """All that forward and backward must agree on."""

    pse: Tensor | None
    mask: Tensor | None
    scale: float
    keep_prob: float
    before: int
    after: int
    sparse_mode: int


class Weights(NamedTuple):
    softmax: Tensor
    #: What dropout multiplies each weight by.
    kept: Tensor | float
    #: Each row's largest score, and its sum of weights before they are normalised.
    peak: Tensor
    total: Tensor


def weigh(
    queries: Tensor, keys: Tensor, options: Options, dropout: Dropout | None = None
) -> Weights:
    """The weights are zero in a row that is all hidden."""
    scores = queries @ keys.mT
    scores = options.scale * (scores if options.pse is None else scores + options.pse)
    if options.mask is not None:
        scores = scores.masked_fill(_hidden(scores, options.mask, options), -torch.inf)
    # With this column, a row has a largest score even if there are no keys.
    lowest = torch.finfo(torch.float32).min
    peak = torch.nn.functional.pad(scores.detach(), (0, 1), value=lowest).amax(-1, keepdim=True)
    weights = (scores - peak).exp()
    total = weights.sum(-1, keepdim=True)
    kept: Tensor | float = 1.0
    if dropout and options.keep_prob < 1:
        draws = dropout(weights)
        kept = draws / options.keep_prob if options.keep_prob else draws
    return Weights(weights / total.clamp(min=1), kept, peak, total.detach())


def _hidden(scores: Tensor, mask: Tensor, options: Options) -> Tensor:
    """Modes 2 to 4 are given a fixed triangle as the mask, and say by themselves what to hide."""
    mode = options.sparse_mode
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
    outside_the_band = (ahead > options.after) | (ahead < -options.before)
    if mode == 4:
        return outside_the_band
    return outside_the_band | mask[..., :rows, :columns].bool()
