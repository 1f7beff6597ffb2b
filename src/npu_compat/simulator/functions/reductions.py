"""Reductions, scans, sorting and searching."""

from __future__ import annotations

import torch
from torch import Tensor

from ._dtypes import promoted, widened
from ._registry import Number, function

aten = torch.ops.aten
#: The `dim` by which op-plugin's UniqueConsecutiveKernelNpuOpApi.cpp means a flattened tensor.
_FLATTENED = 1000


def _or_all(dims: list[int] | None, x: Tensor) -> list[int]:
    """The manuals of aclnnAll and aclnnStd: no dimensions means all of them."""
    return dims or list(range(x.dim()))


def _one_by_one(reduce: str, x: Tensor, dims: list[int] | None, keeps_dims: bool) -> Tensor:
    """Old torch takes one dimension only."""
    for dim in sorted((dim % x.dim() for dim in _or_all(dims, x) if x.dim()), reverse=True):
        x = getattr(x, reduce)(dim, keeps_dims)
    return x


@function("All")
def are_all(x: Tensor, dims: list[int], keeps_dims: bool) -> Tensor:
    return _one_by_one("all", x.bool(), dims, keeps_dims)


@function("Any")
def is_any(x: Tensor, dims: list[int], keeps_dims: bool) -> Tensor:
    return _one_by_one("any", x.bool(), dims, keeps_dims)


@function("Aminmax")
def extremes(x: Tensor, dims: list[int], keeps_dims: bool) -> tuple[Tensor, Tensor]:
    return x.amin(dims, keeps_dims), x.amax(dims, keeps_dims)


@function("AminmaxAll")
def extremes_of_all(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.amin(), x.amax()


@function("AminmaxDim")
def extremes_along(x: Tensor, dim: int, keeps_dim: bool) -> tuple[Tensor, Tensor]:
    return x.amin(dim, keeps_dim), x.amax(dim, keeps_dim)


@function("ReduceSum")
def total(x: Tensor, dims: list[int] | None, keeps_dims: bool, dtype: torch.dtype) -> Tensor:
    return x.sum(_or_all(dims, x), keeps_dims, dtype=dtype)


@function("ReduceNansum")
def total_of_numbers(
    x: Tensor, dims: list[int] | None, keeps_dims: bool, dtype: torch.dtype
) -> Tensor:
    return x.nansum(_or_all(dims, x), keeps_dims, dtype=dtype)


@function("Mean")
def mean(x: Tensor, dims: list[int] | None, keeps_dims: bool, dtype: torch.dtype) -> Tensor:
    """It takes integers too."""
    has_fractions = dtype.is_floating_point or dtype.is_complex
    return x.to(dtype).mean(_or_all(dims, x), keeps_dims, dtype=dtype if has_fractions else float)


@function("Prod")
def product(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.prod(dtype=dtype)


@function("ProdDim")
def product_along(x: Tensor, dim: int, keeps_dim: bool, dtype: torch.dtype) -> Tensor:
    return x.prod(dim, keeps_dim, dtype=dtype)


@function("Cumsum")
def running_total(x: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    return x.cumsum(dim, dtype=dtype)


@function("Cumprod")
def running_product(x: Tensor, dim: Number, dtype: torch.dtype) -> Tensor:
    return x.cumprod(dim, dtype=dtype)


@function("InplaceCumprod")
def running_product_in_place(x: Tensor, dim: Number) -> None:
    x.copy_(x.cumprod(dim))


# The headers give `correction` as an integer.
@function("Std")
def deviation(x: Tensor, dims: list[int] | None, correction: int, keeps_dims: bool) -> Tensor:
    return x.std(_or_all(dims, x), correction=correction, keepdim=keeps_dims)


@function("VarCorrection")
def variance(x: Tensor, dims: list[int] | None, correction: int, keeps_dims: bool) -> Tensor:
    return x.var(_or_all(dims, x), correction=correction, keepdim=keeps_dims)


@function("StdMeanCorrection")
def deviation_and_mean(
    x: Tensor, dims: list[int] | None, correction: int, keeps_dims: bool
) -> tuple[Tensor, Tensor]:
    return deviation(x, dims, correction, keeps_dims), x.mean(_or_all(dims, x), keeps_dims)


@function("VarMean")
def variance_and_mean(
    x: Tensor, dims: list[int] | None, correction: int, keeps_dims: bool
) -> tuple[Tensor, Tensor]:
    return variance(x, dims, correction, keeps_dims), x.mean(_or_all(dims, x), keeps_dims)


@function("Norm")
def norm(x: Tensor, order: Number, dims: list[int] | None, keeps_dims: bool) -> Tensor:
    return torch.linalg.vector_norm(widened(x)[0], order, _or_all(dims, x), keeps_dims)


@function("LinalgVectorNorm")
def norm_in_a_dtype(
    x: Tensor, order: Number, dims: list[int] | None, keeps_dims: bool, dtype: torch.dtype
) -> Tensor:
    return norm(x if x.is_complex() else x.to(dtype), order, dims, keeps_dims)


@function("Sort")
def sort(x: Tensor, is_stable: bool, dim: int, is_descending: bool) -> tuple[Tensor, Tensor]:
    values, places = x.sort(stable=is_stable, dim=dim, descending=is_descending)
    return values, places


@function("SearchSorted", "SearchSorteds")
def search(
    sequence: Tensor, x: Tensor | Number, is_int32: bool, is_right: bool, sorter: Tensor | None
) -> Tensor:
    return torch.searchsorted(*promoted(sequence, x), right=is_right, sorter=sorter)


@function("UniqueConsecutive")
def runs(
    x: Tensor, wants_inverse: bool, wants_counts: bool, dim: int
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    along = None if dim == _FLATTENED else dim
    values, inverse, counts = aten.unique_consecutive(x, True, True, along)
    return values, inverse if wants_inverse else None, counts if wants_counts else None


@function("UniqueDim")
def unique_slices(
    x: Tensor, is_sorted: bool, wants_inverse: bool, dim: int
) -> tuple[Tensor, Tensor, Tensor]:
    values, inverse, counts = aten.unique_dim(x, dim, is_sorted, True, True)
    return values, inverse, counts
