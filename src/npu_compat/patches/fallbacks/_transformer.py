"""The fast path that torch's transformer encoders take in eval."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from npu_compat import Function, Wrap, record_use
from npu_compat.conditions import FIRST, FLOATS, Operand
from npu_compat.helpers import torch
from npu_compat.helpers.mends import ON_THE_CPU, Table

if TYPE_CHECKING:
    from torch import Tensor
    from torch._ops import OpOverload

TABLE = Table()
#: torch's number for a mask of each sequence's padding.
_PADDING = 1


def _self_attention(packed: Tensor, heads: int, mask: Tensor | None, kind: int | None) -> Tensor:
    """As in torch's kernel, any value of the mask but zero hides its key."""
    query, key, value = packed.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    visible = None if mask is None else mask == 0
    if visible is not None and kind == _PADDING:
        visible = visible[:, None, None].expand(-1, 1, query.size(2), -1)
    attended = torch.nn.functional.scaled_dot_product_attention(query, key, value, visible)
    return attended.transpose(1, 2).flatten(2)


@TABLE.formula(
    "_transformer_encoder_layer_fwd", Operand(FIRST, FLOATS), ON_THE_CPU, with_kernel=False
)
def encoder_layer(
    _: OpOverload,
    source: Tensor,
    width: int,
    heads: int,
    packed_weight: Tensor,
    packed_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    norms_first: bool,
    eps: float,
    first_norm_weight: Tensor,
    first_norm_bias: Tensor,
    second_norm_weight: Tensor,
    second_norm_bias: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_kind: int | None = None,
) -> Any:
    """By the steps that the layer takes in training, with the chip's fused attention."""
    if not source.numel():
        return source.clone()
    functional = torch.nn.functional
    activation: Function = functional.gelu if uses_gelu else functional.relu

    def attend(tokens: Tensor) -> Tensor:
        packed = functional.linear(tokens, packed_weight, packed_bias)
        attended = _self_attention(packed, heads, mask, mask_kind)
        return functional.linear(attended, out_weight, out_bias)

    def feed_forward(tokens: Tensor) -> Tensor:
        wide = activation(functional.linear(tokens, up_weight, up_bias))
        return functional.linear(wide, down_weight, down_bias)

    tokens = source
    for step, weight, bias in (
        (attend, first_norm_weight, first_norm_bias),
        (feed_forward, second_norm_weight, second_norm_bias),
    ):
        if norms_first:
            tokens = tokens + step(functional.layer_norm(tokens, [width], weight, bias, eps))
        else:
            tokens = functional.layer_norm(tokens + step(tokens), [width], weight, bias, eps)
    return tokens


def _would_nest(encoder: Any, source: Tensor, mask: Tensor | None) -> bool:
    """Whether torch makes a nested tensor, if the padding is at the end of each sequence."""
    first = encoder.layers[0]
    if first.training or mask is not None or source.dim() != 3 or torch.is_autocast_enabled():
        return False
    operands = source, *first.parameters()
    wants_gradients = torch.is_grad_enabled() and any(each.requires_grad for each in operands)
    is_special = torch.overrides.has_torch_function(operands)
    return torch.backends.mha.get_fastpath_enabled() and not wants_gradients and not is_special


def _encode(
    original: Function,
    encoder: Any,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    *rest: Any,
) -> Any:
    """The NPU has no nested tensors. Their padding comes back as zeros, and so it does here."""
    may_nest = src_key_padding_mask is not None and getattr(encoder, "use_nested_tensor", False)
    if not may_nest or src.device.type != "npu":
        return original(encoder, src, mask, src_key_padding_mask, *rest)
    padded = copy.copy(encoder)
    vars(padded).update(use_nested_tensor=False, norm=None)
    result = original(padded, src, mask, src_key_padding_mask, *rest)
    if src_key_padding_mask is not None and _would_nest(encoder, src, mask):
        record_use("fallbacks")
        is_padding = src_key_padding_mask != 0
        is_at_the_ends = (is_padding[:, 1:] | ~is_padding[:, :-1]).all()
        result = result.masked_fill((is_padding & is_at_the_ends)[..., None], 0)
    return result if encoder.norm is None else encoder.norm(result)


WITHOUT_NESTING = Wrap("torch:nn.TransformerEncoder.forward", _encode)
