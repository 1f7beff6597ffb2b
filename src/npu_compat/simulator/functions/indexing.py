"""Functions that pick, place and repeat elements."""

from __future__ import annotations

import functools

import torch
from torch import Tensor

from ._registry import Number, function

aten = torch.ops.aten
#: By `reduce`, as the manuals of aclnnScatter and aclnnScatterReduce number them. 0 replaces.
_SCATTER_REDUCTIONS = {1: "add", 2: "multiply"}
_REDUCTIONS = {1: "sum", 2: "prod", 3: "amax", 4: "amin", 5: "mean"}
#: torch's number for a bag's `mode="max"`.
_LARGEST = 2


def _with_slices(indices: list[Tensor | None]) -> list[Tensor | None]:
    """An index with no elements stands for a whole dimension.

    That is in ops-nn@9.0.1: index/index/op_api/aclnn_index.cpp, and
    index/index_put_v2/op_api/aclnn_index_put_impl.cpp. Both return at once if there is nothing to
    read or to write.
    """
    return [index if index is not None and index.numel() else None for index in indices]


@function("Index")
def pick(x: Tensor, indices: list[Tensor | None], out: Tensor) -> None:
    if x.numel() and out.numel():
        out.copy_(aten.index(x, _with_slices(indices)).view(out.shape))


@function("IndexPutImpl")
def put_at(
    x: Tensor, indices: list[Tensor | None], values: Tensor, accumulates: bool, is_unsafe: bool
) -> None:
    slices = _with_slices(indices)
    if x.numel() and values.numel() and any(index is not None for index in slices):
        x.copy_(aten.index_put(x, slices, values.to(x.dtype), accumulates))


@function("IndexAddV2")
def add_at(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number, mode: int) -> Tensor:
    """The manual: the mode is a matter of speed."""
    return x.index_add(dim, index, source, alpha=alpha)


@function("IndexFillTensor")
def fill_at(x: Tensor, dim: int, index: list[int], value: Number) -> Tensor:
    return x.index_fill(dim, torch.tensor(index, dtype=torch.long), value)


@function("Gather")
def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return x.gather(dim, index.long())


@function("Scatter", "ScatterValue")
def scatter(x: Tensor, dim: int, index: Tensor, source: Tensor | Number, reduce: int) -> Tensor:
    if not reduce:
        return x.scatter(dim, index.long(), source)
    return x.scatter(dim, index.long(), source, reduce=_SCATTER_REDUCTIONS[reduce])


@function("ScatterReduce")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: int, includes_x: bool
) -> Tensor:
    if not reduce:
        return x.scatter(dim, index.long(), source)
    return x.scatter_reduce(dim, index.long(), source, _REDUCTIONS[reduce], include_self=includes_x)


@function("InplacePut")
def put_flat(x: Tensor, index: Tensor, source: Tensor, accumulates: bool) -> None:
    x.put_(index.long(), source, accumulates)


@function("InplaceMaskedFillScalar")
def fill_masked(x: Tensor, mask: Tensor, value: Number) -> None:
    x.masked_fill_(mask.bool(), value)


@function("InplaceMaskedFillTensor")
def fill_masked_from(x: Tensor, mask: Tensor, value: Tensor) -> None:
    x.masked_fill_(mask.bool(), value.reshape(()))


@function("InplaceMaskedScatter")
def scatter_masked(x: Tensor, mask: Tensor, source: Tensor) -> None:
    x.masked_scatter_(mask.bool(), source)


@function("InplaceFillDiagonal")
def fill_diagonal(x: Tensor, value: Number, wraps: bool) -> None:
    x.copy_(x.clone(memory_format=torch.contiguous_format).fill_diagonal_(value, wraps))


@function("Tril")
def lower_triangle(x: Tensor, diagonal: int) -> Tensor:
    return x.contiguous().tril(diagonal)


@functools.lru_cache(maxsize=1)
def _upper_mask(shape: torch.Size, diagonal: int) -> Tensor:
    return torch.ones(shape, dtype=torch.bool).triu(diagonal)


@function("Triu")
def upper_triangle(x: Tensor, diagonal: int) -> Tensor:
    """Causal attention asks for the same four million booleans in each call, which is slow."""
    if x.dtype == torch.bool:
        mask = _upper_mask(x.shape, diagonal)
        return (x.view(torch.uint8) & mask.view(torch.uint8)).view(torch.bool)
    return x.contiguous().triu(diagonal)


@function("NonzeroV2")
def nonzero_by_dimension(x: Tensor) -> Tensor:
    """The manual: a row for each dimension, where aclnnNonzero has one for each element."""
    return x.nonzero().t()


@function("Embedding")
def rows_at(weight: Tensor, indices: Tensor) -> Tensor:
    return aten.embedding(weight, indices)


@function("EmbeddingRenorm")
def limit_rows(weight: Tensor, indices: Tensor, most: float, order: float) -> None:
    aten.embedding_renorm_(weight, indices, most, order)


@function("EmbeddingBag")
def bags(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_by_frequency: bool,
    mode: int,
    is_sparse: bool,
    sample_weights: Tensor | None,
    has_last_offset: bool,
    padding_index: int,
    out: Tensor,
    bag_of_each: Tensor,
    sizes: Tensor,
    largest: Tensor,
) -> None:
    """The later results are for backward, and torch_npu gives some of them no room."""
    if sample_weights is not None and not sample_weights.numel():
        sample_weights = None
    options = scales_by_frequency, mode, is_sparse, sample_weights, has_last_offset, padding_index
    result, _, own_sizes, own_largest = aten._embedding_bag(weight, indices, offsets, *options)
    out.copy_(result)
    sizes.copy_(own_sizes[: len(sizes)])
    if bag_of_each.numel():
        bag_of_each.copy_(torch.searchsorted(offsets, torch.arange(len(indices)), right=True) - 1)
    if mode == _LARGEST:
        largest.copy_(own_largest)


@function("RepeatInterleave")
def repeat_each(x: Tensor, repeats: Tensor, length: int) -> Tensor:
    return x.repeat_interleave(repeats)


@function("RepeatInterleaveInt")
def repeat_each_alike(x: Tensor, repeats: int, length: int) -> Tensor:
    return x.repeat_interleave(repeats)


@function("RepeatInterleaveWithDim")
def repeat_slices(x: Tensor, repeats: Tensor, dim: int, length: int) -> Tensor:
    return x.repeat_interleave(repeats, dim)


@function("RepeatInterleaveIntWithDim")
def repeat_slices_alike(x: Tensor, repeats: int, dim: int, length: int) -> Tensor:
    return x.repeat_interleave(repeats, dim)


@function("RepeatInterleaveTensor")
def repeat_places(repeats: Tensor, length: int) -> Tensor:
    return torch.repeat_interleave(repeats)


@function("RepeatInterleaveGrad")
def sum_repeats(grad: Tensor, repeats: Tensor, dim: int, out: Tensor) -> None:
    """The manual: each run of slices is summed, and one count stands for all."""
    origins = torch.arange(out.shape[dim]).repeat_interleave(repeats.flatten())
    out.copy_(torch.zeros_like(out).index_add_(dim, origins, grad))
