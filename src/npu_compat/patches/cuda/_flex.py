"""`flex_attention`. A mask goes to the chip's fused attention, and a `score_mod` to the formula."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as stock

from npu_compat import Edit, Function, Wrap
from npu_compat.helpers import is_from_torch_npu, packages

from ._attention import by_the_formula


class _IndexingByTensors(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """torch would read an index of no dimensions as a number, which `vmap` does not allow."""

    def __torch_function__(
        self, function: Function, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function == Tensor.__getitem__:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if all(isinstance(index, (int, Tensor)) for index in indices):
                tensors = [torch.as_tensor(index, device=args[0].device) for index in indices]
                return torch.ops.aten.index(args[0], tensors)
        return function(*args, **(kwargs or {}))


def _at_each_place(function: Function, shape: list[int], device: Any, *scores: Tensor) -> Tensor:
    """The function takes a score or none, and the numbers of a batch, head, query and key."""
    for axis in reversed(range(len(shape))):
        mapped = [0 if other == axis else None for other in range(len(shape))]
        function = torch.vmap(function, in_dims=(*[0 for _ in scores], *mapped))
    numbers = [torch.arange(size, device=device) for size in shape]
    with _IndexingByTensors():
        results: Tensor = function(*scores, *numbers)
    return results


def _in_blocks(counts: Tensor, columns: Tensor, sizes: tuple[int, int], shape: list[int]) -> Tensor:
    """Which places are in the blocks, of which each row lists the first `counts` in `columns`."""
    arange = functools.partial(torch.arange, device=counts.device)
    unused = -(-shape[3] // sizes[1])  # The number of a column past the last.
    listed = columns.long().masked_fill(arange(columns.size(-1)) >= counts[..., None], unused)
    blocks = listed.new_zeros(*counts.shape, unused + 1).scatter(-1, listed.clamp(max=unused), 1)
    by_row = blocks.bool().index_select(-2, arange(shape[2]) // sizes[0])
    return by_row.index_select(-1, arange(shape[3]) // sizes[1])


def _visible(mask: Any, shape: list[int], device: torch.device) -> Tensor:
    """As in the compiled kernel, `mask_mod` is asked only in the blocks that are partly hidden."""
    lengths = getattr(mask, "seq_lengths", shape[2:])
    if [*lengths] not in (shape[2:], [1, 1]):  # torch's mask that hides nothing has the second.
        raise ValueError(f"block_mask is for the lengths {lengths}, and not for {shape[2:]}")
    visible = _at_each_place(mask.mask_mod, shape, device)
    if visible.stride(0) == 0:
        visible = visible[:1]
    if visible.stride(1) == 0:
        visible = visible[:, :1]
    visible = visible & _in_blocks(mask.kv_num_blocks, mask.kv_indices, mask.BLOCK_SIZE, shape)
    if mask.full_kv_num_blocks is None:
        return visible
    return visible | _in_blocks(
        mask.full_kv_num_blocks, mask.full_kv_indices, mask.BLOCK_SIZE, shape
    )


def _fused(
    query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None, scale: float
) -> Tensor:
    attend = torch.nn.functional.scaled_dot_product_attention
    group = query.size(1) // key.size(1)
    if group > 1:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    if visible is None:
        return attend(query, key, value, scale=scale)
    # CANN does not promise zeros for a row that is all hidden, so it is given none.
    sees_nothing = ~visible.any(-1, keepdim=True)
    batch = query.size(0) if visible.size(1) > 1 else -1  # It takes heads only with a batch.
    mask = (visible | sees_nothing).expand(batch, -1, -1, -1)
    return attend(query, key, value, mask, scale=scale).masked_fill(sees_nothing, 0)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Function | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: object = None,
    *,
    return_aux: Any = None,
) -> Any:
    heads, key_heads = query.size(1), key.size(1)
    if heads % key_heads or (heads != key_heads and not enable_gqa):
        raise ValueError(f"{heads} heads of queries do not suit {key_heads}, with {enable_gqa=}")
    shape = [*query.shape[:3], key.size(2)]
    key, value = key.expand(shape[0], -1, -1, -1), value.expand(shape[0], -1, -1, -1)
    scale = query.size(-1) ** -0.5 if scale is None else scale
    visible = None if block_mask is None else _visible(block_mask, shape, query.device)
    if score_mod is None and not return_lse and return_aux is None:
        return _fused(query, key, value, visible, scale)

    def change_scores(scores: Tensor) -> Tensor:
        if score_mod is not None:
            scores = _at_each_place(score_mod, shape, query.device, scores).to(scores.dtype)
        return scores if visible is None else scores.masked_fill(~visible, -torch.inf)

    result, scores = by_the_formula(query, key, value, scale, change_scores)
    if return_aux is not None:
        totals = _logsumexp(scores) if return_aux.lse else None
        return result, stock.AuxOutput(totals, scores.amax(-1) if return_aux.max_scores else None)
    return (result, _logsumexp(scores)) if return_lse else result


def _logsumexp(scores: Tensor) -> Tensor:
    """A row that is all hidden would otherwise have a gradient of NaN."""
    sees_nothing = (scores == -torch.inf).all(-1)
    totals = scores.masked_fill(sees_nothing[..., None], 0).logsumexp(-1)
    return totals.masked_fill(sees_nothing, -torch.inf)


def _flex_attention(original: Function, query: Tensor, *args: Any, **kwargs: Any) -> Any:
    is_theirs = _HAS_A_KERNEL and torch.compiler.is_dynamo_compiling()
    if query.device.type != "npu" or query.dim() != 4 or is_theirs:
        return original(query, *args, **kwargs)
    return _attend(query, *args, **kwargs)


#: Whether torch_npu compiles it, to a kernel that skips the hidden blocks.
_HAS_A_KERNEL = is_from_torch_npu(stock._validate_device) and packages.has_triton_ascend()


def edits() -> Iterator[Edit]:
    yield Wrap(f"{stock.__name__}:flex_attention", _flex_attention)
