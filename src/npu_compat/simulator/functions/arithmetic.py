"""Functions of single elements."""

from __future__ import annotations

import torch
from torch import Tensor

from ._dtypes import promoted
from ._registry import Float32, Int32, Number, function

#: By `mode`, as the manual of aclnnDivMod numbers them.
_ROUNDINGS = (None, "trunc", "floor")


@function("AddV3")
def add_to_a_number(number: Number, other: Tensor, alpha: Number) -> Tensor:
    return torch.add(number, other, alpha=alpha)


@function("Rsub")
def subtract_from(x: Tensor, other: Tensor, alpha: Number) -> Tensor:
    return torch.sub(*promoted(other, x), alpha=alpha)


@function("DivMod", "DivMods")
def divide_and_round(x: Tensor, other: Tensor | Number, mode: Int32) -> Tensor:
    return torch.div(*promoted(x, other), rounding_mode=_ROUNDINGS[mode])


@function("NanToNum")
def nan_to_num(x: Tensor, nan: Float32, positive: Float32, negative: Float32) -> Tensor:
    return x.nan_to_num(nan, positive, negative)


@function("SWhere")
def where(condition: Tensor, x: Tensor, other: Tensor) -> Tensor:
    return torch.where(condition.bool(), *promoted(x, other))


@function("Equal")
def are_equal(x: Tensor, other: Tensor) -> Tensor:
    return torch.tensor(torch.equal(*promoted(x, other)))


@function("MaskedScale")
def masked_scale(x: Tensor, mask: Tensor, scale: Float32) -> Tensor:
    return x * mask * scale


@function("InplaceFillTensor")
def fill(x: Tensor, value: Tensor) -> None:
    x.copy_(value.reshape(()))
