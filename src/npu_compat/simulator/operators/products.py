"""Products of matrices: for each expert, adding to a total, and with `out_dtype`."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from ...helpers import kernels
from .._formulas import formula
from .._gaps import not_modelled

#: What `group_type` says that the groups divide: the rows of x, or the dimension that is summed.
_INNER = 2
#: The values of `split_item` that ask for one result, and not one for each group.
_JOINED = (2, 3)
#: What `group_list_type` says that the list holds.
_ENDS, _SIZES = 0, 1


def _members(ends: Any, length: int, device: torch.device) -> list[Tensor]:
    """For each group, which positions it has. Slicing by the ends would have to wait for them."""
    positions = torch.arange(length, device=device)
    return [(positions >= start) & (positions < end) for start, end in zip([0, *ends], ends)]


@formula("npu::npu_grouped_matmul")
@formula("npu::npu_grouped_matmul.List")
def grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    *,
    bias: list[Tensor] | None = None,
    group_list: Any = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = _ENDS,
    tuning_config: list[int] | None = None,
    output_dtype: Any = None,
) -> list[Tensor]:
    dtype = x[0].dtype
    is_quantized = not dtype.is_floating_point or weight[0].dtype != dtype
    if (
        is_quantized
        or group_list_type not in (None, _ENDS, _SIZES)
        or output_dtype not in (None, dtype)
    ):
        raise not_modelled("npu::npu_grouped_matmul, quantized or with a sparse group_list,")
    weights = weight[0].unbind() if weight[0].dim() == 3 else weight
    biases = bias[0].unbind() if bias and bias[0].dim() == 2 else bias or [0] * len(weights)
    if group_list is None or len(x) > 1:
        groups = zip(x, weights, biases)
        results = [(rows.float() @ own.float() + added).to(dtype) for rows, own, added in groups]
        return [torch.cat(results)] if split_item in _JOINED else results

    ends = torch.as_tensor(group_list)
    ends = ends.cumsum(0) if group_list_type == _SIZES else ends
    rows = x[0].float()
    if group_type == _INNER:
        right = weights[0].float()
        members = _members(ends, len(right), rows.device)
        products = [rows.where(it, 0) @ right.where(it.unsqueeze(1), 0) for it in members]
        return [torch.stack(products).to(dtype)]
    if split_item not in _JOINED:  # torch_npu itself waits here, for the results' shapes.
        pieces = list(x[0].tensor_split(ends.tolist())[:-1])
        return grouped_matmul(pieces, weight, bias=bias)
    result = rows.new_zeros(len(rows), weights[0].shape[-1])
    for is_member, own, added in zip(_members(ends, len(rows), rows.device), weights, biases):
        result = torch.where(is_member.unsqueeze(1), rows @ own.float() + added, result)
    return [result.to(dtype)]


@formula("atb::_npu_matmul_add_fp32")
def add_product(x: Tensor, weight: Tensor, total: Tensor) -> None:
    total.add_(x.float().mT @ weight.float())


def _with_out_dtype(name: str, *args: Any, **options: Any) -> Tensor:
    *operands, dtype = args
    product: Tensor = getattr(torch, name)(*(it.float() for it in operands), **options)
    return product.to(dtype)


for _name in "mm", "bmm", "addmm", "baddbmm":
    # The CPU has no kernel for these, so where torch_npu has none either, a chip raises.
    if kernels.overload_of(f"aten::{_name}.dtype") and kernels.has_torch_npus_kernel(
        f"aten::{_name}.dtype"
    ):
        formula(f"aten::{_name}.dtype")(functools.partial(_with_out_dtype, _name))
