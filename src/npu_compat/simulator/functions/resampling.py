"""Interpolation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._dtypes import widened
from ._registry import Float32, declare_as, function

aten = torch.ops.aten
#: These have ATen's arguments, but for a scale that is not given.
_OPERATORS = {
    "UpsampleBicubic2d": "upsample_bicubic2d",
    "UpsampleBicubic2dAA": "_upsample_bicubic2d_aa",
    "UpsampleBicubic2dAAGrad": "_upsample_bicubic2d_aa_backward",
    "UpsampleBicubic2dBackward": "upsample_bicubic2d_backward",
    "UpsampleBilinear2dAA": "_upsample_bilinear2d_aa",
    "UpsampleBilinear2dAABackward": "_upsample_bilinear2d_aa_backward",
    "UpsampleBilinear2dBackward": "upsample_bilinear2d_backward",
    "UpsampleBilinear2dBackwardV2": "upsample_bilinear2d_backward",
    "UpsampleLinear1d": "upsample_linear1d",
    "UpsampleLinear1dBackward": "upsample_linear1d_backward",
    "UpsampleNearest1dBackward": "upsample_nearest1d_backward",
    "UpsampleNearest2dBackward": "upsample_nearest2d_backward",
    "UpsampleNearest3d": "upsample_nearest3d",
    "UpsampleNearest3dBackward": "upsample_nearest3d_backward",
    "UpsampleNearestExact1d": "_upsample_nearest_exact1d",
    "UpsampleNearestExact1dBackward": "_upsample_nearest_exact1d_backward",
    "UpsampleNearestExact2d": "_upsample_nearest_exact2d",
    "UpsampleNearestExact2dBackward": "_upsample_nearest_exact2d_backward",
    "UpsampleNearestExact3d": "_upsample_nearest_exact3d",
    "UpsampleNearestExact3dBackward": "_upsample_nearest_exact3d_backward",
    "UpsampleTrilinear3d": "upsample_trilinear3d",
    "UpsampleTrilinear3dBackward": "upsample_trilinear3d_backward",
}


def _scale_or_none(argument: Any) -> Any:
    """op-plugin's kernels pass 0 or -1 for no scale, and CANN then takes it from the sizes."""
    return None if isinstance(argument, float) and argument <= 0 else argument


def _with_optional_scales(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *arguments: operator(*map(_scale_or_none, widened(*arguments)))


for name, overload in _OPERATORS.items():
    declare_as(name, overload, _with_optional_scales, is_plain=False)


@function("UpsampleBilinear2d")
def bilinear(
    x: Tensor, sizes: list[int], aligns_corners: bool, down: float, across: float
) -> Tensor:
    """Scales that do not lead to the sizes are not used.

    That is in ops-cv@9.0.1:image/upsample_bilinear2d/op_host/op_api/aclnn_upsample_bilinear_2d.cpp.
    """
    lead_to_the_sizes = [int(x.shape[2] * down), int(x.shape[3] * across)] == sizes
    scales = (down, across) if lead_to_the_sizes else (None, None)
    return aten.upsample_bilinear2d(*widened(x), sizes, aligns_corners, *scales)


@function("UpsampleNearest1d")
def nearest_on_a_line(x: Tensor, sizes: list[int]) -> Tensor:
    return aten.upsample_nearest1d(x, sizes)


@function("UpsampleNearest1dV2")
def nearest_on_a_line_by_a_scale(x: Tensor, sizes: list[int], scale: Float32) -> Tensor:
    return aten.upsample_nearest1d(x, sizes, _scale_or_none(scale))


@function("UpsampleNearest2d")
def nearest_in_a_plane(x: Tensor, sizes: list[int]) -> Tensor:
    return aten.upsample_nearest2d(x, sizes)


@function("UpsampleNearest2dV2")
def nearest_in_a_plane_by_scales(
    x: Tensor, sizes: list[int], down: Float32, across: Float32
) -> Tensor:
    return aten.upsample_nearest2d(x, sizes, _scale_or_none(down), _scale_or_none(across))
